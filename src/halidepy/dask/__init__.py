"""Pipelines over Dask arrays, a chunk at a time. It needs the `dask` extra.

Each output chunk is computed from a *crop* of each input: the box that bounds inference says it reads.

    crops.py     rewrites a program so that it still sees whole images while it is given crops
    folds.py     narrows the indices that mirror or wrap, which intervals alone spread over the whole image
    regions.py   works out all the chunks' crops at once
    graph.py     builds the tasks
    worker.py    is what they run
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from halidepy.dask.graph import Chunks, lazy_outputs, output_grid
from halidepy.errors import HalideError
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.lang.buffer.buffer import as_element
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import ImageParam, Param
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.jit import Jitted
from halidepy.lang.run import binding
from halidepy.target import Target

__all__ = ["lazy", "realize"]

_SHORTEST_CUT = 16
"""Along an axis that is cut finer, a schedule is still chosen for this length, lest it take a chunk for channels."""


def realize(
    pipeline: Func | Pipeline,
    inputs: Mapping[Any, Any] | None = None,
    *,
    shape: Sequence[int] | None = None,
    chunks: Chunks = None,
    target: Target | None = None,
) -> Any:
    """A Dask array of the output, or a tuple of them. Nothing is compiled or run until it is computed.

    `inputs` maps ImageParams to arrays and Params to numbers. Those left out keep the values that they are set to now.
    `shape` and `chunks` are in NumPy's order, and by default follow the first Dask array.
    """
    if not isinstance(pipeline, Func | Pipeline):
        raise HalideError(f"{pipeline!r} is not a Func or a Pipeline.", "For a function under @hl.jit, use lazy.")
    chunked: dict[Parameter, da.Array] = {}
    given: dict[Parameter, Argument] = {}
    for key, value in (inputs or {}).items():
        if not isinstance(key, ImageParam | Param):
            raise HalideError(f"{key!r} is not an ImageParam or a Param.", "Write inputs as {image: array}.")
        if isinstance(key, Param):
            given[key._parameter] = as_element(key.name(), key.type(), value)
        elif isinstance(value, da.Array):
            chunked[key._parameter] = _usable(value)
        else:
            given[key._parameter] = binding.as_image(value)
    return lazy_outputs(pipeline._program(), chunked, given, shape, chunks, target)


def lazy(
    function: Jitted, *, shape: Sequence[int] | None = None, chunks: Chunks = None, target: Target | None = None
) -> Callable[..., Any]:
    """A function under `@hl.jit` as one that takes Dask arrays among its arguments, and returns Dask arrays."""
    if not isinstance(function, Jitted):
        raise HalideError(f"{function!r} is not a function under @hl.jit.", "Decorate it, or use realize for a Func.")

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        stand_ins: list[tuple[np.ndarray[Any, Any], da.Array]] = []

        def stand_in(value: Any) -> Any:
            if not isinstance(value, da.Array):
                return value
            array = _usable(value)
            stand_ins.append((_like_a_chunk(array.chunks, array.dtype), array))
            return stand_ins[-1][0]

        args, kwargs = tuple(map(stand_in, args)), {name: stand_in(value) for name, value in kwargs.items()}
        first = stand_ins[0][1] if stand_ins else None
        # Choosing a schedule takes the outputs' sizes, and only a first trace can tell how many outputs there are.
        draft = function._build(function._named(args, kwargs)).result._program()
        grid = output_grid(draft, first, shape, chunks)
        out = [_like_a_chunk(grid, buffer.type.dtype) for buffer in draft.output_buffers]
        program = function.trace(*args, out=out, **kwargs)._program()
        chunked = {
            parameter: array
            for blank, array in stand_ins
            for parameter in program.inputs
            if isinstance(parameter.argument, Image) and np.may_share_memory(parameter.argument.array, blank)
        }
        return lazy_outputs(program, chunked, {}, shape, chunks, target or function._target, first)

    return call


def _like_a_chunk(grid: Sequence[Sequence[int]], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """It has the shape that a schedule should suit. All its elements are one, so it takes no memory."""
    shape = [min(sum(lengths), max(*lengths, _SHORTEST_CUT)) for lengths in grid]
    return np.broadcast_to(np.zeros((), dtype), shape)


def _usable(array: Any) -> da.Array:
    if np.isnan(array.shape).any():
        raise HalideError("A Dask array's size is not known.", "Call its compute_chunk_sizes() first.")
    if not array.size:
        raise HalideError(f"A Dask array of the shape {array.shape} is empty.", "Pass one that has elements.")
    native: da.Array = array.astype(array.dtype.newbyteorder("="))
    return native
