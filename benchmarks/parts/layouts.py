"""Time the reading of each slide layout.

Each layout holds the same real tissue at 0.25 µm/px and is opened and read whole, in windows of
1,280 px. Figures are level-0 Mpx per second of processor time, on one thread.
"Decoder alone" is the library's call on chunks in memory, at the reduction that the scale allows.
"""

import importlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import large_image
import numpy as np
import pydicom
import simplejpeg
import tifffile

from big_slide import BLOCK_PX, MPP, tissue_blocks
from histoloop.core.grid import Window
from histoloop.slides.jpeg2000 import reduced_stream
from histoloop.slides.opening import open_slide
from multifile import write_dicom
from parts.bench import Bench
from parts.tables import ratio

WINDOW_PX = 1280
TILES = {"tile": (256, 256)}
JPEG = {"compression": "jpeg", "compressionargs": {"level": 80}}
# About as many bytes a pixel as the tissue of Aperio's files at quality 70.
JPEG2000 = {"compression": 33005, "compressionargs": {"level": 36, "reversible": False}}
APERIO = f"Aperio Image Library v12\n|AppMag = 40|MPP = {MPP}"


class Row(NamedTuple):
    layout: str
    ours: float
    get_region: float
    decoder: float


def tissue(data: Path, width: int, height: int) -> np.ndarray:
    down, across = -(-height // BLOCK_PX), -(-width // BLOCK_PX)
    blocks = tissue_blocks(data / "kidney/train", 8)
    rows = [[blocks[(y * across + x) % len(blocks)] for x in range(across)] for y in range(down)]
    return np.ascontiguousarray(np.vstack([np.hstack(row) for row in rows])[:height, :width])


def write_tiff(path: Path, pixels: np.ndarray, factors=(1,), **options) -> list[Path]:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in factors:
            level = cv2.resize(
                pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA
            )
            tiff.write(
                level,
                resolution=(1e4 / (MPP * factor),) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(factor > 1 and path.suffix != ".svs"),
                metadata=None,
                **options,
            )
    return [path]


def layouts(work: Path, pixels: np.ndarray):
    """Yield a name, the files, the scale to read, and the level and reduction that it takes."""

    def tiff(name, *factors, **options):
        return write_tiff(work / name, pixels, factors or (1,), **options)

    pyramid = tiff("pyramid.tif", 1, 4, 16, **TILES, **JPEG)
    yield "JPEG pyramid", pyramid, 0.5, 0, 2
    yield "JPEG pyramid, at 1.3 µm/px", pyramid, 1.3, 1, 1
    yield "JPEG pyramid, at 0.7 µm/px", pyramid, 0.7, 0, 2
    single = tiff("single.tif", **TILES, **JPEG)
    yield "JPEG, one level, at 2 µm/px", single, 2, 0, 8
    yield "JPEG, one level, overview at 8 µm/px", single, 8, 0, 8
    aperio = tiff("aperio.svs", 1, 4, **TILES, **JPEG2000, description=APERIO)
    yield "JPEG 2000", aperio, 0.5, 0, 2
    yield "JPEG 2000, at 0.25 µm/px", aperio, 0.25, 0, 1
    dicom = write_dicom(work / "dicom", "slide", pixels, MPP)
    yield "DICOM", dicom, 0.5, 1, 1
    yield "DICOM, at 0.25 µm/px", dicom, 0.25, 0, 1
    deflate = {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": True}
    yield "Deflate tiles", tiff("deflate.tif", **TILES, **deflate), 0.5, 0, 1
    yield "JPEG strips", tiff("jpeg-strips.tif", rowsperstrip=16, **JPEG), 0.5, 0, 2
    lzw = tiff("lzw-strips.tif", rowsperstrip=8, compression="lzw", predictor=True)
    yield "LZW strips", lzw, 0.5, 0, 1


def decoder_alone(files: list[Path], level: int, shrink: int) -> Callable[[], None]:
    if files[0].suffix == ".dcm":
        tags = pydicom.dcmread(files[level])
        frames = pydicom.encaps.generate_frames(
            tags.PixelData, number_of_frames=tags.NumberOfFrames
        )
        chunks, (height, width), compression = list(frames), (tags.Rows, tags.Columns), 7
    else:
        with tifffile.TiffFile(files[0]) as tiff:
            page = tiff.pages[level]
            segments = tiff.filehandle.read_segments(page.dataoffsets, page.databytecounts)
            chunks = [chunk for chunk, _ in segments]
            (height, width), compression = page.chunks[:2], page.compression
    if compression == 7:
        size = {"min_height": height // shrink, "min_width": width // shrink}
        decode = partial(simplejpeg.decode_jpeg, **size)
    elif compression == JPEG2000["compression"]:
        chunks = [reduced_stream(chunk, shrink)[0] for chunk in chunks]
        decode = imagecodecs.jpeg2k_decode
    else:
        unpack = imagecodecs.lzw_decode if compression == 5 else imagecodecs.deflate_decode
        buffer = np.empty((height, width, 3), np.uint8)

        def decode(chunk):
            unpack(chunk, out=buffer.reshape(-1))
            imagecodecs.delta_decode(buffer, axis=1, out=buffer)

    def run():
        for chunk in chunks:
            decode(chunk)

    return run


def windows_of(extent: Window, mpp: float) -> list[Window]:
    extent = extent.scaled(MPP / mpp, MPP / mpp)
    return [window.within(extent) for window in extent.tiles(WINDOW_PX, WINDOW_PX)]


def ours(path: Path, mpp: float) -> None:
    """A slide that is opened anew has nothing in the cache."""
    slide = open_slide(path)
    for window in windows_of(slide.extent(), mpp):
        slide.read(window, mpp)


def get_region(path: Path, mpp: float) -> None:
    large_image.cache_util.cachesClear()
    source = large_image.open(str(path), style={"icc": False})
    extent = Window(0, 0, source.sizeX, source.sizeY)
    for window in windows_of(extent, mpp):
        region = window.scaled(mpp / MPP, mpp / MPP).within(extent)
        output = {"maxWidth": window.width, "maxHeight": window.height}
        source.getRegion(region=region._asdict(), output=output, format="numpy")


def seconds(run: Callable[[], None]) -> float:
    """The best of two to nine runs: as many as take half a second."""
    taken = []
    while len(taken) < 2 or (len(taken) < 9 and sum(taken) < 0.5):
        started = time.process_time()
        run()
        taken.append(time.process_time() - started)
    return min(taken)


def measure(data: Path, work: Path, width: int = 10_240, height: int = 2560) -> list[Row]:
    """Build each layout in `work`, at this size in level-0 pixels, and time it."""
    threads, rows = cv2.getNumThreads(), []
    cv2.setNumThreads(1)
    large_image.config.setConfig("cache_backend", "python")
    # So that no run pays for an import.
    for module in ("zarr", "wsidicom"):
        importlib.import_module(module)
    large_image.tilesource.loadTileSources()
    for name, files, mpp, level, shrink in layouts(work, tissue(data, width, height)):
        ways = (
            partial(ours, files[0], mpp),
            partial(get_region, files[0], mpp),
            decoder_alone(files, level, shrink),
        )
        rows.append(Row(name, *(width * height / 1e6 / seconds(way) for way in ways)))
    cv2.setNumThreads(threads)
    return rows


def rows(bench: Bench):
    for layout, own, peer, decoder in measure(bench.data, bench.scratch()):
        yield {
            "Layout": layout,
            "Histoloop": f"{own:,.0f}",
            "`getRegion`": f"{peer:,.0f}",
            "Ratio": ratio(own / peer),
            "Decoder alone": f"{decoder:,.0f}",
            "Share": f"{own / decoder:.0%}",
        }
