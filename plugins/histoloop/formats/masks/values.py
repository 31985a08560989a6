"""A mask's pixels as numbers, whether it holds numbers, grey levels or colours."""

from typing import Any

import numpy as np
import shapely

from histoloop.core.arrays import Geometries, Labels

_WHITE, _GREY = 0xFFFFFF, 0x010101
# A number this small in one channel alone is invisible, so it is no colour.
_LARGEST_IN_A_CHANNEL = 32


def is_colour(pixels: Any) -> bool:
    return bool(pixels.ndim == 3 and pixels.shape[2] > 2)


def labels_of(pixels: Any) -> Labels:
    """What is transparent is 0. A colour is packed, plus one: black may be a class."""
    planes = pixels.reshape(*pixels.shape[:2], -1)
    channels = planes.shape[2]
    if channels > 4 or (channels > 2 and planes.dtype != np.uint8):
        raise ValueError(f"it has {channels} channels of {pixels.dtype}, and is no mask")
    if channels > 2:
        red, green, blue = (planes[..., channel].astype(np.uint32) for channel in range(3))
        labels: Labels = (red << 16 | green << 8 | blue) + 1
    else:
        labels = _whole(planes[..., 0])
    return labels * (planes[..., -1] > 0) if channels in (2, 4) else labels


def _whole(plane: Any) -> Labels:
    if plane.dtype.kind == "u" and plane.itemsize <= 4:
        return np.asarray(plane)
    with np.errstate(invalid="ignore"):
        whole = plane.astype(np.uint32)
    if (whole != plane).any():
        raise ValueError("it holds negative values or fractions, not class or instance numbers")
    return np.asarray(whole)


def without_background(
    areas: Geometries, labels: Labels, *, has_transparency: bool
) -> tuple[Geometries, Labels, bool]:
    """For a colour image: the other areas, their values, and whether those really are colours."""
    colours = labels - 1
    if has_transparency and not colours.any():
        return areas, labels, False
    for unit, largest in (
        (_GREY, 255),
        *((1 << shift, _LARGEST_IN_A_CHANNEL) for shift in (0, 8, 16)),
    ):
        if not (colours % unit).any() and colours.max(initial=0) <= largest * unit:
            return areas[colours > 0], colours[colours > 0] // unit, False
    if has_transparency:
        return areas, colours, True
    sizes = shapely.area(areas)
    is_kept = colours != max((0, _WHITE), key=lambda ground: sizes[colours == ground].sum())
    return areas[is_kept], colours[is_kept], True
