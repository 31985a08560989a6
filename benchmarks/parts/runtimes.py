"""The network alone in each processor runtime. It needs onnxruntime, which Histoloop does not."""

import os
import threading

import numpy as np
import torch

from histoloop import read_model
from histoloop.core.threads import core_count, prefetch
from histoloop.models.runtime import load_predictor
from histoloop.models.weights import restore_network
from parts.bench import Bench, clocked


def _onnx_runtime(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        return None
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.graph, options)
    return lambda pixels: session.run(None, {"pixels": pixels[None]})


def rows(bench: Bench):
    model, threads, tiles = read_model(bench.model), core_count(), bench.size(8, 1)
    side = bench.size(1024, 0) + 2 * model.card.halo_px
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    network, lock = restore_network(model).eval(), threading.Lock()

    def in_torch(pixels):
        with lock, torch.inference_mode():
            return network(torch.from_numpy(pixels)[None])

    def rate(predict) -> str:
        list(prefetch(predict, [pixels] * threads, threads=threads))
        run = clocked(lambda: list(prefetch(predict, [pixels] * tiles, threads=threads)))
        return f"{tiles * side**2 / 1e6 / run.seconds:.1f}"

    for name, predict in {
        "OpenVINO (used)": load_predictor(model, device="cpu", threads=threads),
        "ONNX Runtime": _onnx_runtime(model),
        "torch, bfloat16": lambda pixels: torch.autocast("cpu", torch.bfloat16)(in_torch)(pixels),
        "torch, float32": in_torch,
    }.items():
        yield {"Runtime": name, "Analysed Mpx/s": rate(predict) if predict else "not installed"}
