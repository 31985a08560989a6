"""Any slide that large_image opens. It also fixes the coordinates and the pixel size."""

from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import large_image
import numpy as np
from large_image.exceptions import TileSourceError

from histoloop.core.arrays import Pixels
from histoloop.core.errors import InputError
from histoloop.core.grid import PixelSize, Scan, Window
from histoloop.slides.companions import suffix_of
from histoloop.slides.glance import goes_to_openslide
from histoloop.slides.scan import pixel_size_in, scan_in
from histoloop.slides.slide import WHITE, Level, mosaic, on_white
from histoloop.slides.slide_file import SlideFile
from histoloop.slides.tiff_directories import is_tiff
from histoloop.slides.tiff_pages import check_claims

_MAX_PICTURE_PX = 8192


class LargeImageReader:
    """Reads colours as scanned, without ICC correction, like the direct reader."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._source = _open_source(path)
            self._metadata = self._source.getMetadata()
        except InputError:
            raise
        # Each source passes on its own decoder's exceptions.
        except Exception as error:
            raise InputError(
                f"{path} cannot be opened as a slide: it is damaged or incomplete, no installed "
                f"large_image source reads it, or it is a picture over {_MAX_PICTURE_PX:,} px."
            ) from error
        # OME-TIFF may keep red, green and blue as three grey frames.
        channels = self._metadata.get("IndexRange", {}).get("IndexC")
        stride = self._metadata.get("IndexStride", {}).get("IndexC", 1)
        planar = channels == 3 and self._metadata.get("bandCount") in (1, None)
        self._frames = [0, stride, 2 * stride] if planar else [0]

    @property
    def pixel_size(self) -> PixelSize | None:
        return pixel_size_in(self._metadata)

    def scan(self) -> Scan:
        return scan_in(self._metadata, self._source.getInternalMetadata())

    def levels(self) -> list[Level]:
        """The levels that the file really holds; those large_image makes up are slow."""
        top = self._source.levels - 1
        stored = sorted({self._source.getPreferredLevel(z) for z in range(top)} | {top})
        whole = Window(0, 0, self._source.sizeX, self._source.sizeY)
        return [self._level(whole, z, 2 ** (top - z)) for z in reversed(stored)]

    def _level(self, whole: Window, z: int, factor: int) -> Level:
        read = partial(
            mosaic,
            width=self._source.tileWidth,
            height=self._source.tileHeight,
            tile_at=partial(self._tile, z),
        )
        return Level(whole.shrunk(factor), (factor, factor), read)

    def _tile(self, z: int, tile: Window) -> Pixels:
        column, row = tile.left // tile.width, tile.top // tile.height
        try:
            frames = [
                self._source.getTile(column, row, z, numpyAllowed="always", frame=frame)
                for frame in self._frames
            ]
        except Exception as error:
            raise InputError(
                f"{self._path} is damaged: tile ({column}, {row}) cannot be decoded ({error}). "
                "Copy or scan the slide again."
            ) from error
        pixels = self._as_rgb(np.dstack(frames))
        if pixels.shape[:2] == (tile.height, tile.width):
            return pixels
        full = np.full((tile.height, tile.width, 3), WHITE, np.uint8)
        full[: pixels.shape[0], : pixels.shape[1]] = pixels[: tile.height, : tile.width]
        return full

    @cached_property
    def _spare_bits(self) -> int:
        """Cameras put 10 to 14 bits in 16-bit samples; the whole slide's brightest value tells."""
        overview = self._source.getTile(0, 0, 0, numpyAllowed="always")
        return max(0, (int(overview.max()).bit_length() + 1) // 2 * 2 - 8)

    def _as_rgb(self, pixels: Any) -> Pixels:
        if pixels.dtype == np.uint16:
            pixels = (pixels >> self._spare_bits).clip(max=WHITE).astype(np.uint8)
        bands = pixels.shape[2]
        if pixels.dtype != np.uint8 or bands > 4:
            raise InputError(
                f"{self._path} has {bands} channels of {pixels.dtype}. "
                "Save it as an 8-bit or 16-bit colour or grey image."
            )
        if bands < 3:
            pixels = pixels[..., [0, 0, 0, 1][: bands + 2]]
        colour: Pixels = pixels if bands % 2 else on_white(pixels)
        return colour


def _open_source(path: Path) -> Any:
    # Importing HistomicsTK changes some of these, so each is looked at by itself.
    config = large_image.config
    # By default the tile cache takes 1/32 of the machine's memory, and probes for cache servers.
    for key, value in (("cache_backend", "python"), ("cache_tileCache_maximum", 48)):
        if not config.getConfig(key):
            config.setConfig(key, value)
    config.setConfig("max_small_image_size", _MAX_PICTURE_PX)
    options = {"style": {"icc": False}, "noCache": True}
    name = str(path.absolute())
    # `large_image.open` imports every installed source first, which takes seconds.
    if goes_to_openslide(path):
        import large_image_source_openslide

        with suppress(TileSourceError):
            return large_image_source_openslide.open(name, **options)
    if is_tiff(file := SlideFile(path)) and suffix_of(path.name) not in (".ndpi", ".dcm"):
        check_claims(file)
    return large_image.open(name, **options)
