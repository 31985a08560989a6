"""Drawn slides whose right measures are known."""

import json
import math
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from pytest import approx
from shapely import LineString, Point, Polygon, box
from shapely.affinity import rotate, scale

from histoloop.core.errors import InputError
from histoloop.core.geometry import ellipse
from histoloop.core.grid import PixelSize, Window
from histoloop.core.layers import Layer, Shape
from histoloop.measuring import columns, runs
from histoloop.measuring.columns import AREA, NEAREST, NOT_MEASUREMENTS, PERIMETER
from histoloop.measuring.settings import Settings
from histoloop.measuring.slide import measure_slide
from histoloop.measuring.stains import VECTORS
from histoloop.slides.opening import open_slide
from histoloop.slides.pyramid_writer import write_pyramid
from histoloop.slides.slide import Level, Slide
from histoloop.slides.synthetic import draw_biopsy
from support import BLUE, GLASS, PINK, RED, disc, paint

NUCLEI_AREA, PAS_AREA, LUMEN_AREA = (
    f"{name} area (microns^2)" for name in ("nuclei", "PAS+", "lumen")
)


def slide_of(pixels, mpp=(0.5, 0.5)):
    """A slide without JPEG's errors."""
    extent = Window(0, 0, pixels.shape[1], pixels.shape[0])
    level = Level(extent, (1, 1), lambda window: pixels[window.slices(extent)])
    return Slide("drawn", PixelSize(*mpp), [level])


def measure(slide, layers, threads=1, **settings):
    drawn = [
        Layer(name, tuple(Shape(each, id=f"{name} {n}") for n, each in enumerate(geometries)))
        for name, geometries in layers.items()
    ]
    return measure_slide(slide, drawn, Settings(**settings), threads=threads)


def row_of(slide, geometry, **settings):
    return measure(slide, {"thing": [geometry]}, **settings).objects.iloc[0]


def numbers(summary):
    return {key: value for key, value in summary.items() if value is not None}


def dyed(**amounts):
    """The colour of these optical densities on GLASS, by Beer and Lambert."""
    units = {dye: np.divide(vector, np.linalg.norm(vector)) for dye, vector in VECTORS.items()}
    return np.rint(GLASS * 10 ** -sum(units[dye] * amount for dye, amount in amounts.items()))


def scaled(geometries, x, y):
    return [scale(each, x, y, origin=(0, 0)) for each in geometries]


PLAIN = slide_of(paint(1024, 1024))
TISSUE, TUFT, LUMEN, MATRIX = (
    box(40, 40, 600, 600),
    disc(300, 300, 200),
    disc(300, 380, 60),
    box(200, 180, 400, 240),
)
NUCLEI = [disc(x, y, 7) for x in range(170, 450, 40) for y in (270, 300)]


def glomerulus(zoom=1):
    cytoplasm = dyed(hematoxylin=0.08, PAS=0.12)
    areas = [TISSUE, LUMEN, MATRIX, *NUCLEI]
    colours = [cytoplasm, GLASS, dyed(hematoxylin=0.08, PAS=0.6)]
    colours += [dyed(hematoxylin=0.7, PAS=0.12)] * len(NUCLEI)
    return paint(
        640 * zoom, 640 * zoom, zip(scaled(areas, zoom, zoom), colours, strict=True), GLASS
    )


@pytest.fixture(scope="module")
def biopsy():
    pixels, layers = draw_biopsy(0, 900, 800)
    return slide_of(pixels, (1, 1)), {
        layer.name: [shape.geometry for shape in layer.shapes] for layer in layers
    }


@pytest.mark.parametrize("x, y", [(0.5, 0.5), (0.25, 0.25), (0.25, 0.6)])
def test_a_rectangle_with_a_hole_gives_its_sizes_and_colours(x, y):
    hole = box(70, 30, 90, 50)
    outline, hole, left = scaled(
        [box(20, 20, 120, 60) - hole, hole, box(0, 0, 60, 99)], 1 / x, 1 / y
    )
    slide = slide_of(paint(600, 400, [(left, RED), (hole, (0, 0, 0))], BLUE), (x, y))

    row = row_of(slide, outline)

    assert row[[AREA, PERIMETER, "convex area (microns^2)"]].tolist() == approx([3600, 360, 4000])
    assert row[["aspect ratio", "extent", "solidity"]].tolist() == approx([2.5, 0.9, 0.9])
    assert row[list(columns.BOX)].tolist() == approx([20 / x, 20 / y, 120 / x, 60 / y])
    assert row[list(columns.CENTROID)].tolist() == approx([(70 - 10 / 9) / x, 40 / y])
    # 4/9 of it is red. Only pixels that are not square need interpolating.
    tolerance = 1e-9 if x == y else 0.01
    assert row["red channel average"] == approx(40 + 160 * 4 / 9, rel=tolerance)
    assert row["blue channel std"] == approx(160 * math.sqrt(20) / 9, rel=tolerance)
    assert row["green channel std"] < (1e-6 if x == y else 8)


