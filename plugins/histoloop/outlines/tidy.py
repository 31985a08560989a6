"""From traced polygons to outlines that a person can edit. Each step takes many at once."""

import numpy as np
import shapely
from shapely import Polygon

from histoloop.core.arrays import Geometries
from histoloop.core.geometry import rounded

# A corner every 20 degrees or so: a circle keeps about 25 points and 99% of its area.
_TOLERANCE_PER_RADIUS = 0.015


def fill_holes(polygons: Geometries, min_area: float) -> Geometries:
    filled = polygons.copy()
    for index in np.flatnonzero(shapely.get_num_interior_rings(polygons)):
        rings = shapely.get_rings(polygons[index])
        is_large = shapely.area(shapely.polygons(rings[1:])) >= min_area
        filled[index] = (
            shapely.polygons(rings[0], rings[1:][is_large]) if is_large.any() else Polygon(rings[0])
        )
    return filled


def lighten(polygons: Geometries, tolerance: float, *, by_size: bool) -> Geometries:
    """Drop points that move an outline by less than `tolerance`, and round to 0.1 px.

    `by_size` lowers the tolerance for small objects. The results are valid; rounding can, rarely,
    split one in two or leave it empty.
    """
    tolerances = np.full(len(polygons), tolerance)
    if by_size:
        radii = np.sqrt(shapely.area(polygons) / np.pi)
        tolerances = np.minimum(tolerances, _TOLERANCE_PER_RADIUS * radii)
    # Which points survive depends on where a ring starts, and that must not follow the tiling.
    polygons = shapely.normalize(polygons)
    # Simplifying without regard to topology is several times quicker, and nearly always harmless.
    light = shapely.simplify(polygons, tolerances, preserve_topology=False)
    light = np.asarray(shapely.transform(light, lambda xy: np.round(xy, 1)), object)
    harmless = shapely.get_type_id(light) == shapely.GeometryType.POLYGON
    harmless &= shapely.get_num_interior_rings(light) == shapely.get_num_interior_rings(polygons)
    harmless &= shapely.is_valid(light) & ~shapely.is_empty(light)
    light[~harmless] = rounded(shapely.simplify(polygons[~harmless], tolerances[~harmless]), 1)
    return light
