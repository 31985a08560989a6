"""What a statistic returns."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.float64]

UPPER = 0.975
"""The quantile that ends a two-sided 95% interval."""
ROUNDING = 1e-12
"""Shares closer than this differ only by floating-point error."""

TOO_FEW = "Fewer than two items have two ratings."
NO_VARIETY = "Every rating is the same, so agreement cannot be told from chance."
NO_SPREAD = "Every item gives the same result, so there is no interval."

_LANDIS_KOCH = {0.2: "slight", 0.4: "fair", 0.6: "moderate", 0.8: "substantial"}


@dataclass(frozen=True)
class Estimate:
    """A coefficient with its 95% interval. What is undefined is None, never NaN."""

    value: float | None
    items: int
    """How many items it rests on."""
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    """Why the value or the interval is missing, or why the value says little."""
    se: float | None = None
    se_null: float | None = None
    """The standard error if raters guessed. It gives the narrow intervals of many papers."""
    observed: float | None = None
    """The agreement seen, from 0 to 1."""
    chance: float | None = None
    """The agreement expected by chance."""

    @property
    def null_interval(self) -> tuple[float, float] | None:
        if self.value is None or not self.se_null:
            return None
        reach = NormalDist().inv_cdf(UPPER) * self.se_null
        return self.value - reach, min(self.value + reach, 1.0)

    @property
    def band(self) -> str | None:
        """The word that Landis and Koch (1977) give to a kappa of this size."""
        if self.value is None:
            return None
        value = round(self.value, 9)
        fitting = (word for limit, word in _LANDIS_KOCH.items() if value <= limit)
        return "poor" if value < 0 else next(fitting, "almost perfect")


def around(value: float, se: float, quantile: float, items: int) -> Estimate:
    """A value with the symmetric interval of a coefficient that cannot pass 1."""
    value, se = float(value), float(se)
    if se < 1e-7:
        return Estimate(value, items, reason=NO_SPREAD)
    reach = float(quantile) * se
    return Estimate(value, items, value - reach, min(value + reach, 1.0), se=se)
