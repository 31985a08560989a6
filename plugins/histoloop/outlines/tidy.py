"""From traced polygons to outlines that a person can edit."""

import math

import numpy as np
import shapely
from shapely import Geometry, Polygon

from histoloop.core.geometry import polygons_of

# A corner every 20 degrees or so: a circle keeps about 25 points and 99% of its area.
_TOLERANCE_PER_RADIUS = 0.015


def fill_holes(polygon: Polygon, min_area: float) -> Polygon:
    if not polygon.interiors:
        return polygon
    holes = [ring for ring in polygon.interiors if Polygon(ring).area >= min_area]
    return Polygon(polygon.exterior, holes)


def lighten(polygon: Polygon, tolerance: float, *, by_size: bool) -> list[Polygon]:
    """Drop points that move the outline by less than `tolerance`, and round to 0.1 px.

    `by_size` lowers the tolerance for small objects. The result is valid.
    """
    if by_size:
        tolerance = min(tolerance, _TOLERANCE_PER_RADIUS * math.sqrt(polygon.area / math.pi))
    # Which points survive depends on where a ring starts, and that must not follow the tiling.
    polygon = shapely.normalize(polygon)
    # Simplifying without regard to topology is several times quicker, and nearly always harmless.
    quick = _rounded(shapely.simplify(polygon, tolerance, preserve_topology=False))
    rings = shapely.get_num_interior_rings([quick, polygon])
    if isinstance(quick, Polygon) and quick.area and rings[0] == rings[1] and quick.is_valid:
        return [quick]
    careful = shapely.simplify(polygon, tolerance)
    if (rounded := _rounded(careful)).is_valid:
        return polygons_of(rounded)
    return polygons_of(shapely.set_precision(shapely.make_valid(careful), 0.1))


def _rounded(area: Geometry) -> Geometry:
    return shapely.transform(area, lambda xy: np.round(xy, 1))
