"""What one set of layers says about the classes, and where its author stands by it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.errors import InputError
from histoloop.core.geometry import enclosed
from histoloop.core.layers import (
    HINTS,
    MARKS,
    REVIEWED,
    SLIDE_REVIEWED,
    Layer,
    Shape,
    has_group,
    name_key,
)
from histoloop.formats.shapes.sketches import ends_meet
from histoloop.store.provenance import STAMP, are_untouched, is_model_output, removed_finds
from histoloop.store.strays import split_strays

EVERYWHERE = shapely.box(-1e9, -1e9, 1e9, 1e9)

# What HistomicsUI calls a layer until someone names it.
_UNNAMED_LAYER = re.compile(r"Annotation \d{4}-\d\d-\d\d \d\d:\d\d")
UNNAMED_CLASS = "structure"


@dataclass(frozen=True)
class Drawing:
    place: str
    layers: list[Layer]
    """The layers that may hold classes."""
    unnamed: list[Shape]
    """Areas that have neither a group nor a layer with a name of its own."""
    reviewed: list[Geometry] | None
    """None where there is no such layer or group."""
    ignored: list[Geometry]
    has_output: bool
    removed: list[Shape]
    """A model's finds that a person changed or deleted."""
    is_raw: bool
    """Whether it is a run that nobody has touched."""
    agreed: Geometry | None = None
    """Of a consensus of raters: where it holds."""
    unread: Geometry = field(default_factory=shapely.Polygon)
    """Of a consensus: where it leaves the word to a model's runs and their corrections."""

    def class_names(self) -> list[str]:
        """The classes that a person has drawn or reviewed: each area's group, or else its layer."""
        names = []
        for layer in self.layers:
            shapes = [shape for shape in layer.shapes if shape.geometry.area]
            if self.has_output and not self.reviewed:
                shapes, _ = by_author(shapes)
            names += [class_of(shape, layer) for shape in shapes]
        return list(filter(None, dict.fromkeys(names)))

    def shapes_of(self, name: str, classes: Sequence[str]) -> list[Shape] | None:
        """A class's shapes, or None if this drawing does not speak of it.

        A shape belongs to its layer, unless its group names a class or another layer.
        """
        key = name_key(name)
        homes = {name_key(layer.name) for layer in self.layers} - {""}
        movable = homes | set(map(name_key, classes))
        shapes, is_empty_home = list(self.unnamed) if key == UNNAMED_CLASS else [], False
        for layer in self.layers:
            home = name_key(layer.name)
            groups = {group: name_key(group) for group in {s.group for s in layer.shapes}}
            places = {group: own if own in movable else home for group, own in groups.items()}
            shapes += [shape for shape in layer.shapes if places[shape.group] == key]
            # A person's layer that only holds other classes is a container, and says nothing.
            is_empty_home |= home == key and (self.has_output or not layer.shapes)
        # Points and lines mark objects without outlining them, so they do not mean "none here".
        return shapes if areas_of(shapes) or (is_empty_home and not shapes) else None


def read_drawing(place: str, layers: Sequence[Layer], *, ignore: str) -> Drawing:
    layers = [part for parts in split_strays(layers) for part in parts if part]
    reviewed, rest = take_reviews(layers)
    ignored, rest = take(rest, ignore)
    try:
        removed = [find for layer in layers for find in removed_finds(layer)]
    except ValueError as error:
        raise InputError(f"Cannot read the annotations in {place}: {error}.") from error
    named: list[Layer] = []
    unnamed: list[Shape] = []
    for layer in rest:
        if _UNNAMED_LAYER.fullmatch(layer.name):
            unnamed += [shape for shape in layer.shapes if not has_group(shape)]
            if grouped := tuple(filter(has_group, layer.shapes)):
                named.append(replace(layer, name=grouped[0].group, shapes=grouped))
        elif name_key(layer.name) not in HINTS:
            named.append(layer)
    has_output = any(map(is_model_output, layers))
    is_raw = has_output and reviewed is None and not removed and not unnamed
    # Most slides of a large folder hold only raw output, which would fill the memory for nothing.
    if is_raw := is_raw and all(all(are_untouched(layer.shapes)) for layer in named):
        named = [Layer(layer.name) for layer in named]
    unnamed = [shape for shape in unnamed if shape.geometry.area]
    return Drawing(
        place, named, unnamed, reviewed, areas_of(ignored or ()), has_output, removed, is_raw
    )


