"""Rectangles of pixels, and the physical size of a pixel."""

import math
from collections.abc import Iterator
from typing import NamedTuple


class Window(NamedTuple):
    """Whole pixels of some grid. Right and bottom are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, left: float, top: float, right: float, bottom: float) -> "Window":
        return cls(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def grown(self, margin: int) -> "Window":
        left, top, right, bottom = self
        return Window(left - margin, top - margin, right + margin, bottom + margin)

    def moved(self, x: int, y: int) -> "Window":
        return Window(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def cut(self, *, x: int | None = None, y: int = 0) -> tuple["Window", "Window"]:
        """The parts before and after a column, or else a row."""
        if x is not None:
            return self._replace(right=x), self._replace(left=x)
        return self._replace(bottom=y), self._replace(top=y)

    def scaled(self, x: float, y: float) -> "Window":
        """The same area, rounded outwards, on a grid with `x` and `y` times as many pixels."""
        return Window.around(self.left * x, self.top * y, self.right * x, self.bottom * y)

    def shrunk(self, factor: int) -> "Window":
        """The extent of an image reduced by a whole factor, without its partial last pixels."""
        return Window(0, 0, max(1, self.right // factor), max(1, self.bottom // factor))

    def within(self, other: "Window") -> "Window":
        return Window(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def slices(self, frame: "Window") -> tuple[slice, slice]:
        """Index this window in an array that holds `frame`."""
        return (
            slice(self.top - frame.top, self.bottom - frame.top),
            slice(self.left - frame.left, self.right - frame.left),
        )

    def tiles(self, width: int, height: int) -> Iterator["Window"]:
        """Yield, in row order, the tiles of a grid anchored at the origin that this touches."""
        for top in range(self.top - self.top % height, self.bottom, height):
            for left in range(self.left - self.left % width, self.right, width):
                yield Window(left, top, left + width, top + height)


class PixelSize(NamedTuple):
    """Micrometres per level-0 pixel. Some scanners' pixels are not quite square."""

    x: float
    y: float

    @property
    def area(self) -> float:
        return self.x * self.y

    @property
    def mean(self) -> float:
        return math.sqrt(self.area)

    def span(self, micrometres: float) -> tuple[float, float]:
        """How many level-0 pixels a length covers, across and down."""
        return micrometres / self.x, micrometres / self.y


class Scan(NamedTuple):
    """Where a slide's level-0 pixels lie, in the terms that other viewers' files use."""

    width: int
    height: int
    pixel_size: PixelSize | None = None
    corner: tuple[int, int] = (0, 0)
    """The first pixel's place in OpenSlide's frame, which has a margin for MRXS and SCN."""
    centre_nm: tuple[float, float] | None = None
    """From the centre of the glass to the centre of the image, as Hamamatsu states it."""
    name: str = ""
    """Of the slide's file."""