@pytest.mark.parametrize("turn", [1, -1], ids=["clockwise", "anticlockwise"])
def test_an_ellipse_far_from_the_origin_gives_its_axes_on_pixels_that_are_not_square(turn):
    (drawn,) = scaled([ellipse((4e5, 3e5), 10, 6, math.radians(30))], 4, 2)

    row = row_of(slide_of(paint(64, 64), (0.25, 0.5)), Polygon(drawn.exterior.coords[::turn]))

    wanted = {
        "major axis (microns)": 10,
        "minor axis (microns)": 6,
        "eccentricity": 0.8,
        "orientation (degrees)": 30,
        "equivalent diameter (microns)": math.sqrt(60),
        "circularity": 4 * math.pi**2 * 15 / 25.527**2,
    }
    assert row[list(wanted)].to_dict() == approx(wanted, rel=1e-3)


@pytest.mark.parametrize(
    "stain, first, second",
    [
        ("PAS", "hematoxylin", "PAS"),
        ("H&E", "hematoxylin", "eosin"),
        ("H-DAB", "hematoxylin", "DAB"),
        ("trichrome", "fuchsin", "collagen"),
    ],
)
def test_known_amounts_of_dye_are_recovered(stain, first, second):
    areas = [(box(50, 50, 250, 250), dyed(**{first: 0.2, second: 0.5}))]
    areas += [(box(150, 50, 250, 250), dyed(**{first: 0.2, second: 0.05}))]

    row = row_of(slide_of(paint(300, 300, areas, GLASS)), box(100, 100, 200, 200), stain=stain)

    amounts = [f"{dye} {what} (OD)" for dye in (first, second) for what in ("average", "std")]
    assert row[amounts].tolist() == approx([0.2, 0, 0.275, 0.225], abs=0.005)
    assert row[f"{second}+ area (microns^2)"] == approx(1250, rel=0.025)
    assert pd.isna(row[PAS_AREA]) == (stain != "PAS")
    assert pd.isna(row["nuclei count"]) == (stain == "trichrome")


def test_drawn_nuclei_matrix_and_lumen_give_their_areas():
    row = row_of(slide_of(glomerulus()), TUFT)

    assert row["nuclei count"] == len(NUCLEI)
    assert row[NUCLEI_AREA] == approx(len(NUCLEI) * NUCLEI[0].area / 4, rel=0.1)
    assert row[PAS_AREA] == approx(MATRIX.area / 4, rel=0.02)
    assert row[LUMEN_AREA] == approx(LUMEN.area / 4, rel=0.01)
    assert row["lumen share (%)"] == approx(9, rel=0.01)


def test_an_object_without_nuclei_or_pas_has_none_and_a_threshold_can_be_set():
    slide, cytoplasm = slide_of(glomerulus()), box(60, 60, 140, 140)

    assert row_of(slide, cytoplasm)[[NUCLEI_AREA, PAS_AREA, LUMEN_AREA]].tolist() == [0, 0, 0]
    assert row_of(slide, cytoplasm, positive_od=0.1)[PAS_AREA] == approx(1600)


@pytest.mark.parametrize("glass, beside", [(230, 230), (230, 255), (255, 255)])
def test_the_glass_is_found_beside_unscanned_white(glass, beside):
    areas = [(box(0, 0, 500, 640), (glass,) * 3), (box(150, 150, 450, 500), PINK)]

    summary = measure(slide_of(paint(640, 640, areas, (beside,) * 3)), {}).summary

    assert summary["glass brightness"] == approx(glass, abs=0.5)


