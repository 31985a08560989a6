"""Turning whatever people drew into valid areas."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry, Polygon

from histoloop.core.arrays import Coordinates, Geometries, Indices, Mask

_CRUMB_SHARE = 0.05


def polygons_of(geometry: Geometry) -> list[Polygon]:
    """The areas in any geometry, without its lines and points."""
    is_simple = isinstance(geometry, Polygon)
    parts = [geometry] if is_simple else shapely.get_parts(shapely.get_parts(geometry))
    return [part for part in parts if isinstance(part, Polygon) and not part.is_empty]


def middles(shapes: Sequence[Geometry] | Geometries) -> Geometries:
    """A point on each, which says where it counts."""
    return np.asarray(shapely.point_on_surface(np.asarray(shapes, object)), object)


def lie_in(area: Geometry, points: Geometries) -> Mask:
    shapely.prepare(area)
    return np.asarray(shapely.intersects(area, points), bool)


def shared_areas(
    ours: Geometries, theirs: Geometries
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """For each pair that meets: its index in `ours`, its index in `theirs`, the area in both."""
    own, other = shapely.STRtree(theirs).query(ours, "intersects")
    return own, other, shapely.area(shapely.intersection(ours[own], theirs[other]))


def objects_of(area: Geometry) -> list[Geometry]:
    """The separate things in a drawn shape. The crumbs of a self-crossing stroke are not things."""
    parts = sorted(polygons_of(area), key=lambda part: -part.area)
    count = sum(part.area >= _CRUMB_SHARE * parts[0].area for part in parts)
    if count == len(parts):
        return list(parts)
    return [shapely.MultiPolygon([parts[0], *parts[count:]]), *parts[1:count]]


def as_area(geometry: Geometry) -> Geometry:
    parts = polygons_of(geometry)
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


def overlaps(area: Geometry, other: Geometry) -> bool:
    """Whether they share more than an edge. It is quicker if the first is prepared."""
    return bool(area.intersects(other) and not area.touches(other))


def enclosed(ring: Coordinates, holes: Sequence[Coordinates] = ()) -> Geometry:
    """The area inside a ring that may be unclosed, self-crossing or collapsed (then empty)."""
    if len(ring) < 3:
        return Polygon()
    area = Polygon(ring, [hole for hole in holes if len(hole) >= 3])
    if area.is_valid:
        return area
    # "structure" keeps the loop filled where a pen stroke runs past its own start. It would also
    # turn a hole that lies outside into an area, so each ring is mended by itself.
    rings = shapely.polygons(shapely.get_rings(area))
    outer, *inner = shapely.make_valid(rings, method="structure", keep_collapsed=False)
    return as_area(outer - shapely.union_all(inner) if inner else outer)


def polygons_from(points: Coordinates, ring_sizes: Indices, owners: Indices) -> Geometries:
    """Polygons from rings laid end to end. Of each owner's rings, the first is the outer one."""
    ring_of_point = np.repeat(np.arange(len(ring_sizes)), ring_sizes)
    rings = shapely.linearrings(points, indices=ring_of_point)
    return np.asarray(shapely.polygons(rings, indices=owners), object)


def rings_of(geometries: Sequence[Geometry] | Geometries) -> Iterator[list[list[Coordinates]]]:
    """For each geometry, its polygons as closed rings with the outer one first."""
    array = np.array(geometries, dtype=object)
    is_plain = shapely.get_type_id(array) == shapely.GeometryType.POLYGON
    is_plain &= (shapely.get_num_interior_rings(array) == 0) & ~shapely.is_empty(array)
    points = shapely.get_coordinates(array[is_plain])
    spans = pairwise([0, *shapely.get_num_coordinates(array[is_plain]).cumsum().tolist()])
    for geometry, plain in zip(geometries, is_plain.tolist(), strict=True):
        if plain:
            yield [[points[slice(*next(spans))]]]
        else:
            parts = [shapely.get_rings(part) for part in polygons_of(geometry)]
            yield [[shapely.get_coordinates(ring) for ring in rings] for rings in parts]


def rounded(geometries: Geometries, digits: int) -> Geometries:
    """Round coordinates. An area stays valid, and so may split or vanish."""
    result = np.asarray(shapely.transform(geometries, lambda xy: np.round(xy, digits)), object)
    for index in np.flatnonzero(~shapely.is_valid(result) & (shapely.area(geometries) > 0)):
        snapped = shapely.set_precision(shapely.make_valid(geometries[index]), 10.0**-digits)
        result[index] = as_area(snapped)
    return result


