"""Opening a slide file: refuse a truncated one, and take the fast reader where it is right."""

import hashlib
import math
import operator
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from tifffile import TiffFile, TiffFileError

from histoloop.core.errors import InputError
from histoloop.core.files import explaining, printable_name
from histoloop.core.grid import PixelSize, Scan
from histoloop.slides.jpeg_reader import JpegReader
from histoloop.slides.large_image_reader import LargeImageReader
from histoloop.slides.slide import Level, Slide

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_ERRORS = (TiffFileError, struct.error, IndexError, ValueError, TypeError)
_HAMAMATSU_OFFSET_TAGS = (65422, 65423)
_MAX_SIDE_PX = 2_000_000
# Decoders round differently by a level or two; a wrong colour space or frame costs tens.
_MAX_DISAGREEMENT = 3


def open_slide(path: Path, *, mpp: float | None = None, override_mpp: bool = False) -> Slide:
    """Open a slide. `mpp` serves where the file states no pixel size, or if it overrides."""
    direct = _direct_reader(path)
    general = LargeImageReader(path)
    levels = general.levels()
    if max(levels[0].extent) > _MAX_SIDE_PX:
        raise InputError(f"{path} is over the limit of {_MAX_SIDE_PX:,} pixels a side.")
    pixel_size = general.pixel_size
    if mpp is not None and (override_mpp or pixel_size is None):
        pixel_size = PixelSize(mpp, mpp)
    if pixel_size is None:
        raise InputError(
            f"{path} does not state its pixel size. Give it in µm per pixel with --mpp "
            "(scanners use about 0.25 at 40x and 0.5 at 20x)."
        )
    if direct and _agree(direct, levels[0]):
        levels = direct.levels()
    return Slide(printable_name(path), pixel_size, levels)


def scan_of(path: Path) -> Scan:
    scan = LargeImageReader(path).scan()._replace(name=printable_name(path))
    # A TIFF made from an NDPI file may keep these tags, which OpenSlide then passes over.
    with suppress(*_TIFF_ERRORS, KeyError), TiffFile(path) as tiff:
        across, down = (tiff.pages.first.tags[code].value for code in _HAMAMATSU_OFFSET_TAGS)
        return scan._replace(centre_nm=scan.centre_nm or (float(across), float(down)))
    return scan


def fingerprint(size: int, read: Callable[[int, int], bytes]) -> str:
    """Recognise a slide under any name, from its size and samples: `read(start, count)`."""
    digest = hashlib.sha256(str(size).encode())
    for part in range(17):
        digest.update(read(max(0, size - 65536) * part // 16, min(size, 65536)))
    return digest.hexdigest()[:24]


def file_fingerprint(path: Path) -> str:
    def read(start: int, count: int) -> bytes:
        file.seek(start)
        return file.read(count)

    with explaining(path, "read"), path.open("rb") as file:
        return fingerprint(path.stat().st_size, read)


def _direct_reader(path: Path) -> JpegReader | None:
    with explaining(path, "read"), path.open("rb") as file:
        # NDPI only looks like a TIFF: its offsets are split, and it is one huge JPEG.
        if file.read(4) not in _TIFF_MAGIC or path.suffix.lower() == ".ndpi":
            return None
        try:
            with TiffFile(path) as tiff:
                if _is_whole(tiff):
                    return JpegReader(path, tiff)
        except _TIFF_ERRORS as error:
            raise InputError(f"{path} is truncated or damaged ({error}). Copy it again.") from error
    raise InputError(f"{path} is truncated: part of the image lies past its end. Copy it again.")


def _is_whole(tiff: TiffFile) -> bool:
    pages = [*tiff.pages, *(tiff.pages.first.pages or ())]
    for page in pages:
        ends = map(operator.add, page.dataoffsets, page.databytecounts)
        if max(ends, default=math.inf) > tiff.filehandle.size:
            return False
    # tifffile stops quietly at a link to a page that was cut off.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    (link,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    return bool(link < tiff.filehandle.size) and (link == 0 or tiff.is_imagej)


def _agree(direct: JpegReader, reference: Level) -> bool:
    levels = direct.levels()
    if not levels or levels[0].extent != reference.extent:
        return False
    window = direct.busiest_tile()
    expected = reference.read(window).astype(np.int16)
    try:
        return bool(np.abs(levels[0].read(window) - expected).mean() <= _MAX_DISAGREEMENT)
    except InputError:
        return False
