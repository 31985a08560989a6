"""Keeping touching objects apart, by how deep each sample lies in its own object.

Depth is 0 at an object's edge and 1 from its middle or `FULL_DEPTH_PX` inwards, so a large or a
bent object has one deep core too, and the cores of two objects never touch.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.arrays import Coordinates, Floats, Mask
from histoloop.core.grid import Window
from histoloop.outlines.rasterise import ranges, row_runs

FULL_DEPTH_PX = 12
"""In working pixels. A neck under `CORE` of twice this splits an object in two."""

CORE = 0.46
# A core grows by one sample for each of these, into what is at least that deep.
_LEVELS = (0.37, 0.28, 0.19, 0.1, 0.05, 0, 0, 0)
_NEARLY = 1.1
_AROUND = np.ones((3, 3), np.uint8)
_NO_LABEL = np.iinfo(np.int32).max


class DepthStencil:
    """Objects prepared for drawing their depth into many small, scaled or rotated windows."""

    def __init__(self, objects: Sequence[Geometry]) -> None:
        # Where two overlap, the smaller one lies on top.
        self._objects = np.array(sorted(objects, key=lambda area: -area.area), dtype=object)
        self._tree = shapely.STRtree(self._objects)

    def draw(self, to_slide: Coordinates, side: int) -> Floats:
        """As `Stencil.draw`, for a square of working pixels."""
        linear, offset = to_slide[:, :2], to_slide[:, 2]
        frame = Window(0, 0, side + 2 * FULL_DEPTH_PX, side + 2 * FULL_DEPTH_PX)
        corners = shapely.get_coordinates(shapely.box(*frame)) - FULL_DEPTH_PX
        near = np.sort(self._tree.query(shapely.Polygon(corners @ linear.T + offset)))
        if not len(near):
            return np.zeros((side, side), np.float32)
        back = np.linalg.inv(linear).T
        objects = shapely.transform(
            self._objects[near], lambda xy: (xy - offset) @ back + FULL_DEPTH_PX
        )
        owner, row, left, right = row_runs(objects, frame, (1, 1))
        run, column = ranges(left, right)
        labels = np.zeros((frame.height, frame.width), np.float32)
        labels[row[run], column] = owner[run] + 1
        is_inner = cv2.dilate(labels, _AROUND) == cv2.erode(labels, _AROUND)
        distance = cv2.distanceTransform(is_inner.view(np.uint8), cv2.DIST_L2, 5) + 0.5
        owners, deepest = labels.astype(np.intp), np.full(len(objects) + 1, 0.5, np.float32)
        np.maximum.at(deepest, owners.ravel(), distance.ravel())
        # A thin band is no ellipse, and would never get deep enough to have a core.
        full = np.minimum(_half_widths(objects).clip(2, FULL_DEPTH_PX), _NEARLY * deepest[1:])
        depth = (distance / np.append(np.inf, full)[owners]).clip(max=1)
        inner = slice(FULL_DEPTH_PX, -FULL_DEPTH_PX)
        return np.asarray(depth[inner, inner], np.float32)


def _half_widths(objects: Sequence[Geometry]) -> Coordinates:
    """The short radius of the ellipse with each object's area and perimeter."""
    product, squares = shapely.area(objects) / np.pi, shapely.length(objects) ** 2 / (2 * np.pi**2)
    difference = np.sqrt((squares - 2 * product).clip(min=0))
    return np.asarray((np.sqrt(squares + 2 * product) - difference) / 2, np.float64)


def partition(inside: Mask, depth: Floats) -> Mask:
    """What is left of `inside` when each core has grown, deepest first, up to its neighbours.

    Nothing is left that has no core, and no two objects meet even at a corner. A sample's fate
    does not depend on how cores are numbered, nor on what is over ten samples away, except that
    the arms of one object may be walled off from each other.
    """
    cores = inside & (depth > CORE)
    labels = cv2.connectedComponents(cores.view(np.uint8))[1].astype(np.int32).ravel()
    height, width = inside.shape
    # Only the rims are looked at, which are a small part of a tile.
    is_rim = inside & ~cores
    is_rim[[0, height - 1]] = is_rim[:, [0, width - 1]] = False
    rim = np.flatnonzero(is_rim)
    steps = np.array([y * width + x for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y])[:, None]
    flat = depth.ravel()
    is_open = np.ones(len(rim), bool)
    for level in _LEVELS:
        chosen = np.flatnonzero(is_open & (flat[rim] >= level))
        around = labels[rim[chosen] + steps]
        highest = around.max(axis=0)
        is_alone = np.where(around > 0, around, _NO_LABEL).min(axis=0) == highest
        is_open[chosen[highest > 0]] = False
        grown = rim[chosen[is_alone]]
        labels[grown] = own = highest[is_alone]
        # Of two that arrive side by side, the shallower one becomes the wall.
        around, rise = labels[grown + steps], flat[grown + steps] - flat[grown]
        is_higher = (rise > 0) | ((rise == 0) & (steps > 0))
        labels[grown[((around > 0) & (around != own) & is_higher).any(axis=0)]] = 0
    return np.asarray(labels.reshape(inside.shape) > 0)
