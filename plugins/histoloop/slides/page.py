"""One stored resolution of a slide: a grid of compressed chunks, which are tiles or strips."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoloop.core.arrays import Pixels
from histoloop.core.errors import InputError
from histoloop.core.grid import Window
from histoloop.slides.codecs import DECODING_ERRORS, MAX_TILE_PX, Codec
from histoloop.slides.slide import WHITE
from histoloop.slides.slide_file import SlideFile

MAX_STRIP_PIXELS = 1 << 28
_MAX_SIDE_PX = 2_000_000
# No codec makes a chunk larger than this, even of noise and with a colour profile inside.
_MOST_BYTES_A_PIXEL, _MOST_HEADER_BYTES = 8, 16 << 20
_SKIPPED_BYTES = 4096
_SAMPLE_PX = 512


@dataclass(frozen=True, eq=False)
class Page:
    file: SlideFile
    extent: Window
    chunk_width: int
    chunk_height: int
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]
    """Both [row, column]. A chunk of no length was not scanned."""
    codec: Codec
    downsample: tuple[float, float] = (1.0, 1.0)
    has_strips: bool = False
    has_gaps: bool = False
    """Chunks may be missing here where a finer page has pixels."""

    def busiest_part(self) -> Window:
        """Part of the chunk with the most detail, which is tissue if anything is."""
        # Uncompressed chunks are all as long, and the middle is the best guess.
        longest = np.flatnonzero(self.lengths == self.lengths.max())
        row, column = divmod(int(longest[len(longest) // 2]), self.lengths.shape[1])
        chunk = Window(column, row, column + 1, row + 1).scaled(self.chunk_width, self.chunk_height)
        chunk = chunk.within(self.extent)
        x, y = (chunk.left + chunk.right) // 2, (chunk.top + chunk.bottom) // 2
        return Window(x, y, x, y).grown(_SAMPLE_PX // 2).within(chunk)

    def decode(self, indices: Sequence[int], shrink: int) -> list[Pixels]:
        """Chunks by their place in row order, reduced by a factor that the codec offers."""
        return [
            self._decode(index, data, shrink)
            for index, data in zip(indices, self._read(indices), strict=True)
        ]

    def _read(self, indices: Sequence[int]) -> Sequence[bytes | memoryview]:
        starts, lengths = self.offsets.take(indices).tolist(), self.lengths.take(indices).tolist()
        most = self.chunk_width * self.chunk_height * _MOST_BYTES_A_PIXEL + _MOST_HEADER_BYTES
        if max(lengths) > most:
            raise self.file.damaged(f"it claims {max(lengths):,} bytes for one tile or strip")
        spans = [(start, start + length) for start, length in zip(starts, lengths, strict=True)]
        first, last = min(starts), max(end for _, end in spans)
        if last - first > sum(lengths) + _SKIPPED_BYTES:
            return [self.file.read(start, end - start) for start, end in spans]
        # Neighbours mostly lie side by side, and each read is a round trip on a network share.
        data = memoryview(self.file.read(first, last - first))
        return [data[start - first : end - first] for start, end in spans]

    def _decode(self, index: int, data: bytes | memoryview, shrink: int) -> Pixels:
        height, width = self.chunk_height, self.chunk_width
        if not data:
            return np.full((-(-height // shrink), -(-width // shrink), 3), WHITE, np.uint8)
        try:
            return self.codec.decode(data, height, width, shrink)
        except DECODING_ERRORS as error:
            failure = error
        # The last strip stops at the image's edge, and so do some writers' tiles.
        row, column = divmod(index, self.lengths.shape[1])
        rows = min(height, self.extent.height - row * height)
        columns = min(width, self.extent.width - column * width)
        for shape in sorted({(rows, width), (rows, columns)} - {(height, width)}, reverse=True):
            try:
                return self.codec.decode(data, *shape, shrink)
            except DECODING_ERRORS as error:
                failure = error
        chunk = f"strip {row}" if self.has_strips else f"tile ({column}, {row})"
        raise self.file.damaged(
            f"{chunk} of its {self.extent.width} px level cannot be decoded ({failure})"
        ) from failure


def check_extent(path: Path, extent: Window) -> None:
    if max(extent) > _MAX_SIDE_PX:
        raise InputError(f"{path} is over the limit of {_MAX_SIDE_PX:,} pixels a side.")


def check_tile(path: Path, width: int, height: int) -> None:
    if max(width, height) > MAX_TILE_PX:
        raise InputError(
            f"{path} is damaged, or its tiles of {width:,} by {height:,} pixels are over the "
            f"limit of {MAX_TILE_PX:,} a side."
        )


def whole_factor(base: Window, level: Window) -> int | None:
    """A ratio like 4.0003 is a whole factor with the level's size rounded."""
    x, y = base.width / level.width, base.height / level.height
    for whole in (2 ** max(0, round(math.log2(x))), max(1, round(x))):
        if max(abs(level.width * (x / whole - 1)), abs(level.height * (y / whole - 1))) < 2:
            return int(whole)
    return None


def downsample_of(base: Window, level: Window) -> tuple[float, float] | None:
    """None for an image of another shape, such as a label."""
    if whole := whole_factor(base, level):
        return float(whole), float(whole)
    x, y = base.width / level.width, base.height / level.height
    return (x, y) if abs(x / y - 1) < 0.01 else None
