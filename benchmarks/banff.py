"""Train ScoreBanff's three models on drawn biopsies, and grade others whose grades are known.

Then time the scoring of very many drawn leukocytes.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

from timing import timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

OPTIONS = ("compartment_model", "structure_model", "cell_model")


def draw(folder, grades, seed=0, *, outlined=False, mpp=0.5, **size):
    from biopsies import Grades, draw_biopsy, write_biopsy

    shutil.rmtree(folder, ignore_errors=True)
    for number, own in enumerate(grades, seed):
        layers = draw_biopsy(Grades(*own), seed=number, **size)
        write_biopsy(folder / f"{number:03}.tif", layers, mpp=mpp, outlined=outlined, noise=24)
    print(f"The last slide in {folder.name} has {len(layers['leukocyte']):,} leukocytes.")
    return folder


def every_grade(shifts):
    """Each score has each grade equally often, in other company each time."""
    return [
        [(first + place * shift) % 4 for place in range(4)]
        for shift in shifts
        for first in range(4)
    ]


def train_all(folder, models, steps, threads):
    import histoloop
    from biopsies import CELLS, COMPARTMENTS, STRUCTURES

    slides = draw(folder, every_grade((1, 2)), outlined=True, columns=16, rows=8)
    limits = {}, {"within": "cortex"}, {"within": "cortex", "outside": STRUCTURES}
    for model, layers, own in zip(models, (COMPARTMENTS, STRUCTURES, CELLS), limits, strict=True):
        if not model.exists():
            started = time.perf_counter()
            histoloop.train(
                slides, layers=layers, output=model, steps=steps, threads=threads, **own
            )
            print(f"{model.name}: {steps} steps in {time.perf_counter() - started:.0f} s")


def recover(folder, models, threads):
    import histoloop

    known = every_grade((0, 1, 3))
    slides = draw(folder, known, 200, columns=24, rows=10)
    chosen = dict(zip(OPTIONS, models, strict=True))
    result = histoloop.banff(slides, output=folder / "scores", threads=threads, **chosen)
    right = 0
    for grades, own in zip(known, result.slides, strict=True):
        right += sum(g == s.grade for g, s in zip(grades, own.scores.values(), strict=True))
        raw = [score.value and round(score.value, 1) for score in own.scores.values()]
        print(f"drawn {grades}: {own.summary()}, from {raw}")
    print(f"{right} of {4 * len(known)} grades recovered")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for slides and models, which are reused")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prepare", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    models = [given.folder / f"{option.split('_')[0]}.model" for option in OPTIONS]
    crowded = given.folder / "crowded"
    if given.prepare:
        train_all(given.folder / "train", models, given.steps, given.threads)
        recover(given.folder / "test", models, given.threads)
        draw(crowded, [(3, 3, 2, 2)], columns=140, rows=110, outlined=True, mpp=2)
        return
    # In a process of its own, so that its memory is not counted below.
    subprocess.run([sys.executable, *sys.argv, "--prepare"], check=True)
    banff = sys.executable, "-m", "histoloop", "banff", "--threads", given.threads, "--output"
    print("Scoring a wedge's drawn layers:", timed(*banff, crowded / "scores", crowded))


if __name__ == "__main__":
    main()
