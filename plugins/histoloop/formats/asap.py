"""ASAP's XML. It counts pixels in OpenSlide's frame, and has no holes."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from lxml import etree
from shapely import Geometry

from histoloop.core.arrays import Coordinates
from histoloop.core.colours import FIRST_COLOUR
from histoloop.core.layers import Figure, Layer
from histoloop.formats.context import Context
from histoloop.formats.shapes import sketches
from histoloop.formats.shapes.classes import one_per_class
from histoloop.formats.shapes.pieces import Abilities, Piece, pieces
from histoloop.formats.syntax import json_text
from histoloop.formats.syntax.colours import from_css, to_hex
from histoloop.formats.syntax.xml_text import (
    DECLARATION,
    Element,
    PointReader,
    elements,
    naming_line,
    spelled_numbers,
    tag,
)

_NO_GROUP = "None"
PARENT = "PartOfGroup"
_DEFAULT_COLOUR = "#F4FA58"
_DEFAULT_NAME = re.compile(r"Annotation \d+")
_TYPES = {"rectangle": "Rectangle", "ruler": "Measurement", "point": "Dot"}
_ABLE = Abilities(("rectangle",), own_colours=True)
_STEPS_PER_SPLINE_SPAN = 16

_coordinates = PointReader("Coordinates/Coordinate")
_orders = etree.XPath("Coordinates/Coordinate/@Order", smart_strings=False)


def read(path: Path, context: Context) -> list[Layer]:
    """A layer for each group, in the order of their declarations."""
    corner = _corner(context)
    members: dict[str, list[sketches.Sketch]] = {}
    groups: dict[str, Layer] = {}
    for element in elements(path, "Annotation", "Group"):
        if element.tag == "Group":
            groups.setdefault(element.get("Name", ""), _group(element))
        else:
            with naming_line(element):
                sketch = _sketch(element, corner)
            members.setdefault(element.get(PARENT) or _NO_GROUP, []).append(sketch)
    layers = []
    for name in dict.fromkeys([*groups, *members]):
        own = members.get(name, [])
        group = groups.get(name) or Layer("" if name == _NO_GROUP else name.strip())
        colour = group.colour or (own[0].colour if own else None)
        layers.append(Layer(group.name, sketches.finished(own, colour), colour, group.attributes))
    return layers


def _corner(context: Context) -> tuple[int, int] | None:
    scan = context.scan()
    return scan.corner if scan and any(scan.corner) else None


def _group(element: Element) -> Layer:
    attributes = {
        entry.get("Name", ""): json_text.from_text(entry.get("Value", ""))
        for entry in element.iter("Attribute")
    }
    if (parent := element.get(PARENT) or _NO_GROUP) != _NO_GROUP:
        attributes[PARENT] = parent.strip()
    return Layer(
        element.get("Name", "").strip(), (), from_css(element.get("Color", "")), attributes
    )


def _sketch(annotation: Element, corner: tuple[int, int] | None) -> sketches.Sketch:
    points, orders = _coordinates(annotation), _orders(annotation)
    if len(orders) == len(points) and orders != _counting(len(orders)):
        points = points[np.argsort(np.array(orders, np.float64), kind="stable")]
    name, colour = annotation.get("Name", ""), annotation.get("Color", "")
    return sketches.Sketch(
        _outline(annotation.get("Type", "").lower(), points - corner if corner else points),
        label="" if _DEFAULT_NAME.fullmatch(name) else name,
        colour=None if colour.upper() == _DEFAULT_COLOUR else from_css(colour),
    )


@lru_cache(maxsize=128)
def _counting(count: int) -> list[str]:
    return list(map(str, range(count)))


def _outline(kind: str, points: Coordinates) -> Geometry | Figure | list[Coordinates]:
    if kind in ("dot", "pointset"):
        return sketches.marks(points)
    if kind == "measurement":
        return sketches.line(points)
    if kind == "rectangle" and len(points) > 1:
        return sketches.rectangle_or_ring(points)
    return [_spline(points)] if kind == "spline" and len(points) > 2 else sketches.freehand(points)


def _spline(controls: Coordinates) -> Coordinates:
    """The closed, centripetal Catmull-Rom curve through the points, as ASAP draws it."""
    knots = controls[(controls != np.roll(controls, -1, axis=0)).any(axis=1)]
    chords = np.roll(knots, -1, axis=0) - knots
    spans = np.sqrt(np.linalg.norm(chords, axis=1, keepdims=True))
    speeds, before = chords / spans, np.roll(spans, 1, axis=0)
    tangents = (np.roll(speeds, 1, axis=0) * spans + speeds * before) / (before + spans)
    leaving, arriving = tangents * spans, np.roll(tangents, -1, axis=0) * spans
    t = np.linspace(0, 1, _STEPS_PER_SPLINE_SPAN, endpoint=False)[:, None, None]
    curve = knots + t * t * (3 - 2 * t) * chords + t * (1 - t) * ((1 - t) * leaving - t * arriving)
    return np.asarray(curve).swapaxes(0, 1).reshape(-1, 2)


def write(layers: Sequence[Layer], context: Context) -> Iterator[bytes]:
    notes, corner = context.notes, _corner(context)
    layers = one_per_class(layers, notes, spare_one=True)
    # A group that is really called None gets a space, which is stripped on reading.
    groups = {layer.name: layer.name + " " * (layer.name == _NO_GROUP) for layer in layers}
    groups[""] = _NO_GROUP
    yield DECLARATION + b"<ASAP_Annotations>\n<Annotations>\n"
    number = 0
    for layer in layers:
        for piece in pieces(layer, _ABLE, notes):
            settings = {
                "Name": piece.shape.label or f"Annotation {number}",
                "Type": _TYPES.get(piece.kind, "Polygon"),
                PARENT: groups[layer.name],
                "Color": to_hex(piece.shape.colour or layer.colour or FIRST_COLOUR),
            }
            yield tag("Annotation", settings) + _listed(piece, corner)
            number += 1
    yield b"</Annotations>\n<AnnotationGroups>\n"
    for layer in layers:
        if layer.name:
            # ASAP refuses the whole file if a parent is not declared.
            parent = groups.get(str(layer.attributes.get(PARENT, "")), _NO_GROUP)
            colour = to_hex(layer.colour or FIRST_COLOUR)
            yield tag("Group", {"Name": groups[layer.name], PARENT: parent, "Color": colour})
            yield b"<Attributes/>\n</Group>\n"
    yield b"</AnnotationGroups>\n</ASAP_Annotations>\n"


def _listed(piece: Piece, corner: tuple[int, int] | None) -> bytes:
    # Rings close by themselves, but a line that runs out and back must end where it began.
    is_ring = piece.kind in ("area", "rectangle") and (piece.points[1] != piece.points[-2]).any()
    points = piece.points[:-1] if is_ring else piece.points
    numbers = spelled_numbers(points + corner if corner else points)
    return _template(len(points)) % tuple(numbers.replace(b"],[", b",").split(b","))


@lru_cache(maxsize=128)
def _template(count: int) -> bytes:
    lines = b"".join(b'<Coordinate Order="%d" X="%%b" Y="%%b"/>\n' % n for n in range(count))
    return b"<Coordinates>\n%b</Coordinates>\n</Annotation>\n" % lines
