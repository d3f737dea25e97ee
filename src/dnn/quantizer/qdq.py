"""A float graph with QuantizeLinear and DequantizeLinear nodes put in. Its layers keep their names."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from dnn.backends.runner import Options, Runner
from dnn.errors import expect
from dnn.graph import Array, Graph, GraphBuilder, Layer, Node
from dnn.quantizer.calibration import Grids, calibrated
from dnn.quantizer.choice import chosen_tensors, output_axis
from dnn.quantizer.settling import simplified


def quantized(
    graph: Graph, batches: Iterable[Mapping[str, Array]], takes_bytes: bool, gives_bytes: bool, per_channel: bool
) -> Graph:
    is_quantized = any(
        "Quantize" in node.op or "Integer" in node.op or "QLinear" in node.op for _, node in graph.nodes()
    )
    expect(not is_quantized, "the net is quantised already")
    remaining = iter(batches)
    graph = simplified(graph, first := next(remaining))
    sources, inputs = chosen_tensors(graph), [given.name for given in graph.inputs]
    expect(sources, "the net has no convolution or product with float32 weights to quantise")
    measured = list(dict.fromkeys([*sources.values(), *inputs, *graph.outputs]))
    grids = calibrated(Runner(graph, Options()), measured, itertools.chain([first], remaining))
    grids |= {name: grids[source] for name, source in sources.items() if source in grids}
    ends = {name for name in graph.outputs if name in grids and name not in inputs} if gives_bytes else set[str]()
    result = _Inserter(graph, grids, {*sources, *inputs} & grids.keys(), ends, per_channel).graph(takes_bytes)
    result.grids = {name: grids.get(name, (1.0, 0)) for name in (*inputs, *graph.outputs)}
    return result


class _Inserter:
    def __init__(self, graph: Graph, grids: Grids, rounded: set[str], ends: set[str], per_channel: bool) -> None:
        """The readers of a tensor that is `rounded` get it by way of its codes. The `ends` become their codes."""
        self.source, self.grids, self.rounded, self.ends, self.per_channel = graph, grids, rounded, ends, per_channel
        taken = [*graph.constants, *(name for _, node in graph.nodes() for name in (*node.inputs, *node.outputs))]
        self.builder, self.read_as = GraphBuilder(graph.source, taken), dict[str, str]()

    def graph(self, takes_bytes: bool) -> Graph:
        source, builder, inputs = self.source, self.builder, copy.deepcopy(self.source.inputs)
        for given in (each for each in inputs if each.name in self.rounded):
            with builder.layer(f"quantize/{given.name}", "Quantize"):
                given.dtype = np.dtype(np.int8) if takes_bytes else given.dtype
                self.dequantize(given.name, given.name if takes_bytes else self.quantize(given.name, given.name))
        for layer in source.sorted_layers():
            with builder.layer(layer.name, layer.type, layer.params) as new:
                new.outputs, new.blobs = list(layer.outputs), list(layer.blobs)
                for node in layer.nodes:
                    self.add(new, node)
        layers = builder.graph.layers
        used = {*source.outputs, *(name for layer in layers for name in (*layer.inputs, *layer.blobs))}
        constants = {name: each for name, each in (source.constants | builder.graph.constants).items() if name in used}
        lists = {"outputs": list(source.outputs), "aliases": dict(source.aliases)}
        return replace(source, inputs=inputs, constants=constants, layers=layers, **lists)  # type: ignore[arg-type]

    def add(self, layer: Layer, node: Node) -> None:
        inputs = [self.read_as.get(name, name) for name in node.inputs]
        if (axis := output_axis(self.source, node)) is not None and node.inputs[0] in self.rounded:
            inputs[1] = self.weights(layer, node.inputs[1], axis)
        reals = [self.builder.fresh_name(f"{name}/real") if name in self.ends else name for name in node.outputs]
        self.builder.node_with_outputs(node.op, inputs, reals, node.attributes)
        for name, real in zip(node.outputs, reals):
            if name in self.ends:
                self.dequantize(name, self.quantize(name, real, output=name))
            elif name in self.rounded:
                self.dequantize(name, self.quantize(name, real))

    def grid(self, name: str) -> tuple[str, str]:
        scale, zero = self.grids[name]
        return self.builder.constant(scale, np.float32), self.builder.constant(zero, np.int8)

    def quantize(self, name: str, real: str, output: str | None = None) -> str:
        return self.builder.node("QuantizeLinear", real, *self.grid(name), output=output)

    def dequantize(self, name: str, codes: str) -> None:
        self.read_as[name] = self.builder.node("DequantizeLinear", codes, *self.grid(name))

    def weights(self, layer: Layer, name: str, axis: int) -> str:
        """Symmetric about zero, so that the kernels have no zero point to subtract from them."""
        builder, weights = self.builder, np.asarray(self.source.constants[name])
        expect(np.isfinite(weights).all(), "its weights are not finite")
        others = tuple(at for at in range(weights.ndim) if at != axis or not self.per_channel)
        peaks = np.abs(weights).max(others, keepdims=True)
        scale = np.where(peaks > 1e-30, peaks / 127, 1).astype(np.float32)
        codes = builder.constant(np.rint(weights / scale).astype(np.int8, order="C"))
        layer.blobs = [codes if blob == name else blob for blob in layer.blobs]
        scale = scale.ravel() if self.per_channel else scale.reshape(())
        grid = builder.constant(scale), builder.constant(np.zeros(scale.shape, np.int8))
        return builder.node("DequantizeLinear", codes, *grid, axis=axis)
