"""Counting a model's probabilities against the drawn outlines, tile by tile."""

from collections.abc import Sequence

import numpy as np
from shapely import Geometry

from histoloop.analysis.scores import ROC_BINS
from histoloop.core.arrays import Floats, Mask
from histoloop.core.grid import Window
from histoloop.outlines.rasterise import Stencil

# Bins are even in log-odds, since most probabilities lie very near 0 or 1.
_LOG_ODDS = 12


class RocCounter:
    """One class's histogram, over the region's tissue and drawn outlines."""

    def __init__(self, drawn: Sequence[Geometry], span: tuple[float, float]) -> None:
        self.histogram = np.zeros((2, ROC_BINS), np.int64)
        self._drawn = Stencil(drawn)
        self._span = span

    def add(self, window: Window, probability: Floats, region: Mask, tissue: Mask) -> None:
        """Count a window of samples that lie `span` level-0 pixels apart."""
        drawn = self._drawn.on_grid(window, self._span)
        counts = region & (tissue | drawn)
        chance = probability[counts].clip(1e-6, 1 - 1e-6)
        place = (np.log(chance / (1 - chance)) / _LOG_ODDS + 1) / 2 * ROC_BINS
        bins = place.clip(0, ROC_BINS - 1).astype(np.intp) + ROC_BINS * drawn[counts]
        self.histogram += np.bincount(bins, minlength=2 * ROC_BINS).reshape(2, ROC_BINS)
