"""Agreement on categories beyond chance: Cohen's and Fleiss' kappa, and Gwet's AC1 and AC2.

Each is (observed - chance) / (1 - chance), and they differ in what they call chance.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from numpy.typing import ArrayLike

from histoloop.analysis.agreement.estimates import (
    NO_VARIETY,
    ROUNDING,
    TOO_FEW,
    UPPER,
    Estimate,
    Numbers,
    around,
)
from histoloop.analysis.agreement.resampling import widened
from histoloop.analysis.agreement.scales import Scale, Weights


def cohen(
    ratings: ArrayLike,
    scale: Scale,
    weights: Weights = "identity",
    *,
    clusters: ArrayLike | None = None,
) -> Estimate:
    """Cohen's kappa of two raters (columns), on the items that both rated."""
    matrix = scale.weights(weights)
    found = cohen_of_table(cross_table(ratings, scale), matrix)
    if clusters is None:
        return found
    places, marks = scale.places(ratings), np.eye(len(matrix))
    shared = (places >= 0).all(axis=1)
    first, second = places[shared].T
    terms = np.column_stack([1 - matrix[first, second], marks[first], marks[second]])

    def value(sums: Numbers) -> Numbers:
        rows, columns = np.hsplit(sums[:, 1:], 2)
        return _kappa(sums[:, 0], rows, columns, matrix)

    return widened(found, terms, np.asarray(clusters)[shared], value)


def cross_table(ratings: ArrayLike, scale: Scale) -> Numbers:
    """Items by the first rater's category (rows) and the second's (columns)."""
    places, size = scale.places(ratings), len(scale.points)
    first, second = places[(places >= 0).all(axis=1)].T
    cells = np.bincount(first * size + second, minlength=size * size)
    return cells.reshape(size, size).astype(np.float64)


def kappa_of_shares(table: Numbers, weights: Numbers) -> float | None:
    """Cohen's kappa alone, for a table in any unit, such as areas. None if it is undefined."""
    value = _kappa(((1 - weights) * table).sum(), table.sum(axis=1), table.sum(axis=0), weights)
    return float(value) if np.isfinite(value) else None


def _kappa(apart: Numbers, rows: Numbers, columns: Numbers, weights: Numbers) -> Numbers:
    # In terms of disagreement, so that a tiny class in a huge area loses no digits.
    by_chance = (rows @ (1 - weights) * columns).sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(1 - rows.sum(axis=-1) * apart / by_chance)


def cohen_of_table(table: Numbers, weights: Numbers) -> Estimate:
    """The standard errors are those of Fleiss, Cohen and Everitt (1969)."""
    items = round(table.sum())
    if items < 2:
        return Estimate(None, items, reason=TOO_FEW)
    shares = table / items
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    observed, chance = float((weights * shares).sum()), float(rows @ weights @ columns)
    value = kappa_of_shares(table, weights)
    if value is None:
        return Estimate(None, items, reason=NO_VARIETY, observed=observed, chance=chance)
    if 1 in (np.count_nonzero(rows), np.count_nonzero(columns)):
        reason = "One rater gave every item the same rating, which makes kappa 0."
        return Estimate(0.0, items, reason=reason, observed=observed, chance=chance)
    margins = (weights @ columns)[:, None] + rows @ weights
    size = np.sqrt(items) * (1 - chance)
    se = _spread(weights - margins * (1 - value), shares) / size
    se_null = _spread(weights - margins, np.outer(rows, columns)) / size
    found = around(value, se, scipy.special.ndtri(UPPER), items)
    return replace(found, se_null=float(se_null), observed=observed, chance=chance)


def fleiss(
    ratings: ArrayLike,
    scale: Scale,
    weights: Weights = "identity",
    *,
    clusters: ArrayLike | None = None,
) -> Estimate:
    """Fleiss' kappa, for any number of raters, who may differ from item to item."""
    counts, matrix = scale.counts(ratings), scale.weights(weights)
    found = _beyond_chance(counts, matrix, lambda own: own @ (matrix + matrix.T) / 2, clusters)
    raters, shares = counts.sum(axis=1)[counts.any(axis=1)], _prevalence(counts)
    if found.value is None or np.ptp(raters) or not np.array_equal(matrix, np.eye(len(shares))):
        return found
    # Fleiss, Nee and Landis (1979), which holds for equal raters and no weights.
    spreads, pairs = shares * (1 - shares), (raters * (raters - 1) / 2).sum()
    variance = (1 - spreads @ (1 - 2 * shares) / spreads.sum() ** 2) / pairs
    return replace(found, se_null=float(np.sqrt(variance)))


