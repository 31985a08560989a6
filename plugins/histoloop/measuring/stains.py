"""Colour deconvolution (Ruifrok and Johnston 2001) with fixed stain vectors.

Vectors fitted to each slide would follow its disease as well as its staining, and a colour would
mean another amount on every slide of a cohort.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import cv2
import numpy as np

from histoloop.core.arrays import Floats, Pixels
from histoloop.core.colours import Colour

StainName: TypeAlias = Literal["PAS", "H&E", "trichrome", "H-DAB"]

HEMATOXYLIN = "hematoxylin"

# Optical density in red, green and blue, as scikit-image and HistomicsTK list them.
VECTORS = {
    HEMATOXYLIN: (0.65, 0.70, 0.29),
    "eosin": (0.07, 0.99, 0.11),
    "PAS": (0.175, 0.972, 0.155),
    "DAB": (0.27, 0.57, 0.78),
    "fuchsin": (0.100, 0.737, 0.668),
    "collagen": (0.800, 0.591, 0.105),
}


@dataclass(frozen=True)
class Stain:
    """Two dyes. The second is the one whose positive area is measured."""

    dyes: tuple[str, str]
    positive_od: float | None = None
    """A fixed threshold, for a dye that a slide may well lack. Others get one from the slide."""

    @property
    def shows_nuclei(self) -> bool:
        return self.dyes[0] == HEMATOXYLIN

    @property
    def is_pink(self) -> bool:
        """A pink dye tints nuclei too, and where it is dense it passes for hematoxylin."""
        return self.dyes[1] in ("PAS", "eosin")

    @cached_property
    def _unmixing(self) -> Floats:
        vectors = np.array([VECTORS[dye] for dye in self.dyes])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.linalg.pinv(vectors).T.astype(np.float32)

    def unmix(self, pixels: Pixels, glass: Colour) -> tuple[Floats, Floats, Floats]:
        """The optical density of each dye, at least 0, and the mean over the three channels."""
        levels = np.arange(256).clip(1)[:, None]
        density = cv2.LUT(pixels, np.log10(glass / levels).clip(0).astype(np.float32)[None])
        mixing = np.vstack([self._unmixing, np.full(3, 1 / 3)])
        first, second, overall = cv2.split(cv2.max(cv2.transform(density, mixing), np.zeros(3)))
        return np.asarray(first), np.asarray(second), np.asarray(overall)


STAINS: dict[StainName, Stain] = {
    "PAS": Stain((HEMATOXYLIN, "PAS")),
    "H&E": Stain((HEMATOXYLIN, "eosin")),
    "trichrome": Stain(("fuchsin", "collagen"), positive_od=0.15),
    "H-DAB": Stain((HEMATOXYLIN, "DAB"), positive_od=0.2),
}
