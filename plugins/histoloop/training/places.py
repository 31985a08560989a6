"""Where patches are taken: on each class, on corrections, in other tissue, and on glass."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from numpy.random import Generator
from shapely import Geometry

from histoloop.core.arrays import Coordinates
from histoloop.training.example import Example
from histoloop.training.reading import SlideCache
from histoloop.training.recipe import Recipe

_JITTER = 0.35
_MAX_CENTRES = 20_000
# Corrections are few and mark the hard cases, so each gets this share of patches, up to a limit.
_SHARE_PER_CORRECTION, _MOST_FOR_CORRECTIONS = 0.02, 0.15


class Place(NamedTuple):
    example: Example
    centre: Coordinates
    """The level-0 middle of a patch."""
    tissue: float = 0
    """If the place was drawn at random from a slide's tissue, that tissue's area in patches."""


class Places:
    def __init__(
        self, examples: Sequence[Example], slides: SlideCache, recipe: Recipe, patch_um: float
    ) -> None:
        self._examples = examples
        self._slides = slides
        self._recipe = recipe
        self._patch_um = patch_um
        self._centres = cache(self._find_centres)
        by_class: dict[str, list[tuple[Example, Geometry]]] = {}
        for example in examples:
            for name, polygons in example.objects.items():
                by_class.setdefault(name, []).extend((example, polygon) for polygon in polygons)
        # A region that fills many patches is drawn more often than one small object.
        self._classes = [
            (objects, np.cumsum([self._patches_in(*entry) ** 0.75 for entry in objects]))
            for objects in by_class.values()
            if objects
        ]
        self._corrections = [(e, area) for e in examples for area in e.corrections]
        self._slide_weights = np.cumsum([self._patches_in(e, e.region) ** 0.5 for e in examples])

    def draw(self, generator: Generator) -> Place:
        kind, on_objects = generator.random(), self._recipe.object_share
        on_corrections = min(_SHARE_PER_CORRECTION * len(self._corrections), _MOST_FOR_CORRECTIONS)
        if kind < min(on_corrections, on_objects):
            return self._near(
                *self._corrections[generator.integers(len(self._corrections))], generator
            )
        if kind < on_objects and self._classes:
            objects, weights = self._classes[generator.integers(len(self._classes))]
            return self._near(*objects[_weighted(weights, generator)], generator)
        example = self._examples[_weighted(self._slide_weights, generator)]
        on_glass = kind > 1 - self._recipe.glass_share
        centres, area = self._centres(example, on_glass)
        if not len(centres):
            return Place(example, _point_in(example.region, generator))
        return Place(example, centres[generator.integers(len(centres))], 0 if on_glass else area)

    def _near(self, example: Example, area: Geometry, generator: Generator) -> Place:
        if not example.region.contains(area) and example.region.intersects(area):
            area = shapely.intersection(area, example.region)
        jitter = generator.uniform(-_JITTER, _JITTER, 2) * example.pixel_size.span(self._patch_um)
        return Place(example, _point_in(area, generator) + jitter)

    def _patches_in(self, example: Example, area: Geometry) -> float:
        return max(1.0, float(area.area) * example.pixel_size.area / self._patch_um**2)

    def _find_centres(self, example: Example, on_glass: bool) -> tuple[Coordinates, float]:
        """Points spread over the tissue or the glass that counts, and its area in patches."""
        tissue = self._slides.tissue(example)
        centres = tissue.centres(~tissue.certain if on_glass else tissue.certain)
        centres = centres[shapely.contains_xy(example.region, centres)]
        area = len(centres) * math.prod(tissue.cell) * example.pixel_size.area / self._patch_um**2
        return np.array(centres[:: len(centres) // _MAX_CENTRES + 1], np.float64), area


def _weighted(cumulative: Coordinates, generator: Generator) -> int:
    return int(np.searchsorted(cumulative, generator.random() * cumulative[-1]))


def _point_in(area: Geometry, generator: Generator) -> Coordinates:
    """A random point inside an area, or on its edge if it is too thin to hit."""
    left, top, right, bottom = area.bounds
    tries = generator.uniform((left, top), (right, bottom), (8, 2))
    inside = tries[shapely.contains_xy(area, tries)]
    points = inside if len(inside) else shapely.get_coordinates(area)
    return np.asarray(points[generator.integers(len(points))], np.float64)
