"""Annotations as plain values. Geometry is (x, y) in level-0 pixels."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from shapely import Geometry

from histoloop.core.arrays import Coordinates
from histoloop.core.colours import Colour

# Layers and groups that are not classes.
REVIEWED = "reviewed"
SLIDE_REVIEWED = "slide reviewed"
IGNORE = "ignore"
DOUBTS = "doubtful places"
NUMBERS = "glomerulus numbers"
HINTS = (DOUBTS, NUMBERS)
MARKS = (REVIEWED, SLIDE_REVIEWED, *HINTS)
HEATMAP_ENDING = "-heatmap"
UNNAMED_GROUP = "default"
CELL, NUCLEUS_OF = "cell", "nucleusOf"
"""Properties. A cell's nucleus is a shape in a layer of its own, which bears the cell's mark."""


class Figure(NamedTuple):
    """A regular figure, turned clockwise on screen by `angle` radians about its centre."""

    kind: Literal["rectangle", "ellipse", "circle"]
    centre: tuple[float, float]
    width: float
    height: float
    angle: float = 0


@dataclass(frozen=True, slots=True)
class Shape:
    """One valid geometry: an area with its holes, a line or a point. A collapsed one is empty."""

    geometry: Geometry
    group: str = ""
    properties: Mapping[str, Any] = field(default_factory=dict)
    """Measurements, which are numbers, and whatever else is known of it."""
    id: str = ""
    """What the file or the server calls it, if anything."""
    label: str = ""
    colour: Colour | None = None
    """None is the layer's."""
    is_arrow: bool = False
    figure: Figure | None = None
    """What the geometry approximates."""
    drawn: Coordinates | None = field(default=None, compare=False)
    """The closed ring as it was drawn, where that crosses itself or has no area."""
    element: Mapping[str, Any] | None = field(default=None, compare=False)
    """The DSA element that it was read from, with its style."""

    def reshaped(self, geometry: Geometry) -> "Shape":
        """The same object with another geometry, and without what described the old one."""
        return replace(self, geometry=geometry, figure=None, drawn=None, element=None)

    @property
    def confidence(self) -> float | None:
        return self.properties.get("confidence")


@dataclass(frozen=True)
class Heatmap:
    """Rows of (x, y, probability) on a grid of `spacing` level-0 pixels."""

    points: Coordinates
    spacing: float


@dataclass(frozen=True)
class Layer:
    """Shapes that belong together. The name is empty where a file gives none."""

    name: str
    shapes: tuple[Shape, ...] = ()
    colour: Colour | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    heatmap: Heatmap | None = None
    description: str = ""
    is_visible: bool = True
    overlays: tuple[Mapping[str, Any], ...] = ()
    """DSA elements that are no shapes, such as heatmaps and images, as they were read."""
    mpp: float | None = None
    """The pixel size that its file states."""
    is_bare_value: bool = False
    """Whether it is a value of a mask that does not say what its values mean."""


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What two names share when they differ only in letter case, spacing or accent encoding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spellings(names: Iterable[str]) -> list[str]:
    """The first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return list(first.values())


def has_group(shape: Shape) -> bool:
    return bool(shape.group) and name_key(shape.group) not in ("", UNNAMED_GROUP)
