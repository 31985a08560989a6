"""Intraclass correlations, with the intervals of McGraw and Wong (1996)."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtri

from histoloop.analysis.agreement.alpha import packed
from histoloop.analysis.agreement.estimates import (
    NO_SPREAD,
    NO_VARIETY,
    ROUNDING,
    TOO_FEW,
    UPPER,
    Estimate,
    Numbers,
)

Form: TypeAlias = Literal["1,1", "A,1", "C,1", "1,k", "A,k", "C,k"]

_INCOMPLETE = "Fewer than two items were rated by all of two or more raters."

FORMS: dict[Form, str] = {
    "1,1": "one-way, one rater",
    "A,1": "two-way, absolute agreement, one rater",
    "C,1": "two-way, consistency, one rater",
    "1,k": "one-way, mean of the raters",
    "A,k": "two-way, absolute agreement, mean of the raters",
    "C,k": "two-way, consistency, mean of the raters",
}


@dataclass(frozen=True)
class MeanSquares:
    """An analysis of variance of ratings."""

    items: int
    raters: float
    """Ratings per item: an effective number where items have unequal numbers."""
    of_items: float
    of_raters: float
    """0 in a one-way analysis."""
    residual: float
    freedom: float
    """The residual's degrees of freedom."""


def icc(ratings: ArrayLike, form: Form) -> Estimate:
    """One-way forms use each item with two ratings; two-way forms only items that all rated.

    A rater with no rating at all is left out. `items` of the result says how many were used.
    """
    values = np.asarray(ratings, np.float64)
    one_way = form.startswith("1")
    if one_way:
        values = packed(values)
    else:
        values = values[:, np.isfinite(values).any(axis=0)]
        values = values[np.isfinite(values).all(axis=1) & (values.shape[1] > 1)]
    if len(values) < 2:
        reason = TOO_FEW if one_way else _INCOMPLETE
        return Estimate(None, len(values), reason=reason)
    spread = np.nanmax(values) - np.nanmin(values)
    if not spread:
        return Estimate(None, len(values), reason=NO_VARIETY)
    values = (values - np.nanmean(values)) / spread
    return icc_of_squares(_one_way(values) if one_way else _two_way(values), form)


def icc_of_squares(squares: MeanSquares, form: Form) -> Estimate:
    single = _single(squares, absolute=form.startswith("A"))
    return _of_mean(single, squares.raters) if form.endswith("k") else single


def _one_way(values: Numbers) -> MeanSquares:
    raters, means = np.isfinite(values).sum(axis=1), np.nanmean(values, axis=1)
    items, total = len(values), int(raters.sum())
    return MeanSquares(
        items=items,
        raters=float(total - raters @ raters / total) / (items - 1),
        of_items=_squared(means, raters) / (items - 1),
        of_raters=0,
        residual=_squared(np.nan_to_num(values - means[:, None])) / (total - items),
        freedom=total - items,
    )


def _two_way(values: Numbers) -> MeanSquares:
    items, raters = values.shape
    rows, columns = values.mean(axis=1, keepdims=True), values.mean(axis=0)
    freedom = (items - 1) * (raters - 1)
    return MeanSquares(
        items=items,
        raters=raters,
        of_items=_squared(rows, raters) / (items - 1),
        of_raters=_squared(columns, items) / (raters - 1),
        residual=_squared(values - rows - columns) / freedom,
        freedom=freedom,
    )


def _squared(deviations: Numbers, times: ArrayLike = 1) -> float:
    """A sum of squares, which is exactly 0 where only rounding is left."""
    return float((deviations**2 * times).sum()) if np.abs(deviations).max() > ROUNDING else 0.0


def _single(squares: MeanSquares, *, absolute: bool) -> Estimate:
    n, k, between, error = squares.items, squares.raters, squares.of_items, squares.residual
    rest = (k - 1) * error + (k * (squares.of_raters - error) / n if absolute else 0)
    if between + rest <= 0:
        return Estimate(None, n, reason="The items do not differ on average.")
    value = (between - error) / (between + rest)
    if not between or value > 1 - ROUNDING:
        return Estimate(value, n, reason=NO_SPREAD)
    freedom = _satterthwaite(squares, value) if absolute else squares.freedom
    ends = between / fdtri(n - 1, freedom, UPPER), between * fdtri(freedom, n - 1, UPPER)
    if not 0 < ends[0] <= between <= ends[1] < np.inf:
        return Estimate(value, n, reason="The items are too few or too alike for an interval.")
    low, high = (float((end - error) / (end + rest)) for end in ends)
    return Estimate(value, n, low, high)


def _satterthwaite(squares: MeanSquares, value: float) -> float:
    n, k = squares.items, squares.raters
    weight = k * value / (n * (1 - value))
    raters, error = weight * squares.of_raters, (1 + weight * (n - 1)) * squares.residual
    spread = raters**2 / (k - 1) + error**2 / squares.freedom
    return (raters + error) ** 2 / spread if spread else 0


def _of_mean(single: Estimate, raters: float) -> Estimate:
    """The Spearman-Brown step from one rater to the mean of several."""

    def stepped(value: float | None) -> float | None:
        if value is None or 1 + (raters - 1) * value < 1e-9:
            return None
        return raters * value / (1 + (raters - 1) * value)

    value, low, high = map(stepped, (single.value, single.low, single.high))
    if value is None and single.value is not None:
        return Estimate(None, single.items, reason="The items differ less than chance makes them.")
    if low is None and single.low is not None:
        return Estimate(value, single.items, reason="The interval has no lower end.")
    return replace(single, value=value, low=low, high=high)
