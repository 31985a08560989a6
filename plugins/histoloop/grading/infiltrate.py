"""Estimating the inflamed territory from where leukocytes crowd."""

import cv2
import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.arrays import Coordinates
from histoloop.core.geometry import as_area
from histoloop.core.grid import PixelSize
from histoloop.outlines.label_tracing import LabelTracer

CROWD, REACH_UM = 10, 50
"""A leukocyte is in an infiltrate if there are this many, with itself, within the reach."""
_GRID_UM = 8


def infiltrate(points: Coordinates, pixel_size: PixelSize) -> Geometry:
    """The crowded cells with the gaps between them, which takes in the tubules that they surround.

    Closing the gaps, unlike a threshold on density, adds no rim around a dense infiltrate.
    """
    # scipy.spatial takes longer to load than a small biopsy takes to score.
    from scipy.spatial import KDTree

    places = points * pixel_size
    distances, _ = KDTree(places).query(places, [CROWD], distance_upper_bound=REACH_UM)
    crowded = places[np.isfinite(distances[:, 0])]
    if not len(crowded):
        return shapely.Polygon()
    radius = round(REACH_UM / _GRID_UM)
    squares = np.floor(crowded / _GRID_UM).astype(int)
    corner = squares.min(axis=0) - radius - 1
    width, height = squares.max(axis=0) - corner + radius + 2
    grid = np.zeros((height, width), np.uint8)
    grid[tuple((squares - corner).T[::-1])] = 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    tracer = LabelTracer(width, height)
    tracer.add(0, 0, np.asarray(cv2.morphologyEx(grid, cv2.MORPH_CLOSE, disc), np.uint8))
    step = pixel_size.span(_GRID_UM)
    areas, _ = tracer.finish(tuple(corner * step), step)
    return as_area(shapely.GeometryCollection(list(areas)))
