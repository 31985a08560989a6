"""What one annotation file says about the classes, and where its author stands by it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import shapely
from shapely import Geometry

from histoloop.core.errors import InputError
from histoloop.core.layers import Layer, Shape, name_key
from histoloop.store.provenance import are_untouched, is_model_output

REVIEWED = "reviewed"


@dataclass(frozen=True)
class Drawing:
    place: str
    layers: list[Layer]
    """The trusted layers that may be classes."""
    reviewed: list[Geometry] | None
    """None where there is no such layer or group."""
    ignored: list[Geometry]
    has_output: bool

    def shapes_of(self, name: str, classes: Sequence[str]) -> list[Shape] | None:
        """A class's shapes, or None if this drawing does not speak of it.

        A shape belongs to its layer, unless its group names a class or another layer.
        """
        key = name_key(name)
        homes = {name_key(layer.name) for layer in self.layers} - {""}
        movable = homes | set(map(name_key, classes))
        shapes = []
        for layer in self.layers:
            home = name_key(layer.name)
            for shape in layer.shapes:
                group = name_key(shape.group)
                if key == (group if group in movable else home):
                    shapes.append(shape)
        # Points and lines mark objects without outlining them, so they do not mean "none here".
        if not areas_of(shapes) and (shapes or key not in homes):
            return None
        return _without_redrawn(shapes) if self.has_output else shapes


def read_drawing(place: str, layers: Sequence[Layer], *, ignore: str) -> Drawing:
    """Model output is trusted only if its own file has a reviewed region."""
    reviewed, layers = _take(layers, REVIEWED)
    ignored, layers = _take(layers, ignore)
    output = {name_key(layer.name) for layer in layers if is_model_output(layer)}
    if reviewed is None:
        # A few outlines added beside the model's do not vouch for the slide either.
        layers = [layer for layer in layers if name_key(layer.name) not in output]
    return Drawing(place, layers, reviewed, ignored or [], bool(output))


def with_names(place: str, layers: Sequence[Layer], names: Sequence[str]) -> list[Layer]:
    """Name the nameless layers by position, among the nameless or among all."""
    nameless = [index for index, layer in enumerate(layers) if not layer.name]
    if not names or not nameless:
        return list(layers)
    if len(names) not in (len(nameless), len(layers)):
        raise InputError(
            f"--names gives {len(names)} names, but {place} has {len(nameless)} nameless layers. "
            "Give one name for each, empty layers too, in the file's order."
        )
    places = nameless if len(names) == len(nameless) else range(len(layers))
    given = dict(zip(places, names, strict=True))
    return [replace(layer, name=layer.name or given[index]) for index, layer in enumerate(layers)]


def areas_of(shapes: Sequence[Shape]) -> list[Geometry]:
    return [shape.geometry for shape in shapes if shape.geometry.area]


def repeats(areas: Sequence[Geometry], others: Sequence[Geometry]) -> set[int]:
    """The indices of the areas whose middle lies in one of the others."""
    middles = shapely.STRtree([area.representative_point() for area in areas])
    return set(middles.query(others, "contains")[1].tolist()) if others else set()


def _without_redrawn(shapes: Sequence[Shape]) -> list[Shape]:
    """Where a person drew over one of the model's outlines, the person's stands."""
    untouched: list[Shape] = []
    drawn: list[Shape] = []
    for shape, is_untouched in zip(shapes, are_untouched(shapes), strict=True):
        (untouched if is_untouched else drawn).append(shape)
    redrawn = repeats([shape.geometry for shape in untouched], areas_of(drawn))
    return drawn + [shape for index, shape in enumerate(untouched) if index not in redrawn]


def _take(layers: Sequence[Layer], name: str) -> tuple[list[Geometry] | None, list[Layer]]:
    """Split off the areas in the layer or group of this name; None if there is neither."""
    key = name_key(name)
    taken: list[Shape] = []
    rest = []
    for layer in layers:
        if name_key(layer.name) == key:
            taken += layer.shapes
            continue
        kept: list[Shape] = []
        for shape in layer.shapes:
            (taken if name_key(shape.group) == key else kept).append(shape)
        rest.append(replace(layer, shapes=tuple(kept)))
    return (areas_of(taken) if taken or len(rest) < len(layers) else None), rest
