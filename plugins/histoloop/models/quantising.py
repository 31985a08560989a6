"""A copy of a light network's graph that computes in 8-bit integers."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from histoloop.core.arrays import Floats, Pixels
from histoloop.models.cpu import exact_runner

# Without VNNI, a processor adds two products of a byte and a weight in 16 bits, which must not
# overflow. Depthwise filters are summed in 32 bits.
_LARGEST_WEIGHT, _LARGEST_DEPTHWISE_WEIGHT = 63, 127


class _Seen(NamedTuple):
    """Of a convolution's input."""

    low: float
    high: float
    mean: Floats
    """Of each channel."""


def quantised(graph: bytes, samples: Iterable[Pixels]) -> bytes:
    """The samples are patches of one size, which show what values each layer must hold."""
    seen = _observe(graph, samples)
    model = onnx.load_from_string(graph)
    rewrite = _Rewrite(model.graph)
    first = [node.op_type for node in model.graph.node].index("Conv")
    rewrite.stem(model.graph.node[: first + 1], seen)
    for node in model.graph.node[first + 1 :]:
        if node.op_type == "Conv":
            rewrite.convolution(node, seen[node.input[0]])
        else:
            rewrite.nodes.append(node)
    used = {name for node in rewrite.nodes for name in node.input}
    constants = [numpy_helper.from_array(v, k) for k, v in rewrite.constants.items() if k in used]
    ends = model.graph.input, model.graph.output
    model.graph.CopyFrom(helper.make_graph(rewrite.nodes, "int8", *ends, constants))
    return bytes(model.SerializeToString())


def _observe(graph: bytes, samples: Iterable[Pixels]) -> dict[str, _Seen]:
    model = onnx.load_from_string(graph)
    names = list(dict.fromkeys(n.input[0] for n in model.graph.node if n.op_type == "Conv"))
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    run = exact_runner(model.SerializeToString())
    rows = [[(v.min(), v.max(), v.mean((0, 2, 3))) for v in run(pixels)] for pixels in samples]
    layers = (zip(*layer, strict=True) for layer in zip(*rows, strict=True))
    return {
        name: _Seen(min(lows), max(highs), np.mean(means, axis=0))
        for name, (lows, highs, means) in zip(names, layers, strict=True)
    }


class _Rewrite:
    """Each input becomes bytes. The weights and the bias that read it absorb its step and zero."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[NodeProto] = []
        self.constants = {part.name: numpy_helper.to_array(part) for part in graph.initializer}
        # The exporter stores equal constants once, and refers to them by other names.
        for node in graph.node:
            if node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def stem(self, nodes: list[NodeProto], seen: dict[str, _Seen]) -> None:
        """The pixels are bytes already. Their padding turns black, which the halo hides."""
        by_kind = {node.op_type: node for node in nodes}
        zero, deviation = (self.constants[by_kind[k].input[1]].ravel() for k in ("Sub", "Div"))
        pixels = self._add("Cast", by_kind["Transpose"].input[0], to=onnx.TensorProto.FLOAT)
        levels = self._add(
            "Transpose", self._bytes(pixels, np.float32(1), np.uint8(0)), perm=[0, 3, 1, 2]
        )
        self._filter(nodes[-1], levels, 1 / deviation, zero, seen[nodes[-1].input[0]].mean)

    def convolution(self, node: NodeProto, seen: _Seen) -> None:
        """Only inputs that are never negative are padded, so a zero byte is the right padding."""
        low = min(seen.low, 0)
        step = np.asarray((seen.high - low + 1e-6) / 255, np.float32)
        zero = np.rint(-low / step).astype(np.uint8)
        self._filter(node, self._bytes(node.input[0], step, zero), step, zero, seen.mean)

    def _bytes(self, values: str, step: object, zero: object) -> str:
        levels = self._add("QuantizeLinear", values, step, zero)
        return self._add("DequantizeLinear", levels, np.float32(1), np.uint8(0))

    def _filter(self, node: NodeProto, levels: str, step: Floats, zero: Any, mean: Floats) -> None:
        """Add the convolution, for an input that is `(levels - zero) * step`."""
        settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        is_depthwise = settings["group"] > 1
        along = (-1, 1, 1, 1) if is_depthwise else (1, -1, 1, 1)
        weights, bias = (self.constants[name] for name in node.input[1:])
        weights = weights * step.reshape(along)
        largest = _LARGEST_DEPTHWISE_WEIGHT if is_depthwise else _LARGEST_WEIGHT
        scale = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12) / largest
        whole = np.rint(weights / scale)
        # Rounding the weights must not shift the mean of the output.
        usual = (mean / step).reshape(along)
        shift = weights * usual - scale * whole * (usual + zero.reshape(along))
        zeros = np.zeros(len(scale), np.int8)
        inputs = [
            levels,
            self._add("DequantizeLinear", whole.astype(np.int8), scale.ravel(), zeros, axis=0),
            self._constant((bias + shift.sum(axis=(1, 2, 3))).astype(np.float32)),
        ]
        self.nodes.append(helper.make_node("Conv", inputs, node.output, **settings))

    def _add(self, kind: str, *inputs: object, **settings: Any) -> str:
        names = [part if isinstance(part, str) else self._constant(part) for part in inputs]
        output = f"{kind}-{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **settings))
        return output

    def _constant(self, value: object) -> str:
        name = f"constant-{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name
