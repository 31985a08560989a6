"""Train on five raters' consensus and on single raters, and score on images that none has seen.

The folder holds images/ and masks/<rater>/. Every third image is kept for scoring.
"""

import argparse
import shutil
from pathlib import Path

import histoloop

# The images state no pixel size, and no score here depends on it.
COMMON = {"mpp": 1.0, "names": "cell"}


def lay_out(data: Path, folder: Path, images: list[Path], rater: str | None = None) -> Path:
    """A copy with every rater's masks, or with one rater's as the only ones."""
    shutil.rmtree(folder, ignore_errors=True)
    for image in images:
        masks = data.glob(f"masks/{rater or '*'}/{image.stem}.png")
        homes = {mask: Path("masks", "" if rater else mask.parent.name) for mask in masks}
        for path, home in {image: Path("images"), **homes}.items():
            (folder / home).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / home / path.name)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the copies, models and reports")
    parser.add_argument("--raters", nargs="+", help="the single raters to train on; default all")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    data, work, common = given.data, given.work, COMMON | {"threads": given.threads}

    images = sorted((data / "images").iterdir())
    unseen, seen = images[2::3], [image for n, image in enumerate(images) if n % 3 != 2]
    test, everyone = lay_out(data, work / "test", unseen), lay_out(data, work / "consensus", seen)
    histoloop.raters(everyone, output=work / "raters-train", **common)
    people = histoloop.raters(test, output=work / "raters-test", **common).classes["cell"].raters
    singles = given.raters or list(people)
    sources = [everyone, *(lay_out(data, work / rater, seen, rater) for rater in singles)]

    print(f"{len(seen)} images to train on, {len(unseen)} to score, {given.steps} steps each.\n")
    print("| Trained on | Dice | Object F1 | As a rater: Dice | As a rater: F1 | Human range |")
    print("|---" * 6 + "|")
    for source in sources:
        model, report = work / f"{source.name}.model", work / f"report-{source.name}"
        histoloop.train(source, output=model, steps=given.steps, seed=given.seed, **common)
        # Scoring leaves out what is disputed. As a rater, a find there counts against the model.
        scores = histoloop.evaluate(test, model=model, output=report, **common).models[0].overall
        panel = histoloop.raters(
            test, model=model, output=report / "raters", consensus=False, **common
        )
        (own,) = (rater for rater in panel.classes["cell"].raters.values() if rater.is_model)
        fair = own.against_others
        values = (scores.merged.dice, scores.merged.object_f1, fair.dice, fair.f1)
        print(
            f"| {source.name} |", *(f"{v:.3f} |" for v in values), f"{own.standing} |", flush=True
        )
    for name, person in people.items():
        fair = person.against_others
        print(f"| ({name} in person) | | | {fair.dice:.3f} | {fair.f1:.3f} | |")


if __name__ == "__main__":
    main()
