"""The faults that one machine would report for the whole image, reported before any task runs."""

from __future__ import annotations

from collections.abc import Mapping

import dask.array as da
import numpy as np

from halidepy.dask.regions import ChunkEvaluator, Regions
from halidepy.errors import HalideError
from halidepy.ir.function import Image, Parameter
from halidepy.ir.program import Program
from halidepy.runtime.jit.arguments import check_image


def check_array(buffer: Parameter, array: da.Array) -> None:
    """Its type, rank and size are checked on an array that is like it but takes no memory."""
    check_image(buffer, Image(np.broadcast_to(np.zeros((), array.dtype), array.shape[::-1]), (0,) * array.ndim))


def check_promises(program: Program, buffer: Parameter, wholes: ChunkEvaluator) -> None:
    bounds = {var for dimension in range(buffer.dimensions or 0) for var in buffer.shape(dimension)[:2]}
    for var, value, site in program.parameters[buffer].constraints:
        if var in bounds and wholes(var) != wholes(value):
            cause = f"{buffer.name}'s {var.name} is {wholes(var)}, but it is constrained to be {wholes(value)}."
            raise HalideError(cause, "Pass an array of that shape, or change the constraint.", site)


def check_reads(regions: Regions, sizes: tuple[int, ...]) -> None:
    whole = np.array([(0, size - 1) for size in sizes], np.int64).reshape(1, len(sizes), 2)
    for buffer, (box,) in regions.needs(whole).boxes.items():
        for dimension, ((first, last), low, extent) in enumerate(zip(box, *regions.inputs[buffer])):
            if extent and not low <= first <= last < low + extent:
                raise HalideError(
                    f"{buffer.name} is read from {first} to {last} in dimension {dimension}, "
                    f"but it only runs from {low} to {low + extent - 1}.",
                    "Pass a larger input, ask for a smaller output, or add a boundary condition.",
                )


def check_is_local(regions: Regions, chunked: Mapping[Parameter, da.Array], sizes: tuple[int, ...]) -> None:
    """Refuse if even a single point of the output, at either corner, needs every chunk of an input from end to end."""
    corners = [[(0, 0) for _ in sizes], [(size - 1, size - 1) for size in sizes]]
    reads = regions.crops_for(np.array(corners, np.int64).reshape(2, len(sizes), 2))
    for buffer, array in chunked.items():
        is_cut = np.array(array.numblocks[::-1]) > 1
        is_whole = reads.boxes[buffer][..., 1] - reads.boxes[buffer][..., 0] + 1 >= array.shape[::-1]
        if is_cut.any() and is_whole[:, is_cut].all():
            raise HalideError(
                f"The pipeline needs the whole of {buffer.name} for a single point of its output, "
                "so it cannot run a chunk at a time.",
                "Clamp any index that comes from data to a neighbourhood, and leave reductions over the whole image "
                "to Dask. If the input fits in one worker, pass array.rechunk(-1).",
            )