def take_reviews(layers: Sequence[Layer]) -> tuple[list[Geometry] | None, list[Layer]]:
    """Split off the reviewed areas; None if no layer or group speaks of a review."""
    whole, rest = take(layers, SLIDE_REVIEWED)
    regions, rest = take(rest, REVIEWED)
    areas = None if regions is None else areas_of(regions)
    return areas if whole is None else [*(areas or ()), EVERYWHERE], rest


def class_of(shape: Shape, layer: Layer) -> str:
    """As in the viewer's list, a group outranks the layer. The layer's spelling is kept."""
    if has_group(shape) and name_key(shape.group) != name_key(layer.name):
        return shape.group
    return UNNAMED_CLASS if _UNNAMED_LAYER.fullmatch(layer.name) else layer.name


def class_keys(layer: Layer) -> set[str]:
    """Every class that a layer may be about."""
    if name_key(layer.name) in MARKS:
        return set()
    names = {class_of(shape, layer) for shape in {s.group: s for s in layer.shapes}.values()}
    return set(map(name_key, names | {layer.name})) - set(MARKS)


def by_author(shapes: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
    """Those that a person drew or changed, and those that are as a model left them."""
    marks = list(zip(shapes, are_untouched(shapes), strict=True))
    return [s for s, untouched in marks if not untouched], [
        s for s, untouched in marks if untouched
    ]


def as_outlines(layer: Layer) -> Layer:
    """The layer as people mean it: a line drawn right around something is its outline."""
    shapes = list(layer.shapes)
    kinds = shapely.get_type_id([shape.geometry for shape in shapes])
    for index in np.flatnonzero(kinds == shapely.GeometryType.LINESTRING):
        points = shapely.get_coordinates(shapes[index].geometry)
        if ends_meet(points):
            shapes[index] = shapes[index].reshaped(enclosed(points))
    # A model's stamp covers the group, which most formats keep only as the layer's name.
    shapes = [
        replace(shape, group=layer.name) if not shape.group and STAMP in shape.properties else shape
        for shape in shapes
    ]
    return replace(layer, shapes=tuple(shapes))


def with_labels_as_groups(layer: Layer, classes: Sequence[str]) -> Layer:
    """Some people keep the class in each shape's label, in a layer without a name."""
    keys = set(map(name_key, classes))
    if layer.name or not keys:
        return layer
    shapes = (replace(s, group=s.label) if name_key(s.label) in keys else s for s in layer.shapes)
    return replace(layer, shapes=tuple(shapes))


def areas_of(shapes: Sequence[Shape]) -> list[Geometry]:
    return [shape.geometry for shape in shapes if shape.geometry.area]


def take(layers: Sequence[Layer], name: str) -> tuple[list[Shape] | None, list[Layer]]:
    """Split off the shapes in the layer or group of this name; None if there is neither."""
    key = name_key(name)
    taken: list[Shape] = []
    rest, has_layer = [], False
    for layer in layers:
        if name_key(layer.name) == key:
            taken += layer.shapes
            has_layer = True
            continue
        groups = {group for group in {s.group for s in layer.shapes} if name_key(group) == key}
        taken += [shape for shape in layer.shapes if shape.group in groups]
        kept = tuple(shape for shape in layer.shapes if shape.group not in groups)
        if kept or not groups or is_model_output(layer):
            rest.append(replace(layer, shapes=kept))
    return (taken if taken or has_layer else None), rest
