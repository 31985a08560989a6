"""The Digital Slide Archive's annotation documents."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise, repeat
from typing import Any, TypeAlias

import numpy as np
import orjson
import shapely
from shapely import Geometry, Polygon

from histoloop.core.arrays import Coordinates
from histoloop.core.colours import FIRST_COLOUR, Colour
from histoloop.core.geometry import ellipse, enclosed, polygons_of, rectangle, stroke
from histoloop.core.layers import DOUBTS, Heatmap, Layer, Shape
from histoloop.formats.coordinates import checked

Document: TypeAlias = dict[str, Any]

_NOT_SHAPES = ("heatmap", "griddata", "image", "pixelmap")
# A freehand outline saved without `closed` ends near its start; a measuring line does not.
_MAX_GAP_SHARE = 0.2


def parse_documents(content: bytes) -> list[Document]:
    """The documents of a file: one, a list of them, or the server's dump of either."""
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from error
    documents = []
    for entry in found if isinstance(found, list) else [found]:
        document = entry.get("annotation", entry) if isinstance(entry, dict) else None
        if not isinstance(document, dict) or not isinstance(document.get("elements"), list):
            raise ValueError("it is not DSA annotation JSON (a document needs a list of elements)")
        page = entry.get("_elementQuery")
        if isinstance(page, dict) and page.get("returned", 0) != page.get("count", 0):
            raise ValueError("it holds only one page of a layer's elements; download it whole")
        documents.append(document)
    return documents


def to_layer(document: Document) -> Layer:
    name = str(document.get("name") or "").strip()
    shapes = []
    colour = None
    for number, element in enumerate(document["elements"], 1):
        try:
            if element["type"] not in _NOT_SHAPES:
                group = str(element.get("group") or "").strip()
                shapes.append(Shape(_geometry(element), group, dict(element.get("user") or {})))
                colour = colour or _parse_colour(str(element.get("lineColor")))
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"element {number} of layer {name!r} is malformed: {cause}") from error
    attributes = found if isinstance(found := document.get("attributes"), dict) else {}
    description = str(document.get("description") or "")
    return Layer(name, tuple(shapes), colour, attributes, description=description)


def _geometry(element: Document) -> Geometry:
    kind = element["type"]
    if kind in ("polyline", "arrow"):
        points = checked(element["points"])
        if element.get("closed") or _ends_meet(points):
            return enclosed(points, [checked(hole) for hole in element.get("holes") or ()])
        return stroke(points)
    centre = checked([element["center"]])[0]
    if kind == "point":
        return shapely.Point(centre)
    if kind == "circle":
        return ellipse(centre, *2 * checked([[element["radius"]] * 2])[0])
    if kind not in ("rectangle", "rectanglegrid", "ellipse"):
        raise ValueError(f"{kind!r} is not a type of element")
    (width, height), (angle, _) = checked(
        [(element["width"], element["height"]), (element.get("rotation") or 0, 0)]
    )
    return (ellipse if kind == "ellipse" else rectangle)(centre, width, height, angle)


def _ends_meet(points: Coordinates) -> bool:
    if len(points) < 4:
        return False
    length = np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
    return bool(np.linalg.norm(points[-1] - points[0]) <= _MAX_GAP_SHARE * length)


def _parse_colour(text: str) -> Colour | None:
    if match := re.fullmatch(r"#(\w\w)(\w\w)(\w\w)(?:\w\w)?", text, re.ASCII):
        red, green, blue = (int(part, 16) for part in match.groups())
    elif match := re.match(r"rgba?\(\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)", text):
        red, green, blue = (min(255, int(part)) for part in match.groups())
    else:
        return None
    return red, green, blue


def to_document(layer: Layer) -> Document:
    """A document with one closed polyline per polygon, and the layer's heatmap."""
    colour = layer.colour or FIRST_COLOUR
    style = drawing_style(colour, filled=layer.name != DOUBTS)
    areas = [(shape, part) for shape in layer.shapes for part in polygons_of(shape.geometry)]
    elements = [
        {
            "type": "polyline",
            "closed": True,
            "points": outer,
            **({"holes": holes} if holes else {}),
            **style,
            "group": shape.group or layer.name,
            "user": dict(shape.properties),
        }
        for (shape, _), (outer, *holes) in zip(
            areas, _rings([part for _, part in areas]), strict=True
        )
    ]
    # The server fails on a heatmap without points.
    if layer.heatmap and len(layer.heatmap.points):
        elements.append(_heatmap_element(layer.heatmap, ",".join(map(str, colour))))
    return {
        "name": layer.name,
        "description": layer.description,
        "display": {"visible": not layer.heatmap},
        "attributes": dict(layer.attributes),
        "elements": elements,
    }


def drawing_style(colour: Colour, *, filled: bool) -> Document:
    rgb, opacity = ",".join(map(str, colour)), 0.2 if filled else 0
    return {"lineColor": f"rgb({rgb})", "fillColor": f"rgba({rgb},{opacity})", "lineWidth": 2}


def _rings(polygons: Sequence[Polygon]) -> list[list[list[tuple[float, float, int]]]]:
    """Each polygon's outer ring and then its holes, without the repeated first point."""
    if not polygons:
        return []
    _, coordinates, (ring_starts, polygon_starts) = shapely.to_ragged_array(polygons)
    xs, ys = coordinates.T.tolist()
    points = list(zip(xs, ys, repeat(0)))
    rings = [points[start : stop - 1] for start, stop in pairwise(ring_starts.tolist())]
    return [rings[start:stop] for start, stop in pairwise(polygon_starts.tolist())]


def _heatmap_element(heatmap: Heatmap, rgb: str) -> Document:
    return {
        "type": "heatmap",
        "points": [[x, y, 0, value] for x, y, value in heatmap.points.tolist()],
        "radius": round(1.5 * heatmap.spacing, 1),
        "scaleWithZoom": True,
        "colorRange": [f"rgba({rgb},0)", f"rgba({rgb},0.8)"],
        "rangeValues": [0, 1],
    }


def dump_documents(documents: Sequence[Document]) -> bytes:
    return orjson.dumps(documents)
