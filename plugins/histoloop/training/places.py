"""Where patches are taken: on outlines of each class, in other tissue, and on glass."""

from collections.abc import Sequence
from functools import cache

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


class Places:
    def __init__(
        self, examples: Sequence[Example], slides: SlideCache, recipe: Recipe, mpp: float
    ) -> None:
        self._examples = examples
        self._slides = slides
        self._recipe = recipe
        self._patch_um = recipe.patch_size * mpp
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
        self._slide_weights = np.cumsum(
            [self._patches_in(e, e.truth.region) ** 0.5 for e in examples]
        )

    def draw(self, generator: Generator) -> tuple[Example, Coordinates]:
        """A slide, and a level-0 point for the middle of a patch."""
        kind = generator.random()
        if kind < self._recipe.object_share and self._classes:
            objects, weights = self._classes[generator.integers(len(self._classes))]
            example, polygon = objects[_weighted(weights, generator)]
            if not example.truth.region.contains(polygon):
                polygon = shapely.intersection(polygon, example.truth.region)
            jitter = generator.uniform(-_JITTER, _JITTER, 2) * example.pixel_size.span(
                self._patch_um
            )
            return example, _point_in(polygon, generator) + jitter
        example = self._examples[_weighted(self._slide_weights, generator)]
        centres = self._centres(example, kind > 1 - self._recipe.glass_share)
        if not len(centres):
            return example, _point_in(example.truth.region, generator)
        return example, centres[generator.integers(len(centres))]

    def _patches_in(self, example: Example, area: Geometry) -> float:
        return max(1.0, float(area.area) * example.pixel_size.area / self._patch_um**2)

    def _find_centres(self, example: Example, on_glass: bool) -> Coordinates:
        tissue = self._slides.tissue(example)
        centres = tissue.centres(~tissue.certain if on_glass else tissue.certain)
        centres = centres[shapely.contains_xy(example.truth.region, centres)]
        return np.array(centres[:: len(centres) // _MAX_CENTRES + 1], np.float64)


def _weighted(cumulative: Coordinates, generator: Generator) -> int:
    return int(np.searchsorted(cumulative, generator.random() * cumulative[-1]))


def _point_in(area: Geometry, generator: Generator) -> Coordinates:
    """A random point inside an area, or on its edge if it is too thin to hit."""
    left, top, right, bottom = area.bounds
    tries = generator.uniform((left, top), (right, bottom), (8, 2))
    inside = tries[shapely.contains_xy(area, tries)]
    points = inside if len(inside) else shapely.get_coordinates(area)
    return np.asarray(points[generator.integers(len(points))], np.float64)
