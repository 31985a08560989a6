"""What a cohort's report keeps of each slide's objects, in memory that does not grow with them."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from shapely import Geometry

from histoloop.analysis.effects import Values
from histoloop.core.arrays import Geometries
from histoloop.core.columns import BOX, CENTROID, FILE_NUMBER, LAYER
from histoloop.core.layers import name_key
from histoloop.reports.pictures import picture, surroundings
from histoloop.slides.slide import Slide
from histoloop.store.case import Case

_POINTS, _POINTS_PER_SLIDE = 1600, 200
_SIDE_PX = 176
_PERCENTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_PLACES = (FILE_NUMBER, *CENTROID, *BOX)


@dataclass(frozen=True)
class Point:
    values: Values
    """In the order of its part's measures."""
    centre: tuple[int, int] | None
    picture: str | None
    width_um: float | None
    link: str | None


@dataclass(frozen=True)
class Part:
    """One layer of one slide."""

    slide: str
    layer: str
    count: int
    measures: list[str]
    percentiles: Values
    """For each measure the 5th, 25th, 50th, 75th and 95th, of all the objects."""
    points: list[Point]


class ObjectSample:
    """Each slide's distributions, and a seeded sample of its objects with their pictures."""

    def __init__(self, slide_count: int, *, not_measures: Collection[str] = ()) -> None:
        self.parts: list[Part] = []
        self._quota = min(max(1, _POINTS // max(1, slide_count)), _POINTS_PER_SLIDE)
        self._not_measures = {*_PLACES, *not_measures}
        self._layers: dict[str, str] = {}

    def consider(
        self,
        case: Case,
        slide: Slide,
        objects: pd.DataFrame,
        outlines: Sequence[Geometry] | Geometries,
    ) -> None:
        """Call it while the slide is open. There is an outline for each row."""
        numbers = objects.select_dtypes("number").columns
        measures = [name for name in numbers if name not in self._not_measures]
        layers = self._rows_by_layer(objects)
        generator = np.random.default_rng(zlib.crc32(case.name.encode(errors="replace")))
        sizes = [len(rows) for rows in layers.values()]
        shares = _shares(sizes, self._quota, generator)
        for (layer, rows), share in zip(layers.items(), shares, strict=True):
            chosen = np.sort(generator.choice(rows, share, replace=False))
            shapes = [outlines[row] for row in chosen]
            values = objects.iloc[chosen][measures].to_numpy(float)
            points = [_point(case, slide, *pair) for pair in zip(shapes, values, strict=True)]
            spread = np.array(
                [_percentiles(objects[name].to_numpy(float)[rows]) for name in measures]
            )
            self.parts.append(Part(case.name, layer, len(rows), measures, spread, points))

    def _rows_by_layer(self, objects: pd.DataFrame) -> dict[str, NDArray[np.intp]]:
        rows: dict[str, list[NDArray[np.intp]]] = {}
        for name, own in objects.groupby(LAYER).indices.items() if len(objects) else ():
            rows.setdefault(self._layers.setdefault(name_key(name), name), []).append(own)
        return {layer: np.concatenate(own) for layer, own in rows.items()}


def _shares(sizes: Sequence[int], quota: int, generator: np.random.Generator) -> list[int]:
    """Layers take turns, so that a few glomeruli are not lost among the nuclei."""
    order = generator.permutation(len(sizes))
    turns = [layer for turn in range(quota) for layer in order if turn < sizes[layer]][:quota]
    return [turns.count(layer) for layer in range(len(sizes))]


def _percentiles(values: Values) -> Values:
    known = values[np.isfinite(values)]
    return np.quantile(known if len(known) else [np.nan], _PERCENTILES)


def _point(case: Case, slide: Slide, shape: Geometry | None, values: Values) -> Point:
    if shape is None or shape.is_empty:
        return Point(values, None, None, None, None)
    left, top, right, bottom = bounds = surroundings(shape)
    shown = picture(
        slide, bounds, drawn=[shape], found=[], caption="", side_px=_SIDE_PX, is_thumbnail=True
    )
    centre = round((left + right) / 2), round((top + bottom) / 2)
    return Point(values, centre, shown.uri, shown.width_um, case.viewer_link(bounds))
