"""Colours for classes: easy to tell from each other and from stained tissue."""

from collections.abc import Sequence
from itertools import product
from typing import TypeAlias

import numpy as np

from histoloop.core.arrays import Floats

Colour: TypeAlias = tuple[int, int, int]

FIRST_COLOUR: Colour = (0, 204, 51)
REVIEWED_COLOUR: Colour = (255, 255, 255)
IGNORED_COLOUR: Colour = (90, 90, 90)
DOUBT_COLOUR: Colour = (255, 128, 0)
SPARE_COLOURS: tuple[Colour, ...] = (
    *(FIRST_COLOUR, (0, 102, 255), (255, 255, 0), (255, 0, 0)),
    *((0, 255, 255), (153, 102, 0), (0, 102, 51), (0, 0, 153)),
)
"""For layers that have none."""

# Black is what the viewer draws in until someone chooses a style.
_RESERVED = [(0, 0, 0), REVIEWED_COLOUR, IGNORED_COLOUR, DOUBT_COLOUR]
_STAINS = [(226, 170, 202), (208, 118, 168), (86, 52, 132)]
_CHOICES = [FIRST_COLOUR, *product(range(0, 256, 51), repeat=3)]
_CLEARLY_DIFFERENT = 15


def distinct_colours(wishes: Sequence[Colour | None]) -> list[Colour]:
    """Grant each wish that stands apart from the earlier ones; the rest lie farthest from all."""
    granted: dict[int, Colour] = {}
    for index, wish in enumerate(wishes):
        if wish and distances([wish], [*_RESERVED[:2], *granted.values()])[0] >= _CLEARLY_DIFFERENT:
            granted[index] = wish
    for index in range(len(wishes)):
        if index not in granted:
            room = distances(_CHOICES, [*_RESERVED, *_STAINS, *granted.values()])
            red, green, blue = _CHOICES[int(room.argmax()) if granted else 0]
            granted[index] = red, green, blue
    return [granted[index] for index in range(len(wishes))]


def distances(colours: Sequence[Sequence[int]], others: Sequence[Sequence[int]]) -> Floats:
    """From each colour to the nearest other, in CIELAB, where about 2 is just noticeable."""
    import cv2  # Converting annotations needs colours, but not this slow import.

    lab = cv2.cvtColor(np.array([[*colours, *others]], np.float32) / 255, cv2.COLOR_RGB2LAB)[0]
    gaps = np.linalg.norm(lab[: len(colours), None] - lab[len(colours) :], axis=2)
    return np.asarray(gaps.min(axis=1), np.float32)
