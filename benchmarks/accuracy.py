"""Train on the kidney biopsies with several seeds, and score each model on the test slides.

Options that are not listed here, such as --minutes, go to `histoloop train`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from histoloop import read_model
from histoloop.formats.annotations import read_layers
from histoloop.formats.dsa import dump_layers


def histoloop(*arguments) -> None:
    subprocess.run([sys.executable, "-m", "histoloop", *map(str, arguments)], check=True)


def thinned(source: Path, folder: Path, share: float, seed: int) -> Path:
    """The same slides with a random share of each one's outlines, and no region or flag."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(seed)
    for slide in sorted(source.glob("*.tif")):
        layers = read_layers(slide.with_suffix(".xml"))
        count = sum(len(layer.shapes) for layer in layers)
        kept = iter(generator.permutation(count) < int(count * share + generator.random()))
        layers = [replace(la, shapes=tuple(s for s in la.shapes if next(kept))) for la in layers]
        (folder / slide.name).unlink(missing_ok=True)
        (folder / slide.name).symlink_to(slide.absolute())
        (folder / f"{slide.stem}.json").write_bytes(dump_layers(layers))
    return folder


def measure(kidney: Path, work: Path, seed: int, share: float, options: list[str]) -> dict:
    model, report, slides = work / f"kidney-{seed}.model", work / f"report-{seed}", kidney / "train"
    if share < 1:
        slides = thinned(slides, work / f"slides-{seed}", share, seed)
    started = time.perf_counter()
    options = ["--layers", "glomerulus,sclerotic", "--seed", seed, *options]
    histoloop("train", slides, "--output", model, *options)
    row = {"Training, s": time.perf_counter() - started}
    training = read_model(model).card.training
    row["Steps"] = training.steps
    row["Slides taken as partly outlined"] = sum(bool(s.outlined_share) for s in training.slides)
    histoloop("evaluate", kidney / "test", "--model", model, "--output", report)
    overall = json.loads((report / "scores.json").read_text())["models"][0]["overall"]
    for name, scores in {"merged": overall["merged"], **overall["classes"]}.items():
        row |= {f"Dice, {name}": scores["dice"], f"Object F1, {name}": scores["object_f1"]}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("kidney", type=Path, help="the folder with train/ and test/")
    parser.add_argument("work", type=Path, help="a folder for the models and reports")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", type=float, default=1, help="the share of outlines to train on")
    given, options = parser.parse_known_args()

    rows = [measure(given.kidney, given.work, seed, given.keep, options) for seed in given.seeds]
    print("| |", *(f"Seed {seed} |" for seed in given.seeds), "Mean |")
    print("|---" * (len(rows) + 2) + "|")
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(f"| {name} |", *(f"{value:.3f} |" for value in [*values, statistics.mean(values)]))


if __name__ == "__main__":
    main()
