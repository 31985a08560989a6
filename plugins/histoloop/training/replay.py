"""A training step as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

_REHEARSALS = 2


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
