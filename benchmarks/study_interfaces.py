"""Time grading, calibrating and comparing raters through each interface, small and large."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import histoloop
from archive import SUCCESS, Person, serving
from biopsies import Grades, draw_biopsy, write_biopsy
from histoloop.grading.columns import INTERSTITIUM, LEUKOCYTE_AREA
from interfaces import seconds
from support import GLASS, PINK, RED, run, write_layers, write_slide

random = np.random.default_rng(0)


def biopsy(folder, columns, given):
    layers = draw_biopsy(Grades(2, 2, 1, 1), columns=columns, rows=11)
    write_biopsy(folder / "a.tif", layers, noise=24)
    steps = ("compartment", "structure", "cell")
    return folder, {f"{step}_model": given.models / f"{step}.model" for step in steps}


def marks(folder, count, given):
    """Five raters each outline four fifths of the cells."""
    side = round(60 * count**0.5)
    centres, layers = random.uniform(0, side, (count // 4, 2)), {}
    for rater in "ABCDE":
        own = random.permutation(centres)[: count // 5]
        points = shapely.points(own + random.normal(0, 2, own.shape))
        layers[f"cell @{rater}"] = shapely.buffer(points, 12, quad_segs=5)
    write_slide(folder / "a.tif", size=(side, side))
    write_layers(folder / "a.json", **layers)
    return folder, {}


def ratings(folder, count, given):
    values = random.integers(1, 5, (count // 5, 1)) + random.integers(2, size=(count // 5, 5))
    table = pd.DataFrame(values, columns=["Anna", "Ben", "Cy", "Di", "Ed"])
    table.to_csv(folder / "ratings.csv", index_label="item")
    return folder / "ratings.csv", {"scale": "1,2,3,4,5"}


def cohort(folder, count, given):
    grade, slides = random.integers(4, size=count), {"slide": [f"b{n}" for n in range(count)]}
    measured = {
        name: 9 * grade + random.normal(20, 3, count) for name in (LEUKOCYTE_AREA, INTERSTITIUM)
    }
    pd.DataFrame(slides | measured).to_csv(folder / "banff.csv", index=False)
    judged = {"ti": grade, "ci": grade, "eGFR": random.normal(80 - 10 * grade, 9).round()}
    pd.DataFrame(slides | judged).to_csv(folder / "grades.csv", index=False)
    return folder / "banff.csv", {"grades": folder / "grades.csv"}


def levels(folder, count, given):
    """Biopsies of three levels, with 20 glomeruli each."""
    for number in range(count // 3):
        (own := folder / f"biopsy-{number}").mkdir()
        centres = np.column_stack([200 + 180 * np.arange(20), random.uniform(200, 500, 20)])
        for level in range(3):
            found = shapely.buffer(shapely.points(centres + random.normal(20 * level, 3, 2)), 45)
            core = shapely.convex_hull(shapely.union_all(found)).buffer(60)
            painted = [(core, PINK), *((area, RED) for area in found)]
            write_slide(
                own / f"{number}-{level}.tif",
                painted=painted,
                size=(4000, 800),
                mpp=2,
                ground=GLASS,
            )
            write_layers(own / f"{number}-{level}.json", glomerulus=found)
    return folder, {"biopsy_is": "folder", "raters": given.login}


JOBS = {
    "banff": ("ScoreBanff", biopsy, (12, 167), "columns of 0.09 mm²"),
    "calibrate": ("CalibrateGrades", cohort, (40, 4_000), "slides"),
    "raters": ("CompareRaters", marks, (500, 50_000), "outlines"),
    "agreement": ("RaterAgreement", ratings, (500, 50_000), "ratings"),
    "glomeruli": ("ScoreGlomeruli", levels, (3, 30), "slides"),
}


def uploaded(person, source, options):
    """The plugin's settings for the same input."""
    settings = {
        key: person.upload(value)["_id"] if isinstance(value, Path) else value
        for key, value in options.items()
    }
    if "raters" in settings:
        settings["raters"] = json.dumps([settings["raters"]])
    if source.is_file():
        return settings | {"table": person.upload(source)["_id"]}
    top = person.subfolder(source.parent.name)
    for slide in source.rglob("*.tif"):
        folder = top if slide.parent == source else person.subfolder(slide.parent.name, top)
        item = person.upload(slide, folder)["itemId"]
        if (layers := slide.with_suffix(".json")).exists():
            histoloop.import_annotations(person.address("item", item), files=layers)
    return settings | {"inputFolder": top}


def times(person, name, work, source, options):
    """Each way gets a copy, since a job would find its own earlier results."""
    function, plugin = getattr(histoloop, name), JOBS[name][0]
    settings = uploaded(person, source, options)
    copy = shutil.copytree(work / "input", work / "copy") / source.relative_to(work / "input")
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]

    def job():
        ended = person.outcome(person.submit(plugin, **settings))
        assert ended["status"] == SUCCESS, ended["log"]

    return (
        seconds(lambda: function(source, output=work / "python", **options)),
        seconds(lambda: run(name, copy, "--output", work / "command", *flags).check_returncode()),
        seconds(job),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that banff.py has filled")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    given = parser.parse_args()
    print("| Job | Python | Command | Job on the server |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as home, serving(Path(home) / "home") as archive:
        person = Person(archive)
        os.environ["GIRDER_API_KEY"], given.login = person.key, person.login
        for name in given.jobs:
            _, make, sizes, unit = JOBS[name]
            for size in sizes:
                ((work := Path(home) / f"{name}-{size}") / "input").mkdir(parents=True)
                took = times(person, name, work, *make(work / "input", size, given))
                print(f"| `{name}`, {size:,} {unit} |", *(f"{s:.1f} s |" for s in took), flush=True)


if __name__ == "__main__":
    main()
