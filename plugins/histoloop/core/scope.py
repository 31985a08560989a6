"""The part of a slide that a model works on: within some outlines, and outside others."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from histoloop.core.arrays import Geometries
from histoloop.core.geometry import as_area, merged, polygons_of
from histoloop.core.grid import Window


class Scope:
    """It is never united into one area: a cortex less its tubules has too many holes for that."""

    def __init__(self, within: Sequence[Geometry] | None, outside: Sequence[Geometry]) -> None:
        """Without `within`, it is the whole slide less `outside`."""
        self.within = None if within is None else polygons_of(merged(within))
        self.outside = list(outside)

    @cached_property
    def digest(self) -> str:
        """It follows the outlines, whatever their order."""
        sides = (self.within or [], self.outside)
        blobs = [b"".join(sorted(shapely.to_wkb(np.array(side, object)))) for side in sides]
        return hashlib.sha256(b"|".join(blobs)).hexdigest()

    def narrowed(self, area: Window) -> Window:
        """The part of a level-0 window that can hold any of it."""
        if self.within is None:
            return area
        if not self.within:
            return Window(area.left, area.top, area.left, area.top)
        return Window.around(*shapely.total_bounds(self.within)).within(area)

    def clip(self, areas: Geometries) -> Geometries:
        """The part of each area that lies in it, which may be empty."""
        clipped = areas.copy()
        if self.within is not None:
            tree = shapely.STRtree(areas)
            is_inside = np.zeros(len(areas), bool)
            is_inside[tree.query(self._within.geometries, "contains")[1]] = True
            clipped[~is_inside] = shapely.Polygon()
            for index, met in _met(self._within, areas, np.flatnonzero(~is_inside)):
                clipped[index] = as_area(shapely.intersection(areas[index], met))
        for index, met in _met(self._outside, clipped, np.arange(len(areas))):
            clipped[index] = as_area(shapely.difference(clipped[index], met))
        return clipped

    @cached_property
    def _within(self) -> shapely.STRtree:
        parts = np.array(self.within, object)
        shapely.prepare(parts)
        return shapely.STRtree(parts)

    @cached_property
    def _outside(self) -> shapely.STRtree:
        return shapely.STRtree(self.outside)


def _met(
    tree: shapely.STRtree, areas: Geometries, chosen: NDArray[np.intp]
) -> list[tuple[int, Geometry]]:
    """Each chosen area that meets any in the tree, with the union of those that it meets."""
    own, other = tree.query(areas[chosen], "intersects")
    indices, starts = np.unique(own, return_index=True)
    groups = np.split(tree.geometries[other], starts)[1:]
    return [
        (int(index), group[0] if len(group) == 1 else merged(group.tolist()))
        for index, group in zip(chosen[indices], groups, strict=True)
    ]
