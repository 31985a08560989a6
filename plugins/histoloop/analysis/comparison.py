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
from histoloop.core.geometry import as_area, objects_of, polygons_of, without_overlaps
from histoloop.core.grid import PixelSize

_MATCH_IOU = 0.5
_MISTAKES_KEPT = 12
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Mistake:
    """An object without a partner."""

    kind: Literal["miss", "false find"]
    geometry: Geometry
    wrong_area_um2: float
    """How much of it the other side left out."""


class SharedAreas:
    """Remembers the area in both of two objects. Scoring asks for most pairs many times."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], float] = {}
        # An object's identity holds only while it lives.
        self._alive: list[Geometries] = []

    def __call__(
        self, ours: Geometries, theirs: Geometries
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
        """As `core.geometry.shared_areas`."""
        own, other = shapely.STRtree(theirs).query(ours, "intersects")
        first, second = ours[own], theirs[other]
        keys = list(zip(map(id, first), map(id, second), strict=True))
        new = [index for index, key in enumerate(keys) if key not in self._known]
        areas = shapely.area(shapely.intersection(first[new], second[new]))
        self._known.update(zip((keys[index] for index in new), areas.tolist(), strict=True))
        self._alive += [first[new], second[new]]
        return own, other, np.array([self._known[key] for key in keys], np.float64)


def compare(
    drawn: Sequence[Geometry],
    found: Sequence[Geometry],
    *,
    region: Geometry,
    tissue: Geometry,
    pixel_size: PixelSize,
    shared: SharedAreas | None = None,
) -> tuple[Tally, list[Mistake]]:
    """Tally one class within a region, and list its worst mistakes.

    True negatives are the tissue that neither side outlined, so that glass flatters no score.
    An object that lies mostly outside the region counts only if it has a partner that counts.
    """
    drawn_parts, drawn_counts = _clip(drawn, region)
    found_parts, found_counts = _clip(found, region)
    overlaps = Overlaps(drawn_parts, found_parts, shared := shared or SharedAreas())
    aji_shared, aji_total = overlaps.aggregated_jaccard()
    pairs = {
        (i, j): iou
        for (i, j), iou in overlaps.matches().items()
        if drawn_counts[i] or found_counts[j]
    }
    for i, j in pairs:
        drawn_counts[i] = found_counts[j] = False
    drawn_area, found_area = without_overlaps(drawn_parts), without_overlaps(found_parts)

    both = shared(drawn_area, found_area)[2].sum()
    neither = _left_of(
        as_area(shapely.intersection(tissue, region)), drawn_area, found_area, shared
    )
    unit = pixel_size.area
    tally = Tally(
        both=both * unit,
        only_found=max(0, shapely.area(found_area).sum() - both) * unit,
        only_drawn=max(0, shapely.area(drawn_area).sum() - both) * unit,
        neither=neither * unit,
        drawn=len(pairs) + int(drawn_counts.sum()),
        found=len(pairs) + int(found_counts.sum()),
        matched=len(pairs),
        matched_iou=sum(pairs.values()),
        aji_shared=aji_shared * unit,
        aji_total=aji_total * unit,
    )
    mistakes = _worst("miss", drawn_parts[drawn_counts], found_area, unit, shared)
    mistakes += _worst("false find", found_parts[found_counts], drawn_area, unit, shared)
    return tally, mistakes


class Overlaps:
    """Every drawn and found object that meet, the closest pair first."""

    def __init__(
        self, drawn: Geometries, found: Geometries, shared_areas: SharedAreas | None = None
    ) -> None:
        self._areas = shapely.area(drawn), shapely.area(found)
        first, second, shared = (shared_areas or SharedAreas())(drawn, found)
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
    whole = np.array([part for area in areas for part in _objects(area)], dtype=object)
    shapely.prepare(region)
    parts = whole.copy()
    for index in np.flatnonzero(~shapely.contains(region, whole)):
        parts[index] = as_area(shapely.intersection(whole[index], region))
    inside = shapely.area(parts) > 0
    return parts[inside], (shapely.area(parts) >= shapely.area(whole) / 2)[inside]


def _objects(area: Geometry) -> list[Geometry]:
    return [area] if isinstance(area, shapely.Polygon) else objects_of(area)


def _left_of(ground: Geometry, drawn: Geometries, found: Geometries, shared: SharedAreas) -> float:
    """The area that neither side covers. A side's parts do not overlap each other."""
    shapely.prepare(ground)
    sides = []
    for parts in (drawn, found):
        is_inside = shapely.contains(ground, parts)
        # An overlay costs as much as the ground has points, so those on its edge share one.
        cut = polygons_of(shapely.disjoint_subset_union_all(parts[~is_inside]) & ground)
        sides.append(np.append(parts[is_inside], np.array(cut, object)))
    left = ground.area - shapely.area(np.concatenate(sides)).sum() + shared(*sides)[2].sum()
    return float(left) if left > _ROUNDING * ground.area else 0


def _worst(
    kind: Literal["miss", "false find"],
    objects: Geometries,
    other: Geometries,
    unit: float,
    shared: SharedAreas,
) -> list[Mistake]:
    own, _, areas = shared(objects, other)
    wrong = (shapely.area(objects) - np.bincount(own, areas, len(objects))) * unit
    return [Mistake(kind, objects[i], float(wrong[i])) for i in np.argsort(-wrong)[:_MISTAKES_KEPT]]
