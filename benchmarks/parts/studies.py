"""Grading biopsies and comparing raters, on drawn inputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from banff import draw, models_in, train_all
from biopsies import PLOT, STRUCTURES, Grades, draw_biopsy
from histoloop.formats.annotations import read_layers
from histoloop.grading.columns import INTERSTITIUM, LEUKOCYTE_AREA
from parts import ceilings
from parts.bench import Bench
from parts.interfaces import Job, Other, as_command, linked
from support import GLASS, PINK, RED, write_layers, write_slide

_SEED, _GRADES, _MPP, _ROWS = 85, (2, 2, 1, 1), 0.5, 11
# Drawn tissue is so easy that these find about as many objects as are there.
_STEPS = 120
_SCRIPT = "a shapely script"


def banff(bench: Bench):
    models = models_in(bench.kept(f"banff-{_STEPS}", lambda new: train_all(new, _STEPS, None)))
    for columns in bench.size((12, 67), (6,)):
        size = {"columns": columns, "rows": _ROWS}
        folder = bench.kept(
            f"biopsy-{columns}", lambda new, s=size: draw(new, [_GRADES], _SEED, **s)
        )
        peer, found = _chain_by_hand(bench, folder, models)
        ceiling = Other("networks", _networks(bench, folder, models, columns))
        area = columns * _ROWS * PLOT**2 / 1e6
        label = f"three models on {area:.0f} mm² of cortex, {found:,} outlines"
        yield Job("banff", "ScoreBanff", folder, models).row(bench, label, peer, ceiling)


def _chain_by_hand(bench: Bench, folder: Path, models: dict[str, Path]) -> tuple[Other, int]:
    copy = linked(folder, bench.scratch() / "input")
    runs = [as_command("segment", copy, model=model) for model in models.values()]
    runs.append(bench.peer("shapely", "plain_scores", "banff", copy))
    return Other(f"`segment` thrice and {_SCRIPT}", sum(run.seconds for run in runs)), _count(copy)


def _networks(bench: Bench, folder: Path, models: dict[str, Path], columns: int) -> float:
    """Each on the ground that the chain gives it."""
    layers = draw_biopsy(Grades(*_GRADES), seed=_SEED, columns=columns, rows=_ROWS)

    def area(*names: str):
        whole = shapely.union_all([own for name in names for own in layers[name]])
        return shapely.transform(whole, lambda xy: xy / _MPP)

    (slide,) = folder.glob("*.tif")
    grounds = (
        area("capsule", "cortex", "medulla"),
        area("cortex"),
        area("cortex") - area(*STRUCTURES),
    )
    pairs = zip(models.values(), grounds, strict=True)
    return sum(ceilings.network(bench, model, slide, ground) for model, ground in pairs)


def _count(folder: Path) -> int:
    return sum(len(layer.shapes) for path in folder.glob("*.json") for layer in read_layers(path))


def wedge(bench: Bench):
    """Scoring alone. The server would take minutes to store the layers."""
    columns, rows = bench.size((140, 110), (12, 6))
    options = {"columns": columns, "rows": rows, "outlined": True, "mpp": 2}
    folder = bench.kept(f"wedge-{columns}", lambda new: draw(new, [(3, 3, 2, 2)], **options))
    peer = Other.of(_SCRIPT, bench.peer("shapely", "plain_scores", "banff", folder))
    ceiling = ceilings.parsing(bench, *folder.glob("*.json"))
    yield Job("banff", None, folder).row(bench, f"{_count(folder):,} drawn outlines", peer, ceiling)


def agreement(bench: Bench):
    for count in bench.size((500, 50_000), (500,)):
        table = bench.kept(f"ratings-{count}.csv", lambda new, n=count: _ratings(new, n))
        peer = Other.of("statsmodels and others", bench.peer("pingouin", "agreement", table))
        job = Job("agreement", "RaterAgreement", table, {"scale": "1,2,3,4,5"})
        yield job.row(bench, f"{count:,} ratings", peer, ceilings.parsing(bench, table))


def _ratings(path: Path, count: int) -> None:
    random = np.random.default_rng(_SEED)
    values = random.integers(1, 5, (count // 5, 1)) + random.integers(2, size=(count // 5, 5))
    pd.DataFrame(values, columns=["Anna", "Ben", "Cy", "Di", "Ed"]).to_csv(path, index_label="item")


def raters(bench: Bench):
    for count in bench.size((500, 20_000), (500,)):
        folder = bench.kept(f"marks-{count}", lambda new, n=count: _marks(new, n))
        peer = Other.of(_SCRIPT, bench.peer("shapely", "plain_scores", "raters", folder / "a.json"))
        job, ceiling = (
            Job("raters", "CompareRaters", folder),
            ceilings.parsing(bench, folder / "a.json"),
        )
        yield job.row(bench, f"{count:,} outlines", peer, ceiling)


def _marks(folder: Path, count: int) -> None:
    """Five raters each outline four fifths of the cells."""
    random, side = np.random.default_rng(_SEED), round(60 * count**0.5)
    centres, layers = random.uniform(0, side, (count // 4, 2)), {}
    for rater in "ABCDE":
        own = random.permutation(centres)[: count // 5]
        points = shapely.points(own + random.normal(0, 2, own.shape))
        layers[f"cell @{rater}"] = shapely.buffer(points, 12, quad_segs=5)
    write_slide(folder / "a.tif", size=(side, side))
    write_layers(folder / "a.json", **layers)


def calibrate(bench: Bench):
    for count in bench.size((40, 4_000), (40,)):
        folder = bench.kept(f"graded-{count}", lambda new, n=count: _graded(new, n))
        table, grades = folder / "banff.csv", folder / "grades.csv"
        job = Job("calibrate", "CalibrateGrades", table, {"grades": grades})
        yield job.row(bench, f"{count:,} slides", None, ceilings.parsing(bench, table, grades))


def _graded(folder: Path, count: int) -> None:
    folder.mkdir()
    random = np.random.default_rng(_SEED)
    grade, slides = random.integers(4, size=count), {"slide": [f"b{n}" for n in range(count)]}
    measured = {
        name: 9 * grade + random.normal(20, 3, count) for name in (LEUKOCYTE_AREA, INTERSTITIUM)
    }
    pd.DataFrame(slides | measured).to_csv(folder / "banff.csv", index=False)
    judged = {"ti": grade, "ci": grade, "eGFR": random.normal(80 - 10 * grade, 9).round()}
    pd.DataFrame(slides | judged).to_csv(folder / "grades.csv", index=False)


def glomeruli(bench: Bench):
    options = {"biopsy_is": "folder", "raters": [bench.person.login if bench.has_server else "Ann"]}
    for count in bench.size((3, 30), (3,)):
        folder = bench.kept(f"levels-{count}", lambda new, n=count: _levels(new, n))
        job = Job("glomeruli", "ScoreGlomeruli", folder, options)
        yield job.row(bench, f"numbers and sheets for {count} slides", None, None)


def _levels(folder: Path, count: int) -> None:
    """Biopsies of three levels, with 20 glomeruli each."""
    random = np.random.default_rng(_SEED)
    for number in range(count // 3):
        centres = np.column_stack([200 + 180 * np.arange(20), random.uniform(200, 500, 20)])
        for level in range(3):
            found = shapely.buffer(shapely.points(centres + random.normal(20 * level, 3, 2)), 45)
            core = shapely.convex_hull(shapely.union_all(found)).buffer(60)
            painted = [(core, PINK), *((area, RED) for area in found)]
            path = folder / f"biopsy-{number}/{number}-{level}.tif"
            write_slide(path, painted=painted, size=(4000, 800), mpp=2, ground=GLASS)
            write_layers(path.with_suffix(".json"), glomerulus=found)
