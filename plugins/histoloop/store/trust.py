"""Which of a slide's annotations count as the truth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import shapely
from shapely import Geometry

from histoloop.core.errors import InputError, quoted
from histoloop.core.geometry import as_area, merged
from histoloop.core.grid import Window
from histoloop.core.layers import Layer, Shape, name_key
from histoloop.core.truth import Truth
from histoloop.store.provenance import is_model_output, shape_digests

REVIEWED = "reviewed"
# People draw a little past a slide's edge; another slide's or another level's outlines miss it.
_MAX_SHARE_OUTSIDE = 0.1


class Annotations:
    """One slide's layers, by the file or other place that keeps them."""

    def __init__(self, slide: str, sets: Mapping[str, Sequence[Layer]], *, ignore: str) -> None:
        self._slide = slide
        self._by_person: dict[str, list[Layer]] = {}
        self._reviewed_output: dict[str, list[Layer]] = {}
        self._has_unreviewed_output = False
        self._reviewed: list[Geometry] = []
        self._ignored: list[Geometry] = []
        for place, layers in sets.items():
            reviewed, layers = _take_areas(layers, REVIEWED)
            ignored, layers = _take_areas(layers, ignore)
            self._reviewed += reviewed
            self._ignored += ignored
            output = [layer for layer in layers if is_model_output(layer)]
            self._by_person[place] = [layer for layer in layers if not is_model_output(layer)]
            # A review vouches for the output that lay before the reviewer, not for another file's.
            self._reviewed_output[place] = output if reviewed else []
            self._has_unreviewed_output |= bool(output) and not reviewed

    @property
    def layers(self) -> list[Layer]:
        """The layers that may be classes."""
        sets = (*self._by_person.values(), *self._reviewed_output.values())
        return [layer for layers in sets for layer in layers]

    def class_names(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.name and _areas([layer])]

    def why_unusable(self, classes: Sequence[str]) -> str | None:
        if any(self._layers_of(name) for name in classes):
            return None
        if any(not layer.name for layer in self.layers):
            return "its layers have no names; give them with --names"
        if self._has_unreviewed_output:
            return f"its outlines are model output, and no {REVIEWED!r} region vouches for them"
        if self.layers and classes:
            return f"it has none of the layers {quoted(classes)}"
        return "it has no outlined areas" if self.layers else "it has no annotations"

    def truth(self, classes: Sequence[str], extent: Window) -> Truth:
        """The classes that this slide has layers for, and where they are complete."""
        layers = {name: found for name in classes if (found := self._layers_of(name))}
        outlines = {name: _areas(found) for name, found in layers.items()}
        self._check_inside([area for areas in outlines.values() for area in areas], extent)
        self._check_inside(self._reviewed, extent)
        region = shapely.box(*extent)
        if self._reviewed:
            region = as_area(shapely.intersection(merged(self._reviewed), region))
        region = as_area(shapely.difference(region, merged(self._ignored)))
        colours = {name: found[0].colour for name, found in layers.items() if found[0].colour}
        return Truth(outlines, region, colours)

    def _layers_of(self, name: str) -> list[Layer]:
        """A class's layers: a person's if there are any, or else reviewed model output."""
        for sets in (self._by_person, self._reviewed_output):
            found = {
                place: matching
                for place, layers in sets.items()
                if (matching := [one for one in layers if name_key(one.name) == name_key(name)])
            }
            if len(found) > 1 and len(set(map(_drawing, found.values()))) > 1:
                raise InputError(
                    f"{quoted(found)} hold different outlines for {name!r}. Move one of them away."
                )
            if found:
                return next(iter(found.values()))
        return []

    def _check_inside(self, areas: Sequence[Geometry], extent: Window) -> None:
        outside = int(shapely.disjoint(areas, shapely.box(*extent)).sum()) if areas else 0
        if outside > _MAX_SHARE_OUTSIDE * len(areas):
            raise InputError(
                f"{outside} of the {len(areas)} outlines in {quoted(self._by_person)} lie outside "
                f"{self._slide}, which is {extent.width} by {extent.height} pixels. They may "
                "belong to another slide or another scale."
            )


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


def _take_areas(layers: Sequence[Layer], name: str) -> tuple[list[Geometry], list[Layer]]:
    """Split off the areas in the layer or group of this name."""
    taken: list[Geometry] = []
    rest = []
    for layer in layers:
        if name_key(layer.name) == name_key(name):
            taken += _areas([layer])
            continue
        kept: list[Shape] = []
        grouped: list[Shape] = []
        for shape in layer.shapes:
            (grouped if name_key(shape.group) == name_key(name) else kept).append(shape)
        taken += _areas([Layer(name, tuple(grouped))])
        rest.append(replace(layer, shapes=tuple(kept)))
    return taken, rest


def _areas(layers: Sequence[Layer]) -> tuple[Geometry, ...]:
    return tuple(
        shape.geometry for layer in layers for shape in layer.shapes if shape.geometry.area
    )


def _drawing(layers: Sequence[Layer]) -> frozenset[str]:
    return frozenset(shape_digests([Shape(area) for area in _areas(layers)]))
