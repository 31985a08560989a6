"""Combining a slide's annotation files into one truth."""

import logging
from collections.abc import Sequence

import shapely
from shapely import Geometry

from histoloop.core.errors import InputError, quoted
from histoloop.core.geometry import as_area, merged
from histoloop.core.grid import Window
from histoloop.core.layers import Layer, Shape, name_key
from histoloop.core.truth import Truth
from histoloop.store.drawing import REVIEWED, Drawing, areas_of, repeats
from histoloop.store.provenance import shape_digests

# People draw a little past a slide's edge; another slide's or another level's outlines miss it.
_MAX_SHARE_OUTSIDE = 0.1

log = logging.getLogger(__name__)


class Annotations:
    """One slide's drawings. A person's outranks reviewed model output wherever both speak."""

    def __init__(self, slide: str, drawings: Sequence[Drawing]) -> None:
        self._slide = slide
        self._drawings = sorted(drawings, key=lambda drawing: drawing.has_output)

    @property
    def layers(self) -> list[Layer]:
        return [layer for drawing in self._drawings for layer in drawing.layers]

    def class_names(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.name and areas_of(layer.shapes)]

    def why_unusable(self, classes: Sequence[str]) -> str | None:
        if any(self._sources(name, classes) for name in classes):
            return None
        if any(not layer.name for layer in self.layers):
            return "its layers have no names; give them with --names"
        if any(drawing.has_output and drawing.reviewed is None for drawing in self._drawings):
            return f"its outlines are model output, and no {REVIEWED!r} region vouches for them"
        if self.layers and classes:
            return f"it has no outlined area in a layer called {quoted(classes)}"
        return "it has no outlined areas" if self.layers else "it has no annotations"

    def truth(self, classes: Sequence[str], extent: Window) -> Truth:
        """The classes that this slide has layers for, and where all of them are complete."""
        region = shapely.box(*extent)
        outlines = {}
        for name in classes:
            if sources := self._sources(name, classes):
                outlines[name], complete = self._combine(name, sources, extent)
                region = as_area(shapely.intersection(region, complete))
        self._check_inside([area for areas in outlines.values() for area in areas], extent)
        ignored = merged([area for drawing in self._drawings for area in drawing.ignored])
        drawn_in = {name_key(layer.name): layer.colour for layer in reversed(self.layers)}
        colours = {name: colour for name in outlines if (colour := drawn_in.get(name_key(name)))}
        return Truth(outlines, as_area(shapely.difference(region, ignored)), colours)

    def _sources(self, name: str, classes: Sequence[str]) -> list[tuple[Drawing, list[Shape]]]:
        sources = [
            (drawing, shapes)
            for drawing in self._drawings
            if (shapes := drawing.shapes_of(name, classes)) is not None
        ]
        people = {drawing.place: shapes for drawing, shapes in sources if not drawing.has_output}
        if len(people) > 1 and len(set(map(_signature, people.values()))) > 1:
            raise InputError(
                f"{quoted(people)} hold different outlines for {name!r}. Move one of them away."
            )
        return sources

    def _combine(
        self, name: str, sources: Sequence[tuple[Drawing, list[Shape]]], extent: Window
    ) -> tuple[tuple[Geometry, ...], Geometry]:
        """A class's outlines, and where they are complete. Each source fills what is left."""
        outlines: list[Geometry] = []
        complete: Geometry = shapely.Polygon()
        for drawing, shapes in sources:
            areas = areas_of(shapes)
            if dropped := len(shapes) - len(areas):
                message = "%s: %d shapes of %r are points or lines, and were passed over."
                log.warning(message, drawing.place, dropped, name)
            region = self._region(drawing, extent)
            if not complete.is_empty:
                fresh, known = shapely.difference(region, complete), repeats(areas, outlines)
                areas = [a for i, a in enumerate(areas) if i not in known and fresh.intersects(a)]
            outlines += areas
            complete = shapely.union(complete, region)
        return tuple(outlines), complete

    def _region(self, drawing: Drawing, extent: Window) -> Geometry:
        """People's files share their reviewed regions; a review of output covers only that file."""
        peers = [
            d for d in self._drawings if d is drawing or not (d.has_output or drawing.has_output)
        ]
        reviews = [peer.reviewed for peer in peers if peer.reviewed is not None]
        areas = [area for review in reviews for area in review]
        self._check_inside(areas, extent)
        return merged(areas) if reviews else shapely.box(*extent)

    def _check_inside(self, areas: Sequence[Geometry], extent: Window) -> None:
        outside = int(shapely.disjoint(areas, shapely.box(*extent)).sum()) if areas else 0
        if outside > _MAX_SHARE_OUTSIDE * len(areas):
            places = quoted(drawing.place for drawing in self._drawings if drawing.layers)
            raise InputError(
                f"{outside} of the {len(areas)} outlines in {places} lie outside "
                f"{self._slide}, which is {extent.width} by {extent.height} pixels. They may "
                "belong to another slide or another scale."
            )


def _signature(shapes: Sequence[Shape]) -> frozenset[str]:
    return frozenset(shape_digests([Shape(area) for area in areas_of(shapes)]))
