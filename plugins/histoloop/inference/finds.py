"""From the network's tiles to finished outlines."""

from dataclasses import dataclass

import numpy as np
import shapely

from histoloop.core.arrays import Floats
from histoloop.core.geometry import polygons_of
from histoloop.core.grid import PixelSize, Window
from histoloop.core.layers import Layer, Shape
from histoloop.inference.tiles import Tile
from histoloop.models.card import ModelCard
from histoloop.outlines.tidy import fill_holes, lighten
from histoloop.outlines.trace import Region, Tracer


@dataclass(frozen=True)
class Filters:
    """What to keep. None stands for the model's own value."""

    min_area_um2: float | None = None
    min_confidence: float | None = None
    simplify_um: float | None = None


@dataclass(frozen=True)
class _Track:
    """Classes that are outlined together, against the other channels of their head."""

    classes: list[int]
    own: list[int]
    rivals: list[int]
    tracer: Tracer

    def field(self, logits: Floats) -> Floats:
        own, rivals = np.logaddexp.reduce(logits[self.own]), logits[self.rivals].max(axis=0)
        return np.asarray(own - rivals, np.float32)


class Finds:
    """Collects one slide's outlines. Pixels pass through; only finished outlines stay."""

    def __init__(self, card: ModelCard, pixel_size: PixelSize, area: Window, filters: Filters):
        self._card = card
        self._pixel_size = pixel_size
        self._area = shapely.box(*area)
        self._filters = filters
        self._tracks = _tracks(card)
        self._shapes: list[list[Shape]] = [[] for _ in card.classes]

    def add(self, tile: Tile) -> None:
        for track in self._tracks:
            values = tile.probabilities[track.classes]
            for region in track.tracer.add(tile.window, track.field(tile.logits), values):
                self._keep(track, region)

    def layers(self) -> list[Layer]:
        """One layer per class, its outlines from top to bottom."""
        for track in self._tracks:
            for region in track.tracer.finish():
                self._keep(track, region)
        return [
            Layer(entry.name, tuple(sorted(shapes, key=_reading_order)), entry.colour)
            for entry, shapes in zip(self._card.classes, self._shapes, strict=True)
        ]

    def _keep(self, track: _Track, region: Region) -> None:
        card, filters = self._card, self._filters
        index = track.classes[int(region.totals.argmax())]
        confidence = region.totals.sum() / region.samples
        if confidence < _either(filters.min_confidence, card.min_confidence):
            return
        properties = {"confidence": round(float(confidence), 3)}
        if len(track.classes) > 1:
            properties["class_confidence"] = round(
                float(region.totals.max() / region.totals.sum()), 3
            )

        min_area = _either(filters.min_area_um2, card.classes[index].min_area_um2)
        min_area /= self._pixel_size.area
        span = self._pixel_size.span(card.mpp * card.stride)
        polygon = shapely.transform(region.polygon, lambda xy: (xy + 0.5) * span)
        # Holes may be far smaller than the smallest object, like vessels in a cortex.
        polygon = fill_holes(polygon, min(min_area, 16 * span[0] * span[1]))
        if not self._area.contains(polygon):
            polygon = shapely.intersection(polygon, self._area)
        tolerance = _either(filters.simplify_um, 2 * card.mpp) / self._pixel_size.mean
        for part in polygons_of(polygon):
            if part.area >= min_area:
                outlines = lighten(part, tolerance, by_size=filters.simplify_um is None)
                self._shapes[index] += [Shape(outline, "", properties) for outline in outlines]


def _tracks(card: ModelCard) -> list[_Track]:
    tracks = []
    for head, channels in card.head_channels():
        every = list(range(channels.start, channels.stop))
        if head.whole_objects:
            tracks.append(_Track(list(head.classes), every[1:], every[:1], Tracer()))
            continue
        for index, channel in zip(head.classes, every[1:], strict=True):
            rivals = [other for other in every if other != channel]
            tracks.append(_Track([index], [channel], rivals, Tracer()))
    return tracks


def _either(chosen: float | None, default: float) -> float:
    return default if chosen is None else chosen


def _reading_order(shape: Shape) -> tuple[float, float]:
    left, top, _, _ = shape.geometry.bounds
    return top, left
