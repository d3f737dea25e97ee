"""A step: one node of a trace. It can be defined as Funcs, interpreted, or, if it is host code, run in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

import halidepy as hl
from dnn.errors import error, located
from dnn.graph import Array, Graph, Layer, Node
from dnn.layers import Kind, Operator, Tensor, TensorType, constant, wrap
from dnn.layers.registry import Body
from dnn.layers.tensor import is_empty, recording

Bodies = Callable[[Graph], Body]
"""How a backend runs the bodies of If, Loop and Scan."""


@dataclass
class Definition:
    """A step's algorithm, unscheduled.

    `outputs` has a Tensor for each of the node's outputs. `stored` has every Tensor that must not be inlined
    (reductions, mostly), producers first; an output may be among them. `tensors` has them all, inlined or not.
    """

    outputs: list[Tensor]
    stored: list[Tensor]
    tensors: list[Tensor]


@dataclass
class Step:
    """A node at known shapes, which may have Sizes in them.

    `inputs` has None where an optional input is left out. `outputs` is None for host code whose output size depends
    on data. `contents` has the elements of those inputs that the definition looks at, by position.

    `geometry` is what the layer parsed from its attributes, so that no kernel need parse them again: a `Window` for
    convolution and pooling, a `Pointwise` for an elementwise layer, and for a compiled Scan the Trace of its body.
    """

    layer: Layer
    node: Node
    operator: Operator
    inputs: list[TensorType | None]
    outputs: list[TensorType] | None = None
    contents: dict[int, Array] = field(default_factory=dict)
    flops: int = 0
    geometry: object = None

    @property
    def kind(self) -> Kind:
        return self.operator.kind

    def define(self, sources: Sequence[hl.Func | hl.ImageParam | hl.Buffer | None]) -> Definition:
        """Build the Funcs, over one source for each input, indexed by its plain coordinates, innermost first.

        The source may be None for an input that is left out, empty or in `contents`. Sources are read only inside
        their shapes, provided that the outputs are computed only inside theirs.
        """
        inputs: list[Tensor | None] = []
        for position, (source, given) in enumerate(zip(sources, self.inputs, strict=True)):
            if given is None:
                inputs.append(None)
            elif position in self.contents:
                inputs.append(constant(self.contents[position], given.dtype))
            elif source is None:
                inputs.append(Tensor(given.shape, given.dtype))
            else:
                inputs.append(wrap(source, given.shape, given.dtype))
        with recording() as created:
            outputs = self.operator.call(self.operator.function, self.node, inputs)
        stored = [tensor for tensor in created if tensor.stored and not is_empty(tensor.shape)]
        return Definition(outputs, stored, created)

    def run_host(self, arrays: Sequence[Array | None], bodies: Bodies) -> list[Array]:
        """Run a layer that is written in Python, on NumPy arrays."""
        attributes = {
            name: bodies(value) if isinstance(value, Graph) else value for name, value in self.node.attributes.items()
        }
        # Infinities and NaNs pass without a warning, as they do through compiled code.
        with located(layer=self.layer.name), np.errstate(all="ignore"):
            results = self.operator.call(self.operator.function, replace(self.node, attributes=attributes), arrays)
        return [np.asarray(result, order="C") for result in results]

    def interpret(self, arrays: Sequence[Array | None]) -> list[Array]:
        """Run the step through Halide's reference interpreter. It must not be host code."""
        sources = [
            None if array is None or not array.size else hl.Buffer(np.asarray(array, order="C")) for array in arrays
        ]
        outputs = self.define(sources).outputs
        with checked(self.layer.name):
            return [tensor.interpret() for tensor in outputs]


@contextmanager
def checked(layer: str | None = None) -> Iterator[None]:
    """Turn a pipeline's failure at run time, such as an index outside a Gather's table, into a `dnn.error`."""
    try:
        yield
    except hl.HalideError as problem:
        raise error(str(problem), layer=layer) from problem
