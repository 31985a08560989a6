"""Evaluating a model on real biopsies."""

from pathlib import Path

from histoloop.slides.opening import open_slide
from histoloop.slides.tissue import map_tissue
from parts import ceilings
from parts.bench import Bench
from parts.interfaces import Job, Other, as_command, some_slides


def rows(bench: Bench):
    for count in bench.size((1, 6), (1,)):
        slides = some_slides(bench, "kidney/test", count)
        job = Job("evaluate", "EvaluateModel", slides, {"model": bench.model})
        network = sum(
            ceilings.network(bench, bench.model, slide, map_tissue(open_slide(slide)).outline())
            for slide in slides.glob("*.tif")
        )
        label = f"{count} biops{'y' if count == 1 else 'ies'}"
        yield job.row(bench, label, _by_hand(bench, slides), Other("network", network))


def _by_hand(bench: Bench, slides: Path) -> Other:
    found = bench.scratch()
    segmenting = as_command("segment", slides, model=bench.model, output=found)
    scoring = bench.peer("shapely", "plain_scores", "evaluate", slides, found)
    return Other("`segment` and a shapely script", segmenting.seconds + scoring.seconds)
