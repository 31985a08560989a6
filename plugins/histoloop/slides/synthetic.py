"""Drawn slides that loosely resemble a kidney biopsy. They show no real tissue."""

import cv2
import numpy as np
import shapely
from numpy.random import Generator
from shapely import Geometry, Polygon

from histoloop.core.arrays import Pixels
from histoloop.core.colours import Colour
from histoloop.core.layers import Layer, Shape

MPP = 1.0

_GLASS, _LUMEN, _NUCLEUS = (243, 242, 244), (240, 232, 238), (86, 52, 132)
_STROMA, _TUBULE, _TUFT, _SCAR = (226, 170, 202), (208, 118, 168), (184, 112, 172), (226, 136, 170)


def draw_biopsy(seed: int, width: int = 2400, height: int = 1600) -> tuple[Pixels, list[Layer]]:
    """A core of tubules with open and scarred glomeruli, and the exact outlines of those."""
    generator = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), _GLASS, np.uint8)
    xs = np.linspace(0.18 * width, 0.82 * width, 20)
    ys = height * (0.5 + 0.14 * np.sin(xs / width * 6 + generator.uniform(0, 6)))
    core = shapely.LineString(np.column_stack([xs, ys])).buffer(0.24 * height)
    _fill(pixels, core, _STROMA)
    for centre in _scatter(generator, core.buffer(-20), 2500):
        tubule = _blob(generator, centre, generator.uniform(16, 30))
        _fill(pixels, tubule, _TUBULE)
        _fill(pixels, tubule.buffer(-11), _LUMEN)
    _dots(pixels, _scatter(generator, core, 450), 3, _NUCLEUS)

    bodies: list[Polygon] = []
    for centre in _scatter(generator, core.buffer(-100), 25_000):
        body = _blob(generator, centre, generator.uniform(55, 85))
        if not any(body.distance(other) < 50 for other in bodies):
            bodies.append(body)
    scarred = [body.buffer(-10) for body in bodies[1::3]]
    healthy = [body for index, body in enumerate(bodies) if index % 3 != 1]
    for body in healthy:
        _fill(pixels, body, _LUMEN)
        _fill(pixels, tuft := body.buffer(-7), _TUFT)
        _dots(pixels, _scatter(generator, tuft.buffer(-4), 260), 4, _LUMEN)
        _dots(pixels, _scatter(generator, tuft.buffer(-3), 130), 3, _NUCLEUS)
    for body in scarred:
        _fill(pixels, body, _SCAR)
        _dots(pixels, _scatter(generator, body.buffer(-3), 1100), 2, _NUCLEUS)
    layers = [
        Layer("glomerulus", tuple(map(Shape, healthy)), (0, 200, 80)),
        Layer("sclerotic", tuple(map(Shape, scarred)), (0, 90, 255)),
    ]
    return _as_scanned(pixels, generator), layers


def _scatter(generator: Generator, area: Geometry, pixels_each: float) -> list[list[float]]:
    left, top, right, bottom = area.bounds
    count = round((right - left) * (bottom - top) / pixels_each)
    points = generator.uniform((left, top), (right, bottom), (count, 2))
    return list(points[shapely.contains_xy(area, points)].tolist())


def _blob(generator: Generator, centre: list[float], radius: float) -> Polygon:
    turn = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    first, second = generator.uniform(0, 2 * np.pi, 2)
    reach = radius * (1 + 0.1 * np.sin(2 * turn + first) + 0.04 * np.sin(3 * turn + second))
    return Polygon(
        (np.column_stack([np.cos(turn), np.sin(turn)]) * reach[:, None] + centre).round(1)
    )


def _fill(pixels: Pixels, area: Geometry, colour: Colour) -> None:
    if not area.is_empty:
        corners = np.rint((shapely.get_coordinates(area) - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(pixels, [corners], colour, shift=4)


def _dots(pixels: Pixels, centres: list[list[float]], radius: int, colour: Colour) -> None:
    for x, y in centres:
        cv2.circle(pixels, (int(x), int(y)), radius, colour, cv2.FILLED)


def _as_scanned(pixels: Pixels, generator: Generator) -> Pixels:
    """Give each slide its own depth of stain, soft edges and sensor noise."""
    tones = 243 - (243 - np.arange(256)[:, None]) * generator.uniform(0.85, 1.15, 3)
    stained = cv2.LUT(pixels, tones.clip(0, 255).astype(np.uint8)[None])
    noise = generator.integers(0, 5, pixels.shape, np.uint8)
    return np.asarray(cv2.subtract(cv2.GaussianBlur(stained, (3, 3), 0), noise), np.uint8)
