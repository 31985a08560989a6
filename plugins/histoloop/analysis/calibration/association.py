"""Rank correlation and least squares, in which a patient counts once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from histoloop.analysis.agreement.estimates import ROUNDING, UPPER, Estimate, Numbers

_LEAST = 4


@dataclass(frozen=True)
class Correlation:
    rho: Estimate
    p: float | None = None


@dataclass(frozen=True)
class Slope:
    change: Estimate
    """In the outcome, for one unit more of the predictor."""
    p: float | None


@dataclass(frozen=True)
class Regression:
    patients: int
    intercept: float | None = None
    slopes: dict[str, Slope] = field(default_factory=dict)
    r_squared: float | None = None
    reason: str | None = None


def spearman(first: Numbers, second: Numbers, patients: int) -> Correlation:
    """With Bonett and Wright's interval. That and p count patients, however many their slides."""
    cases = len(first)
    if patients < _LEAST:
        return Correlation(Estimate(None, cases, reason=f"It needs {_LEAST} patients."))
    if not np.ptp(first) or not np.ptp(second):
        return Correlation(Estimate(None, cases, reason="All cases have the same value."))
    ranks = pd.DataFrame(np.column_stack([first, second])).rank().to_numpy()
    rho = float(np.corrcoef(ranks.T)[0, 1])
    if abs(rho) > 1 - ROUNDING:
        reason = "The ranks agree exactly, so there is no interval."
        return Correlation(Estimate(float(round(rho)), cases, reason=reason))
    reach = ndtri(UPPER) * np.sqrt((1 + rho**2 / 2) / (patients - 3))
    low, high = np.tanh(np.arctanh(rho) + np.array([-reach, reach])).tolist()
    t = rho * np.sqrt((patients - 2) / (1 - rho**2))
    return Correlation(Estimate(rho, cases, low, high), _p(t, patients - 2))


def regression(outcome: Numbers, predictors: Numbers, names: Sequence[str]) -> Regression:
    """Ordinary least squares, with a row for each patient and a column for each name."""
    count, freedom = len(outcome), len(outcome) - len(names) - 1
    if freedom < _LEAST - 2:
        return Regression(count, reason=f"It needs {len(names) + _LEAST - 1} patients.")
    if not np.ptp(outcome) or not np.ptp(predictors, axis=0).all():
        return Regression(count, reason="All patients have the same value.")
    means, spreads = predictors.mean(axis=0), predictors.std(axis=0)
    scaled, centred = (predictors - means) / spreads, outcome - outcome.mean()
    weights, _, rank, _ = np.linalg.lstsq(scaled, centred, rcond=1e-7)
    if rank < len(names):
        return Regression(count, reason="One measurement follows from the others.")
    left = float(((centred - scaled @ weights) ** 2).sum())
    errors = np.sqrt(np.diag(np.linalg.inv(scaled.T @ scaled)) * left / freedom) / spreads
    slopes = {}
    for name, slope, se in zip(names, (weights / spreads).tolist(), errors.tolist(), strict=True):
        reach = float(stdtrit(freedom, UPPER)) * se
        change = Estimate(slope, count, slope - reach, slope + reach, se=se)
        slopes[name] = Slope(change, _p(slope / se, freedom) if se else None)
    intercept = float(outcome.mean() - means @ (weights / spreads))
    return Regression(count, intercept, slopes, 1 - left / float(centred @ centred))


def _p(t: float, freedom: int) -> float:
    return float(2 * stdtr(freedom, -abs(t)))
