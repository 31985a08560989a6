"""Slide to outlines with TIAToolbox 2.1. Run it with the Python of TIAToolbox's own environment."""

import argparse
import json
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import torch
from tiatoolbox import rcParam
from tiatoolbox.models.engine.io_config import IOSegmentorConfig
from tiatoolbox.models.engine.semantic_segmentor import SemanticSegmentor
from tiatoolbox.models.models_abc import ModelABC


class Wrapper(ModelABC):
    """Hands the engine one byte a pixel, the least that it can be asked to merge."""

    def __init__(self, predict, halo: int, stride: int):
        super().__init__()
        self.predict, self.halo, self.stride = predict, halo // stride, stride
        self.class_dict = None

    def forward(self, pixels):
        return self.predict(pixels)

    @staticmethod
    def infer_batch(model, batch_data, *, device):
        logits = model(batch_data)[:, :, model.halo : -model.halo, model.halo : -model.halo]
        labels = []
        for planes in logits:
            planes = [cv2.resize(plane, None, fx=model.stride, fy=model.stride) for plane in planes]
            best, label = planes[0], np.zeros(planes[0].shape, np.uint8)
            for number, plane in enumerate(planes[1:], 1):
                label[plane > best] = number
                best = np.maximum(best, plane)
            labels.append(label)
        return np.stack(labels)[..., None]

    @staticmethod
    def postproc(image):
        return image[..., 0]


def load_runtime(runtime: str, model: Path):
    if runtime == "openvino":
        # Without its converter, OpenVINO sends no telemetry.
        sys.modules["openvino.tools.ovc"] = None
        import openvino

        core = openvino.Core()
        compiled = core.compile_model(
            core.read_model(zipfile.ZipFile(model).read("model.onnx")), "CPU"
        )
        return lambda batch: compiled(batch.numpy())[0]
    torch._C._jit_set_autocast_mode(False)
    network = torch.jit.load(model.with_name(f"{model.stem.split('-')[0]}-{runtime}.torchscript"))
    return torch.inference_mode()(lambda batch: network(batch).float().contiguous().numpy())


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("slide", "model", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--runtime", choices=("float32", "bfloat16", "openvino"))
    parser.add_argument("--tile", type=int)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    card = json.loads(zipfile.ZipFile(arguments.model).read("card.json"))
    rcParam["torch_compile_mode"] = "disable"
    scale = {"units": "mpp", "resolution": card["mpp"]}
    config = IOSegmentorConfig(
        input_resolutions=[scale],
        output_resolutions=[scale],
        save_resolution=scale,
        patch_input_shape=[arguments.tile + 2 * card["halo_px"]] * 2,
        patch_output_shape=[arguments.tile] * 2,
        stride_shape=[arguments.tile] * 2,
        ignore_index=0,
    )
    model = Wrapper(
        load_runtime(arguments.runtime, arguments.model), card["halo_px"], card["stride"]
    )
    SemanticSegmentor(model, batch_size=1, num_workers=arguments.workers, verbose=False).run(
        [arguments.slide],
        ioconfig=config,
        patch_mode=False,
        save_dir=arguments.output,
        overwrite=True,
        output_type="qupath",
        # The slide is solid tissue: a mask would cost time, and Otsu's threshold would drop some.
        auto_get_mask=False,
    )


if __name__ == "__main__":
    main()
