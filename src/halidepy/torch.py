"""PyTorch operators from Halide functions, with the backward pass derived and both passes scheduled automatically."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from numpy.typing import NDArray

from halidepy.errors import HalideError, counted
from halidepy.ir.function import Argument, Image
from halidepy.ir.types import BF16
from halidepy.lang.auto.differentiable import Differentiable
from halidepy.lang.buffer import arrays
from halidepy.lang.func.func import Func
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.jit.arguments import as_argument
from halidepy.lang.jit.jitted import Jitted
from halidepy.lang.jit.traces import Trace

__all__ = ["op"]

Shapes = Callable[..., Sequence[int] | Sequence[Sequence[int]]]
"""A function of an operator's arguments that gives its result's shape, or a list of shapes."""


def op(function: Callable[..., Func | Pipeline] | None = None, *, shape: Shapes | None = None) -> Any:
    """Decorate a function that `@hl.jit` could trace, to call it with tensors and train through it.

    A tensor reaches the function as an ImageParam with its axes reversed, so one of shape (n, c, h, w) is indexed
    `[x, y, c, n]`. Each float tensor that requires a gradient gets one.

    The result has the first tensor's shape, unless `shape` is given. That is called with the same arguments as the
    operator, and returns the result's shape in PyTorch's order, or a list of shapes if there are several results.
    """
    if function is None:
        return functools.partial(op, shape=shape)
    if not callable(function) or isinstance(function, Func):
        raise HalideError(f"{function!r} is not a Python function.", "Decorate a def that returns a Func.")
    jitted = function if isinstance(function, Jitted) else Jitted(function)
    pipelines: WeakKeyDictionary[Trace, Differentiable] = WeakKeyDictionary()

    @functools.wraps(jitted._function)
    def operator(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # it cannot follow the tracing, and need not
            return torch.compiler.disable(operator)(*args, **kwargs)
        tensors: dict[int, torch.Tensor] = {}

        def unwrapped(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            tensors[id(array := _as_array(value))] = value
            return array

        given, named = tuple(map(unwrapped, args)), {name: unwrapped(value) for name, value in kwargs.items()}
        call, trace = jitted._traced(given, named)
        if trace not in pipelines:
            pipelines[trace] = Differentiable(trace.result, list(trace.slots))
        pipeline = pipelines[trace]
        originals = call.parameters.as_given(given, named)
        values = [
            tensors[key] if (key := id(originals.get(slot))) in tensors else as_argument(parameter, call.values[slot])
            for parameter, slot in trace.slots.items()
        ]
        shapes = shape(*args, **kwargs) if shape else jitted._require_an_image(call).array.T.shape
        results = _Apply.apply(pipeline, _one_for_each_result(shapes, pipeline, call.parameters.name), *values)
        return results[0] if len(results) == 1 else results

    return operator


def _one_for_each_result(shapes: Any, pipeline: Differentiable, name: str) -> list[list[int]]:
    is_several = isinstance(shapes, Sequence) and any(isinstance(each, Sequence) for each in shapes)
    found = [arrays.as_integers("A shape", each) for each in (shapes if is_several else [shapes] * len(pipeline.ranks))]
    if list(map(len, found)) != pipeline.ranks:
        ranks = " and ".join(counted(rank, "dimension") for rank in pipeline.ranks)
        raise HalideError(
            f"The result of {name} has {ranks}, so it cannot take the shape {shapes}.",
            "Pass shape=, a function of the same arguments that returns the result's shape.",
        )
    return found


def _as_array(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.device.type != "cpu" or tensor.layout is not torch.strided:
        cause = f"An operator was given a tensor on {tensor.device} with the layout {tensor.layout}."
        raise HalideError(cause, "Pass dense tensors on the CPU.")
    plain = tensor.detach().resolve_neg()
    array: NDArray[Any] = (
        plain.view(torch.int16).numpy().view(BF16.dtype) if plain.dtype is torch.bfloat16 else plain.numpy()
    )
    return array


def _as_argument(value: torch.Tensor | Argument) -> Argument:
    return Image(_as_array(value).T, (0,) * value.ndim) if isinstance(value, torch.Tensor) else value


class _Apply(torch.autograd.Function):
    """The backward pass is one of these too, so it can be differentiated in its turn."""

    @staticmethod
    def forward(context: Any, pipeline: Differentiable, shapes: list[list[int]], *values: Any) -> Any:
        make = torch.empty if pipeline.fills_its_outputs else torch.zeros
        results = tuple(make(shape, dtype=getattr(torch, name)) for shape, name in zip(shapes, pipeline.dtype_names))
        pipeline.run(list(map(_as_argument, values)), list(map(_as_argument, results)))
        context.pipeline, context.others = pipeline, [None if torch.is_tensor(each) else each for each in values]
        context.save_for_backward(*(each if torch.is_tensor(each) else None for each in values))
        context.mark_non_differentiable(*(each for each in results if not each.is_floating_point()))
        return results

    @staticmethod
    def backward(context: Any, *adjoints: torch.Tensor) -> Any:
        values = [other if tensor is None else tensor for tensor, other in zip(context.saved_tensors, context.others)]
        wanted = tuple(position for position, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed)
        # The adjoint of a sum is one number repeated, and each layout would be compiled afresh.
        given = [each.contiguous() for each in adjoints if each.is_floating_point()]
        shapes = [list(values[position].shape) for position in wanted]
        gradients = dict(zip(wanted, _Apply.apply(context.pipeline.backward(wanted), shapes, *values, *given)))
        return None, None, *map(gradients.get, range(len(values)))