def fleiss_by_category(
    ratings: ArrayLike, scale: Scale, *, clusters: ArrayLike | None = None
) -> list[Estimate]:
    """Fleiss' kappa of each category against all the others."""
    counts = scale.counts(ratings)
    splits = (np.column_stack([one, counts.sum(axis=1) - one]) for one in counts.T)
    return [_beyond_chance(split, np.eye(2), np.copy, clusters) for split in splits]


def gwet(
    ratings: ArrayLike,
    scale: Scale,
    weights: Weights = "identity",
    *,
    clusters: ArrayLike | None = None,
) -> Estimate:
    """Gwet's AC1, or AC2 with weights. Unlike kappa, it holds up where a finding is rare."""
    matrix = scale.weights(weights)
    share = matrix.sum() / (len(matrix) * (len(matrix) - 1))
    return _beyond_chance(scale.counts(ratings), matrix, lambda own: share * (1 - own), clusters)


def percent_agreement(
    ratings: ArrayLike, scale: Scale, *, clusters: ArrayLike | None = None
) -> Estimate:
    """The share of an item's pairs of raters who agree exactly, averaged over items: 0 to 1."""
    counts = scale.counts(ratings)
    counts[counts.sum(axis=1) < 2] = 0
    found = _beyond_chance(counts, np.eye(len(scale.points)), np.zeros_like, clusters)
    return replace(found, low=found.low and max(found.low, 0.0), observed=None, chance=None)


def prevalence(ratings: ArrayLike, scale: Scale) -> Numbers:
    """Each category's share of an item's ratings, averaged over the items that have any."""
    return _prevalence(scale.counts(ratings))


def _prevalence(counts: Numbers) -> Numbers:
    shares: Numbers = (counts / counts.sum(axis=1, keepdims=True).clip(1)).sum(axis=0)
    return shares / max(int(counts.any(axis=1).sum()), 1)


def _beyond_chance(
    counts: Numbers,
    weights: Numbers,
    luck: Callable[[Numbers], Numbers],
    clusters: ArrayLike | None,
) -> Estimate:
    """A coefficient with Gwet's (2008) linearised standard error.

    From the prevalences, `luck` gives how much a rating in each category agrees by chance.
    """
    counts = counts[rated := counts.any(axis=1)]
    items, raters = len(counts), counts.sum(axis=1)
    paired, shares = raters > 1, counts / raters[:, None]
    if paired.sum() < 2:
        return Estimate(None, int(paired.sum()), reason=TOO_FEW)
    agreed = (counts * (counts @ weights.T - 1)).sum(axis=1) / (raters * (raters - 1)).clip(1)
    by_chance = shares @ luck(shares.mean(axis=0))
    observed, chance = float(agreed[paired].mean()), float(by_chance.mean())
    if chance > 1 - ROUNDING:
        return Estimate(None, items, reason=NO_VARIETY, observed=observed, chance=chance)
    value = (observed - chance) / (1 - chance)
    own = np.where(paired, agreed - chance, 0) / paired.mean()
    influence = (own - 2 * (1 - value) * (by_chance - chance)) / (1 - chance)
    # Items with one rating would lend perfect agreement a spread that it does not have.
    se = 0 if observed > 1 - ROUNDING else influence.std(ddof=1) / np.sqrt(items)
    found = around(value, se, scipy.special.stdtrit(items - 1, UPPER), items)
    if clusters is not None:
        terms = np.column_stack([agreed, paired, shares])
        found = widened(found, terms, np.asarray(clusters)[rated], partial(_of_sums, luck))
    return replace(found, observed=observed, chance=chance)


def _of_sums(luck: Callable[[Numbers], Numbers], sums: Numbers) -> Numbers:
    shares = sums[:, 2:] / sums[:, 2:].sum(axis=1, keepdims=True)
    chance = (shares * luck(shares)).sum(axis=1)
    return np.asarray((sums[:, 0] / sums[:, 1] - chance) / (1 - chance))


def _spread(values: Numbers, shares: Numbers) -> float:
    """The standard deviation of values that occur with these shares."""
    return float(np.sqrt((shares * (values - (shares * values).sum()) ** 2).sum()))
