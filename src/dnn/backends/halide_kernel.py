"""A kernel: one halidepy pipeline, with every size and stride fixed, and the arrays that it runs on."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import halidepy as hl
from dnn.layers.indexing import broadcast_index
from dnn.layers.tensor import Shape, halide_type
from dnn.optimize.fusion import Chain
from dnn.optimize.layout import Stored
from dnn.optimize.memory import Slot
from dnn.schedules.blocked import Value


@dataclass
class Kernel:
    """`define` gives a scheduled Func for each output, from an ImageParam for each input.

    Weights are inputs like any other, so that layers of equal shape share their machine code.
    """

    layer: str
    inputs: Sequence[Stored]
    outputs: Sequence[Slot]
    define: Callable[[Sequence[hl.ImageParam]], Sequence[hl.Func]]
    meaning: Hashable = None
    """Within one program, kernels of equal meaning are traced only once. None equals no other."""

    def pipeline(self) -> tuple[hl.Pipeline, list[hl.ImageParam]]:
        named = zip(self.inputs, _names(self.inputs))
        params = [hl.ImageParam(halide_type(array.dtype), len(array.shape), name) for array, name in named]
        funcs = list(self.define(params))
        buffers = [*params, *(func.output_buffer() for func in funcs)]
        for buffer, array in zip(buffers, [*self.inputs, *self.outputs], strict=True):
            _fix_shape(buffer, array.shape)
        return hl.Pipeline(funcs), params

    def compile(self, target: hl.Target) -> hl.Callable:
        pipeline, params = self.pipeline()
        return pipeline.compile_to_callable(params, target)


def _names(inputs: Sequence[Stored]) -> Iterator[str]:
    """For loop nests and drawings: input, weights, weights_2, input_2."""
    counts: Counter[str] = Counter()
    for array in inputs:
        counts[role := "input" if isinstance(array, Slot) else "weights"] += 1
        yield role if counts[role] == 1 else f"{role}_{counts[role]}"


def _fix_shape(buffer: Any, shape: Shape) -> None:
    for dimension, extent in enumerate(reversed(shape)):
        buffer.dim(dimension).set_bounds(0, extent)
        buffer.dim(dimension).set_stride(math.prod(shape[len(shape) - dimension :]))


@dataclass(frozen=True)
class Epilogue:
    """A chain over operands in memory, which broadcast against the output in whatever layout they share with it."""

    chain: Chain
    params: Sequence[hl.ImageParam]
    shapes: Sequence[Shape]

    @property
    def is_costly(self) -> bool:
        return any(operation.is_costly for operation in self.chain.operations)

    def __call__(self, head: Value | None, coordinates: Sequence[hl.Var]) -> hl.Expr:
        """The coordinates are in Halide's order, innermost first."""
        index = tuple(reversed(coordinates))
        elements = [param[tuple(broadcast_index(index, shape))[::-1]] for param, shape in zip(self.params, self.shapes)]
        # A kernel hands over a call to its Func, which is not yet an Expr and has no `type()` for a formula to ask.
        return self.chain.evaluate(None if head is None else hl.Expr(head), elements)
