"""Small pictures of a slide with outlines on it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
import simplejpeg
from shapely import Geometry

from histoloop.core.colours import Colour
from histoloop.core.geometry import rings_of
from histoloop.core.grid import Window
from histoloop.reports.pages import DRAWN, FOUND
from histoloop.slides.slide import Slide


@dataclass(frozen=True)
class Picture:
    uri: str
    slide: str
    caption: str
    width_um: float


def picture(
    slide: Slide,
    bounds: Sequence[float],
    *,
    drawn: Sequence[Geometry],
    found: Sequence[Geometry],
    caption: str,
    side_px: int,
    is_thumbnail: bool = False,
    others: Sequence[tuple[Sequence[Geometry], Colour]] = (),
) -> Picture:
    """Show a level-0 box (left, top, right, bottom) with its longer side `side_px` pixels.

    A thumbnail, one of very many on a page, has thin lines and takes fewer bytes.
    """
    line_px, quality, chroma = (1, 65, "420") if is_thumbnail else (2, 80, "444")
    left, top, right, bottom = bounds
    mpp = max((right - left) * slide.pixel_size.x, (bottom - top) * slide.pixel_size.y) / side_px
    span = np.array(slide.pixel_size.span(mpp))
    window = Window.around(*np.divide(bounds, [*span, *span]))
    pixels = np.ascontiguousarray(slide.read(window, mpp))
    # OpenCV takes sixteenths of a pixel, from the first pixel's centre.
    view, scale, offset = shapely.box(*bounds), 16 / span, 16 * np.add(window[:2], 0.5)
    for areas, colour in ((drawn, DRAWN), (found, FOUND), *others):
        visible = [areas[index] for index in shapely.STRtree(areas).query(view)]
        rings = [
            np.rint(ring * scale - offset).astype(np.int32)
            for parts in rings_of(visible)
            for part in parts
            for ring in part
        ]
        if not is_thumbnail:
            cv2.polylines(pixels, rings, True, (30, 30, 30), 3, cv2.LINE_AA, shift=4)
        cv2.polylines(pixels, rings, True, colour, line_px, cv2.LINE_AA, shift=4)
    jpeg = simplejpeg.encode_jpeg(pixels, quality=quality, colorsubsampling=chroma)
    encoded = base64.b64encode(jpeg).decode()
    return Picture(f"data:image/jpeg;base64,{encoded}", slide.name, caption, window.width * mpp)


def surroundings(area: Geometry) -> tuple[float, float, float, float]:
    """A square around an object, with room to see where it lies."""
    left, top, right, bottom = area.bounds
    x, y = (left + right) / 2, (top + bottom) / 2
    reach = max(right - left, bottom - top, 40) * 0.9
    return x - reach, y - reach, x + reach, y + reach
