"""Play the loop on the kidney biopsies, with their outlines standing in for a pathologist.

Two slides are drawn by hand. Then, in each round: train, segment the rest, choose slides, correct
them and mark them as reviewed. The test slides are scored after each training and choose nothing.
"""

import argparse
import shutil
import statistics
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import histoloop
from histoloop.analysis.comparison import match
from histoloop.core.layers import SLIDE_REVIEWED, Layer
from histoloop.formats.annotations import read_layers
from histoloop.formats.dsa import dump_layers

CLASSES = ["glomerulus", "sclerotic"]
ORDERS = ("ranked", "random")
FIRST_SLIDES = 2


def outlines(slide: Path) -> dict[str, Layer]:
    return {layer.name: layer for layer in read_layers(slide.resolve().with_suffix(".xml"))}


def correct(slide: Path) -> int:
    """Keep each find that matches an outline of its class, and count the changes to the rest."""
    truth, path = outlines(slide), slide.with_suffix(".json")
    layers, removed, drawn = [Layer(SLIDE_REVIEWED)], [], []
    for layer in read_layers(path):
        if layer.name in CLASSES:
            wanted = truth[layer.name].shapes
            pairs = dict(match(_areas(wanted), _areas(layer.shapes)))
            right = [layer.shapes[index] for index in pairs.values()]
            missed = [shape for index, shape in enumerate(wanted) if index not in pairs]
            removed += [shape for shape in layer.shapes if shape not in right]
            drawn += missed
            layers.append(replace(layer, shapes=(*right, *missed)))
    path.write_bytes(dump_layers([*layers[1:], layers[0]]))
    # Redrawing a find, or changing its class, is one change and not two.
    deleted = [r for r in removed if not any(r.geometry.intersects(d.geometry) for d in drawn)]
    return len(drawn) + len(deleted)


def play(given: argparse.Namespace, order: str, seed: int) -> list[tuple[int, float]]:
    """The objects drawn or corrected so far, and the merged Dice, after each round."""
    work = given.work / f"{order}-{seed}"
    shutil.rmtree(work, ignore_errors=True)
    done, waiting = work / "done", work / "waiting"
    done.mkdir(parents=True)
    waiting.mkdir()
    slides = list(np.random.default_rng(seed).permutation(sorted(given.kidney.glob("train/*.tif"))))
    first = [s for s in slides if all(outlines(s)[name].shapes for name in CLASSES)][:FIRST_SLIDES]
    for slide in slides:
        ((done if slide in first else waiting) / slide.name).symlink_to(slide.absolute())
    for slide in first:
        shutil.copy(slide.with_suffix(".xml"), done)
    effort = sum(len(layer.shapes) for slide in first for layer in outlines(slide).values())

    # So few slides cannot spare one, and each strategy should learn from all that it chose.
    recipe = histoloop.Recipe(batch_size=8, held_out=0)
    options = {"layers": CLASSES, "steps": given.steps, "seed": seed, "recipe": recipe}
    results, parent, threads = [], None, given.threads
    for number in range(given.rounds + 1):
        if parent:
            histoloop.segment(waiting, model=parent, threads=threads)
            names = [s.name for s in slides if (waiting / s.name).exists()]
            if order == "ranked":
                names = [slide.name for slide in histoloop.rank(waiting, output=work).slides]
            for slide in (waiting / name for name in names[: given.slides]):
                effort += correct(slide)
                for path in (slide, slide.with_suffix(".json")):
                    path.rename(done / path.name)
        model = work / f"round-{number}.model"
        histoloop.train(done, output=model, start_from=parent, threads=threads, **options)
        scores = histoloop.evaluate(
            given.kidney / "test", model=model, output=work, threads=threads
        )
        results.append((effort, scores.models[0].overall.merged.dice))
        print(f"{order}, seed {seed}: {effort} objects, Dice {results[-1][1]:.3f}", flush=True)
        parent = model
    return results


def _areas(shapes) -> np.ndarray:
    return np.array([shape.geometry for shape in shapes], object)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kidney", type=Path, help="the folder with train/ and test/")
    parser.add_argument("work", type=Path, help="a folder for the rounds")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--slides", type=int, default=2, help="slides corrected in a round")
    parser.add_argument("--steps", type=int, default=400, help="training steps in a round")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()

    games = defaultdict(list)
    with ProcessPoolExecutor(given.processes, get_context("spawn")) as pool:
        for order, seed in product(ORDERS, given.seeds):
            games[order].append(pool.submit(play, given, order, seed))
    print("| Slides |", *(f"Objects, {order} | Dice, {order} |" for order in ORDERS))
    print("|---" * (1 + 2 * len(ORDERS)) + "|")
    for number in range(given.rounds + 1):
        cells = []
        for order in ORDERS:
            efforts, dice = zip(*(game.result()[number] for game in games[order]), strict=True)
            spread = f"({min(dice):.2f} to {max(dice):.2f})"
            cells.append(f"{statistics.mean(efforts):.0f} | {statistics.mean(dice):.3f} {spread} |")
        print(f"| {FIRST_SLIDES + number * given.slides} |", *cells)


if __name__ == "__main__":
    main()
