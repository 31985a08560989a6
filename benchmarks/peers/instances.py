"""Time Mask R-CNN and InstanSeg, untrained, on pixels in memory: instances.py PIXELS.npy SEEDS.npy.

Prints seconds per megapixel as JSON. Reading the slide, stitching and tracing are left out.
"""

import contextlib
import json
import sys
import time

import numpy as np
import torch
import torchvision
from instanseg.utils.loss.instanseg_loss import InstanSeg, InstanSeg_Torchscript
from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet

MASK_RCNN_TILE, INSTANSEG_TILE = 1024, 512


def quickest(run, half: bool) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, half):
            run()
        times.append(time.perf_counter() - started)
    return min(times)


def mask_rcnn(image: torch.Tensor) -> dict[str, float]:
    network = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=2, min_size=MASK_RCNN_TILE
    )
    network = network.eval().to(memory_format=torch.channels_last)
    tile = image[:, :MASK_RCNN_TILE, :MASK_RCNN_TILE]
    fresh_mpx = (MASK_RCNN_TILE * 2 / 3) ** 2 / 1e6
    return {
        f"Mask R-CNN, {name}": quickest(lambda: network([tile]), half) / fresh_mpx
        for name, half in (("float32", False), ("bfloat16", True))
    }


def instanseg(image: torch.Tensor, seeds: torch.Tensor) -> dict[str, float]:
    """The defaults of its training script. Untrained, it needs to be told where the cells are."""
    network = InstanSeg_UNet(3, [[2, 2, 1]], layers=np.array([256, 128, 64, 32]), norm="BATCH")
    network = InstanSeg(n_sigma=2, device="cpu").initialize_pixel_classifier(network, MLP_width=5)
    whole = InstanSeg_Torchscript(network.eval())
    network = network.to(memory_format=torch.channels_last)
    tile = image[None, :, :INSTANSEG_TILE, :INSTANSEG_TILE].contiguous()
    seeds = seeds[(seeds < INSTANSEG_TILE).all(1)]
    runs = {
        "InstanSeg": (lambda: whole(tile, precomputed_seeds=seeds), False),
        "InstanSeg's network alone, bfloat16": (lambda: network(tile), True),
    }
    return {name: quickest(*run) / (INSTANSEG_TILE**2 / 1e6) for name, run in runs.items()}


if __name__ == "__main__":
    pixels, centres = (torch.from_numpy(np.load(path)) for path in sys.argv[1:])
    with contextlib.redirect_stdout(sys.stderr):
        image = pixels.permute(2, 0, 1) / 255
        rates = mask_rcnn(image) | instanseg(image, centres)
    print(json.dumps(rates))
