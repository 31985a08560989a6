"""Estimating the inflamed territory from where leukocytes crowd."""

import cv2
import numpy as np
import scipy
import shapely
from shapely import Geometry

from histoloop.core.arrays import Coordinates
from histoloop.core.geometry import as_area
from histoloop.core.grid import PixelSize, Window
from histoloop.outlines.label_tracing import LabelTracer
from histoloop.outlines.rasterise import Stencil

CROWD, REACH_UM = 10, 50
"""A leukocyte is in an infiltrate if there are this many, with itself, within the reach."""
_GRID_UM = 8
# In squares of the grid: half of the widest gap that is closed, and a cell's own surroundings.
_GAP, _RIM = 7, 1


def infiltrate(points: Coordinates, ground: Geometry, pixel_size: PixelSize) -> Geometry:
    """The crowded cells with the gaps between them, which takes in the tubules that they surround.

    Closing the gaps, unlike a threshold on density, does not swell a dense infiltrate.
    """
    places = points * pixel_size
    distances, _ = scipy.spatial.KDTree(places).query(
        places, [CROWD], distance_upper_bound=REACH_UM
    )
    crowded = places[np.isfinite(distances[:, 0])]
    if not len(crowded):
        return shapely.Polygon()
    squares = np.floor(crowded / _GRID_UM).astype(int)
    window = Window(*squares.min(axis=0).tolist(), *squares.max(axis=0).tolist()).grown(2 * _GAP)
    step = pixel_size.span(_GRID_UM)
    grid = np.zeros((window.height, window.width), np.uint8)
    grid[tuple((squares - window[:2]).T[::-1])] = 1
    # An infiltrate that comes near the edge of the cortex reaches it.
    grown, beyond = cv2.dilate(grid, _disc(_GAP)), ~Stencil([ground]).on_grid(window, step)
    closed = cv2.erode(np.where(beyond, 1, grown), _disc(_GAP - _RIM)) * grown
    tracer = LabelTracer(window.width, window.height)
    tracer.add(0, 0, np.asarray(closed, np.uint8))
    areas, _ = tracer.finish((window.left * step[0], window.top * step[1]), step)
    return as_area(as_area(shapely.GeometryCollection(list(areas))) & ground)


def _disc(radius: int) -> cv2.typing.MatLike:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
