"""How much of the tissue, or of a reference layer, each layer fills and how densely."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from histoloop.core.arrays import Geometries, Mask
from histoloop.measuring.columns import PERIMETER, Columns, Indices, Summary, Values
from histoloop.measuring.objects import Objects
from histoloop.measuring.relations import Nesting
from histoloop.measuring.runs import Grid, bands
from histoloop.slides.tissue import TissueMap

UM2_PER_MM2 = 1e6


class Region(NamedTuple):
    """What shares and densities refer to."""

    name: str
    area_um2: float
    covered_um2: Values
    """The part that each layer covers, counting overlaps once."""
    holds: Mask
    """The objects that count towards its densities."""


def find_regions(
    objects: Objects, nesting: Nesting, tissue: TissueMap, reference: str, grid: Grid
) -> list[Region]:
    """The tissue, and then the reference layer if one is named or there is a cortex."""
    layer_count = len(objects.names)
    index = objects.named(reference) if reference else objects.find("cortex")
    areas = np.append(objects.areas, np.array([_tissue_area(tissue)], object))
    wanted = [layer_count] if index is None else [layer_count, index]
    shared = _shared_areas(areas, np.append(objects.layer, layer_count), wanted, grid)
    everything = np.ones(len(objects), bool)
    regions = [Region("tissue", shared[0, layer_count], shared[0], everything)]
    if index is not None:
        holds = objects.layer == index
        holds[nesting.inner[objects.layer[nesting.outer] == index]] = True
        name = reference or objects.names[index]
        regions.append(Region(f"{name} layer", shared[1, index], shared[1], holds))
    elif reference:
        regions.append(Region(f"{reference} layer", np.nan, shared[0] * np.nan, ~everything))
    return regions


def _tissue_area(tissue: TissueMap) -> shapely.Geometry:
    """The map's tissue with its narrow gaps closed, less half a cell all round.

    The map takes in every cell that tissue touches, which adds 8% to a core 0.5 mm wide.
    """
    cells = np.pad(tissue.certain, 2, "edge").view(np.uint8)
    closed = cv2.morphologyEx(cells, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))[1:-1, 1:-1] > 0
    corners = closed[:-1, :-1] & closed[:-1, 1:] & closed[1:, :-1] & closed[1:, 1:]
    outline = replace(tissue, certain=corners).outline()
    return shapely.transform(outline, lambda xy: xy - np.divide(tissue.cell, 2))


def _shared_areas(areas: Geometries, group: Indices, wanted: Sequence[int], grid: Grid) -> Values:
    """The µm² that each wanted group's union shares with that of every group.

    On runs this takes linear time, where overlaying 100,000 polygons takes minutes.
    """
    shared = np.zeros((len(wanted), group.max() + 1))
    for runs in bands(areas, grid):
        own = group[runs.owner]
        unions = [runs.where(own == index).union() for index in range(shared.shape[1])]
        shared += [[union.pixels_in(unions[index]).sum() for union in unions] for index in wanted]
    return shared * grid.mpp**2


def region_summary(objects: Objects, columns: Columns, region: Region) -> Summary:
    name, area_mm2 = region.name, region.area_um2 / UM2_PER_MM2
    per_mm2 = 1 / area_mm2 if area_mm2 > 0 else np.nan
    summary: Summary = {f"{name} area (mm^2)": area_mm2}
    for index, (layer, rows) in enumerate(objects.layers()):
        held = region.holds[rows]
        covered_mm2 = region.covered_um2[index] / UM2_PER_MM2
        perimeter = np.nansum(columns[PERIMETER][rows][held])
        summary |= {
            f"{layer}: density in {name} (per mm^2)": held.sum() * per_mm2,
            f"{layer}: share of {name} area (%)": 100 * covered_mm2 * per_mm2,
            f"{layer}: perimeter per {name} area (microns per mm^2)": perimeter * per_mm2,
        }
    return summary
