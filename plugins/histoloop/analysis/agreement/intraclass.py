"""Intraclass correlations, with the intervals of McGraw and Wong (1996)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike

from histoloop.analysis.agreement.alpha import are_paired
from histoloop.analysis.agreement.estimates import (
    NO_SPREAD,
    NO_VARIETY,
    ROUNDING,
    TOO_FEW,
    UPPER,
    Estimate,
    Numbers,
)
from histoloop.analysis.agreement.resampling import widened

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
    """An analysis of variance of ratings. In a bootstrap, each field holds all resamples."""

    items: int
    raters: float
    """Ratings per item: an effective number where items have unequal numbers."""
    of_items: float
    of_raters: float
    """0 in a one-way analysis."""
    residual: float
    freedom: float
    """The residual's degrees of freedom."""


def icc(ratings: ArrayLike, form: Form, *, clusters: ArrayLike | None = None) -> Estimate:
    """One-way forms use each item with two ratings; two-way forms only items that all rated.

    A rater with no rating at all is left out. `items` of the result says how many were used.
    """
    values, one_way = np.asarray(ratings, np.float64), form.startswith("1")
    values = values[:, np.isfinite(values).any(axis=0)]
    used = are_paired(values) & (one_way | np.isfinite(values).all(axis=1))
    values = values[used]
    if len(values) < 2:
        return Estimate(None, len(values), reason=TOO_FEW if one_way else _INCOMPLETE)
    spread = np.nanmax(values) - np.nanmin(values)
    if not spread:
        return Estimate(None, len(values), reason=NO_VARIETY)
    terms = _terms((values - np.nanmean(values)) / spread, one_way=one_way)
    single = _single(squares := _analysed(terms.sum(axis=0)), absolute=form.startswith("A"))
    if clusters is not None:
        value = partial(_resampled, absolute=form.startswith("A"))
        single = widened(single, terms, np.asarray(clusters)[used], value)
    return _of_mean(single, float(squares.raters)) if form.endswith("k") else single


def icc_of_squares(squares: MeanSquares, form: Form) -> Estimate:
    single = _single(squares, absolute=form.startswith("A"))
    return _of_mean(single, float(squares.raters)) if form.endswith("k") else single


def _terms(values: Numbers, *, one_way: bool) -> Numbers:
    """What each item adds to an analysis of variance. A two-way one also sums each rater."""
    raters, means = np.isfinite(values).sum(axis=1), np.nanmean(values, axis=1)
    within = np.nansum((values - means[:, None]) ** 2, axis=1)
    terms = [np.ones(len(values)), raters, raters**2, raters * means, raters * means**2, within]
    return np.column_stack(terms if one_way else [*terms, values - means[:, None]])


def _analysed(sums: Numbers) -> MeanSquares:
    items, total, raters_squared, grand, means_squared, within, *by_rater = sums.T
    raters = (total - raters_squared / total) / (items - 1)
    of_raters = sum(one**2 for one in by_rater) / items
    freedom = total - items - max(len(by_rater) - 1, 0)
    # A sum of squares is exactly 0 where only rounding is left.
    between, of_raters, residual = (
        one * (one > ROUNDING)
        for one in (means_squared - grand**2 / total, of_raters, within - of_raters)
    )
    return MeanSquares(
        items, raters, between / (items - 1), of_raters / (raters - 1), residual / freedom, freedom
    )


def _rest(squares: MeanSquares, *, absolute: bool) -> float:
    """What the correlation's denominator holds beside the items' mean square."""
    bias = squares.raters * (squares.of_raters - squares.residual) / squares.items
    return (squares.raters - 1) * squares.residual + bias * absolute


def _resampled(sums: Numbers, *, absolute: bool) -> Numbers:
    own = _analysed(sums)
    return np.asarray(
        (own.of_items - own.residual) / (own.of_items + _rest(own, absolute=absolute))
    )


def _single(squares: MeanSquares, *, absolute: bool) -> Estimate:
    n, between, error = round(squares.items), squares.of_items, squares.residual
    rest = _rest(squares, absolute=absolute)
    if between + rest <= ROUNDING * error:
        return Estimate(None, n, reason="The items do not differ on average.")
    value = float((between - error) / (between + rest))
    if not between or value > 1 - ROUNDING:
        return Estimate(value, n, reason=NO_SPREAD)
    freedom = _satterthwaite(squares, value) if absolute else squares.freedom
    ends = (
        between / scipy.special.fdtri(n - 1, freedom, UPPER),
        between * scipy.special.fdtri(freedom, n - 1, UPPER),
    )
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
