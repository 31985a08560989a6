"""Reading Aperio ImageScope XML, including Histo-Cloud's dialect without layer names."""

import numpy as np
import shapely
from lxml import etree
from shapely import Geometry

from histoloop.core.arrays import Coordinates
from histoloop.core.colours import Colour
from histoloop.core.geometry import as_area, ellipse, enclosed, rectangle, stroke
from histoloop.core.layers import Layer, Shape
from histoloop.formats.coordinates import checked

# The remaining types (0 freehand, 3 arrow, 4 ruler, 5 counter) follow from the vertex count.
_KINDS = {"1": "Rectangle", "2": "Ellipse", "5": "Points"}


def parse_aperio(content: bytes) -> list[Layer]:
    """One layer per `Annotation`, in order, empty and nameless ones too."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"it is not well-formed XML: {error.msg}") from error
    if root.tag != "Annotations" or root.find(".//Vertices/V") is not None:
        raise ValueError("it is not Aperio ImageScope XML")
    return [_layer(annotation) for annotation in root.iterfind("Annotation")]


def _layer(annotation: etree._Element) -> Layer:
    positive: list[Geometry] = []
    negative: list[Geometry] = []
    for region in annotation.iterfind("Regions/Region"):
        # An analysis result repeats the outline that it was run on.
        if region.get("InputRegionId", "0") in ("0", ""):
            is_hole = region.get("NegativeROA", "").lower() in ("1", "true")
            (negative if is_hole else positive).append(_geometry(region))
    shapes = (Shape(geometry) for geometry in _cut_holes(positive, negative))
    return Layer(_name(annotation), tuple(shapes), _colour(annotation.get("LineColor", "")))


def _name(annotation: etree._Element) -> str:
    names = [annotation.get("Name", ""), annotation.get("LayerName", "")]
    for attribute in annotation.iterfind("Attributes/Attribute"):
        if attribute.get("Name") != "Description":
            names.append(attribute.get("Name", ""))
    return next((name.strip() for name in names if name.strip()), "")


def _colour(packed: str) -> Colour | None:
    if not packed.isdecimal():
        return None
    value = int(packed)
    return value & 255, value >> 8 & 255, value >> 16 & 255


def _geometry(region: etree._Element) -> Geometry:
    points = _vertices(region)
    # QuPath scripts keep a class number in Type, and the kind of shape in GeoShape.
    kind = region.get("GeoShape") or _KINDS.get(region.get("Type", ""))
    if (kind, len(points)) in (("Rectangle", 2), ("Ellipse", 2), ("Ellipse", 4)):
        figure = ellipse if kind == "Ellipse" else rectangle
        return figure((points.min(axis=0) + points.max(axis=0)) / 2, *np.ptp(points, axis=0))
    if kind == "Points":
        return shapely.MultiPoint(points)
    return enclosed(points) if len(points) > 2 else stroke(points)


def _vertices(region: etree._Element) -> Coordinates:
    points = []
    for vertex in region.iterfind("Vertices/Vertex"):
        try:
            # The decimal mark follows the computer's language; digits are never grouped.
            points.append([float(vertex.get(axis, "").replace(",", ".")) for axis in "XY"])
        except ValueError:
            raise ValueError(
                f"the vertex on line {vertex.sourceline} lacks a numeric X or Y"
            ) from None
    return checked(points)


def _cut_holes(positive: list[Geometry], negative: list[Geometry]) -> list[Geometry]:
    """Subtract each negative region from what it overlaps, but not from islands inside it."""
    cut = list(positive)
    tree = shapely.STRtree(positive)
    for hole in negative:
        for index in tree.query(hole, "intersects"):
            region = positive[index]
            overlap = shapely.intersection(region, hole).area
            is_island = region.area < hole.area and overlap > region.area / 2
            if overlap and not is_island:
                cut[index] = as_area(shapely.difference(cut[index], hole))
    return cut
