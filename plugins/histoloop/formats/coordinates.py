"""The check that every annotation format's numbers pass."""

from collections.abc import Sequence

import numpy as np

from histoloop.core.arrays import Coordinates

_LIMIT_PX = 1e9


def checked(points: Sequence[Sequence[float]]) -> Coordinates:
    """The (x, y) of each point. Raises ValueError for numbers that no slide can hold."""
    array = np.array([(point[0], point[1]) for point in points], np.float64).reshape(-1, 2)
    if not (np.abs(array) < _LIMIT_PX).all():
        raise ValueError("a coordinate is missing, infinite or beyond a billion pixels")
    return array