def stroke(points: Coordinates) -> Geometry:
    """A line through the points, or the point where there is only one."""
    return shapely.LineString(points) if len(points) > 1 else shapely.MultiPoint(points)


def ellipse(centre: Sequence[float], width: float, height: float, angle: float = 0) -> Geometry:
    turn = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return _placed(np.column_stack([np.cos(turn), np.sin(turn)]), centre, width, height, angle)


def rectangle(centre: Sequence[float], width: float, height: float, angle: float = 0) -> Geometry:
    corners = np.array([(-1.0, -1), (1, -1), (1, 1), (-1, 1)])
    return _placed(corners, centre, width, height, angle)


def _placed(
    unit: Coordinates, centre: Sequence[float], width: float, height: float, angle: float
) -> Geometry:
    """Stretch a unit figure and turn it clockwise on screen, as HistomicsUI does."""
    cos, sin = np.cos(angle), np.sin(angle)
    return enclosed(unit * (width / 2, height / 2) @ [[cos, sin], [-sin, cos]] + centre)


class Groups:
    """The numbers below a count, each in a group of its own until it is joined to another."""

    def __init__(self, count: int) -> None:
        self._leader = list(range(count))

    def find(self, item: int) -> int:
        leader = self._leader
        while leader[item] != item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    def join(self, first: int, second: int) -> bool:
        """Whether they were apart."""
        first, second = self.find(first), self.find(second)
        self._leader[first] = second
        return first != second


def connected_groups(count: int, pairs: Iterable[Sequence[int]]) -> list[list[int]]:
    """Group the numbers below `count` that are linked by any chain of pairs."""
    joined = Groups(count)
    for first, second in pairs:
        joined.join(first, second)
    groups: dict[int, list[int]] = {}
    for item in range(count):
        groups.setdefault(joined.find(item), []).append(item)
    return list(groups.values())


def touching_groups(geometries: Sequence[Geometry]) -> list[list[int]]:
    """Group the indices of geometries that touch or overlap."""
    array = np.array(geometries, dtype=object)
    pairs = shapely.STRtree(array).query(array, "intersects")
    return connected_groups(len(array), pairs.T.tolist())


def merged(geometries: Sequence[Geometry]) -> Geometry:
    """The union of areas. Only those that touch pay for an overlay."""
    parts = [
        part
        for group in touching_groups(geometries)
        for part in polygons_of(shapely.union_all([geometries[index] for index in group]))
    ]
    return shapely.MultiPolygon(parts)


def without_overlaps(areas: Geometries, *, apart: Mask | None = None) -> Geometries:
    """The union in pieces that share at most an edge. Those that overlap no other are not copied.

    Cells that were cut apart touch in their thousands, and uniting them would add nothing to an
    area. Those marked `apart` are known not to overlap each other.
    """
    apart = np.zeros(len(areas), bool) if apart is None else apart
    own, other = shapely.STRtree(areas).query(areas[~apart], "intersects")
    own = np.flatnonzero(~apart)[own]
    pairs = np.array([own, other])[:, (own < other) | apart[other]]
    overlapping = np.unique(pairs[:, ~shapely.touches(*areas[pairs])])
    united = polygons_of(shapely.disjoint_subset_union_all(areas[overlapping]))
    return np.append(np.delete(areas, overlapping), np.array(united, object))


def edges(areas: Geometries) -> tuple[Coordinates, Coordinates, NDArray[np.intp]]:
    """Each edge's start, end and area. An area's outlines turn one way, its holes the other."""
    # Taking an area apart copies it three times, and most are one ring already.
    is_ring = shapely.get_type_id(areas) == shapely.GeometryType.POLYGON
    is_ring &= shapely.get_num_interior_rings(areas) == 0
    parts, area = shapely.get_parts(shapely.orient_polygons(areas[~is_ring]), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    owner = np.append(np.flatnonzero(is_ring), np.flatnonzero(~is_ring)[area][part])
    points, ring = shapely.get_coordinates(np.append(areas[is_ring], rings), return_index=True)
    first = np.flatnonzero(ring[:-1] == ring[1:])
    return points.take(first, axis=0), points.take(first + 1, axis=0), owner[ring[first]]
