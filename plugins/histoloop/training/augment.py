"""Varying patches the way that sections, stains and scanners vary."""

import cv2
import numpy as np
from numpy.random import Generator

from histoloop.core.arrays import Coordinates, Pixels

# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston 2001). They span all
# colours, so scaling along them also varies PAS, silver and trichrome plausibly.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_TO_STAINS = np.linalg.inv(_STAINS)
_DENSITY = -np.log((np.arange(256) + 1) / 256).astype(np.float32)
_BLUR_SHARE = 0.25
# Beyond this strength, contrast and saturation vary too.
_MILD = 0.15


def random_pose(generator: Generator, scale_jitter: float) -> Coordinates:
    """A 2 by 2 map with any rotation, a mirror half the time, and some scale and stretch."""
    angle = generator.uniform(0, 2 * np.pi)
    scale = np.exp(scale_jitter * (generator.uniform(-1, 1) + generator.uniform(-0.5, 0.5, 2)))
    cos, sin = np.cos(angle), np.sin(angle)
    scale[0] *= generator.choice([-1, 1])
    return np.asarray([[cos, -sin], [sin, cos]] * scale, np.float64)


def restain(pixels: Pixels, generator: Generator, strength: float) -> Pixels:
    """Change the amount and hue of each stain, the lamp, and sometimes the focus."""
    if not strength:
        return pixels
    amounts = np.exp(strength * (generator.uniform(-1, 1, 3) + generator.uniform(-1, 1)))
    mixing = _TO_STAINS @ np.diag(amounts) @ _STAINS + generator.normal(0, strength / 6, (3, 3))
    lamp = generator.uniform(-1, 1, 3) * strength / 4
    density = cv2.transform(cv2.LUT(pixels, _DENSITY), np.column_stack([mixing.T, lamp]))
    light = cv2.exp(-density)
    if generator.random() < _BLUR_SHARE:
        light = cv2.GaussianBlur(light, (3, 3), generator.uniform(0.3, 0.8))
    stained = np.asarray(cv2.convertScaleAbs(light, alpha=256, beta=-1), np.uint8)
    return _retoned(stained, generator, strength - _MILD) if strength > _MILD else stained


def _retoned(pixels: Pixels, generator: Generator, strength: float) -> Pixels:
    saturation, contrast = np.exp(strength * generator.uniform((-5, -2.7), (2.3, 2.7)))
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    shift = (1 - contrast) * pixels.mean() + strength * generator.uniform(-66, 66, 3)
    return np.asarray(cv2.transform(pixels, np.column_stack([mixing, shift])), np.uint8)
