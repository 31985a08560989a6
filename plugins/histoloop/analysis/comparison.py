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
    pairs = [
        (i, j) for i, j in match(drawn_parts, found_parts) if drawn_counts[i] or found_counts[j]
    ]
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
    )
    mistakes = _worst("miss", drawn_parts[drawn_counts].tolist(), found_area, unit)
    mistakes += _worst("false find", found_parts[found_counts].tolist(), drawn_area, unit)
    return tally, mistakes


def match(drawn: Geometries, found: Geometries) -> list[tuple[int, int]]:
    """Pair objects one to one, best first, where intersection over union is at least 0.5."""
    first, second, shared = shared_areas(drawn, found)
    iou = shared / (shapely.area(drawn[first]) + shapely.area(found[second]) - shared)
    partner: dict[int, int] = {}
    taken = set()
    for index in np.argsort(-iou, kind="stable")[: np.count_nonzero(iou >= _MATCH_IOU)]:
        if first[index] not in partner and second[index] not in taken:
            partner[int(first[index])] = int(second[index])
            taken.add(second[index])
    return list(partner.items())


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
