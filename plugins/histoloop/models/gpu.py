"""Running a model's weights with torch: in half precision on a GPU."""

import logging
import threading
from contextlib import nullcontext

import numpy as np
import torch

from histoloop.core.arrays import Floats, Pixels
from histoloop.core.errors import InputError
from histoloop.models.file import Model
from histoloop.models.weights import restore_network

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


class TorchPredictor:
    # One tile of this size fills a GPU as a batch would, and wastes less on its halo.
    tile_px = 2048

    def __init__(self, model: Model, device: str) -> None:
        self._device = torch.device(device)
        self._network = restore_network(model).eval().to(self._device)
        self._lock = threading.Lock()

    def __call__(self, pixels: Pixels) -> Floats:
        try:
            batch = torch.from_numpy(pixels)[None].to(self._device)
            logits = self._run(batch, half=self._device.type == "cuda")
            # Half precision overflows at 65,504.
            return logits if np.isfinite(logits).all() else self._run(batch, half=False)
        except torch.OutOfMemoryError as error:
            raise InputError(
                "The GPU ran out of memory. Lower --tile-size, or use --device cpu."
            ) from error

    def _run(self, batch: torch.Tensor, *, half: bool) -> Floats:
        precision = torch.autocast("cuda", torch.float16) if half else nullcontext()
        with self._lock, torch.inference_mode(), precision:
            logits = self._network(batch)[0].float().contiguous()
        on_host: Floats = logits.cpu().numpy()
        return on_host
