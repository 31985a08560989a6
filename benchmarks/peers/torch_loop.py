"""The training that a user writes first: torch_loop.py SLIDES MODEL STEPS OUTPUT.

A DataLoader cuts patches around outlines with large_image's getRegion. The network, scale, patch
and batch are the model's, in bfloat16. It holds nothing out, scores nothing and exports nothing.
"""

import os
import sys
from pathlib import Path

import cv2
import large_image
import numpy as np
import torch
from plain_formats import read_aperio

from histoloop import Recipe, read_model
from histoloop.models.weights import pretrained_network

BATCH = 8


class Patches(torch.utils.data.Dataset):
    def __init__(self, folder: Path, card, count: int) -> None:
        self.card, self.count, self.side = card, count, Recipe().patch_px(card)
        self.slides = {own: read_aperio(own.with_suffix(".xml")) for own in folder.glob("*.tif")}
        self.places = [
            (path, ring.mean(0))
            for path, layers in sorted(self.slides.items())
            for rings in layers.values()
            for ring in rings
        ]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int):
        random = np.random.default_rng(number)
        path, centre = self.places[random.integers(len(self.places))]
        source = large_image.open(path)
        span = self.card.mpp / (1000 * source.getMetadata()["mm_x"])
        width = round(self.side * span)
        corner = centre - random.uniform(0, width, 2)
        left, top = corner.clip(0, (source.sizeX - width, source.sizeY - width)).astype(int)
        pixels, _ = source.getRegion(
            region={"left": left, "top": top, "width": width, "height": width},
            output={"maxWidth": self.side, "maxHeight": self.side},
            format="numpy",
        )
        mask = np.zeros((self.side // self.card.stride,) * 2, np.uint8)
        for label, name in enumerate(self.card.class_names, 1):
            for ring in self.slides[path].get(name, ()):
                points = (ring - (left, top)) / span / self.card.stride
                cv2.fillPoly(mask, [points.astype(np.int32)], label)
        pixels = 255 * (pixels[..., :3] / 255) ** random.uniform(0.8, 1.25, 3)
        turns = random.integers(4)
        return np.rot90(pixels, turns).astype(np.uint8, "C"), np.rot90(mask, turns).astype(int, "C")


def main(slides: str, model: str, steps: str, output: str) -> None:
    card = read_model(model).card
    network = pretrained_network(card, None).train()
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)
    patches, workers = Patches(Path(slides), card, BATCH * int(steps)), len(os.sched_getaffinity(0))
    for pixels, mask in torch.utils.data.DataLoader(patches, BATCH, num_workers=workers // 2):
        with torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported()):
            loss = torch.nn.functional.cross_entropy(network(pixels), mask)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    torch.save(network.state_dict(), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
