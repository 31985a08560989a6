"""Time one model's network alone in each processor runtime: runtimes.py MODEL.

It needs `pip install onnxruntime`, which Histoloop itself does not use.
"""

import os
import sys
import threading
import time

import numpy as np
import torch

from histoloop import read_model
from histoloop.core.threads import core_count, prefetch
from histoloop.models.cpu import OpenVinoPredictor
from histoloop.models.weights import restore_network

TILES = 8


def onnx_runtime(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.graph, options)
    return lambda pixels: session.run(None, {"pixels": pixels[None]})


def main(path: str) -> None:
    model, threads = read_model(path), core_count()
    side = OpenVinoPredictor.tile_px + 2 * model.card.halo_px
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    network, lock = restore_network(model).eval(), threading.Lock()

    def in_torch(pixels):
        with lock, torch.inference_mode():
            return network(torch.from_numpy(pixels)[None])

    runtimes = {
        "OpenVINO": OpenVinoPredictor(model, threads),
        "ONNX Runtime": onnx_runtime(model),
        "torch, float32": in_torch,
        "torch, bfloat16": lambda pixels: torch.autocast("cpu", torch.bfloat16)(in_torch)(pixels),
    }
    for name, predict in runtimes.items():
        list(prefetch(predict, [pixels] * threads, threads=threads))
        started = time.perf_counter()
        list(prefetch(predict, [pixels] * TILES, threads=threads))
        print(f"{name}: {TILES * side**2 / 1e6 / (time.perf_counter() - started):.1f} Mpx/s")


if __name__ == "__main__":
    main(sys.argv[1])
