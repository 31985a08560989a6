"""The values that a rating can take. A scale is declared, since unused categories matter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from histoloop.analysis.agreement.estimates import Numbers
from histoloop.core.errors import InputError, quoted

Weights: TypeAlias = Literal["identity", "linear", "quadratic"] | Numbers
"""How much two categories agree, from 0 to 1: by a rule, or as a matrix."""


@dataclass(frozen=True)
class Scale:
    """Categories, or a quantity such as a count or a percentage. Build one with `of`."""

    labels: tuple[str, ...] = ()
    """The categories as people write them; none for a quantity."""
    points: tuple[float, ...] = ()
    """The number that stands for each category in an array of ratings."""
    ordered: bool = True
    limits: tuple[float, float] | None = None
    """The least and the most that a quantity can be, where it has both."""

    @staticmethod
    def of(categories: Sequence[float | str], *, ordered: bool = True) -> "Scale":
        """Numbers stand for themselves, and words for their place: 0, 1, 2 and so on."""
        numbers = [float(one) for one in categories if not isinstance(one, str)]
        labels = tuple(one if isinstance(one, str) else f"{one:g}" for one in categories)
        if len({label.casefold() for label in labels}) < max(len(labels), 2):
            raise InputError(
                f"A scale needs two or more categories, each once, and not {quoted(labels)}."
            )
        if not all(map(math.isfinite, numbers)):
            raise InputError(f"The scale {quoted(labels)} has a category that is not finite.")
        points = numbers if len(numbers) == len(labels) else map(float, range(len(labels)))
        return Scale(labels, tuple(points), ordered)

    @staticmethod
    def quantity(limits: tuple[float, float] | None = None) -> "Scale":
        if limits and not -math.inf < limits[0] < limits[1] < math.inf:
            raise InputError(f"A scale cannot run from {limits[0]:g} to {limits[1]:g}.")
        return Scale(limits=limits)

    @property
    def span(self) -> float | None:
        ends = self.points or self.limits
        return max(ends) - min(ends) if ends else None

    @property
    def is_graded(self) -> bool:
        """Whether some disagreements are nearer than others, so that weights change a result."""
        return self.ordered and len(self.points) > 2

    def label(self, value: float) -> str:
        return self.labels[self.points.index(value)] if self.points else f"{value:.6g}"

    def weights(self, rule: Weights) -> Numbers:
        if not isinstance(rule, str):
            return np.asarray(rule, np.float64)
        if rule == "identity":
            return np.eye(len(self.points))
        points = np.array(self.points)
        apart: Numbers = np.abs(points[:, None] - points) / np.ptp(points)
        return 1 - apart ** {"linear": 1, "quadratic": 2}[rule]

    def places(self, ratings: ArrayLike) -> NDArray[np.intp]:
        """Each rating's place among the categories, and -1 for a gap."""
        if not self.points:
            raise InputError("This statistic needs a scale of categories, not a quantity.")
        values, points = np.asarray(ratings, np.float64), np.array(self.points)
        order = np.argsort(points)
        places = order[np.searchsorted(points[order], values).clip(max=len(points) - 1)]
        gaps = np.isnan(values)
        if len(strange := np.unique(values[(points[places] != values) & ~gaps])):
            raise InputError(
                f"The scale {quoted(self.labels)} lacks {quoted(f'{one:g}' for one in strange)}."
            )
        return np.where(gaps, -1, places)

    def counts(self, ratings: ArrayLike) -> Numbers:
        """How many raters put each item (rows) in each category (columns)."""
        places, size = self.places(ratings), len(self.points)
        items, raters = np.nonzero(places >= 0)
        cells = np.bincount(items * size + places[items, raters], minlength=len(places) * size)
        return cells.reshape(len(places), size).astype(np.float64)


BINARY = Scale.of((0, 1))
"""Absent or present."""
