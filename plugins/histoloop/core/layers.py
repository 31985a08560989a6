"""Annotations as plain values. Geometry is (x, y) in level-0 pixels."""

import colorsys
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from shapely import Geometry

from histoloop.core.arrays import Coordinates

Colour: TypeAlias = tuple[int, int, int]


@dataclass(frozen=True)
class Shape:
    """One valid geometry: an area with its holes, a line or a point."""

    geometry: Geometry
    group: str = ""
    properties: Mapping[str, Any] = field(default_factory=dict)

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


def name_key(name: str) -> str:
    """What two names share when they differ only in letter case, spacing or accent encoding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def class_colour(index: int) -> Colour:
    """A colour that shows on stained tissue. Golden-ratio steps keep any number of hues apart."""
    hue = (0.36 + index * 0.618034) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, 1, (0.85, 0.85, 0.85, 0.6, 0.6)[index % 5])
    return round(red * 255), round(green * 255), round(blue * 255)
