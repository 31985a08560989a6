"""Position, size and shape, from the outlines alone."""

import numpy as np
import shapely

from histoloop.core.arrays import Geometries
from histoloop.core.geometry import edges
from histoloop.core.grid import PixelSize, Window
from histoloop.measuring.columns import (
    AREA,
    BOX,
    CENTROID,
    ON_SLIDE,
    ORIENTATION,
    PERIMETER,
    Columns,
    Values,
    ratio,
)
from histoloop.measuring.objects import Objects, batches

# Axes that differ by less than this share are equal but for rounding, and have no direction.
_ROUND = 1e-9


def shape_columns(objects: Objects, pixel: PixelSize, extent: Window) -> Columns:
    areas = objects.areas
    sums = np.hstack([_edge_sums(areas[batch], pixel) for batch in batches(len(areas))])
    area, perimeter, *moments = np.where(sums[0] > 0, sums, np.nan)
    hull = pixel.area * np.concatenate(
        [shapely.area(shapely.convex_hull(areas[batch])) for batch in batches(len(areas))]
    )
    left, top, right, bottom = shapely.bounds(areas).T
    width, height = (right - left) * pixel.x, (bottom - top) * pixel.y
    return {
        **dict(zip(CENTROID, _centroids(objects.geometries), strict=True)),
        AREA: area,
        "aspect ratio": ratio(width, height),
        "extent": ratio(area, width * height),
        "solidity": ratio(area, hull),
        PERIMETER: perimeter,
        **dict(zip(BOX, shapely.bounds(objects.geometries).T, strict=True)),
        ON_SLIDE: 100 * _share_within(areas, extent),
        "convex area (microns^2)": np.where(area > 0, hull, np.nan),
        "equivalent diameter (microns)": 2 * np.sqrt(area / np.pi),
        "circularity": 4 * np.pi * area / perimeter**2,
        **_ellipse(*(moment / area for moment in moments)),
        "line length (microns)": _line_lengths(objects.geometries, pixel),
    }


def _edge_sums(areas: Geometries, pixel: PixelSize) -> Values:
    """Rows of area, perimeter and the integrals of x, y, xx, yy and xy, by Green's theorem."""
    starts, ends, owner = edges(areas)
    # From the slide's origin, rounding would swamp a nucleus's second moments.
    corner = shapely.bounds(areas)[:, :2].take(owner, axis=0)
    x, u = ((points[:, 0] - corner[:, 0]) * pixel.x for points in (starts, ends))
    y, v = ((points[:, 1] - corner[:, 1]) * pixel.y for points in (starts, ends))
    cross = x * v - u * y
    cross *= np.sign(np.bincount(owner, cross, len(areas)))[owner]
    terms = (
        cross / 2,
        np.sqrt((u - x) ** 2 + (v - y) ** 2),
        cross * (x + u) / 6,
        cross * (y + v) / 6,
        cross * (x * x + x * u + u * u) / 12,
        cross * (y * y + y * v + v * v) / 12,
        cross * (2 * x * y + x * v + u * y + 2 * u * v) / 24,
    )
    return np.array([np.bincount(owner, term, len(areas)) for term in terms], np.float64)


def _ellipse(x: Values, y: Values, xx: Values, yy: Values, xy: Values) -> Columns:
    """The ellipse with the same second moments, from the means of these over the area."""
    xx, yy, xy = xx - x * x, yy - y * y, xy - x * y
    mean, gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    major, minor = (4 * np.sqrt(np.maximum(spread, 0)) for spread in (mean + gap, mean - gap))
    angle = np.degrees(np.arctan2(2 * xy, xx - yy) / 2)
    return {
        "major axis (microns)": major,
        "minor axis (microns)": minor,
        "eccentricity": np.sqrt(1 - ratio(minor, major) ** 2),
        ORIENTATION: np.where(gap > _ROUND * mean, angle, np.nan),
    }


def _centroids(geometries: Geometries) -> Values:
    # Unlike get_x, bounds gives NaN for an empty point.
    return np.asarray(shapely.bounds(shapely.centroid(geometries))[:, :2].T, np.float64)


def _share_within(areas: Geometries, extent: Window) -> Values:
    bounds, whole = shapely.bounds(areas), shapely.area(areas)
    crosses = (bounds[:, :2] < 0).any(axis=1) | (bounds[:, 2:] > extent[2:]).any(axis=1)
    inside = whole.copy()
    inside[crosses] = shapely.area(shapely.intersection(areas[crosses], shapely.box(*extent)))
    return ratio(inside, whole)


def _line_lengths(geometries: Geometries, pixel: PixelSize) -> Values:
    is_line = (shapely.get_dimensions(geometries) == 1) & ~shapely.is_empty(geometries)
    lengths = np.full(len(geometries), np.nan)
    lengths[is_line] = shapely.length(shapely.transform(geometries[is_line], lambda xy: xy * pixel))
    return lengths
