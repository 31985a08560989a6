"""Batches of patches with their targets, straight from the slides."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from histoloop.core.arrays import Coordinates, Floats, Mask, Pixels
from histoloop.core.grid import Window
from histoloop.models.card import ModelCard
from histoloop.outlines.rasterise import Stencil
from histoloop.training.augment import random_pose, restain
from histoloop.training.example import Example
from histoloop.training.places import Places
from histoloop.training.reading import SlideCache
from histoloop.training.recipe import Recipe

# Targets are drawn at twice the output's resolution and averaged, which places edges finely.
_FINE = 2


class Batch(NamedTuple):
    pixels: Pixels
    """[patch, row, column, 3]."""
    cover: Floats
    """[patch, class, row, column]: the share of each output sample that the class covers."""
    weight: Floats
    """[patch, row, column]: the share of each sample where the outlines are complete."""
    known: Mask
    """[patch, class]: whether the patch's slide has a layer for the class."""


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
        self._places = Places(examples, slides, recipe, card.mpp)
        # GEOS builds a prepared geometry's index on first use, which two threads must not share.
        self._geometry_lock = threading.Lock()
        self._regions = {example: Stencil([example.truth.region]) for example in examples}
        self._outlines = {
            example: [Stencil(example.objects.get(name, ())) for name in card.class_names]
            for example in examples
        }

    def batch(self, number: int, size: int, *, augment: bool = True) -> Batch:
        generator = np.random.default_rng([self._seed, number])
        patches = [self._patch(generator, augment) for _ in range(size)]
        pixels, cover, weight, known = (np.stack(part) for part in zip(*patches, strict=True))
        return Batch(pixels, cover, weight, known)

    def _patch(self, generator: Generator, augment: bool) -> tuple[Pixels, Floats, Floats, Mask]:
        with self._geometry_lock:
            example, centre = self._places.draw(generator)
        size = self._recipe.patch_size
        span = np.array(example.pixel_size.span(self._card.mpp))
        pose = random_pose(generator, self._recipe.scale_jitter) if augment else np.eye(2)
        to_working = np.column_stack([pose, np.rint(centre / span) - pose @ (size / 2, size / 2)])
        pixels = self._pixels(example, to_working)
        if augment:
            pixels = restain(pixels, generator, self._recipe.augment)
        known = np.array([name in example.objects for name in self._card.class_names])
        return pixels, *self._targets(example, to_working * span[:, None]), known

    def _pixels(self, example: Example, to_working: Coordinates) -> Pixels:
        size = self._recipe.patch_size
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

    def _targets(self, example: Example, to_slide: Coordinates) -> tuple[Floats, Floats]:
        side = self._recipe.patch_size // self._card.stride
        step = self._card.stride / _FINE
        stencils = [*self._outlines[example], self._regions[example]]
        masks = np.stack(
            [s.draw(to_slide * (step, step, 1), side * _FINE, side * _FINE) for s in stencils]
        )
        # Where the outlines of rival classes overlap a little, the later class wins.
        for head in self._card.heads:
            for place, index in enumerate(head.classes[:-1], 1):
                masks[index] &= ~masks[list(head.classes[place:])].any(axis=0)
        counts = sum(
            masks[:, y::_FINE, x::_FINE].astype(np.float32) for y, x in np.ndindex(_FINE, _FINE)
        )
        shares = np.asarray(counts / _FINE**2, np.float32)
        return shares[:-1], shares[-1]
