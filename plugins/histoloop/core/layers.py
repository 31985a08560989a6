"""Annotations as plain values. Geometry is (x, y) in level-0 pixels."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shapely import Geometry

from histoloop.core.arrays import Coordinates
from histoloop.core.colours import Colour

# Layers and groups that are not classes.
REVIEWED = "reviewed"
SLIDE_REVIEWED = "slide reviewed"
IGNORE = "ignore"
DOUBTS = "doubtful places"
MARKS = (REVIEWED, SLIDE_REVIEWED, DOUBTS)
HEATMAP_ENDING = "-heatmap"


@dataclass(frozen=True)
class Shape:
    """One valid geometry: an area with its holes, a line or a point."""

    geometry: Geometry
    group: str = ""
    properties: Mapping[str, Any] = field(default_factory=dict)
    id: str = ""
    """What the file or the server calls it, if anything."""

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


def name_key(name: str) -> str:
    """What two names share when they differ only in letter case, spacing or accent encoding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spellings(names: Iterable[str]) -> list[str]:
    """The first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return list(first.values())
