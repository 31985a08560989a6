"""Slide to outlines with TIAToolbox 2.1. Run it with the Python of TIAToolbox's own environment."""

import cv2
import numpy as np
from same_network import arguments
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


def main() -> None:
    given = arguments(tile=2048, workers=0)
    card = given.card
    rcParam["torch_compile_mode"] = "disable"
    scale = {"units": "mpp", "resolution": card["mpp"]}
    config = IOSegmentorConfig(
        input_resolutions=[scale],
        output_resolutions=[scale],
        save_resolution=scale,
        patch_input_shape=[given.tile + 2 * card["halo_px"]] * 2,
        patch_output_shape=[given.tile] * 2,
        stride_shape=[given.tile] * 2,
        ignore_index=0,
    )
    model = Wrapper(given.predict, card["halo_px"], card["stride"])
    SemanticSegmentor(model, batch_size=1, num_workers=given.workers, verbose=False).run(
        [given.slide],
        ioconfig=config,
        patch_mode=False,
        save_dir=given.output,
        overwrite=True,
        output_type="qupath",
        auto_get_mask=given.mask,
    )


if __name__ == "__main__":
    main()
