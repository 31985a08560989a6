"""Running a model's weights with torch: in half precision on a GPU."""

import threading

import torch

from histoloop.core.arrays import Floats, Pixels
from histoloop.models.file import Model
from histoloop.models.weights import restore_network


def cuda_works() -> bool:
    return torch.cuda.is_available()


class TorchPredictor:
    # One tile of this size fills a GPU as a batch would, and wastes less on its halo.
    tile_px = 2048

    def __init__(self, model: Model, device: str) -> None:
        self._device = torch.device(device)
        self._network = restore_network(model).eval().to(self._device)
        self._lock = threading.Lock()

    def __call__(self, pixels: Pixels) -> Floats:
        batch = torch.from_numpy(pixels)[None].to(self._device)
        half = torch.autocast("cuda", torch.float16, enabled=self._device.type == "cuda")
        with self._lock, torch.inference_mode(), half:
            logits = self._network(batch)[0].float().contiguous()
        on_host: Floats = logits.cpu().numpy()
        return on_host
