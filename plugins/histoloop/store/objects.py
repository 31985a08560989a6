"""Each object on a slide once, whoever outlined it: the input of measuring."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.geometry import merged
from histoloop.core.layers import IGNORE, MARKS, Layer, Shape, name_key
from histoloop.formats.context import Notes
from histoloop.formats.masks.meaning import interpreted, is_bare_mask
from histoloop.formats.naming import with_names
from histoloop.formats.shapes.classes import named
from histoloop.store.drawing import (
    EVERYWHERE,
    class_of,
    read_drawing,
    take_reviews,
    with_labels_as_groups,
)
from histoloop.store.evidence import matches, repeats
from histoloop.store.provenance import STAMP, are_untouched, is_model_output, stamp_in
from histoloop.store.strays import split_strays

Origin: TypeAlias = Literal["drawn", "corrected", "model"]

_NO_OBJECTS = (*MARKS, IGNORE)


class Found(NamedTuple):
    shape: Shape
    origin: Origin
    model: str
    """Empty for what a person drew from nothing."""


@dataclass
class SlideObjects:
    by_class: dict[str, list[Found]] = field(default_factory=dict)
    """An empty class is known to be absent; a missing one is unknown."""
    repeated: int = 0
    """The shapes that were passed over, because another layer has the same object."""

    def layers(self) -> list[Layer]:
        """Each shape has an id of its own: the store's, or else its class and its place in it."""
        layers, taken = [], set[str]()
        for name, own in self.by_class.items():
            shapes = []
            for number, (shape, _, _) in enumerate(own, 1):
                identifier = shape.id if shape.id and shape.id not in taken else f"{name} {number}"
                taken.add(identifier)
                shapes.append(Shape(shape.geometry, id=identifier))
            layers.append(Layer(name, tuple(shapes)))
        return layers

    def add(self, name: str, found: Sequence[Found]) -> None:
        """Add one layer's objects of a class, less those that earlier layers gave."""
        spelling = next((n for n in self.by_class if name_key(n) == name_key(name)), name)
        own = self.by_class.setdefault(spelling, [])
        again: set[int] = set()
        if own and found:
            ours = [entry.shape.geometry for entry in found]
            again = matches(ours, [entry.shape.geometry for entry in own])
            if found[0].origin == "model":
                again |= repeats(ours, [e.shape.geometry for e in own if e.origin != "model"])
        own += [entry for index, entry in enumerate(found) if index not in again]
        self.repeated += len(again)


def slide_objects(
    sets: Mapping[str, Sequence[Layer]], *, classes: Sequence[str], names: Sequence[str]
) -> SlideObjects:
    """People's outlines come first. A model's count where no run that people prefer has looked.

    Without `classes`, every layer or group is one.
    """
    result = SlideObjects()
    finds: list[tuple[str, list[Found], Mapping[str, object]]] = []
    settled: dict[str, list[Geometry]] = {}
    for place, found in _in_order(sets):
        found = interpreted([found], Notes())[0] if is_bare_mask(found) else found
        layers = [
            with_labels_as_groups(layer, classes) for layer in with_names(place, found, names)
        ]
        reviewed, layers = take_reviews([p for parts in split_strays(layers) for p in parts if p])
        is_run = any(map(is_model_output, layers))
        for layer in named(layers, Notes()):
            for name, own in _by_class(layer, classes):
                result.add(name, [entry for entry in own if entry.origin != "model"])
                if is_model_output(layer):
                    untouched = [entry for entry in own if entry.origin == "model"]
                    finds.append((name, untouched, {"run": place, **stamp_in(layer.attributes)}))
                elif not is_run:
                    settled.setdefault(name_key(name), []).extend(reviewed or ())
    _add_finds(result, finds, settled)
    order = {name_key(name): (place, name) for place, name in enumerate(classes)}
    if order:
        ranked = sorted((order[name_key(name)], own) for name, own in result.by_class.items())
        return replace(result, by_class={name: own for (_, name), own in ranked})
    return result


def _in_order(sets: Mapping[str, Sequence[Layer]]) -> list[tuple[str, Sequence[Layer]]]:
    """Runs that people worked on, other runs, and then the drawings, which are older than those."""
    runs = [own for own in sets.items() if any(map(is_model_output, own[1]))]
    drawings = [own for own in sets.items() if not any(map(is_model_output, own[1]))]
    if len(runs) > 1:
        runs.sort(key=lambda own: read_drawing(*own, ignore=IGNORE).is_raw)
    return runs + drawings


def _add_finds(
    result: SlideObjects,
    finds: Sequence[tuple[str, list[Found], Mapping[str, object]]],
    settled: Mapping[str, Sequence[Geometry]],
) -> None:
    """`settled` is where people have outlined all of a class. Finds there are false."""
    searched: dict[str, dict[str, Geometry]] = {}
    for name, own, stamp in finds:
        runs, run = searched.setdefault(name_key(name), {}), str(stamp["run"])
        box = stamp.get("area")
        runs.setdefault(run, shapely.box(*box) if isinstance(box, list) else EVERYWHERE)
        earlier = list(runs.values())[: list(runs).index(run)]
        if own and (taken := [*earlier, *settled.get(name_key(name), ())]):
            middles = shapely.point_on_surface([entry.shape.geometry for entry in own])
            shapely.prepare(area := merged(taken))
            own = [own[index] for index in np.flatnonzero(~shapely.intersects(area, middles))]
        result.add(name, own)


def _by_class(layer: Layer, classes: Sequence[str]) -> Iterator[tuple[str, list[Found]]]:
    """A group outranks its layer, unless only the layer was asked for."""
    wanted, home = set(map(name_key, classes)), name_key(layer.name)
    if home in _NO_OBJECTS or (not layer.shapes and (layer.overlays or layer.heatmap)):
        return
    homes = {
        shape.group: class_of(shape, layer) for shape in {s.group: s for s in layer.shapes}.values()
    }
    if home in wanted:
        movable = wanted.union(_NO_OBJECTS)
        homes = {
            group: name if name_key(name) in movable else layer.name
            for group, name in homes.items()
        }
    # A person's layer that only holds other classes is a container, and says nothing.
    is_class = is_model_output(layer) or not layer.shapes
    members: dict[str, list[Found]] = {layer.name: []} if is_class else {}
    for found in _with_origins(layer):
        members.setdefault(homes[found.shape.group], []).append(found)
    for name, own in members.items():
        if name_key(name) in wanted or not (wanted or name_key(name) in _NO_OBJECTS):
            yield name, own


def _with_origins(layer: Layer) -> list[Found]:
    stamped = [shape for shape in layer.shapes if STAMP in shape.properties]
    untouched = iter(are_untouched(stamped) if is_model_output(layer) else [False] * len(stamped))
    model = str(stamp_in(layer.attributes).get("model_name", "unknown"))
    return [
        Found(shape, "model" if next(untouched) else "corrected", model)
        if STAMP in shape.properties
        else Found(shape, "drawn", "")
        for shape in layer.shapes
    ]
