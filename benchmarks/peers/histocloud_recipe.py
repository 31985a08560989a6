"""Print the seconds that Histo-Cloud's recipe needs for a slide, from a few of its tiles.

The recipe is DeepLabV3+ with Xception65 in full precision at half the slide's resolution, on
2000 px tiles at stride 1000 read by large_image. The weights are untrained, which does not change
the time. Start-up, stitching and tracing are left out, which favours the recipe.
"""

import math
import sys
import time

import large_image
import numpy as np
import torch

from histoloop.models.networks import build_network

DOWNSAMPLE, TILE_PX, STRIDE_PX = 2, 2000, 1000


def main(path: str, timed_tiles: int) -> None:
    source = large_image.open(path)
    network = build_network("deeplab", 3).eval()
    side = TILE_PX * DOWNSAMPLE
    seconds = []
    for index in range(timed_tiles):
        started = time.perf_counter()
        pixels, _ = source.getRegion(
            region={"left": index * side, "top": 0, "width": side, "height": side},
            output={"maxWidth": TILE_PX, "maxHeight": TILE_PX},
            format="numpy",
        )
        with torch.inference_mode():
            network(torch.from_numpy(np.ascontiguousarray(pixels[None, ..., :3]))).argmax(1)
        seconds.append(time.perf_counter() - started)
    sides = (source.sizeX, source.sizeY)
    tiles = math.prod(math.ceil((side / DOWNSAMPLE - TILE_PX) / STRIDE_PX) + 1 for side in sides)
    print(tiles * min(seconds))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
