"""A slide at any scale, on top of the levels that a reader finds in the file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from histoloop.core.arrays import Pixels
from histoloop.core.grid import PixelSize, Window

WHITE = 255

# Enlarging a level by this much blurs less than scanners differ, and saves decoding the next.
_MAX_ENLARGEMENT = 1.15
_CHUNK_PX = 2048


@dataclass(frozen=True)
class Level:
    """The slide at one resolution."""

    extent: Window
    downsample: tuple[float, float]
    """Level-0 pixels per pixel of this level, across and down."""
    read: Callable[[Window], Pixels]
    """Reads a window that lies inside `extent`."""
    reduced: Callable[[int], "Level"] | None = None
    """This level, smaller by as much of a power of two as its reader can do cheaply."""


@dataclass(frozen=True)
class Slide:
    """An open slide, in large_image's coordinates. Safe to read from several threads."""

    name: str
    pixel_size: PixelSize
    levels: Sequence[Level]
    """Those that the file holds, level 0 first."""

    def extent(self, mpp: float | None = None) -> Window:
        """The whole slide, in pixels of `mpp` micrometres or else in level-0 pixels."""
        if mpp is None:
            return self.levels[0].extent
        return self.levels[0].extent.scaled(self.pixel_size.x / mpp, self.pixel_size.y / mpp)

    def read(self, window: Window, mpp: float) -> Pixels:
        """Read a window of the grid whose pixels are `mpp` micrometres; beyond the slide is white.

        A pixel's value does not depend on the window it is read in.
        """
        span = self.pixel_size.span(mpp)
        level = self._level_for(min(span))
        x, y = span[0] / level.downsample[0], span[1] / level.downsample[1]
        inside = window.within(self.extent(mpp))
        if inside == window:
            return _resampled(level, window, x, y)
        pixels = np.full((window.height, window.width, 3), WHITE, np.uint8)
        if not inside.is_empty:
            pixels[inside.slices(window)] = _resampled(level, inside, x, y)
        return pixels

    def _level_for(self, downsample: float) -> Level:
        """The coarsest adequate level, averaged down until less than a factor of two is left."""
        limit = max(1.0, downsample * _MAX_ENLARGEMENT)
        adequate = [level for level in self.levels if level.downsample[0] <= limit]
        level = max(adequate, key=lambda level: level.downsample[0])
        factor = 2 ** math.floor(math.log2(limit / level.downsample[0]))
        if factor > 1 and level.reduced:
            stored, level = level, level.reduced(factor)
            factor //= round(level.downsample[0] / stored.downsample[0])
        return level if factor == 1 else _averaged(level, factor)


def _resampled(level: Level, window: Window, x: float, y: float) -> Pixels:
    """Read a window of a grid whose pixels are `x` by `y` pixels of the level."""
    # Drift of under a tenth of a pixel across the whole level is rounding in the metadata.
    if max(abs(x - 1) * level.extent.width, abs(y - 1) * level.extent.height) < 0.1:
        if window.within(level.extent) == window:
            return level.read(window)
        x = y = 1
    source = window.scaled(x, y).grown(1).within(level.extent)
    # A level's size is rounded down, so the slide's last pixels may repeat the level's edge.
    source = source._replace(
        left=min(source.left, source.right - 1), top=min(source.top, source.bottom - 1)
    )
    to_source = np.array(
        [
            [x, 0, (window.left + 0.5) * x - 0.5 - source.left],
            [0, y, (window.top + 0.5) * y - 0.5 - source.top],
        ]
    )
    pixels = cv2.warpAffine(
        level.read(source),
        to_source,
        (window.width, window.height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.asarray(pixels, np.uint8)


def _averaged(level: Level, factor: int) -> Level:
    """A level that the file lacks, made in chunks so that memory does not grow with `factor`."""
    chunk_px = max(1, _CHUNK_PX // factor)

    def read_chunk(window: Window) -> Pixels:
        return halved(level.read(window.scaled(factor, factor).within(level.extent)), factor)

    def read(window: Window) -> Pixels:
        if max(window.width, window.height) <= chunk_px:
            return read_chunk(window)
        pixels = np.empty((window.height, window.width, 3), np.uint8)
        for chunk in window.tiles(chunk_px, chunk_px):
            part = chunk.within(window)
            pixels[part.slices(window)] = read_chunk(part)
        return pixels

    x, y = level.downsample
    return Level(level.extent.scaled(1 / factor, 1 / factor), (x * factor, y * factor), read)


def halved(pixels: Pixels, factor: int) -> Pixels:
    """Average by a power of two, repeating an odd last row or column.

    OpenCV halves several times faster than it reduces by any other factor.
    """
    for _ in range(factor.bit_length() - 1):
        down, across = pixels.shape[0] % 2, pixels.shape[1] % 2
        even: Any = pixels
        if down or across:
            even = cv2.copyMakeBorder(pixels, 0, down, 0, across, cv2.BORDER_REPLICATE)
        half = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        pixels = np.asarray(half, np.uint8)
    return pixels


def on_white(rgba: Pixels) -> Pixels:
    """RGB, with glass behind whatever is transparent."""
    colour = np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), np.uint8)
    if rgba[..., 3].min() == WHITE:
        return colour
    opacity = rgba[..., 3:] / np.float32(WHITE)
    return np.asarray(np.rint(colour * opacity + WHITE * (1 - opacity)), np.uint8)


def mosaic(window: Window, width: int, height: int, tile_at: Callable[[Window], Pixels]) -> Pixels:
    """Assemble a window from the tiles of a grid anchored at the origin."""
    pixels = np.empty((window.height, window.width, 3), np.uint8)
    for tile in window.tiles(width, height):
        part = tile.within(window)
        pixels[part.slices(window)] = tile_at(tile)[part.slices(tile)]
    return pixels
