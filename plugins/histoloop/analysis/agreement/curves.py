"""How well a measurement tells two kinds of item apart: the ROC curve and the area under it."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from histoloop.analysis.agreement.estimates import ROUNDING, UPPER, Estimate, Numbers
from histoloop.analysis.agreement.resampling import widened
from histoloop.core.arrays import Mask


def roc_rates(histogram: ArrayLike) -> Numbers:
    """False (row 0) and true (row 1) positive rates, from the highest threshold down.

    The histogram counts negatives (row 0) and positives (row 1) by rising measurement.
    """
    passed = np.pad(np.asarray(histogram)[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
    return np.asarray(passed / passed[:, -1:])


def area_under(rates: Numbers) -> float:
    return float(np.trapezoid(rates[1], rates[0]))


def ranked_counts(measured: Numbers, positive: Mask) -> Numbers:
    """The histogram that `roc_rates` takes, with a bin for each distinct measurement."""
    distinct, places = np.unique(measured, return_inverse=True)
    counts = np.bincount(places + len(distinct) * positive, minlength=2 * len(distinct))
    return counts.reshape(2, -1).astype(np.float64)


def auc(measured: Numbers, positive: Mask, *, clusters: ArrayLike | None = None) -> Estimate:
    """The area with DeLong's standard error, and an interval that is symmetric in log-odds."""
    items, kinds = len(measured), np.column_stack([~positive, positive])
    if not (sizes := kinds.sum(axis=0)).all():
        return Estimate(None, items, reason="All cases are on one side.")
    value = area_under(rates := roc_rates(ranked_counts(measured, positive)))
    # For each item, the share of the other kind that lies above it, with half of the ties.
    above = ((rates[:, 1:] + rates[:, :-1]) / 2)[:, ::-1][
        :, np.unique(measured, return_inverse=True)[1]
    ]
    pulls = (np.where(positive, 1 - above[0], above[1]) - value)[:, None] * kinds
    if sizes.min() < 2 or np.abs(pulls).max() < ROUNDING:
        reason = "There is no interval, as one side has one case or the sides do not overlap."
        return Estimate(value, items, reason=reason)
    se = float(np.sqrt(((pulls**2).sum(axis=0) / (sizes * (sizes - 1))).sum()))
    reach = scipy.special.ndtri(UPPER) * se / (value * (1 - value))
    low, high = scipy.special.expit(scipy.special.logit(value) + np.array([-reach, reach])).tolist()
    found = Estimate(value, items, low, high, se=se)
    if clusters is None:
        return found
    terms = np.hstack([pulls, kinds])
    return widened(
        found, terms, clusters, lambda own: (value + (own[:, :2] / own[:, 2:]).sum(axis=1)).clip(0)
    )
