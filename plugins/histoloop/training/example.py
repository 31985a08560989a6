"""An outlined slide, as training sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import shapely
from shapely import Geometry

from histoloop.core.geometry import objects_of
from histoloop.core.grid import PixelSize
from histoloop.core.truth import Truth
from histoloop.slides.slide import Slide


@dataclass(frozen=True, eq=False)
class Example:
    name: str
    fingerprint: str
    patient: str
    """Examples that share this are held out together."""
    pixel_size: PixelSize
    truth: Truth
    open: Callable[[], Slide]

    @cached_property
    def objects(self) -> dict[str, list[Geometry]]:
        """The outlines that reach into the part of the slide that counts, by class."""
        region = self.truth.region
        shapely.prepare(region)
        return {
            name: [
                polygon
                for area in areas
                for polygon in objects_of(area)
                if region.intersects(polygon) and not region.touches(polygon)
            ]
            for name, areas in self.truth.outlines.items()
        }
