"""Slide to outlines with LazySlide 0.13: find_tissues, tile_tissues and seg.semantic.

It blends overlapping tiles and crops no halo, so they overlap by only one halo, and not by two.
It gets the classes' probabilities without the background's, which it would merge and then ignore.
"""

import cv2
import lazyslide
import numpy as np
import torch
from lazyslide_models.base import SegmentationOutput
from same_network import arguments
from wsidata import open_wsi


class Wrapper:
    def __init__(self, predict, stride: int) -> None:
        self.predict, self.stride = predict, stride

    def to(self, device):
        return self

    def get_transform(self):
        return lambda tile: torch.from_numpy(np.array(tile))

    def segment(self, batch):
        (chances,) = torch.from_numpy(self.predict(batch)).softmax(1)[:, 1:].numpy()
        planes = [cv2.resize(plane, None, fx=self.stride, fy=self.stride) for plane in chances]
        return SegmentationOutput(probability_map=np.stack(planes)[None])


def main() -> None:
    given = arguments(tile=1024, workers=0)
    card, slide = given.card, open_wsi(given.slide, store=None, reader="openslide")
    if given.mask:
        lazyslide.pp.find_tissues(slide, level=-1, detect_holes=False)
    lazyslide.pp.tile_tissues(
        slide,
        given.tile + card["halo_px"],
        stride_px=given.tile,
        mpp=card["mpp"],
        edge=True,
        background_filter=False,
        tissue_key="tissues" if given.mask else None,
    )
    lazyslide.seg.semantic(
        slide,
        Wrapper(given.predict, card["stride"]),
        ignore_index=None,
        chunk_size=2048,
        batch_size=1,
        num_workers=given.workers,
        device="cpu",
        amp=False,
        pbar=False,
        key_added="found",
    )
    (given.output / "slide.json").write_text(slide["found"].to_json())


if __name__ == "__main__":
    main()
