"""What the scripts share that segment a slide with a peer and Histoloop's network.

Each writes its outlines as GeoJSON, in level-0 pixels, into the output folder.
"""

import argparse
import json
import sys
import zipfile
from pathlib import Path

import torch


def arguments(*, tile: int, workers: int) -> argparse.Namespace:
    """With the model's `card`, and `predict` from uint8 [batch, y, x, 3] to an array of logits."""
    parser = argparse.ArgumentParser()
    for name in ("slide", "model", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--runtime", choices=("torchscript", "openvino"), default="torchscript")
    parser.add_argument("--mask", action="store_true", help="find the tissue, and skip the glass")
    parser.add_argument("--tile", type=int, default=tile)
    parser.add_argument("--workers", type=int, default=workers)
    given = parser.parse_args()
    given.card = json.loads(zipfile.ZipFile(given.model).read("card.json"))
    given.predict = (_openvino if given.runtime == "openvino" else _torchscript)(given.model)
    return given


def _openvino(model: Path):
    # Without its converter, OpenVINO sends no telemetry.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    core = openvino.Core()
    archive = zipfile.ZipFile(model)
    quickest = "model-int8.onnx" if "model-int8.onnx" in archive.namelist() else "model.onnx"
    compiled = core.compile_model(core.read_model(archive.read(quickest)), "CPU")
    return lambda batch: compiled(batch.numpy())[0]


def _torchscript(model: Path):
    torch._C._jit_set_autocast_mode(False)
    network = torch.jit.load(model.with_name(f"{model.stem.split('-')[0]}.torchscript"))
    return torch.inference_mode()(lambda batch: network(batch).float().contiguous().numpy())
