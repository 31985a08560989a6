"""The disagreement index of Lin et al. (2017): how far apart an item's raters are, from 0 to 1."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from histoloop.analysis.agreement.estimates import ROUNDING, Numbers
from histoloop.analysis.agreement.scales import Scale

_BINS = 10


@dataclass(frozen=True)
class Disagreement:
    """How the items' disagreements are distributed. Every item weighs the same."""

    items: int
    mean: float | None = None
    """The index."""
    sd: float | None = None
    """Of the items as a population."""
    skewness: float | None = None
    kurtosis: float | None = None
    """Not the excess: a normal distribution has 3."""
    unanimous: int = 0
    histogram: tuple[int, ...] = ()
    """The other items, by tenths: above 0 up to 0.1, above that up to 0.2, and so on."""
    reason: str | None = None


def item_disagreements(ratings: ArrayLike, scale: Scale) -> Numbers:
    """Each item's mean distance between two raters, as a share of the scale's span.

    Unordered categories count the share of pairs that differ. It is NaN for an item with fewer
    than two ratings, and for a quantity without limits.
    """
    values = np.sort(np.asarray(ratings, np.float64), axis=1)
    raters = np.isfinite(values).sum(axis=1)
    pairs = np.where(raters > 1, raters * (raters - 1) / 2, np.nan)
    if not scale.ordered:
        counts = scale.counts(values)
        return np.asarray(1 - (counts * (counts - 1) / 2).sum(axis=1) / pairs)
    # The step between neighbours in sorted order lies between every pair that straddles it.
    below = np.arange(1, values.shape[1])
    apart = np.nansum(np.diff(values, axis=1) * below * (raters[:, None] - below), axis=1)
    return np.asarray(apart / pairs / (scale.span or np.nan))


def disagreement(ratings: ArrayLike, scale: Scale) -> Disagreement:
    if scale.span is None:
        return Disagreement(0, reason="The scale has no declared limits, such as 0..100.")
    each = item_disagreements(ratings, scale)
    each = each[np.isfinite(each)]
    if not len(each):
        return Disagreement(0, reason="No item has two ratings.")
    bins = np.ceil((each * _BINS).round(9)).astype(np.intp)
    unanimous, *histogram = np.bincount(bins, minlength=_BINS + 1).tolist()
    mean, sd = float(each.mean()), float(each.std())
    if sd < ROUNDING:
        reason = "Every item has the same disagreement, so there is no skewness or kurtosis."
        return Disagreement(len(each), mean, 0.0, None, None, unanimous, tuple(histogram), reason)
    skewness, kurtosis = (float((((each - mean) / sd) ** power).mean()) for power in (3, 4))
    return Disagreement(len(each), mean, sd, skewness, kurtosis, unanimous, tuple(histogram))


def merged(ratings: ArrayLike, into: Mapping[float, float]) -> Numbers:
    """The ratings with some categories replaced by others, all in one step."""
    values = np.asarray(ratings, np.float64)
    result = values.copy()
    for old, new in into.items():
        result[values == old] = new
    return result
