"""Slide to outlines with MONAI 1.6: its patch data set, tissue mask and merger, then OpenCV.

WSISlidingWindowSplitter would read every patch of glass before dropping it, and only at a stored
level. Labels are merged and traced on the network's coarse grid, the least that can be asked.
"""

import json
from itertools import product

import cv2
import numpy as np
import torch
from monai.data import DataLoader, PatchWSIDataset, WSIReader
from monai.inferers import AvgMerger
from monai.transforms import ForegroundMask, Lambdad
from same_network import arguments


def places(given, reader: WSIReader, slide, span: float) -> list[tuple[int, int]]:
    """The row and column of each tile's first working pixel."""
    sides = [round(side / span) for side in reader.get_size(slide, 0)]
    found = list(product(*(range(0, side, given.tile) for side in sides)))
    if not given.mask:
        return found
    level = reader.get_level_count(slide) - 1
    overview = reader.get_data(slide, level=level)[0][::4, ::4]
    mask = np.asarray(ForegroundMask()(overview.transpose(2, 0, 1))[0])
    scale = span / reader.get_downsample_ratio(slide, level) / 4
    return [
        place
        for place in found
        if mask[tuple(slice(int(at * scale), int((at + given.tile) * scale)) for at in place)].any()
    ]


def labels(given) -> tuple[np.ndarray, float]:
    """The classes of the slide's samples, and the level-0 pixels from one to the next."""
    reader = WSIReader("openslide", channel_dim=-1)
    slide = reader.read(given.slide)
    span = given.card["mpp"] / reader.get_mpp(slide, 0)[0]
    halo, stride = given.card["halo_px"], given.card["stride"]
    level, side = slide.get_best_level_for_downsample(span), given.tile + 2 * halo
    corners = places(given, reader, slide, span)
    patches = PatchWSIDataset(
        [
            {"image": str(given.slide), "location": [round((at - halo) * span) for at in corner]}
            for corner in corners
        ],
        patch_size=round(side * span / reader.get_downsample_ratio(slide, level)),
        patch_level=level,
        transform=Lambdad("image", lambda x: torch.from_numpy(cv2.resize(x.numpy(), (side, side)))),
        include_label=False,
        center_location=False,
        reader=WSIReader("openslide", channel_dim=-1),
    )
    shape = [-(-round(own / span) // stride) for own in reader.get_size(slide, 0)]
    padded = [1, 1, *(own + given.tile // stride for own in shape)]
    merger, edge = AvgMerger(padded, value_dtype=torch.uint8), halo // stride
    for corner, batch in zip(corners, DataLoader(patches, num_workers=given.workers), strict=True):
        logits = given.predict(batch["image"])[:, :, edge:-edge, edge:-edge]
        best = torch.from_numpy(logits.argmax(1, keepdims=True).astype(np.uint8))
        merger.aggregate(best, [at // stride for at in corner])
    return merger.get_values()[0, 0, : shape[0], : shape[1]].numpy(), span * stride


def traced(mask: np.ndarray, step: float):
    contours, links = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    areas = {}
    for number, contour in enumerate(contours):
        if len(contour) > 2:
            ring, parent = ((contour[:, 0] + 0.5) * step).round(1).tolist(), links[0, number, 3]
            areas.setdefault(number if parent < 0 else parent, []).append(ring + ring[:1])
    return [{"type": "Polygon", "coordinates": rings} for rings in areas.values()]


def main() -> None:
    given = arguments(tile=1024, workers=0)
    found, step = labels(given)
    features = [
        {"type": "Feature", "geometry": area, "properties": {"classification": entry["name"]}}
        for number, entry in enumerate(given.card["classes"], 1)
        for area in traced(found == number, step)
    ]
    collection = {"type": "FeatureCollection", "features": features}
    (given.output / "slide.json").write_text(json.dumps(collection))


if __name__ == "__main__":
    main()
