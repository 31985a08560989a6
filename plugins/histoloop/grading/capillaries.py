"""Counting the leukocytes in each peritubular capillary."""

import numpy as np
import shapely
from numpy.typing import NDArray

from histoloop.core.arrays import Geometries, Mask
from histoloop.grading.areas import box_sides, filled

# As in the configuration that Jacq et al. published.
_INSIDE_SHARE = 0.9
LENGTHWISE_RATIO = 5


def holders(
    capillaries: Geometries, leukocytes: Geometries, points: Geometries
) -> NDArray[np.intp]:
    """For each leukocyte, the index of the one capillary that holds it, or -1."""
    lumens = capillaries.copy()
    # A model may trace a capillary around the cells in it.
    is_plain = shapely.get_type_id(lumens) == shapely.GeometryType.POLYGON
    for index in np.flatnonzero(~is_plain | (shapely.get_num_interior_rings(lumens) > 0)):
        lumens[index] = filled(lumens[index])
    lumen, cell = shapely.STRtree(points).query(lumens, "intersects")
    is_held = shapely.covers(lumens[lumen], leukocytes[cell])
    cut = np.flatnonzero(~is_held)
    inside = shapely.area(shapely.intersection(lumens[lumen[cut]], leukocytes[cell[cut]]))
    is_held[cut] = inside > _INSIDE_SHARE * shapely.area(leukocytes[cell[cut]])
    holder = np.full(len(leukocytes), -1, np.intp)
    holder[cell[is_held]] = lumen[is_held]
    return holder


def are_lengthwise(capillaries: Geometries) -> Mask:
    """Banff leaves out a vessel that is cut along its length, since it shows more cells."""
    sides = box_sides(capillaries)
    return np.asarray(sides.max(axis=1) > LENGTHWISE_RATIO * sides.min(axis=1))
