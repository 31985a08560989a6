"""What large_image would say of a common slide, asked of OpenSlide, which it passes them to.

That spares importing large_image, and its parsing of every tile's offset.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histoloop.core.arrays import Pixels
from histoloop.core.grid import Scan, Window
from histoloop.slides.companions import suffix_of
from histoloop.slides.scan import scan_in
from histoloop.slides.slide import on_white

_OPENSLIDE_SUFFIXES = {".svs", ".tif", ".tiff", ".ndpi", ".mrxs", ".scn", ".bif", ".vms"}
# large_image crops or refuses some slides of the other vendors.
_PLAIN_VENDORS = {"aperio", "generic-tiff", "dicom"}
# OpenSlide parses every file beside a DICOM file each time. large_image remembers them.
_MOST_DICOM_NEIGHBOURS = 200
_NOTHING = Window(0, 0, 0, 0)


class Glance(NamedTuple):
    scan: Scan
    pixels: Pixels


def goes_to_openslide(path: Path) -> bool:
    return suffix_of(path.name) in _OPENSLIDE_SUFFIXES and ".ome." not in path.name.lower()


def glance(path: Path, window: Window = _NOTHING) -> Glance | None:
    """A slide's frame and a window of level 0. None where only large_image can tell."""
    if not goes_to_openslide(path) and not _is_uncrowded_dicom(path):
        return None
    import openslide

    with (
        suppress(openslide.OpenSlideError, ValueError, OSError),
        openslide.OpenSlide(path) as slide,
    ):
        stated = slide.properties
        if stated.get("openslide.vendor") not in _PLAIN_VENDORS or "openslide.bounds-x" in stated:
            return None
        metadata = {f"mm_{k}": float(stated.get(f"openslide.mpp-{k}", 0)) * 0.001 for k in "xy"}
        metadata["sizeX"], metadata["sizeY"] = slide.dimensions
        pixels = np.empty((0, 0, 3), np.uint8)
        if not window.is_empty:
            region = slide.read_region(window[:2], 0, (window.width, window.height))
            pixels = on_white(np.asarray(region))
        return Glance(scan_in(metadata, None), pixels)
    return None


def _is_uncrowded_dicom(path: Path) -> bool:
    if suffix_of(path.name) == ".dcm":
        with suppress(OSError), os.scandir(path.parent) as entries:
            return sum(1 for _ in entries) <= _MOST_DICOM_NEIGHBOURS
    return False
