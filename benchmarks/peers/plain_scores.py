"""Scores as a user's own script gets them with shapely. It writes no report and no pictures.

plain_scores.py evaluate SLIDES FOUND | banff FOLDER | raters FILE
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import shapely
from plain_formats import read_aperio, read_areas

STRUCTURES = ("tubule", "atrophic tubule", "glomerulus", "sclerotic glomerulus", "artery")


def _dice_and_f1(first, second) -> tuple[float, float]:
    ours, theirs = shapely.union_all(first), shapely.union_all(second)
    dice = 2 * (ours & theirs).area / max(1, ours.area + theirs.area)
    own, other = shapely.STRtree(second).query(first, "intersects")
    shared = shapely.area(shapely.intersection(first[own], second[other]))
    iou = shared / (shapely.area(first[own]) + shapely.area(second[other]) - shared)
    return dice, 2 * (iou > 0.5).sum() / max(1, len(first) + len(second))


def evaluate(slides: Path, results: Path) -> None:
    """Dice and object F1 of each class, and of all as one."""
    for path in sorted(results.glob("*.json")):
        found, truth = read_areas(path), slides / path.name
        if truth.exists():
            drawn = read_areas(truth)
        else:
            drawn = {
                name: shapely.make_valid(np.array([shapely.Polygon(r) for r in rings], object))
                for name, rings in read_aperio(truth.with_suffix(".xml")).items()
            }
        pairs = [(drawn[name], found[name]) for name in drawn.keys() & found.keys()]
        pairs.append(tuple(map(np.concatenate, zip(*pairs, strict=True))))
        print(path.stem, [_dice_and_f1(*pair) for pair in pairs])


def banff(folder: Path) -> None:
    """The shares and counts behind the four scores."""
    layers = read_areas(*folder.glob("*.json"))
    cortex = shapely.union_all(layers["cortex"])

    def area(*names: str) -> float:
        return (shapely.union_all(np.concatenate([layers[n] for n in names])) & cortex).area

    cells = shapely.STRtree(shapely.centroid(layers["leukocyte"]))
    holder, _ = cells.query(layers["capillary"], "contains")
    shares = [area(*own) / cortex.area for own in (STRUCTURES, ["fibrosis"], ["leukocyte"])]
    atrophy = area("atrophic tubule") / area("tubule", "atrophic tubule")
    print(shares, atrophy, np.bincount(holder).max(initial=0))


def raters(path: Path) -> None:
    """Dice and F1 of each pair. It finds no consensus."""
    print([_dice_and_f1(*pair) for pair in combinations(read_areas(path).values(), 2)])


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
