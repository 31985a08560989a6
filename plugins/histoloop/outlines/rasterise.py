"""Areas as pixel masks, exact at pixel centres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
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
        hits = crossings((points - offset) @ np.linalg.inv(linear).T, ring, width, height)
        # Inside is where the signed crossings along a row do not cancel.
        steps = np.bincount(hits.row * (width + 1) + hits.column, hits.sign, height * (width + 1))
        return np.asarray(steps.reshape(height, width + 1)[:, :width].cumsum(axis=1) != 0)


class Crossings(NamedTuple):
    """Where rings cross rows of pixel centres. The column is the first one right of a crossing."""

    ring: NDArray[np.intp]
    row: NDArray[np.intp]
    column: NDArray[np.intp]
    sign: NDArray[np.float64]


def crossings(points: Coordinates, ring: NDArray[np.intp], width: int, height: int) -> Crossings:
    """For closed rings in a window's corner-based coordinates, with each point's ring beside it."""
    row_of = np.ceil(points[:, 1] - 0.5).clip(0, height).astype(np.intp)
    counts = np.abs(np.diff(row_of)) * (ring[:-1] == ring[1:])
    start, offsets = spread(counts)
    rows = np.minimum(row_of[start], row_of[start + 1]) + offsets
    (x, y), (run, rise) = (points[start] - 0.5).T, (points[start + 1] - points[start]).T
    columns = np.ceil(x + (rows - y) * run / rise).clip(0, width).astype(np.intp)
    return Crossings(ring[start], rows, columns, np.sign(rise))


def spread(counts: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each index as often as its count says, and beside it 0, 1, 2 and so on."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]
