"""The fast path: JPEG tiles straight from a TIFF, decoded at the size that is needed."""

import threading
import weakref
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from histoloop.core.arrays import Pixels
from histoloop.core.errors import InputError
from histoloop.core.files import explaining
from histoloop.core.grid import Window
from histoloop.slides.slide import WHITE, Level, mosaic

_START = b"\xff\xd8"
# An Adobe marker with transform 0: the three components are red, green and blue.
_PLAIN_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_SHRINKS = (1, 2, 4, 8)
_MAX_TILE_PX = 4096
# Neighbouring windows overlap by their halos. All open slides share this, so memory is bounded.
_RECENT_TILES: LRUCache[object, Pixels] = LRUCache(96 << 20, getsizeof=lambda tile: tile.nbytes)


@dataclass(frozen=True, eq=False)
class _Page:
    extent: Window
    tile_width: int
    tile_height: int
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]
    header: bytes
    """Stands in for each tile's start marker: shared tables, and the colour space."""

    def index(self, column: int, row: int) -> int:
        return row * -(-self.extent.width // self.tile_width) + column


class JpegReader:
    """The tiled JPEG pages of a TIFF that form a pyramid over its first page."""

    def __init__(self, path: Path, tiff: TiffFile) -> None:
        self._path = path
        self._pages = _pyramid(tiff)
        self._lock = threading.Lock()
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)

    def levels(self) -> list[Level]:
        """Each page, then each page as the decoder can shrink it. Empty for other TIFFs."""
        return [
            self._level(page, shrink)
            for shrink in _SHRINKS
            for page in self._pages
            if page.tile_width % shrink == page.tile_height % shrink == 0
        ]

    def busiest_tile(self) -> Window:
        """The level-0 tile with the most detail, which is tissue if anything is."""
        page = self._pages[0]
        row, column = divmod(int(page.lengths.argmax()), page.index(0, 1))
        tile = Window(column, row, column + 1, row + 1)
        return tile.scaled(page.tile_width, page.tile_height).within(page.extent)

    def _level(self, page: _Page, shrink: int) -> Level:
        x, y = _downsample(self._pages[0].extent, page.extent)
        read = partial(
            mosaic,
            width=page.tile_width // shrink,
            height=page.tile_height // shrink,
            tile_at=partial(self._tile, page),
        )
        # A partial last pixel would mix in the padding of the edge tiles.
        return Level(page.extent.shrunk(shrink), (x * shrink, y * shrink), read)

    @cached(_RECENT_TILES, key=lambda _, page, tile: (page, tile), lock=threading.Lock())
    def _tile(self, page: _Page, tile: Window) -> Pixels:
        column, row = tile.left // tile.width, tile.top // tile.height
        index = page.index(column, row)
        if not page.lengths[index]:
            return np.full((tile.height, tile.width, 3), WHITE, np.uint8)
        with self._lock, explaining(self._path, "read"):
            self._file.seek(page.offsets[index])
            data = page.header + self._file.read(page.lengths[index])[len(_START) :]
        try:
            height, width, *_ = simplejpeg.decode_jpeg_header(data)
            if (width, height) != (page.tile_width, page.tile_height):
                raise ValueError(f"it is {width} by {height} pixels")
            pixels = simplejpeg.decode_jpeg(data, min_height=tile.height, min_width=tile.width)
        except ValueError as error:
            raise InputError(
                f"{self._path} is damaged: tile ({column}, {row}) of its {page.extent.width} px "
                f"level cannot be decoded ({error}). Copy or scan the slide again."
            ) from error
        return np.asarray(pixels, np.uint8)


def _pyramid(tiff: TiffFile) -> list[_Page]:
    # These vendors' tiles overlap, are padded or sit at an offset, so the page is not their frame.
    if tiff.is_philips or tiff.is_scn or tiff.is_bif or not _is_tiled_jpeg(tiff.pages.first):
        return []
    pages = [_describe(tiff.pages.first)]
    for page in tiff.pages.first.pages or tiff.pages[1:]:
        if isinstance(page, TiffPage) and _is_tiled_jpeg(page):
            candidate = _describe(page)
            x, y = _downsample(pages[0].extent, candidate.extent)
            # Labels and overviews have another shape, and focal planes the same size.
            if abs(x / y - 1) < 0.01 and candidate.extent.width < pages[-1].extent.width:
                pages.append(candidate)
    return pages


def _is_tiled_jpeg(page: TiffPage) -> bool:
    return (
        page.is_tiled
        and max(page.tilewidth, page.tilelength) <= _MAX_TILE_PX
        and page.compression == COMPRESSION.JPEG
        and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        and page.planarconfig == PLANARCONFIG.CONTIG
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and len(page.dataoffsets) == len(page.databytecounts) == np.prod(page.chunked)
        and not any(word in page.description.lower() for word in ("\nlabel", "\nmacro"))
    )


def _describe(page: TiffPage) -> _Page:
    # Aperio stores RGB without saying so in the JPEG stream. A JFIF marker outranks this one.
    colour = _PLAIN_RGB if page.photometric == PHOTOMETRIC.RGB else b""
    tables = (page.jpegtables or b"")[2:-2]
    return _Page(
        Window(0, 0, page.imagewidth, page.imagelength),
        page.tilewidth,
        page.tilelength,
        np.array(page.dataoffsets, np.int64),
        np.array(page.databytecounts, np.int64),
        _START + colour + tables,
    )


def _downsample(base: Window, level: Window) -> tuple[float, float]:
    """A ratio like 4.0003 is a whole factor with the level's size rounded."""
    x, y = base.width / level.width, base.height / level.height
    for whole in (2 ** round(np.log2(x)), round(x)):
        if (
            whole
            and max(abs(level.width * (x / whole - 1)), abs(level.height * (y / whole - 1))) < 2
        ):
            return float(whole), float(whole)
    return x, y
