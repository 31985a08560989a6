"""What the values of masks without a legend mean. A set of masks is judged as one."""

import re
from collections.abc import Sequence
from dataclasses import replace

import shapely

from histoloop.core.geometry import as_area
from histoloop.core.layers import IGNORE, Layer, Shape
from histoloop.formats.context import Notes

INSTANCE = "instance"
"""The property that holds an object's number."""
WHITE_NAME = "#ffffff"

_BY_VALUE = re.compile(r"class (\d{1,10})")
_BY_COLOUR = re.compile(r"#[0-9a-f]{6}")
_FULL = 255
# Larger values are grey levels, among which 255 is one more class.
_MOST_BESIDE_IGNORED = 32


def value_name(value: int) -> str:
    return f"class {value}"


def mask_classes(layers: Sequence[Layer]) -> list[str]:
    """The names of these layers if they are all a mask's values or colours, and else none."""
    names = [layer.name for layer in layers if layer.name != IGNORE]
    are_values = all(_BY_VALUE.fullmatch(name) or _BY_COLOUR.fullmatch(name) for name in names)
    return names if are_values and len(set(names)) == len(names) else []


def is_bare_mask(layers: Sequence[Layer]) -> bool:
    return any(layer.is_bare_value for layer in layers)


def interpreted(masks: Sequence[Sequence[Layer]], notes: Notes) -> list[list[Layer]]:
    """Give the masks the same layers. One that lacks a value says that the class is absent."""
    filled = [layer for mask in masks for layer in mask if layer.shapes]
    if any(INSTANCE in layer.shapes[0].properties for layer in filled):
        return [_as_instances(mask) for mask in masks]
    renames = _renames({layer.name for layer in filled}, notes)
    own = [
        {renames.get(la.name, la.name): la for la in mask if la.shapes or not filled}
        for mask in masks
    ]
    names = sorted({name for mask in own for name in mask if name}, key=lambda n: (len(n), n))
    return [[replace(mask.get(name, Layer(name)), name=name) for name in names] for mask in own]


def _renames(names: set[str], notes: Notes) -> dict[str, str]:
    """What 255 is, where it is no class of its own. No name at all makes it background."""
    full = value_name(_FULL)
    if full not in names:
        return {}
    others = [_value(name) for name in names - {full, IGNORE}]
    if not others:
        notes.say(f"The value {_FULL} was taken as {value_name(1)!r}")
        return {full: value_name(1)}
    if None in others:
        # Among colour masks, it is a tile that is all white.
        return {full: WHITE_NAME if WHITE_NAME in names else ""}
    if max(filter(None, others), default=0) <= _MOST_BESIDE_IGNORED and IGNORE not in names:
        notes.say(f"The value {_FULL} was taken as {IGNORE!r}")
        return {full: IGNORE}
    return {}


def _value(name: str) -> int | None:
    return int(match[1]) if (match := _BY_VALUE.fullmatch(name)) else None


def _as_instances(mask: Sequence[Layer]) -> list[Layer]:
    """A mask with only a few objects looks like one of classes."""
    shapes: list[Shape] = []
    for layer in mask:
        if layer.name == IGNORE or not layer.shapes:
            continue
        if INSTANCE in layer.shapes[0].properties:
            shapes += layer.shapes
        else:
            area = as_area(shapely.GeometryCollection([shape.geometry for shape in layer.shapes]))
            shapes.append(Shape(area, "", {INSTANCE: _value(layer.name)}))
    first = next((layer for layer in mask if layer.name == value_name(1)), Layer(value_name(1)))
    return [replace(first, shapes=tuple(shapes)), *(la for la in mask if la.name == IGNORE)]
