"""The fast path: chunks straight from the file, decoded at the size that is needed."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import cv2
import numpy as np

from histoloop.core.arrays import Pixels
from histoloop.core.grid import PixelSize, Window
from histoloop.slides.block_cache import BlockCache
from histoloop.slides.page import Page
from histoloop.slides.slide import Level, Slide, halved

# All open slides share this, so memory is bounded. Only strips make it grow past the least.
_RECENT = BlockCache(least_bytes=96 << 20, most_bytes=512 << 20)
_FIRST_KEYS = itertools.count(step=1 << 48)
_MIN_TILE_SHRINK = 8
_BAND_ROWS, _BAND_PIXELS, _MOST_BAND_PIXELS = 32, 1 << 22, 1 << 26
# Wider bands are kept in parts, so that a row of windows fits the cache whatever the slide's width.
_MAX_BAND_WIDTH = 1 << 16

StandIn = Callable[[Window, int], Pixels | None]
"""Other pixels for a window of a page that is reduced by a factor, if there are any."""


def direct_levels(pages: Sequence[Page]) -> list[Level]:
    levels: list[Level] = []
    for page in pages:
        stand_in = partial(_from_finer, pages[0], levels[:], page) if page.has_gaps else None
        at_shrink = cache(partial(_level, page, stand_in))
        whole = at_shrink(1)
        reduced = partial(_reduced, page, at_shrink)
        levels.append(Level(whole.extent, whole.downsample, whole.read, reduced))
    return levels


def _level(page: Page, stand_in: StandIn | None, shrink: int) -> Level:
    # A partial last pixel would mix in the padding of the edge tiles.
    extent, (x, y) = page.extent.shrunk(shrink), page.downsample
    return Level(extent, (x * shrink, y * shrink), _Blocks(page, shrink, stand_in).read)


def _reduced(page: Page, at_shrink: Callable[[int], Level], shrink: int) -> Level:
    """The page reduced by as much of a power of two as its blocks divide by."""
    while shrink > min(page.extent.width, page.extent.height):
        shrink //= 2
    if not page.has_strips:
        most = max(_MIN_TILE_SHRINK, page.codec.max_shrink)
        return at_shrink(math.gcd(shrink, most, page.chunk_width, page.chunk_height))
    allowed = max(page.chunk_height, _MOST_BAND_PIXELS // page.extent.width)
    while min(math.lcm(shrink, page.chunk_height), page.extent.height) > allowed:
        shrink //= 2
    return at_shrink(shrink)


def _from_finer(
    base: Page, finer: list[Level], page: Page, window: Window, shrink: int
) -> Pixels | None:
    x, y = page.downsample
    beneath = window.scaled(x * shrink / base.chunk_width, y * shrink / base.chunk_height)
    if not base.lengths[beneath.top : beneath.bottom, beneath.left : beneath.right].any():
        return None
    return Slide("", PixelSize(1 / x, 1 / y), finer).read(window, shrink)


class _Blocks:
    """A reduced page in the pieces that are decoded and cached: tiles, or bands of strips."""

    def __init__(self, page: Page, shrink: int, stand_in: StandIn | None) -> None:
        self._page, self._shrink, self._stand_in = page, shrink, stand_in
        self._first_key = next(_FIRST_KEYS)
        self._in_codec = math.gcd(shrink, page.codec.max_shrink)
        self._width, self._height = page.chunk_width // shrink, page.chunk_height // shrink
        self._columns = page.lengths.shape[1]
        if page.has_strips:
            least = math.lcm(shrink, page.chunk_height)
            wanted = min(_BAND_ROWS * shrink, _BAND_PIXELS // page.extent.width)
            self._height = least * max(1, wanted // least) // shrink
            self._columns = -(-self._width // _MAX_BAND_WIDTH)
            self._width = -(-self._width // self._columns)
            if len(page.lengths) > 1:
                self._in_codec = math.gcd(self._in_codec, page.chunk_height)

    def read(self, window: Window) -> Pixels:
        pixels = np.empty((window.height, window.width, 3), np.uint8)
        if not pixels.size:
            return pixels
        rows = range(window.top // self._height, -(-window.bottom // self._height))
        if self._page.has_strips:
            # The windows beside this one need the same bands, while other threads are a row on.
            _RECENT.make_room(2 * len(rows) * self._height * self._width * 3)
        # Passing over the rows that other threads are at, and coming back, shares out the work.
        for row in [row for row in rows if not self._fill(pixels, window, row, wait=False)]:
            self._fill(pixels, window, row, wait=True)
        return pixels

    def _fill(self, pixels: Pixels, window: Window, row: int, *, wait: bool) -> bool:
        width, top = self._width, row * self._height
        first, last = window.left // width, (window.right - 1) // width
        key = self._first_key + row * self._columns
        blocks = _RECENT.gather(range(key + first, key + last + 1), self._decode, wait=wait)
        if blocks is None:
            return False
        start, stop = max(window.top, top), min(window.bottom, top + self._height)
        parts = [block[start - top : stop - top] for block in blocks]
        parts[-1] = parts[-1][:, : window.right - last * width]
        parts[0] = parts[0][:, window.left - first * width :]
        # One call copies the row, where numpy would give up the GIL for each block.
        cv2.hconcat(parts, pixels[start - window.top : stop - window.top])
        return True

    def _decode(self, keys: list[int]) -> list[Pixels]:
        indices = [key - self._first_key for key in keys]
        if self._page.has_strips:
            return self._band(indices)
        tiles = self._page.decode(indices, self._in_codec)
        if self._shrink > self._in_codec:
            tiles = [halved(tile, self._shrink // self._in_codec) for tile in tiles]
        if self._stand_in:
            for place in np.flatnonzero(self._page.lengths.take(indices) == 0):
                row, column = divmod(indices[place], self._columns)
                tile = Window(column, row, column + 1, row + 1).scaled(self._width, self._height)
                if (other := self._stand_in(tile, self._shrink)) is not None:
                    tiles[place] = other
        return tiles

    def _band(self, indices: list[int]) -> list[Pixels]:
        """Parts of one band."""
        count = self._height * self._shrink // self._page.chunk_height
        first = indices[0] // self._columns * count
        wanted = range(first, min(first + count, len(self._page.lengths)))
        strips = self._page.decode(wanted, self._in_codec)
        # Strips are reduced one by one as far as their height divides, so that less is copied.
        alone = math.gcd(self._shrink, self._page.chunk_height) // self._in_codec or 1
        strips = [halved(strip, alone) for strip in strips]
        band = strips[0] if len(strips) == 1 else np.concatenate(strips)
        band = halved(band, self._shrink // self._in_codec // alone)
        if self._columns == 1:
            return [band]
        lefts = [index % self._columns * self._width for index in indices]
        return [band[:, left : left + self._width].copy() for left in lefts]
