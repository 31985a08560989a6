"""What people vouch for on one slide: the input of training and of scoring."""

from collections.abc import Mapping
from dataclasses import dataclass

from shapely import Geometry

from histoloop.core.layers import Colour


@dataclass(frozen=True)
class Truth:
    outlines: Mapping[str, tuple[Geometry, ...]]
    """Areas by class. An empty class is known to be absent; a missing one is unknown."""

    region: Geometry
    """Where the outlines are complete: the reviewed regions or the slide, less what is ignored."""

    colours: Mapping[str, Colour]

    @property
    def all_outlines(self) -> list[Geometry]:
        return [area for areas in self.outlines.values() for area in areas]
