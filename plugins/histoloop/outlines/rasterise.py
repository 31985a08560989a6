"""Areas as pixel masks, exact at pixel centres."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.arrays import Coordinates, Mask
from histoloop.core.geometry import polygons_of


class Stencil:
    """Areas prepared for being drawn into many small, scaled or rotated windows.

    OpenCV's fill also paints the pixels that an edge only touches, which would teach a network
    to draw every object too large.
    """

    def __init__(self, areas: Sequence[Geometry]) -> None:
        polygons = [polygon for area in areas for polygon in polygons_of(area)]
        self._polygons = shapely.orient_polygons(np.array(polygons, dtype=object))
        self._tree = shapely.STRtree(self._polygons)

    def draw(self, to_slide: Coordinates, width: int, height: int) -> Mask:
        """The pixels whose centres lie in any area.

        `to_slide` is the 2 by 3 affine map from the window's corner-based coordinates to level 0.
        """
        linear, offset = to_slide[:, :2], to_slide[:, 2]
        corners = np.array([(0, 0), (width, 0), (0, height), (width, height)]) @ linear.T + offset
        near = self._tree.query(shapely.box(*corners.min(axis=0), *corners.max(axis=0)))
        if not len(near):
            return np.zeros((height, width), bool)
        rings = shapely.get_rings(self._polygons[near])
        points, ring = shapely.get_coordinates(rings, return_index=True)
        points = (points - offset) @ np.linalg.inv(linear).T - 0.5
        is_edge = ring[:-1] == ring[1:]
        return _winding(points[:-1][is_edge], points[1:][is_edge], width, height)


def _winding(starts: Coordinates, ends: Coordinates, width: int, height: int) -> Mask:
    """Count signed edge crossings along each pixel row; inside is where they do not cancel."""
    start_row = np.ceil(starts[:, 1]).clip(0, height).astype(np.intp)
    end_row = np.ceil(ends[:, 1]).clip(0, height).astype(np.intp)
    counts = np.abs(end_row - start_row)
    edge = np.repeat(np.arange(len(counts)), counts)
    rows = np.minimum(start_row, end_row)[edge] + np.arange(len(edge))
    rows -= (np.cumsum(counts) - counts)[edge]
    (x, y), (run, rise) = starts[edge].T, (ends - starts)[edge].T
    columns = np.ceil(x + (rows - y) * run / rise).clip(0, width).astype(np.intp)
    steps = np.bincount(rows * (width + 1) + columns, np.sign(rise), height * (width + 1))
    return np.asarray(steps.reshape(height, width + 1)[:, :width].cumsum(axis=1) != 0)
