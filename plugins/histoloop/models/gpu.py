"""Running a model's weights with torch: in half precision on a GPU."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from histoloop.core.arrays import Floats, Pixels
from histoloop.core.errors import InputError
from histoloop.models.file import Model
from histoloop.models.weights import restore_network

CANVAS_STEP_PX = 768
"""A GPU pads its input to a square of a multiple of this, since each new shape takes a second."""
_REHEARSALS = 2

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


class Replay:
    """Calls a function of tensors of fixed shapes as one CUDA graph, once it has been rehearsed.

    Launched one by one, each of a network's hundreds of kernels waits for Python's lock behind
    the threads that read the slide. The result is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._calls = 0

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._inputs = self._inputs or [torch.empty_like(part, device="cuda") for part in inputs]
        for fixed, part in zip(self._inputs, inputs, strict=True):
            fixed.copy_(part, non_blocking=True)
        if self._calls < _REHEARSALS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._result = self._function(*self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            if self._calls == _REHEARSALS:
                with torch.cuda.graph(
                    self._graph, stream=self._stream, capture_error_mode="thread_local"
                ):
                    self._result = self._function(*self._inputs)
            self._graph.replay()
        self._calls += 1
        return self._result


class GpuPredictor:
    # One tile of this size fills a GPU as a batch would, and wastes less on its halo.
    tile_px = 2048

    def __init__(self, model: Model) -> None:
        self._stride = model.card.stride
        self._network = restore_network(model).eval().cuda()
        self._replay_for = cache(lambda side: Replay(partial(self._run, half=True)))
        # torch plans each convolution anew in every thread, and cannot while it records.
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
        logits: Floats = self._replay_for(canvas.shape[1])(canvas).cpu().numpy()
        # Half precision overflows at 65,504.
        if not np.isfinite(logits).all():
            logits = self._run(canvas.cuda(), half=False).cpu().numpy()
        return logits

    def _run(self, batch: Tensor, *, half: bool) -> Tensor:
        with torch.no_grad(), torch.autocast("cuda", torch.float16, half, cache_enabled=False):
            logits: Tensor = self._network(batch)[0].float().contiguous()
        return logits
