"""Build a slide of any size at 0.25 µm/px by laying blocks of real kidney tissue side by side."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import shapely
import simplejpeg
import tifffile

from histoloop.core.grid import Window
from histoloop.formats.annotations import read_layers
from histoloop.outlines.rasterise import Stencil
from histoloop.slides.opening import open_slide

MPP = 0.25
BLOCK_PX = 2048
TILE_PX = 256


def tissue_blocks(folder: Path, count: int = 48) -> list[np.ndarray]:
    """The most solid blocks around glomeruli, enlarged to 0.25 µm/px."""
    candidates = []
    for path in sorted(folder.glob("*.tif")):
        slide = open_slide(path)
        for shape in read_layers(path.with_suffix(".xml"))[0].shapes:
            x, y = (
                round(v * slide.pixel_size.mean / MPP) for v in shape.geometry.centroid.coords[0]
            )
            window = Window(x, y, x, y).grown(BLOCK_PX // 2)
            glass = (slide.read(window.scaled(1 / 32, 1 / 32), MPP * 32)[..., 1] > 215).mean()
            candidates.append((glass, slide, window))
    candidates.sort(key=lambda candidate: candidate[0])
    generator = np.random.default_rng(0)
    # Enlarged tissue is too smooth; grain gives the decoder as many bytes as a real scan does.
    grain = generator.normal(0, 4, (BLOCK_PX, BLOCK_PX, 1)).astype(np.float32)
    return [
        (slide.read(window, MPP) + grain).clip(0, 255).astype(np.uint8)
        for _, slide, window in candidates[:count]
    ]


def _glass(random: np.random.Generator) -> np.ndarray:
    """Off-white, with a camera's noise and the faint stripes of a line scanner."""
    stripes = np.sin(np.linspace(0, 2 * np.pi, BLOCK_PX))[None, :, None]
    noise = random.normal(0, 2, (BLOCK_PX, BLOCK_PX, 3))
    return np.rint(np.add((241, 240, 243), stripes) + noise).astype(np.uint8)


def write_slide(
    path: Path,
    blocks: list[np.ndarray],
    blocks_a_side: int,
    *,
    seed: int = 1,
    tissue: shapely.Geometry | None = None,
) -> None:
    """Write levels 1, 4 and 16, as Aperio scanners do. `blocks_a_side` is even.

    With `tissue`, an area in level-0 pixels, the rest of the slide is glass.
    """
    random = np.random.default_rng(seed)
    layout = random.integers(len(blocks), size=(blocks_a_side, blocks_a_side))
    if tissue is not None:
        blocks, stencil = [*blocks, _glass(random)], Stencil([tissue])
        shapely.prepare(tissue)

    @cache
    def shrunk(index: int, factor: int) -> np.ndarray:
        side = BLOCK_PX // factor
        return cv2.resize(blocks[index], (side, side), interpolation=cv2.INTER_AREA)

    def pixels(indices: tuple[tuple[int, ...], ...], factor: int, x: int, y: int) -> np.ndarray:
        rows = [
            np.hstack([shrunk(index, factor)[y : y + TILE_PX, x : x + TILE_PX] for index in row])
            for row in indices
        ]
        return np.vstack(rows)

    @cache
    def encoded(*place) -> bytes:
        return _jpeg(pixels(*place))

    def tile_at(tile: Window, factor: int) -> bytes:
        side = BLOCK_PX // factor
        reach = max(1, TILE_PX // side)
        (row, y), (column, x) = divmod(tile.top, side), divmod(tile.left, side)
        own = tuple(map(tuple, layout[row : row + reach, column : column + reach])), factor, x, y
        if tissue is None or tissue.covers(square := shapely.box(*tile.scaled(factor, factor))):
            return encoded(*own)
        glass = ((-1,) * reach,) * reach, factor, x, y
        if not tissue.intersects(square):
            return encoded(*glass)
        is_tissue = stencil.on_grid(tile, (factor, factor))[..., None]
        return _jpeg(np.where(is_tissue, pixels(*own), pixels(*glass)))

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in (1, 4, 16):
            side = blocks_a_side * BLOCK_PX // factor
            tiff.write(
                (tile_at(own, factor) for own in Window(0, 0, side, side).tiles(TILE_PX, TILE_PX)),
                shape=(side, side, 3),
                dtype="uint8",
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                resolution=(1e4 / (MPP * factor),) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(factor > 1),
                metadata=None,
            )


def _jpeg(tile: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(tile, quality=80, colorsubsampling="420")
