"""Histoloop's standard columns from HistomicsTK: histomicstk_features.py SLIDE TILES.

It gets our readers and scale, and is spared the tissue map, the calibration, the relations, the
summary and the table. It measures that many tiles, and prints the seconds that the rest would take.
"""

import sys
import time
import warnings
from pathlib import Path

import cv2
import histomicstk as htk
import numpy as np
import shapely
from skimage.measure import regionprops

from histoloop.core.geometry import polygons_of
from histoloop.core.grid import Window
from histoloop.formats.annotations import read_layers
from histoloop.measuring.pixel_runs import working_grid
from histoloop.measuring.stains import VECTORS
from histoloop.slides.opening import open_slide

TILE_PX = 1024


def measure(slide, areas) -> float:
    """Objects that are read as one image. Gives the seconds spent on finding nuclei."""
    grid = working_grid(slide)
    areas = shapely.transform(areas, lambda xy: xy / grid.span)
    window = Window.around(*shapely.total_bounds(areas)).within(grid.extent)
    labels = np.zeros((window.height, window.width), np.int32)
    for number, area in enumerate(areas, 1):
        rings = shapely.get_rings(polygons_of(area))
        corners = [(shapely.get_coordinates(ring) - window[:2]).astype(int) for ring in rings]
        cv2.fillPoly(labels, corners, number)
    return _columns(slide.read(window, grid.mpp), labels, grid.mpp)


def _columns(pixels, labels, mpp) -> float:
    matrix = np.array([VECTORS["hematoxylin"], VECTORS["eosin"], (0, 0, 0)]).T
    stains = htk.preprocessing.color_deconvolution.color_deconvolution(pixels, matrix).Stains
    regions, wanted = regionprops(labels), ["Intensity.Mean", "Intensity.Std"]
    htk.features.compute_morphometry_features(labels, regions)
    for plane in (*cv2.split(pixels), *cv2.split(stains)[:2]):
        htk.features.compute_intensity_features(labels, plane, rprops=regions, feature_list=wanted)
    for mask in (stains[..., 1] < 150, pixels.min(axis=2) > 210):
        np.bincount(labels[mask])
    started = time.perf_counter()
    # NucleiDetection's default sizes, which are for 20x.
    first, scale = stains[..., 0], 0.5 / mpp
    threshold, _ = cv2.threshold(first, 0, 1, cv2.THRESH_OTSU)
    nuclei = htk.segmentation.nuclear.detect_nuclei_kofahi(
        first.astype(float), first < threshold, 6 * scale, 20 * scale, 80 * scale**2, 10 * scale
    )
    np.bincount(labels[nuclei > 0])
    return time.perf_counter() - started


def main(path: Path, count: int) -> None:
    # HistomicsTK warns of small objects, whatever the filter, and printing would slow it.
    warnings.showwarning = lambda *_: None
    slide, tiles = open_slide(path), {}
    for layer in read_layers(path.with_suffix(".xml")):
        for area in (shape.geometry for shape in layer.shapes if shape.geometry.area):
            tiles.setdefault(tuple(at // TILE_PX for at in area.bounds[:2]), []).append(area)
    chosen, left = list(tiles.values())[:count], list(tiles.values())[count:]
    # The first tile also pays for HistomicsTK's own imports, so it does not set the rate.
    measure(slide, chosen.pop(0))
    started = time.perf_counter()
    for areas in chosen:
        measure(slide, areas)
    each = (time.perf_counter() - started) / max(1, sum(map(len, chosen)))
    print(each * sum(map(len, left)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
