"""Running a model's weights with torch: in half precision on a GPU."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from histoloop.core.arrays import Floats, Pixels
from histoloop.core.errors import InputError
from histoloop.models.file import Model
from histoloop.models.weights import restore_network

CANVAS_STEP_PX = 768
"""A GPU pads its input to a square of a multiple of this, since each new shape must be planned."""

log = logging.getLogger(__name__)


def cuda_works() -> bool:
    """torch also calls a card available when its build has no code for that card."""
    if not torch.cuda.is_available():
        return False
    try:
        return bool(torch.ones(2, device="cuda").sum() == 2)
    except RuntimeError as error:
        log.warning("The GPU cannot be used (%s).", str(error).splitlines()[0])
        return False


class GpuPredictor:
    # One tile of this size fills a GPU as a batch would, and wastes less on its halo.
    tile_px = 2048

    def __init__(self, model: Model) -> None:
        self._stride = model.card.stride
        self._network = restore_network(model).eval().cuda()
        # torch plans each convolution anew in every thread that runs it.
        self._runner = ThreadPoolExecutor(1)

    def __call__(self, pixels: Pixels) -> Floats:
        height, width, _ = pixels.shape
        side = -(-max(height, width) // CANVAS_STEP_PX) * CANVAS_STEP_PX
        canvas = torch.empty((1, side, side, 3), dtype=torch.uint8, pin_memory=True)
        view = canvas.numpy()[0]
        view[:height, :width], view[height:], view[:, width:] = pixels, 255, 255
        try:
            logits = self._runner.submit(self._answer, canvas).result()
        except torch.OutOfMemoryError as error:
            raise InputError(
                "The GPU ran out of memory. Lower --tile-size, or use --device cpu."
            ) from error
        return logits[:, : height // self._stride, : width // self._stride]

    def _answer(self, canvas: Tensor) -> Floats:
        logits: Floats = self._run(canvas.cuda(), half=True).cpu().numpy()
        # Half precision overflows at 65,504.
        if not np.isfinite(logits).all():
            logits = self._run(canvas.cuda(), half=False).cpu().numpy()
        return logits

    def _run(self, batch: Tensor, *, half: bool) -> Tensor:
        with torch.no_grad(), torch.autocast("cuda", torch.float16, half):
            logits: Tensor = self._network(batch)[0].float().contiguous()
        return logits
