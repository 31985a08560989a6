"""Names for the arrays that cross package borders. Arrays are indexed [row, column]."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""RGB, with the channel last."""

Mask: TypeAlias = NDArray[np.bool_]
Labels: TypeAlias = NDArray[np.unsignedinteger[Any]]
"""Class or instance numbers, with 0 for background."""

Indices: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.float32]
Coordinates: TypeAlias = NDArray[np.float64]
"""One (x, y) pair per row."""

Geometries: TypeAlias = NDArray[np.object_]
"""Shapely geometries, for its functions that take many at once."""
