"""Found outlines against drawn ones, on one slide. Areas are exact, not rasterised."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from histoloop.analysis.scores import Tally
from histoloop.core.arrays import Geometries, Mask
from histoloop.core.geometry import as_area, merged, objects_of, polygons_of, shared_areas
from histoloop.core.grid import PixelSize

_MATCH_IOU = 0.5
_MISTAKES_KEPT = 12


@dataclass(frozen=True)
class Mistake:
    """An object without a partner."""

    kind: Literal["miss", "false find"]
    geometry: Geometry
    wrong_area_um2: float
    """How much of it the other side left out."""


def compare(
    drawn: Sequence[Geometry],
    found: Sequence[Geometry],
    *,
    region: Geometry,
    tissue: Geometry,
    pixel_size: PixelSize,
) -> tuple[Tally, list[Mistake]]:
    """Tally one class within a region, and list its worst mistakes.

    True negatives are the tissue that neither side outlined, so that glass flatters no score.
    An object that lies mostly outside the region counts only if it has a partner that counts.
    """
    drawn_parts, drawn_counts = _clip(drawn, region)
    found_parts, found_counts = _clip(found, region)
    overlaps = Overlaps(drawn_parts, found_parts)
    aji_shared, aji_total = overlaps.aggregated_jaccard()
    pairs = {
        (i, j): iou
        for (i, j), iou in overlaps.matches().items()
        if drawn_counts[i] or found_counts[j]
    }
    for i, j in pairs:
        drawn_counts[i] = found_counts[j] = False
    drawn_area, found_area = merged(drawn_parts.tolist()), merged(found_parts.tolist())

    both = _overlaps(polygons_of(drawn_area), found_area).sum()
    outlined = merged([*polygons_of(drawn_area), *polygons_of(found_area)])
    neither = shapely.difference(as_area(shapely.intersection(tissue, region)), outlined).area
    unit = pixel_size.area
    tally = Tally(
        both=both * unit,
        only_found=max(0, found_area.area - both) * unit,
        only_drawn=max(0, drawn_area.area - both) * unit,
        neither=neither * unit,
        drawn=len(pairs) + int(drawn_counts.sum()),
        found=len(pairs) + int(found_counts.sum()),
        matched=len(pairs),
        matched_iou=sum(pairs.values()),
        aji_shared=aji_shared * unit,
        aji_total=aji_total * unit,
    )
    mistakes = _worst("miss", drawn_parts[drawn_counts].tolist(), found_area, unit)
    mistakes += _worst("false find", found_parts[found_counts].tolist(), drawn_area, unit)
    return tally, mistakes


class Overlaps:
    """Every drawn and found object that meet, the closest pair first."""

    def __init__(self, drawn: Geometries, found: Geometries) -> None:
        self._areas = shapely.area(drawn), shapely.area(found)
        first, second, shared = shared_areas(drawn, found)
        union = self._areas[0][first] + self._areas[1][second] - shared
        order = np.argsort(-shared / union, kind="stable")[: np.count_nonzero(shared)]
        self._first, self._second = first[order], second[order]
        self._shared, self._union = shared[order], union[order]

    def matches(self) -> dict[tuple[int, int], float]:
        """One-to-one pairs, best first, with their intersection over union of at least 0.5."""
        pairs: dict[tuple[int, int], float] = {}
        drawn, found = set[int](), set[int]()
        ious = (self._shared / self._union).tolist()
        for i, j, iou in zip(self._first.tolist(), self._second.tolist(), ious, strict=True):
            if iou >= _MATCH_IOU and i not in drawn and j not in found:
                pairs[i, j] = iou
                drawn.add(i)
                found.add(j)
        return pairs

    def aggregated_jaccard(self) -> tuple[float, float]:
        """The numerator and denominator of the AJI (Kumar et al. 2017).

        Each drawn object takes its closest find, and whatever is left on either side counts whole.
        """
        paired, best = np.unique(self._first, return_index=True)
        left = (
            np.delete(self._areas[0], paired).sum()
            + np.delete(self._areas[1], self._second[best]).sum()
        )
        return float(self._shared[best].sum()), float(self._union[best].sum() + left)


def match(drawn: Geometries, found: Geometries) -> list[tuple[int, int]]:
    return list(Overlaps(drawn, found).matches())


def _clip(areas: Sequence[Geometry], region: Geometry) -> tuple[Geometries, Mask]:
    """The parts inside the region, and whether each is at least half of its object."""
    whole = np.array([part for area in areas for part in objects_of(area)], dtype=object)
    shapely.prepare(region)
    parts = whole.copy()
    for index in np.flatnonzero(~shapely.contains(region, whole)):
        parts[index] = as_area(shapely.intersection(whole[index], region))
    inside = shapely.area(parts) > 0
    return parts[inside], (shapely.area(parts) >= shapely.area(whole) / 2)[inside]


def _overlaps(objects: Sequence[Geometry], other: Geometry) -> NDArray[np.float64]:
    """How much of each object lies in `other`."""
    own, pieces = np.array(objects, dtype=object), shapely.get_parts(other)
    first, _, shared = shared_areas(own, pieces)
    return np.bincount(first, shared, len(own)).astype(np.float64)


def _worst(
    kind: Literal["miss", "false find"], objects: Sequence[Geometry], other: Geometry, unit: float
) -> list[Mistake]:
    wrong = (np.array([item.area for item in objects]) - _overlaps(objects, other)) * unit
    return [Mistake(kind, objects[i], float(wrong[i])) for i in np.argsort(-wrong)[:_MISTAKES_KEPT]]