def test_scans_at_20x_and_40x_agree_within_two_percent(tmp_path):
    fine = cv2.GaussianBlur(glomerulus(zoom=2), (0, 0), 1.5)
    results = []
    for zoom in (1, 2):
        pixels = cv2.resize(fine, None, fx=zoom / 2, fy=zoom / 2, interpolation=cv2.INTER_AREA)
        write_pyramid(path := tmp_path / f"{zoom}.tif", pixels, mpp=0.504 / zoom)
        layers = {"tuft": scaled([TUFT], zoom, zoom), "cell": scaled(NUCLEI, zoom, zoom)}
        results.append(measure(open_slide(path), layers))

    tufts = [each.objects.drop(columns=list(NOT_MEASUREMENTS)).iloc[0].dropna() for each in results]
    # JPEG keeps colour at half the resolution, which changes its spread a little more.
    for name, value in tufts[0].items():
        assert value == approx(tufts[1][name], rel=0.04 if "std" in name else 0.02, abs=1e-6), name
    assert tufts[0][[NUCLEI_AREA, PAS_AREA, LUMEN_AREA]].min() > 400
    keys = [key for key in results[0].summary if "tissue" in key or "neighbour" in key]
    first, second = (numbers({key: each.summary[key] for key in keys}) for each in results)
    assert first == approx(second, rel=0.02, abs=1e-6)


