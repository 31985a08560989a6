"""Agreement on categories beyond chance: Cohen's and Fleiss' kappa, and Gwet's AC1 and AC2.

Each is (observed - chance) / (1 - chance), and they differ in what they call chance.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from histoloop.analysis.agreement.estimates import (
    NO_VARIETY,
    ROUNDING,
    TOO_FEW,
    UPPER,
    Estimate,
    Numbers,
    around,
)
from histoloop.analysis.agreement.scales import Scale, Weights


def cohen(ratings: ArrayLike, scale: Scale, weights: Weights = "identity") -> Estimate:
    """Cohen's kappa of two raters (columns), on the items that both rated."""
    return cohen_of_table(cross_table(ratings, scale), scale.weights(weights))


def cross_table(ratings: ArrayLike, scale: Scale) -> Numbers:
    """Items by the first rater's category (rows) and the second's (columns)."""
    places, size = scale.places(ratings), len(scale.points)
    first, second = places[(places >= 0).all(axis=1)].T
    cells = np.bincount(first * size + second, minlength=size * size)
    return cells.reshape(size, size).astype(np.float64)


def kappa_of_shares(table: Numbers, weights: Numbers) -> float | None:
    """Cohen's kappa alone, for a table in any unit, such as areas. None if it is undefined."""
    # In terms of disagreement, so that a tiny class in a huge area loses no digits.
    apart = 1 - weights
    by_chance = table.sum(axis=1) @ apart @ table.sum(axis=0)
    return float(1 - table.sum() * (apart * table).sum() / by_chance) if by_chance else None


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
    found = around(value, se, ndtri(UPPER), items)
    return replace(found, se_null=float(se_null), observed=observed, chance=chance)


def fleiss(ratings: ArrayLike, scale: Scale, weights: Weights = "identity") -> Estimate:
    """Fleiss' kappa, for any number of raters, who may differ from item to item."""
    counts, matrix = _rated(ratings, scale), scale.weights(weights)
    shares = _prevalence(counts)
    found = _beyond_chance(counts, matrix, (matrix + matrix.T) / 2 @ shares)
    raters = np.unique(counts.sum(axis=1))
    if found.value is None or len(raters) > 1 or not np.array_equal(matrix, np.eye(len(shares))):
        return found
    # Fleiss, Nee and Landis (1979), which holds for equal raters and no weights.
    spreads, pairs = shares * (1 - shares), len(counts) * raters[0] * (raters[0] - 1) / 2
    variance = (1 - spreads @ (1 - 2 * shares) / spreads.sum() ** 2) / pairs
    return replace(found, se_null=float(np.sqrt(variance)))


def fleiss_by_category(ratings: ArrayLike, scale: Scale) -> list[Estimate]:
    """Fleiss' kappa of each category against all the others."""
    counts = _rated(ratings, scale)
    splits = (np.column_stack([one, counts.sum(axis=1) - one]) for one in counts.T)
    return [_beyond_chance(split, np.eye(2), _prevalence(split)) for split in splits]


def gwet(ratings: ArrayLike, scale: Scale, weights: Weights = "identity") -> Estimate:
    """Gwet's AC1, or AC2 with weights. Unlike kappa, it holds up where a finding is rare."""
    counts, matrix = _rated(ratings, scale), scale.weights(weights)
    size = len(matrix)
    luck = matrix.sum() / (size * (size - 1)) * (1 - _prevalence(counts))
    return _beyond_chance(counts, matrix, luck)


def percent_agreement(ratings: ArrayLike, scale: Scale) -> Estimate:
    """The share of an item's pairs of raters who agree exactly, averaged over items: 0 to 1."""
    counts = _rated(ratings, scale)
    counts, size = counts[counts.sum(axis=1) > 1], len(scale.points)
    found = _beyond_chance(counts, np.eye(size), np.zeros(size))
    return replace(found, low=found.low and max(found.low, 0.0), observed=None, chance=None)


def prevalence(ratings: ArrayLike, scale: Scale) -> Numbers:
    """Each category's share of an item's ratings, averaged over the items that have any."""
    return _prevalence(_rated(ratings, scale))


def _rated(ratings: ArrayLike, scale: Scale) -> Numbers:
    counts = scale.counts(ratings)
    return counts[counts.any(axis=1)]


def _prevalence(counts: Numbers) -> Numbers:
    shares: Numbers = (counts / counts.sum(axis=1, keepdims=True)).sum(axis=0)
    return shares / max(len(counts), 1)


def _beyond_chance(counts: Numbers, weights: Numbers, luck: Numbers) -> Estimate:
    """A coefficient with Gwet's (2008) linearised standard error.

    `luck` is how much a rating in each category agrees with another by chance.
    """
    items, raters = len(counts), counts.sum(axis=1)
    paired = raters > 1
    if paired.sum() < 2:
        return Estimate(None, int(paired.sum()), reason=TOO_FEW)
    agreed = (counts * (counts @ weights.T - 1)).sum(axis=1) / (raters * (raters - 1)).clip(1)
    by_chance = counts @ luck / raters
    observed, chance = float(agreed[paired].mean()), float(by_chance.mean())
    if chance > 1 - ROUNDING:
        return Estimate(None, items, reason=NO_VARIETY, observed=observed, chance=chance)
    value = (observed - chance) / (1 - chance)
    own = np.where(paired, agreed - chance, 0) / paired.mean()
    influence = (own - 2 * (1 - value) * (by_chance - chance)) / (1 - chance)
    # Items with one rating would lend perfect agreement a spread that it does not have.
    se = 0 if observed > 1 - ROUNDING else influence.std(ddof=1) / np.sqrt(items)
    found = around(value, se, stdtrit(items - 1, UPPER), items)
    return replace(found, observed=observed, chance=chance)


def _spread(values: Numbers, shares: Numbers) -> float:
    """The standard deviation of values that occur with these shares."""
    return float(np.sqrt((shares * (values - (shares * values).sum()) ** 2).sum()))
