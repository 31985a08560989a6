"""A seeded bootstrap over clusters, such as the biopsies that glomeruli come from.

Every coefficient is a function of sums over items, so all resamples are one matrix product.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import scipy
from numpy.typing import ArrayLike

from histoloop.analysis.agreement.estimates import UPPER, Estimate, Numbers

RESAMPLES = 1000


def widened(
    found: Estimate, terms: Numbers, clusters: ArrayLike, value: Callable[[Numbers], Numbers]
) -> Estimate:
    """Widen an interval that took the items for independent. It is never made narrower.

    Args:
        found: The estimate from all items.
        terms: A row for each item.
        clusters: Each item's cluster.
        value: The coefficients, from rows that each hold the sums of the terms.
    """
    names, places = np.unique(np.asarray(clusters), return_inverse=True)
    if found.low is None or found.high is None or (count := len(names)) < 2:
        return found
    sums = np.column_stack([np.bincount(places, column) for column in terms.T])
    with np.errstate(divide="ignore", invalid="ignore"):
        values = value(_draws(count) @ sums)
    values = values[np.isfinite(values)]
    # Plain percentiles are too close together when clusters are few (Hesterberg 2015).
    tail = scipy.special.ndtr(
        -np.sqrt(count / (count - 1)) * scipy.special.stdtrit(count - 1, UPPER)
    )
    low, high = np.quantile(values, [tail, 1 - tail]).tolist()
    return replace(found, low=min(low, found.low), high=min(max(high, found.high), 1.0))


@lru_cache(maxsize=4)
def _draws(clusters: int) -> Numbers:
    """How often each resample (rows) holds each cluster."""
    random = np.random.default_rng(0)
    return random.multinomial(clusters, np.full(clusters, 1 / clusters), RESAMPLES).astype(float)
