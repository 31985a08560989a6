"""Shapes as DSA elements that large_image's schema accepts."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from histoloop.core.arrays import Coordinates
from histoloop.core.colours import FIRST_COLOUR, Colour
from histoloop.core.layers import HINTS, Layer, Shape
from histoloop.formats.context import Notes
from histoloop.formats.geojson import UUID, UUID_KEY
from histoloop.formats.shapes.pieces import Abilities, Piece, pieces
from histoloop.formats.syntax.colours import from_css

Document: TypeAlias = dict[str, Any]

_ABLE = Abilities(
    ("rectangle", "ellipse", "circle", "line", "arrow"),
    rotation=True,
    holes="own",
    own_colours=True,
    properties=True,
)
_ID = re.compile(r"[0-9a-f]{24}")
_COLOUR = re.compile(
    r"#([0-9a-fA-F]{3,4}|[0-9a-fA-F]{6}|[0-9a-fA-F]{8})"
    r"|rgb\(\d+,\s*\d+,\s*\d+\)|rgba\(\d+,\s*\d+,\s*\d+,\s*(\d?\.)?\d+\)"
)


def css(colour: Colour, opacity: float | None = None) -> str:
    rgb = ",".join(map(str, colour))
    return f"rgb({rgb})" if opacity is None else f"rgba({rgb},{opacity})"


@lru_cache(maxsize=256)
def drawing_style(colour: Colour, *, filled: bool) -> Mapping[str, Any]:
    return {
        "lineColor": css(colour),
        "fillColor": css(colour, 0.2 if filled else 0),
        "lineWidth": 2,
    }


def elements_of(layer: Layer, notes: Notes) -> Iterator[Document]:
    ids: set[str] = set()
    for piece in pieces(layer, _ABLE, notes):
        shape, element = piece.shape, _geometry(piece)
        if piece.kind == "arrow" and not shape.element:
            notes.count("Kept arrows, though HistomicsUI does not draw them", layer, shape)
        if shape.element:
            _restore(element, shape.element, piece)
        else:
            colour = shape.colour or layer.colour or FIRST_COLOUR
            element |= drawing_style(
                colour, filled=layer.name not in HINTS and piece.kind != "line"
            )
            element["group"] = layer.name
        _describe(element, shape)
        if shape.id and shape.id not in ids and _ID.fullmatch(shape.id):
            ids.add(shape.id)
            element["id"] = shape.id
        yield element


def _geometry(piece: Piece) -> Document:
    if piece.kind == "area":
        element = {"type": "polyline", "closed": True, "points": _flat(piece.points[:-1])}
        return element | {"holes": [_flat(h[:-1]) for h in piece.holes]} if piece.holes else element
    if piece.kind == "point":
        return {"type": "point", "center": [*piece.points[0].tolist(), 0]}
    if piece.kind == "arrow":
        return {"type": "arrow", "points": _flat(piece.points)}
    if not (figure := piece.shape.figure):
        return {"type": "polyline", "closed": False, "points": _flat(piece.points)}
    element = {"type": figure.kind, "center": [*figure.centre, 0]}
    if figure.kind == "circle":
        return element | {"radius": figure.width / 2}
    return element | {"width": figure.width, "height": figure.height, "rotation": figure.angle}


def _flat(points: Coordinates) -> Coordinates:
    spatial = np.zeros((len(points), 3))
    spatial[:, :2] = points
    return spatial


def _describe(element: Document, shape: Shape) -> None:
    if shape.group:
        element["group"] = shape.group
    if shape.label:
        element["label"] = {**element.get("label", {}), "value": shape.label}
    if shape.properties:
        element["user"] = dict(shape.properties)
    if shape.id and UUID.fullmatch(shape.id):
        element["user"] = {**shape.properties, UUID_KEY: shape.id}


def _restore(element: Document, source: Mapping[str, Any], piece: Piece) -> None:
    """Put back what a DSA element said beyond its shape, as far as that was valid."""
    for key in ("lineColor", "fillColor"):
        if colour := _valid_colour(source.get(key)):
            element[key] = colour
    if _is_number(width := source.get("lineWidth")) and width >= 0:
        element["lineWidth"] = width
    if isinstance(source.get("user"), dict):
        element["user"] = {}
    if isinstance(label := source.get("label"), dict):
        element["label"] = _valid_label(label)
    if piece.kind in ("area", "circle", "ellipse", "rectangle") and "pattern" in source:
        element["pattern"] = str(source["pattern"])
    _restore_positions(element, source)
    grid = {key: source.get(key) for key in ("widthSubdivisions", "heightSubdivisions")}
    if source["type"] == "rectanglegrid" and all(type(n) is int and n > 0 for n in grid.values()):
        element |= {"type": "rectanglegrid", **grid}


def _restore_positions(element: Document, source: Mapping[str, Any]) -> None:
    """The same points, with their z and with the first one repeated if it was."""
    if "rotation" in element and "rotation" not in source:
        del element["rotation"]
    for key in ("center", "normal"):
        fits = key in element or (key == "normal" and "width" in element)
        value = source.get(key)
        if fits and isinstance(value, list) and len(value) == 3 and all(map(_is_number, value)):
            element[key] = value
    if "points" in element:
        rings = [np.asarray(ring) for ring in (source["points"], *(source.get("holes") or ()))]
        ours = [element["points"], *element.get("holes", ())]
        if len(rings) == len(ours) and all(map(_is_spelling_of, rings, ours)):
            element["points"], *holes = rings
            if holes or (element.get("closed") and source.get("holes") == []):
                element["holes"] = holes


def _is_spelling_of(ring: Any, ours: Coordinates) -> bool:
    if ring.dtype.kind not in "if" or ring.shape not in ((len(ours), 3), (len(ours) + 1, 3)):
        return False
    return bool((ring[: len(ours), :2] == ours[:, :2]).all())


def _valid_label(label: Mapping[str, Any]) -> Document:
    valid: Document = {"value": str(label.get("value", ""))}
    if label.get("visibility") in ("hidden", "always", "onhover"):
        valid["visibility"] = label["visibility"]
    if _is_number(size := label.get("fontSize")) and size > 0:
        valid["fontSize"] = size
    if colour := _valid_colour(label.get("color")):
        valid["color"] = colour
    return valid


def _valid_colour(text: object) -> str | None:
    if not isinstance(text, str):
        return None
    if _COLOUR.fullmatch(text):
        return text
    colour = from_css(text)
    return colour and css(colour, 0.2 if text.startswith("rgba") else None)


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and abs(value) < 1e18
