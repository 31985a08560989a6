"""The eight ways to turn and mirror an image, and which of them a repeated image had."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from histoloop.core.arrays import Coordinates, Floats
from histoloop.core.grid import Window
from histoloop.core.readings import Reading
from histoloop.slides.slide import Slide

_SIDE_PX = 96
_SAME_IMAGE, _CLEARLY_BETTER = 0.8, 0.02


@dataclass(frozen=True)
class Orientation:
    """Mirrored from left to right, if at all, and then turned clockwise."""

    degrees: int
    is_mirrored: bool

    def __str__(self) -> str:
        steps = ["mirrored"] * self.is_mirrored + [f"rotated {self.degrees}"] * bool(self.degrees)
        return " and ".join(steps) or "unchanged"

    def fits(self, original: Window, repeat: Window) -> bool:
        """Whether the shapes agree. The repeat may have been saved at another size."""
        width, height = (repeat.height, repeat.width) if self.degrees % 180 else repeat[2:]
        return abs(width * original.height / (height * original.width) - 1) < 0.01

    def undone(self, reading: Reading, repeat: Window, original: Window) -> Reading:
        """A reading of the repeat, in the original's pixels."""

        def back(points: Coordinates) -> Coordinates:
            x, y = (points / repeat[2:]).T
            for _ in range(self.degrees // 90):
                x, y = y, 1 - x
            x = 1 - x if self.is_mirrored else x
            return np.column_stack([x * original.width, y * original.height])

        marks, area = shapely.transform(reading.marks, back), shapely.transform(reading.area, back)
        beyond = tuple(shapely.transform(own, back) for own in reading.beyond)
        return replace(reading, marks=marks, area=area, beyond=beyond)


ORIENTATIONS = [Orientation(turn, own) for own in (False, True) for turn in (0, 90, 180, 270)]


def possible_orientations(original: Slide, repeat: Slide) -> list[Orientation]:
    """Those that the pixels allow: none for another image, and several for a symmetrical one."""
    first, second = _thumbnail(original), _thumbnail(repeat)
    fitting = [own for own in ORIENTATIONS if own.fits(original.extent(), repeat.extent())]
    if not first.any() and not second.any():
        return fitting
    turned = (np.rot90(first[:, :: -1 if o.is_mirrored else 1], -o.degrees // 90) for o in fitting)
    likeness = [float((pixels * second).sum()) for pixels in turned]
    enough = max(_SAME_IMAGE, max(likeness, default=0) - _CLEARLY_BETTER)
    return [own for own, value in zip(fitting, likeness, strict=True) if value >= enough]


def _thumbnail(slide: Slide) -> Floats:
    """A square with mean 0 and length 1, so that a product of two is their correlation."""
    extent = slide.extent()
    mpp = slide.pixel_size.mean * max(1, max(extent[2:]) / (8 * _SIDE_PX))
    pixels = slide.read(slide.extent(mpp), mpp).mean(axis=2, dtype=np.float32)
    square = cv2.resize(pixels, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA)
    square -= square.mean()
    return np.asarray(square / np.linalg.norm(square) if np.ptp(square) > 1 else 0 * square)
