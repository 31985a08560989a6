"""The inputs that suit a runtime."""

from typing import NamedTuple


class Tiling(NamedTuple):
    """In working pixels."""

    tile_px: int
    """The side of a tile, without its halo."""
    step_px: int
    """An input's sides are multiples of this, since each new shape costs a set-up."""
    call_px: int
    """What one more call costs, as an area of input."""
