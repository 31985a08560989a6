"""Class probabilities, averaged onto a grid small enough for a viewer."""

import math

import numpy as np

from histoloop.core.grid import PixelSize, Window
from histoloop.core.layers import HEATMAP_ENDING, Heatmap, Layer
from histoloop.inference.tiles import Tile
from histoloop.models.card import ModelCard

_MAX_CELLS = 250_000
_FAINTEST = 0.05


class Heatmaps:
    def __init__(self, card: ModelCard, pixel_size: PixelSize, area: Window) -> None:
        self._card = card
        self._span = pixel_size.span(card.mpp * card.stride)
        self._samples = area.scaled(1 / self._span[0], 1 / self._span[1])
        count = self._samples.width * self._samples.height
        self._cell = cell = max(1, math.ceil(math.sqrt(count / _MAX_CELLS)))
        self._rows = np.arange(self._samples.height) // cell
        self._columns = np.arange(self._samples.width) // cell
        self._sums = np.zeros((len(card.classes), self._rows[-1] + 1, self._columns[-1] + 1))

    def add(self, tile: Tile) -> None:
        part = tile.window.within(self._samples)
        if part.is_empty:
            return
        rows, columns = part.slices(self._samples)
        cells = np.ix_(self._rows[rows], self._columns[columns])
        for sums, probability in zip(self._sums, tile.probabilities, strict=True):
            np.add.at(sums, cells, probability[part.slices(tile.window)])

    def layers(self) -> list[Layer]:
        """A layer `<class>-heatmap` for each class, as Histo-Cloud names them."""
        heights, widths = np.bincount(self._rows), np.bincount(self._columns)
        xs = (self._samples.left + widths.cumsum() - widths / 2) * self._span[0]
        ys = (self._samples.top + heights.cumsum() - heights / 2) * self._span[1]
        layers = []
        for entry, means in zip(
            self._card.classes, self._sums / np.outer(heights, widths), strict=True
        ):
            rows, columns = np.nonzero(means >= _FAINTEST)
            points = [xs[columns].round(1), ys[rows].round(1), means[rows, columns].round(3)]
            heatmap = Heatmap(np.column_stack(points), self._cell * self._span[0])
            layers.append(Layer(entry.name + HEATMAP_ENDING, colour=entry.colour, heatmap=heatmap))
        return layers
