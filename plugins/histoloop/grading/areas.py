"""Areas and counts of very many outlines, some of which may overlap."""

import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.arrays import Coordinates, Geometries, Mask
from histoloop.core.geometry import polygons_of, without_overlaps


def lie_in_any(areas: Geometries, points: Geometries) -> Mask:
    inside = np.zeros(len(points), bool)
    inside[shapely.STRtree(points).query(areas, "intersects")[1]] = True
    return inside


def are_repeats(shapes: Geometries, points: Geometries) -> Mask:
    """An object's second outline, where each holds the other's middle, or a dot on its outline."""
    outer, inner = shapely.STRtree(points).query(shapes, "intersects")
    outer, inner = outer[outer != inner], inner[outer != inner]
    is_mutual = shapely.intersects(shapes[inner], points[outer])
    is_dot = (shapely.area(shapes[inner]) == 0) & (shapely.area(shapes[outer]) > 0)
    repeats = np.zeros(len(shapes), bool)
    repeats[inner[is_dot | (is_mutual & (outer < inner))]] = True
    return repeats


def filled(area: Geometry) -> Geometry:
    return shapely.union_all([shapely.Polygon(part.exterior) for part in polygons_of(area)])


def box_sides(shapes: Geometries) -> Coordinates:
    """The two sides of the smallest box around each, at any angle. A point's are 0."""
    is_area, sides = shapely.area(shapes) > 0, np.zeros((len(shapes), 2))
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapes[is_area])).reshape(-1, 5, 2)
    sides[is_area] = np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2)
    return sides


def covered_area(shapes: Geometries, ground: Geometry, *, apart: Mask | None = None) -> float:
    """The area of their union on the ground. Those marked `apart` do not overlap each other."""
    shapely.prepare(ground)
    is_met = shapely.intersects(ground, shapes)
    parts = without_overlaps(shapes[is_met], apart=None if apart is None else apart[is_met])
    is_inside = shapely.contains(ground, parts)
    # An overlay costs as much as the cortex has points, so those on its edge share one.
    on_edge = shapely.intersection(shapely.disjoint_subset_union_all(parts[~is_inside]), ground)
    return float(shapely.area(parts[is_inside]).sum() + on_edge.area)
