"""Names for the arrays that cross package borders. Arrays are indexed [row, column]."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""RGB, with the channel last."""

Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float32]
Coordinates: TypeAlias = NDArray[np.float64]
"""One (x, y) pair per row."""

Geometries: TypeAlias = NDArray[np.object_]
"""Shapely geometries, for its functions that take many at once."""
