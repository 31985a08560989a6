"""Make the slides and networks that speed.py times: prepare.py KIDNEY_FOLDER MODEL WORK_FOLDER."""

import sys
import warnings
from pathlib import Path

import torch

from big_slide import tissue_blocks, write_slide
from histoloop.models.card import Head, ModelClass
from histoloop.models.export import save_network
from histoloop.models.file import read_model
from histoloop.models.weights import restore_network

SLIDES = {"small": 4, "1gpx": 16, "10gpx": 50}
FINE_MPP = 0.5


class NullNetwork(torch.nn.Module):
    """A threshold on smoothed green. It costs nearly nothing, and gives many ragged outlines."""

    def forward(self, pixels):
        green = pixels[:, 2::4, 2::4, 1:2].permute(0, 3, 1, 2).float()
        green = torch.nn.functional.avg_pool2d(green, (9, 1), 1, (4, 0))
        green = torch.nn.functional.avg_pool2d(green, (1, 9), 1, (0, 4))
        return torch.cat([green * 0, (green - 150) / 4], 1)


def main(kidney: Path, model_path: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in SLIDES if not (work / f"{name}.tif").exists()]:
        blocks = tissue_blocks(kidney)
        for name in missing:
            write_slide(work / f"{name}.tif", blocks, SLIDES[name])

    model = read_model(model_path)
    pale = ModelClass(name="pale", colour=(0, 200, 80), min_area_um2=0)
    null = {"classes": (pale,), "heads": (Head(classes=(0,)),), "halo_px": 32}
    networks = {
        "trained": (restore_network(model).eval(), {}),
        "null": (NullNetwork().eval(), null),
    }
    for name, (network, changes) in networks.items():
        for scale, mpp in (("own", model.card.mpp), ("fine", FINE_MPP)):
            card = model.card.model_copy(update={**changes, "mpp": mpp})
            save_network(work / f"{name}-{scale}.model", card, network)
        # The peer runs the same module, with its batch norms folded away.
        for precision in ("float32", "bfloat16"):
            half = torch.autocast(
                "cpu", torch.bfloat16, precision == "bfloat16", cache_enabled=False
            )
            with torch.no_grad(), half, warnings.catch_warnings(action="ignore"):
                torch._C._jit_set_autocast_mode(False)
                traced = torch.jit.trace(network, torch.zeros((1, 256, 256, 3), dtype=torch.uint8))
                torch.jit.freeze(traced).save(work / f"{name}-{precision}.torchscript")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
