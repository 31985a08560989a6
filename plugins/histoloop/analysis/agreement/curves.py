"""How well a measurement tells two kinds of item apart: the ROC curve and the area under it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri

from histoloop.analysis.agreement.estimates import UPPER, Estimate, Numbers


def roc_rates(histogram: ArrayLike) -> Numbers:
    """False (row 0) and true (row 1) positive rates, from the highest threshold down.

    The histogram counts negatives (row 0) and positives (row 1) by rising measurement.
    """
    passed = np.pad(np.asarray(histogram)[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
    return np.asarray(passed / passed[:, -1:])


def area_under(rates: Numbers) -> float:
    return float(np.trapezoid(rates[1], rates[0]))


def auc(histogram: Numbers) -> Estimate:
    """The area with DeLong's standard error, and an interval that is symmetric in log-odds."""
    sizes, items = histogram.sum(axis=1), round(histogram.sum())
    if not sizes.all():
        return Estimate(None, items, reason="All are on one side.")
    rates = roc_rates(histogram)
    value = area_under(rates)
    # For each item, the share of the other kind that lies above it, with half of the ties.
    above = ((rates[:, 1:] + rates[:, :-1]) / 2)[::-1, ::-1]
    squares = (histogram * (above - [[value], [1 - value]]) ** 2).sum(axis=1)
    if sizes.min() < 2 or squares.sum() < 1e-12:
        reason = "One side has only one case, or every case is ranked alike: there is no interval."
        return Estimate(value, items, reason=reason)
    se = float(np.sqrt((squares / (sizes * (sizes - 1))).sum()))
    reach = ndtri(UPPER) * se / (value * (1 - value))
    low, high = expit(logit(value) + np.array([-reach, reach])).tolist()
    return Estimate(value, items, low, high, se=se)
