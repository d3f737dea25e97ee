"""Running a trace's layers in another float type than its file has.

    y = Conv(x, w)                  x32 = Cast(x)
    z = Relu(y)          ->         z32 = Relu(Conv(x32, w32))
    (all float16)                   z = Cast(z32)

A CPU computes in float32 anyway, so a float16 file is widened, and gets all the fast kernels. A GPU's float16 targets
go the other way. Inputs, outputs and host code keep the file's type.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dnn.graph import Layer, Node
from dnn.layers import Kind, Tensor, TensorType, operator_of
from dnn.trace import Constants, Step, Trace

_TYPE_MATTERS = {"BitCast", "CustomFuncs"}


def retyped(trace: Trace, old: DTypeLike, new: DTypeLike) -> Trace:
    """The trace with its layers computing in the type `new` wherever they computed in `old`."""
    if not any(given and given.dtype == old for step in trace.steps for given in step.inputs):
        return trace
    retyping = _Retyping(trace, np.dtype(old), np.dtype(new))
    for step in trace.steps:
        retyping.add(step)
    for name in trace.outputs:
        retyping.original(name)
    return retyping.trace


class _Retyping:
    def __init__(self, trace: Trace, old: np.dtype[Any], new: np.dtype[Any]) -> None:
        self.trace = replace(trace, steps=[], types=dict(trace.types), constants=Constants(trace.constants))
        self.old, self.new = old, new
        self.only_retyped: dict[str, Layer] = {}
        """The tensors that do not exist yet in the file's type, and the layers that made them."""

    def add(self, step: Step) -> None:
        # A narrower copy of a number that decides a shape, such as a Resize's scale, could decide another.
        exact = step.contents if self.new.itemsize < self.old.itemsize else ()
        places = [at for at, given in enumerate(step.inputs) if given and given.dtype == self.old and at not in exact]
        is_opaque = step.kind is Kind.HOST or isinstance(step.geometry, Trace) or step.node.op in _TYPE_MATTERS
        is_mixed = any(given and given.dtype == self.old for at, given in enumerate(step.inputs) if at in exact)
        if is_opaque or not places or (is_mixed and step.node.op != "Resize"):
            places = []
        inputs = [
            self.converted(name, step.layer) if at in places else self.original(name)
            for at, name in enumerate(step.node.inputs)
        ]
        self.append(self.resolved(step, inputs) if places else step)

    def resolved(self, step: Step, inputs: list[str]) -> Step:
        """The step on other inputs. Each output whose type that changes gets another name."""
        types = [self.trace.types[name] if name else None for name in inputs]
        tensors = [
            each and Tensor(each.shape, each.dtype, known=step.contents.get(at)) for at, each in enumerate(types)
        ]
        results = step.operator.call(step.operator.function, step.node, tensors)
        names = list(step.node.outputs)
        for at, (before, after) in enumerate(zip(step.outputs or (), results)):
            if names[at] and before.dtype != after.dtype:
                self.only_retyped[names[at]], names[at] = step.layer, self.converted_name(names[at])
        node, outputs = replace(step.node, inputs=inputs, outputs=names), list(map(TensorType.of, results))
        return replace(step, node=node, inputs=types, outputs=outputs, geometry=results[0].geometry)

    def append(self, step: Step) -> None:
        self.trace.steps.append(step)
        self.trace.types.update((name, type_) for name, type_ in zip(step.node.outputs, step.outputs or ()) if name)

    def converted_name(self, name: str) -> str:
        return f"{name}\0{self.new}"

    def converted(self, name: str, layer: Layer) -> str:
        """The name of the tensor in the new type. A Cast is added if it does not exist yet."""
        trace, converted = self.trace, self.converted_name(name)
        if converted not in trace.types and name in trace.constants:
            values, most = trace.constants[name], np.finfo(self.new).max
            is_lossy = self.new.itemsize < self.old.itemsize  # A mask's -3e38 must not become an infinity.
            values = np.where(np.isinf(values), values, values.clip(-most, most)) if is_lossy else values
            trace.constants[converted] = values.astype(self.new)
            trace.types[converted] = TensorType(values.shape, self.new)
        elif converted not in trace.types:
            self.cast(layer, name, converted, self.new)
        return converted

    def original(self, name: str) -> str:
        """The name itself, after adding a Cast back to the file's type if that does not exist yet."""
        if layer := self.only_retyped.pop(name, None):
            self.cast(layer, self.converted_name(name), name, self.old)
        return name

    def cast(self, layer: Layer, source: str, result: str, dtype: np.dtype[Any]) -> None:
        node = Node("Cast", [source], [result], {"to": dtype})
        self.append(self.resolved(Step(layer, node, operator_of(node), []), [source]))
