"""Writing an image as a slide, the way scanners do."""

from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from tifffile import TiffWriter

from histoloop.core.arrays import Pixels
from histoloop.core.files import write_whole


def write_pyramid(path: Path, pixels: Pixels, *, mpp: float, description: str = "") -> None:
    """Write a tiled JPEG TIFF, each level a quarter the width of the last."""
    buffer = BytesIO()
    with TiffWriter(buffer) as tiff:
        for level in range(3):
            per_cm = 10_000 / (mpp * 4**level)
            tiff.write(
                pixels,
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90},
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=1 if level else 0,
                description=description,
                metadata=None,
            )
            smaller = cv2.resize(pixels, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
            pixels = np.asarray(smaller, np.uint8)
    write_whole(path, buffer.getvalue())
