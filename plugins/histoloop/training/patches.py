"""Batches of patches with their targets, straight from the slides."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray

from histoloop.core.arrays import Coordinates, Floats, Pixels
from histoloop.core.grid import Window
from histoloop.models.card import ModelCard
from histoloop.outlines.depth import DepthStencil
from histoloop.outlines.rasterise import Stencil
from histoloop.training.augment import random_pose, restain
from histoloop.training.example import Example
from histoloop.training.places import Place, Places
from histoloop.training.reading import SlideCache
from histoloop.training.recipe import Recipe

# Targets are drawn at twice the output's resolution and averaged, which places edges finely.
_FINE = 2


class Batch(NamedTuple):
    pixels: Pixels
    """[patch, row, column, 3]."""
    cover: Floats
    """[patch, class, row, column]: the share of each output sample that the class covers."""
    known: Floats
    """Like `cover`: the share where whatever is not outlined is not the class."""
    assumed: Floats
    """Like `cover`: the part of `known` that nobody has said to be finished."""
    depth: Floats
    """[patch, head whose objects touch, row, column]: how deep a sample lies in its object."""
    slide: NDArray[np.intp]
    """[patch]: the index of its example."""
    tissue: Coordinates
    """[patch]: as in `Place`."""


class Patches:
    """Batch number `n` is the same whichever thread makes it, and whenever."""

    def __init__(
        self,
        examples: Sequence[Example],
        slides: SlideCache,
        card: ModelCard,
        recipe: Recipe,
        seed: int,
    ) -> None:
        self._slides = slides
        self._card = card
        self._recipe = recipe
        self._seed = seed
        self._side = recipe.patch_px(card)
        self._places = Places(examples, slides, recipe, self._side * card.mpp)
        # GEOS builds a prepared geometry's index on first use, which two threads must not share.
        self._geometry_lock = threading.Lock()
        self._indices = {example: index for index, example in enumerate(examples)}
        self._stencils = {example: _stencils(example, card) for example in examples}
        self._depths = {example: _depth_stencils(example, card) for example in examples}

    def batch(self, number: int, size: int, *, augment: bool = True) -> Batch:
        generator = np.random.default_rng([self._seed, number])
        with self._geometry_lock:
            places = [self._places.draw(generator) for _ in range(size)]
        patches = (self._patch(place, generator, augment) for place in places)
        pixels, targets, depth = zip(*patches, strict=True)
        cover, known, assumed = np.stack(targets, axis=1)
        slides = np.array([self._indices[place.example] for place in places])
        tissue = np.array([place.tissue for place in places], np.float64)
        return Batch(np.stack(pixels), cover, known, assumed, np.stack(depth), slides, tissue)

    def _patch(
        self, place: Place, generator: Generator, augment: bool
    ) -> tuple[Pixels, Floats, Floats]:
        example, centre, _ = place
        size = self._side
        span = np.array(example.pixel_size.span(self._card.mpp))
        pose = random_pose(generator, self._recipe.scale_jitter) if augment else np.eye(2)
        to_working = np.column_stack([pose, np.rint(centre / span) - pose @ (size / 2, size / 2)])
        pixels = self._pixels(example, to_working)
        if augment:
            pixels = restain(pixels, generator, self._recipe.stain_change(self._card))
        to_slide = to_working * span[:, None]
        return pixels, self._targets(example, to_slide), self._depth(example, to_slide)

    def _depth(self, example: Example, to_slide: Coordinates) -> Floats:
        side = self._side // self._card.stride
        planes = [
            cv2.resize(own.draw(to_slide, self._side), (side, side), interpolation=cv2.INTER_AREA)
            for own in self._depths[example]
        ]
        return np.array(planes, np.float32).reshape(-1, side, side)

    def _pixels(self, example: Example, to_working: Coordinates) -> Pixels:
        size = self._side
        corners = to_working @ np.array([[0, size, 0, size], [0, 0, size, size], [1, 1, 1, 1]])
        window = Window.around(*corners.min(axis=1), *corners.max(axis=1)).grown(1)
        # OpenCV counts from pixel centres.
        shift = to_working @ (0.5, 0.5, 1) - 0.5 - (window.left, window.top)
        pixels = cv2.warpAffine(
            self._slides.read(example, window),
            np.column_stack([to_working[:, :2], shift]),
            (size, size),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        return np.asarray(pixels, np.uint8)

    def _targets(self, example: Example, to_slide: Coordinates) -> Floats:
        """Cover, known and assumed, each as [class, row, column]."""
        side = self._side // self._card.stride * _FINE
        step = self._card.stride / _FINE
        stencils = self._stencils[example]
        drawn = {s: s.draw(to_slide * (step, step, 1), side, side) for s in set(stencils)}
        masks = np.stack([drawn[stencil] for stencil in stencils]).reshape(3, -1, side, side)
        # Where the outlines of rival classes overlap a little, the later class wins.
        for head in self._card.heads:
            for place, index in enumerate(head.classes[:-1], 1):
                masks[0, index] &= ~masks[0, list(head.classes[place:])].any(axis=0)
        counts = sum(
            masks.view(np.uint8)[..., y::_FINE, x::_FINE] for y, x in np.ndindex(_FINE, _FINE)
        )
        return np.asarray(counts * np.float32(1 / _FINE**2), np.float32)


def _depth_stencils(example: Example, card: ModelCard) -> list[DepthStencil]:
    objects = [example.objects.get(name, []) for name in card.class_names]
    return [
        DepthStencil([area for index in head.classes for area in objects[index]])
        for head in card.depth_channels
    ]


def _stencils(example: Example, card: ModelCard) -> list[Stencil]:
    """For each class its outlines, then its known area, then its assumed area."""
    nowhere = shapely.Polygon()
    lessons = [example.truth.lessons.get(name) for name in card.class_names]
    known = [lesson.area if lesson else nowhere for lesson in lessons]
    for head in card.heads:
        # A deleted glomerulus is no glomerulus of any kind, and must not turn into another class.
        spots = [own.spots for i in head.classes if (own := lessons[i]) and own.spots.area]
        for index in head.classes if head.whole_objects and spots else ():
            known[index] = shapely.union_all([known[index], *spots])
    # Mostly they are one and the same area, which is then drawn once.
    stencil_of = cache(lambda area: Stencil([area]))
    return [
        *(Stencil(example.objects.get(name, ())) for name in card.class_names),
        *map(stencil_of, known),
        *(stencil_of(lesson.assumed if lesson else nowhere) for lesson in lessons),
    ]
