"""Measuring real nuclei, on a slide that repeats four images."""

from pathlib import Path

import numpy as np
import shapely

from big_slide import BLOCK_PX, write_slide
from features import layer, moved, real_block
from histoloop.core.grid import Window
from histoloop.formats.annotations import read_layers, write_layers
from histoloop.formats.context import Context
from histoloop.measuring.pixel_runs import working_grid
from histoloop.slides.opening import open_slide
from parts import ceilings
from parts.bench import Bench
from parts.interfaces import Job, Other, some_slides

_PEER_TILES = 5


def rows(bench: Bench):
    for folder in (some_slides(bench, "nuclei/train", 1), _tiled(bench, bench.size(4, 2))):
        (slide,) = folder.glob("*.tif")
        (nuclei,) = (own.shapes for own in read_layers(slide.with_suffix(".xml")))
        areas = shapely.GeometryCollection([shape.geometry for shape in nuclei])
        decoding = ceilings.decoding(slide, areas, working_grid(open_slide(slide)).mpp)
        parsing = ceilings.parsing(bench, slide.with_suffix(".xml"))
        ceiling = Other("parsing and decoding", parsing.seconds + decoding)
        job = Job(
            "features", "ExtractFeaturesFromAnnotations", folder, {"stain": "H&E"}, "a.parquet"
        )
        yield job.row(bench, f"{len(nuclei):,} nuclei", _histomicstk(bench, slide), ceiling)


def _histomicstk(bench: Bench, slide: Path) -> Other:
    run = bench.peer("histomicstk", "histomicstk_features", slide, _PEER_TILES)
    rest = run and float(run.output)
    return Other("HistomicsTK" + ", estimated" * bool(rest), run and run.seconds + rest)


def _tiled(bench: Bench, blocks: int) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir()
        block, nuclei = real_block(bench.data / "nuclei/train")
        write_slide(folder / "slide.tif", [block], blocks)
        places = Window(0, 0, blocks * BLOCK_PX, blocks * BLOCK_PX).tiles(BLOCK_PX, BLOCK_PX)
        every = np.concatenate([moved(nuclei, place.left, place.top) for place in places])
        every = shapely.transform(every, lambda xy: xy.round(2))
        write_layers(folder / "slide.xml", [layer("nucleus", every)], "aperio", Context())

    return bench.kept(f"nuclei-{blocks}", make)
