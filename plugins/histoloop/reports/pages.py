"""Reports, each one HTML page that needs no other file and no network."""

import jinja2

from histoloop.reports.pictures import DRAWN, FOUND

_UNDEFINED = "\N{EN DASH}"


def render(template: str, **values: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("histoloop.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda value: _UNDEFINED if value is None else f"{value:.3f}"
    environment.filters["percent"] = lambda value: _UNDEFINED if value is None else f"{value:.1%}"
    page = environment.get_template(template)
    return page.render(drawn_colour=DRAWN, found_colour=FOUND, **values).encode(errors="replace")
