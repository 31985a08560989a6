"""Holes in formats that do not tie them to an outline, or that have none at all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from histoloop.core.arrays import Coordinates, Geometries
from histoloop.core.geometry import Groups, as_area
from histoloop.core.layers import Layer, Shape
from histoloop.formats.context import Notes

# Outlines that share an edge overlap by a sliver once they are rounded.
_SLIVER_SHARE = 1e-6


def hole_owners(holes: Geometries, areas: Geometries) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pairs of a hole and an area that it is cut from, by their indices.

    A hole belongs to the smallest area around it and to those whose edge it crosses. An area that
    lies mostly inside it is an island, and stays.
    """
    hole, area = shapely.STRtree(holes).query(areas, "intersects")[::-1]
    hole_size, size = shapely.area(holes[hole]), shapely.area(areas[area])
    shapely.prepare(areas[area])
    shared, crosses = hole_size.copy(), ~shapely.covers(areas[area], holes[hole])
    shared[crosses] = shapely.area(shapely.intersection(holes[hole[crosses]], areas[area[crosses]]))
    is_around = shared >= (1 - _SLIVER_SHARE) * hole_size
    # An island may fill its hole to the brim.
    is_island = (size <= (1 + _SLIVER_SHARE) * hole_size) & (shared > size / 2)
    is_owner = ~is_around & ~is_island & (shared > _SLIVER_SHARE * hole_size)
    around = np.flatnonzero(is_around & ~is_island & (hole_size > 0))
    around = around[np.argsort(size[around], kind="stable")]
    is_owner[around[np.unique(hole[around], return_index=True)[1]]] = True
    return hole[is_owner], area[is_owner]


def with_holes(layer: Layer, holes: Sequence[Shape], notes: Notes) -> Layer:
    """The layer with its negative regions cut out."""
    if not holes:
        return layer
    cutters = np.array([hole.geometry for hole in holes], dtype=object)
    used, owners = hole_owners(cutters, np.array([s.geometry for s in layer.shapes], dtype=object))
    for index in np.setdiff1d(np.arange(len(holes)), used):
        notes.count(
            "Dropped negative regions that cut no outline of their layer", layer, holes[index]
        )
    return cut(layer, cutters[used], owners)


def cut(layer: Layer, cutters: Geometries, owners: NDArray[np.intp]) -> Layer:
    """Subtract each cutter from the shape whose index is beside it."""
    by_owner: dict[int, list[Geometry]] = defaultdict(list)
    for cutter, owner in zip(cutters, owners.tolist(), strict=True):
        by_owner[owner].append(cutter)
    shapes = list(layer.shapes)
    for owner, own in by_owner.items():
        rest = shapely.difference(shapes[owner].geometry, shapely.union_all(own))
        shapes[owner] = shapes[owner].reshaped(as_area(rest))
    return replace(layer, shapes=tuple(shapes))


def keyhole(rings: Sequence[Coordinates]) -> Coordinates:
    """One closed ring with the same area: it visits each hole along a cut of no width."""
    turned = [
        ring[:-1] if shapely.is_ccw(shapely.linearrings(ring)) == (number == 0) else ring[:0:-1]
        for number, ring in enumerate(rings)
    ]
    points = np.concatenate(turned)
    sizes = np.array([len(ring) for ring in turned])
    following = np.arange(len(points)) + 1
    following[sizes.cumsum() - 1] -= sizes
    # Each cut doubles its two ends, and the rings on either side then run on into each other.
    places, successors = list(range(len(points))), following.tolist()
    for first, second in _shortest_cuts(points, np.repeat(np.arange(len(rings)), sizes)):
        places += [first, second]
        successors += [successors[first], successors[second]]
        successors[first], successors[second] = len(places) - 1, len(places) - 2
    order, at = [], 0
    for _ in range(len(places) + 1):
        order.append(places[at])
        at = successors[at]
    return points[order]


def _shortest_cuts(points: Coordinates, ring_of: NDArray[np.intp]) -> list[tuple[int, int]]:
    """Pairs of points that join all rings into one tree. The shortest are Delaunay edges."""
    distinct, first, inverse = np.unique(
        points.view(np.complex128)[:, 0], return_index=True, return_inverse=True
    )
    edges = shapely.delaunay_triangles(shapely.multipoints(points[first]), only_edges=True)
    ends = first[np.searchsorted(distinct, shapely.get_coordinates(edges).view(np.complex128))]
    touching = np.column_stack([np.arange(len(points)), first[inverse]])
    pairs = np.concatenate([touching, ends.reshape(-1, 2)])
    pairs = pairs[ring_of[pairs[:, 0]] != ring_of[pairs[:, 1]]]
    pairs = pairs[np.argsort(np.hypot(*(points[pairs[:, 0]] - points[pairs[:, 1]]).T))]
    groups = Groups(int(ring_of[-1]) + 1)
    links = zip(pairs.tolist(), ring_of[pairs].tolist(), strict=True)
    return [(one, other) for (one, other), rings in links if groups.join(*rings)]