ODD = {
    "point": Point(30, 30),
    "line": LineString([(0, 0), (60, 80)]),
    "empty": Polygon(),
    "nothing": shapely.GeometryCollection(),
    "speck": box(10.1, 10.1, 10.3, 10.3),
    "over the edge": box(-50, 100, 50, 200),
    "beyond": box(5000, 5000, 5100, 5100),
    "vast": box(-1e9, -1e9, 1e9, 1e9),
    "two parts": box(0, 0, 10, 10) | box(900, 900, 910, 910),
    "mixed": shapely.GeometryCollection([box(0, 0, 20, 20), box(10, 0, 30, 20), Point(99, 99)]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("around", ["", "PAS", "other"])
def test_every_shape_gets_its_row(around):
    measured = measure(
        PLAIN, {"odd": ODD.values(), "other": ODD.values()}, around=around, positive_od=0.05
    )

    table = measured.objects[: len(ODD)].set_axis(list(ODD))
    assert measured.objects["element id"].tolist() == [
        f"{layer} {n}" for layer in ("odd", "other") for n in range(len(ODD))
    ]
    areas = [np.nan] * 4 + [0.01, 2500, 2500, 1e18, 50, 150]
    assert table[AREA].tolist() == approx(areas, nan_ok=True)
    assert table["red channel average"].dropna().to_dict() == dict.fromkeys(
        ["over the edge", "vast", "two parts", "mixed"], PINK[0]
    )
    assert table["line length (microns)"].dropna().to_dict() == {"line": 50}
    assert table.loc["point", list(columns.CENTROID)].tolist() == [30, 30]
    assert table.loc[["over the edge", "beyond"], "share on slide (%)"].tolist() == [50, 0]
    assert table.loc["over the edge", PAS_AREA] == 1250
    assert not np.isinf(table.select_dtypes("number")).any(axis=None)
    json.dumps(measured.summary, allow_nan=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "slide", [PLAIN, slide_of(paint(3, 2, ground=GLASS))], ids=["pink", "glass"]
)
@pytest.mark.parametrize("stain", ["PAS", "trichrome"])
def test_empty_layers_and_no_layers_give_the_same_columns(slide, stain):
    full, empty, none = (
        measure(slide, layers, stain=stain) for layers in ({"a": [TUFT]}, {"a": []}, {})
    )

    assert list(full.objects)[:17] == ["layer", "element id", *columns.HISTO_CLOUD]
    assert list(full.objects.select_dtypes(exclude="number")) == list(columns.IDENTIFIERS)
    assert set(columns.POSITIONS) < set(full.objects)
    pd.testing.assert_frame_equal(empty.objects, full.objects[:0])
    pd.testing.assert_frame_equal(none.objects, empty.objects.drop(columns="count of a inside"))
    assert list(empty.summary) == list(full.summary)
    assert (empty.summary["a: count"], empty.summary[f"a: median {AREA}"]) == (0, None)


def test_tiling_threads_and_other_objects_change_no_value(biopsy, monkeypatch):
    slide, layers = biopsy
    layers = {"cortex": [disc(450, 400, 420) - disc(300, 300, 40)], **layers}
    whole = measure(slide, layers, around="PAS")
    alone = row_of(slide, layers["glomerulus"][0])
    monkeypatch.setattr(runs, "_TILE_PX", 61)

    tiled = measure(slide, layers, threads=2, around="PAS")

    pd.testing.assert_frame_equal(tiled.objects, whole.objects, rtol=1e-6)
    assert numbers(tiled.summary) == approx(numbers(whole.summary), rel=1e-6)
    own = ["red channel std", "PAS average (OD)", "nuclei count", NUCLEI_AREA, PAS_AREA, LUMEN_AREA]
    assert alone[own].tolist() == approx(whole.objects.loc[1, own].tolist())
    assert alone[own].min() > 0


def test_a_huge_object_takes_no_more_memory_than_a_smaller_one_and_is_read_once():
    def peak_and_reads(side):
        def read(window):
            reads.append(window.width * window.height)
            return np.full((window.height, window.width, 3), PINK, np.uint8)

        reads, extent = [], Window(0, 0, 4096, 4096)
        overview = replace(PLAIN.levels[0], extent=extent.shrunk(16), downsample=(16, 16))
        slide = replace(PLAIN, levels=[Level(extent, (1, 1), read), overview])
        tracemalloc.start()
        measure(slide, {"cortex": [box(0, 0, side, side)], "same": [box(0, 0, side, side)]})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, sum(reads)

    (small, _), (large, read) = peak_and_reads(1536), peak_and_reads(4096)

    assert large < 1.2 * small
    assert 1 < read / 4096**2 < 1.5


def test_objects_are_counted_in_the_smallest_of_each_layer_that_holds_them():
    ring = disc(800, 800, 50) - disc(800, 800, 30)
    layers = {
        "cortex": [box(0, 0, 600, 600)],
        "glomerulus": [disc(200, 200, 150), disc(300, 200, 100), disc(800, 800, 20), ring],
        "nucleus": [disc(100, 200, 5), disc(300, 200, 5), Point(310, 210), disc(550, 550, 5)],
        "cuff": [disc(800, 800, 60) - disc(800, 800, 25)],
    }

    table = measure(PLAIN, layers).objects.set_index("element id")

    assert table["within element id"].dropna().to_dict() == {
        "glomerulus 0": "cortex 0",
        "glomerulus 1": "cortex 0",
        "glomerulus 3": "cuff 0",
        "nucleus 0": "glomerulus 0",
        "nucleus 1": "glomerulus 1",
        "nucleus 2": "glomerulus 1",
        "nucleus 3": "cortex 0",
    }
    assert table.loc["nucleus 3", "within layer"] == "cortex"
    assert table["count of nucleus inside"].dropna().tolist() == [4, 1, 2, 0, 0, 0]
    assert table["count of cortex inside"].sum() == 0


def test_neighbours_match_all_pairs():
    places = np.random.default_rng(0).uniform(0, 1000, (200, 2))
    slide = slide_of(paint(64, 64), (0.25, 0.5))

    measured = measure(slide, {"cell": shapely.points(places), "lone": [Point(5, 5)]})

    distances = np.linalg.norm((places[:, None] - places) * (0.25, 0.5), axis=2)
    np.fill_diagonal(distances, np.inf)
    nearest, counts = distances.min(axis=1), (distances <= 100).sum(axis=1)
    near = "count of neighbours within 100 microns"
    assert measured.objects[NEAREST].tolist() == approx([*nearest, np.nan], nan_ok=True)
    assert measured.objects[near].tolist() == [*counts, 0]
    wanted = {
        f"cell: mean {NEAREST}": nearest.mean(),
        "cell: variance of nearest neighbour distance (microns^2)": nearest.var(ddof=1),
        f"cell: mean {near}": counts.mean(),
        f"cell: variance of {near}": counts.var(ddof=1),
        f"cell: upper quartile {NEAREST}": np.percentile(nearest, 75),
        f"lone: mean {NEAREST}": None,
    }
    assert {key: measured.summary[key] for key in wanted} == approx(wanted)


def test_shares_and_densities_count_overlaps_once_and_keep_to_their_region():
    layers = {
        "Cortex": [box(0, 0, 400, 1000), box(200, 0, 500, 1000)],
        "IFTA": [box(0, 0, 200, 200), box(100, 0, 300, 200), box(450, 800, 650, 1000)],
    }

    summary = measure(PLAIN, layers).summary

    wanted = {
        "tissue area (mm^2)": 0.512**2,
        "Cortex layer area (mm^2)": 0.125,
        "IFTA: count": 3,
        "IFTA: total area (microns^2)": 30_000,
        "IFTA: share of tissue area (%)": 100 * 25_000 / 512**2,
        "IFTA: share of Cortex layer area (%)": 14,
        "IFTA: density in tissue (per mm^2)": 3 / 0.512**2,
        "IFTA: density in Cortex layer (per mm^2)": 2 / 0.125,
        "IFTA: perimeter per tissue area (microns per mm^2)": 1200 / 0.512**2,
    }
    assert {key: summary[key] for key in wanted} == approx(wanted)


@pytest.mark.parametrize("twice", [False, True], ids=["outlined once", "in both layers"])
def test_percent_sclerotic_is_a_share_of_all_glomeruli(twice):
    scar, open_ones = disc(900, 900, 40), [disc(x, 100, 50) for x in (100, 300, 500)]
    layers = {
        "non_sclerotic glomeruli": open_ones + [scar] * twice,
        "Sclerotic": [scar],
        "glomerular tuft": [disc(100, 100, 30)],
        "arteriosclerosis": [disc(500, 500, 30)],
    }

    summary = measure(PLAIN, layers).summary

    assert summary["Sclerotic: share of non_sclerotic glomeruli + Sclerotic count (%)"] == 25


def test_other_layers_can_be_counted_together():
    layers = {"b": NUCLEI[:1], "a": NUCLEI[1:5], "c": NUCLEI[5:]}

    summary = measure(PLAIN, layers, counted_together=("b", "a")).summary

    assert summary["b: share of a + b count (%)"] == 20


@pytest.mark.parametrize("target", ["collagen", "fibrosis"])
def test_the_area_around_cells_matches_an_overlay(target):
    fibres = rotate(box(200, 50, 330, 600), 10)
    cells = [disc(200, 300, 30), disc(230, 350, 20), disc(500, 300, 20), Point(270, 150)]
    painted = [(TISSUE, dyed(fuchsin=0.4)), (fibres, dyed(collagen=0.4))]
    slide, layers = slide_of(paint(640, 640, painted, GLASS)), {"cell": cells, "fibrosis": [fibres]}

    measured = measure(slide, layers, stain="trichrome", around=target * (target != "collagen"))

    rings = [cell.buffer(20) - cell for cell in cells]
    each = [(ring & fibres).area / 4 for ring in rings]
    total = (shapely.union_all(rings) & fibres - shapely.union_all(cells)).area / 4
    table, summary = measured.objects[:4], measured.summary
    assert table[f"{target} around (microns^2)"].tolist() == approx(each, rel=0.02)
    assert table[f"{target} share around (%)"].tolist()[2:] == [0, 100]
    assert summary[f"cell: total {target} around (microns^2)"] == approx(total, rel=0.02)
    assert summary[f"cell: {target} around per tissue area (%)"] == approx(
        total / summary["tissue area (mm^2)"] / 1e4, rel=0.02
    )


def test_a_layer_that_the_slide_lacks_warns_and_leaves_its_values_empty(caplog):
    named = {"reference_layer": "cuff", "around": "cuff", "counted_together": ("a", "cuff")}
    complete = measure(PLAIN, {"a": [TUFT], "cuff": [TISSUE]}, **named).summary
    assert not caplog.text

    measured = measure(PLAIN, {"a": [TUFT]}, **named)

    needing = {key: value for key, value in measured.summary.items() if "cuff" in key}
    assert len(needing) > 8 and set(needing.values()) == {None}
    assert None not in [complete[key] for key in needing]
    assert measured.objects["cuff around (microns^2)"].isna().all()
    assert "No layer is called 'cuff'" in caplog.text


@pytest.mark.parametrize(
    "bad",
    [{"stain": "silver"}, {"around_um": 0}, {"neighbourhood_um": -1}, {"positive_od": np.nan}],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad)).replace("_", "-")):
        Settings(**bad)


def test_only_the_extended_set_needs_histomicstk(monkeypatch):
    script = "import sys, histoloop.measuring.slide; sys.exit('histomicstk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    for name in ("histomicstk", "histomicstk.features"):
        monkeypatch.setitem(sys.modules, name, None)

    assert row_of(PLAIN, TUFT)[AREA] > 0
    with pytest.raises(InputError, match="need HistomicsTK"):
        row_of(PLAIN, TUFT, extended=True)
