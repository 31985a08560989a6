"""The evaluation as one HTML page that needs no other file and no network."""

from collections.abc import Sequence

import jinja2

from histoloop.analysis.evaluation import Evaluation
from histoloop.reports.gallery import Gallery
from histoloop.reports.pictures import DRAWN, FOUND


def render_evaluation(evaluation: Evaluation, galleries: Sequence[Gallery]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("histoloop.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda value: "\N{EN DASH}" if value is None else f"{value:.3f}"
    environment.filters["percent"] = lambda value: (
        "\N{EN DASH}" if value is None else f"{value:.1%}"
    )
    return environment.get_template("evaluation.html").render(
        evaluation=evaluation, galleries=galleries, drawn_colour=DRAWN, found_colour=FOUND
    )
