"""The places on a slide where a model is least sure, and a correction would teach it most."""

import math

import cv2
import numpy as np
import shapely

from histoloop.core.colours import DOUBT_COLOUR
from histoloop.core.grid import PixelSize, Window
from histoloop.core.layers import DOUBTS, Layer, Shape
from histoloop.inference.tiles import Tile
from histoloop.models.card import ModelCard

DOUBT = "doubt_um2"
"""A place's area of doubt: a sample at even odds counts in full, and a sure one not at all."""

# Every outline has an edge at even odds. Only doubt this many samples wide says more than that.
_WIDTH = 4
_SLIGHTEST = 0.2
_CELL_SAMPLES = 16
_MAX_CELLS = 1_000_000
_FULL = 255


class Doubts:
    def __init__(self, card: ModelCard, pixel_size: PixelSize, area: Window, count: int) -> None:
        self._card = card
        self._count = count
        self._area = area
        self._span = pixel_size.span(card.mpp * card.stride)
        samples = area.scaled(1 / self._span[0], 1 / self._span[1])
        self._cell = max(_CELL_SAMPLES, math.isqrt(samples.width * samples.height // _MAX_CELLS))
        self._cells = samples.scaled(1 / self._cell, 1 / self._cell)
        # Whole numbers add up the same in any tiling.
        self._sums = np.zeros((self._cells.height, self._cells.width), np.int32)

    def add(self, tile: Tile) -> None:
        for head in self._card.heads:
            own = tile.probabilities[list(head.classes)]
            surest = np.maximum(own.max(axis=0), 1 - own.sum(axis=0))
            block = np.ones((_WIDTH, _WIDTH), np.uint8)
            doubt = 2 - 2 * cv2.dilate(surest, block, anchor=(0, 0))[::_WIDTH, ::_WIDTH]
            rows, columns = np.nonzero(doubt >= _SLIGHTEST)
            ys = (tile.window.top + rows * _WIDTH) // self._cell - self._cells.top
            xs = (tile.window.left + columns * _WIDTH) // self._cell - self._cells.left
            inside = (ys >= 0) & (ys < self._cells.height) & (xs >= 0) & (xs < self._cells.width)
            levels = (doubt[rows, columns].clip(max=1) * _FULL).astype(np.int32)
            np.add.at(self._sums, (ys[inside], xs[inside]), levels[inside])

    def layers(self) -> list[Layer]:
        """A layer of boxes that do not overlap, the most doubtful first; none if all is sure."""
        sums = cv2.boxFilter(
            self._sums.astype(np.float64),
            -1,
            (3, 3),
            normalize=False,
            borderType=cv2.BORDER_CONSTANT,
        )
        # Of equal boxes, take the one that has the doubt in its middle.
        merit = sums + self._sums / (1 + self._sums.max())
        block_um2 = (_WIDTH * self._card.mpp * self._card.stride) ** 2
        shapes: list[Shape] = []
        while len(shapes) < self._count and merit.any():
            row, column = divmod(int(merit.argmax()), self._cells.width)
            merit[max(0, row - 2) : row + 3, max(0, column - 2) : column + 3] = 0
            x, y = self._cells.left + column, self._cells.top + row
            box = Window(x, y, x + 1, y + 1).grown(1).scaled(*np.multiply(self._span, self._cell))
            doubt = round(float(sums[row, column]) / _FULL * block_um2, 1)
            shapes.append(Shape(shapely.box(*box.within(self._area)), DOUBTS, {DOUBT: doubt}))
        note = "Where the model was least sure. Correct these places first. "
        return [Layer(DOUBTS, tuple(shapes), DOUBT_COLOUR, description=note)] if shapes else []
