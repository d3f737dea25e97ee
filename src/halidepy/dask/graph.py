"""Dask's tasks for a program: one for each chunk of the output, and one for each part that it needs of a neighbour."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from halidepy.dask import checks, worker
from halidepy.dask.crops import CroppedProgram, ImageBox, fixed_dimensions
from halidepy.dask.regions import Boxes, ChunkEvaluator, Regions
from halidepy.errors import HalideError
from halidepy.ir.expr import Variable
from halidepy.ir.foreign import Routine
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.types import I32, Number
from halidepy.lang.buffer import arrays
from halidepy.lang.run import binding
from halidepy.lang.run.thread_mask import with_thread_mask
from halidepy.runtime.gpu import device_buffers
from halidepy.runtime.jit.arguments import check_image
from halidepy.target import Target, get_jit_target_from_environment

Chunks: TypeAlias = int | str | Sequence[Any] | Mapping[int, Any] | None
"""In any of the forms that Dask takes."""
_Grid: TypeAlias = tuple[tuple[int, ...], ...]
"""For each of NumPy's axes, the chunks' lengths."""


def lazy_outputs(
    program: Program,
    chunked: Mapping[Parameter, da.Array],
    given: Mapping[Parameter, Argument],
    shape: Sequence[int] | None,
    chunks: Chunks,
    target: Target | None,
    like: da.Array | None = None,
) -> Any:
    like = next(iter(chunked.values()), None) if like is None else like
    chunked = {buffer: array for buffer, array in chunked.items() if buffer in program.parameters}
    grid = output_grid(program, like, shape, chunks)
    sizes = tuple(map(sum, reversed(grid)))
    arguments = {
        each: given[each] if each in given else binding.current_argument(each)
        for each in program.inputs
        if each not in chunked and not isinstance(each, Routine)
    }
    for buffer, array in chunked.items():
        checks.check_array(buffer, array)
    in_memory = {each: check_image(each, value) for each, value in arguments.items() if each.dimensions is not None}
    for image in in_memory.values():
        device_buffers.copy_to_host(image.array)
    images = {buffer: ImageBox((0,) * array.ndim, array.shape[::-1]) for buffer, array in chunked.items()}
    images |= {buffer: ImageBox(image.mins, image.array.shape) for buffer, image in in_memory.items()}
    images |= dict.fromkeys(program.output_buffers, ImageBox((0,) * len(sizes), sizes))
    known = _on_one_machine(arguments, images)
    for buffer in (*chunked, *in_memory):
        checks.check_promises(program, buffer, ChunkEvaluator(known))

    cropped = CroppedProgram(program, images)
    regions = Regions(cropped, images, chunked, known, target or get_jit_target_from_environment())
    checks.check_reads(regions, sizes)
    checks.check_is_local(regions, chunked, sizes)

    outputs = _boxes_of(grid)
    reads = regions.crops_for(outputs)
    arguments |= {buffer: _padded(image, reads.boxes[buffer]) for buffer, image in in_memory.items()}
    job = worker.Job(regions.program, target, arguments | cropped.scalars, list(chunked), list(reads.scalars))
    tasks = _Tasks(job.pickled(), list(chunked.values()), grid)
    for number, position in enumerate(np.ndindex(*map(len, grid))):
        scalars = [each[number] for each in reads.scalars.values()]
        tasks.add(position, outputs[number], scalars, [reads.boxes[buffer][number] for buffer in chunked])
    return tasks.arrays([buffer.type.dtype for buffer in program.output_buffers])


def _on_one_machine(
    arguments: Mapping[Parameter, Argument], images: Mapping[Parameter, ImageBox]
) -> dict[Variable, Number]:
    """The values that the parameters' variables would have if no image were cut up."""
    known = {each.variable: value for each, value in arguments.items() if not isinstance(value, Image)}
    for buffer, (mins, sizes) in images.items():
        for dimension, shape in enumerate(zip(mins, sizes, itertools.accumulate(sizes, operator.mul, initial=1))):
            known |= zip(buffer.shape(dimension), shape)
    return known


def _padded(image: Image, touched: Boxes) -> Image:
    """A chunk that is rounded up may read past an edge that the whole output does not. Nothing uses those values."""
    if not image.array.ndim or not image.array.size:
        return image
    before = np.maximum(image.mins - touched[..., 0].min(0), 0)
    after = np.maximum(touched[..., 1].max(0) + 1 - np.add(image.mins, image.array.shape), 0)
    return Image(np.pad(image.array, list(zip(before, after))), tuple((image.mins - before).tolist()))


def output_grid(program: Program, like: da.Array | None, shape: Sequence[int] | None, chunks: Chunks) -> _Grid:
    if shape is None and like is None:
        raise HalideError("There is no Dask array to take the output's shape from.", "Pass shape=.")
    shape = tuple(arrays.as_integers("The shape", like.shape if like is not None and shape is None else shape))
    if not all(0 < size <= I32.highest for size in shape):
        raise HalideError(f"The output cannot have the shape {shape}.", "Keep each size between 1 and 2**31 - 1.")
    for buffer in program.output_buffers:
        if buffer.dimensions != len(shape):
            raise HalideError(
                f"{buffer.name} has {buffer.dimensions} dimensions, but the output's shape would be {shape}.",
                "Pass shape= with one size for each, in NumPy's order.",
            )
    if chunks is None and like is not None and like.ndim == len(shape):
        # Along a resampled axis, a chunk neither reads nor writes much more than the input's chunks hold.
        chunks = [
            own if size == old else max(1, min(max(own), max(own) * size // old))
            for size, old, own in zip(shape, like.shape, like.chunks)
        ]
    widest = max((buffer.type.dtype for buffer in program.output_buffers), key=lambda dtype: dtype.itemsize)
    grid = normalize_chunks("auto" if chunks is None else chunks, shape, dtype=widest)  # type: ignore[no-untyped-call, unused-ignore]
    fixed = {d for buffer in program.output_buffers for d in fixed_dimensions(program, buffer, shape[::-1])}
    return tuple(
        (shape[axis],) if len(shape) - 1 - axis in fixed else tuple(filter(None, lengths))
        for axis, lengths in enumerate(grid)
    )


def _boxes_of(grid: _Grid) -> Boxes:
    spans = [[(end - length, end - 1) for length, end in zip(each, itertools.accumulate(each))] for each in grid]
    boxes = list(itertools.product(*spans))
    return np.array(boxes, np.int64).reshape(len(boxes), len(grid), 2)[:, ::-1]


class _Tasks:
    def __init__(self, job: bytes, inputs: Sequence[Any], grid: _Grid) -> None:
        self.inputs, self.grid = inputs, grid
        self.edges = [[[0, *itertools.accumulate(lengths)] for lengths in array.chunks] for array in inputs]
        self.compute_chunk = with_thread_mask(worker.compute_chunk)
        self.token = tokenize(job, self.compute_chunk, [array.name for array in inputs], grid)
        self.name, self.job = f"realize-{self.token}", f"pipeline-{self.token}"
        self.layer: dict[Any, Any] = {self.job: DataNode(self.job, job)}

    def add(self, position: tuple[int, ...], output: Boxes, scalars: list[int], boxes: Sequence[Boxes]) -> None:
        crops, parts = [], []
        for array, edges, box in zip(self.inputs, self.edges, boxes):
            places = []
            for overlap in itertools.product(*map(_overlaps, edges, box[::-1].tolist())):
                chunk_at, there, here = zip(*overlap) if overlap else ((), (), ())
                parts.append(self._part(array, chunk_at, there))
                places.append(here)
            crops.append((_image_box(box), places))
        key = (self.name, *position)
        self.layer[key] = Task(key, self.compute_chunk, TaskRef(self.job), _image_box(output), scalars, crops, *parts)

    def _part(self, array: da.Array, chunk_at: tuple[int, ...], where: worker.Slices) -> TaskRef:
        """It is cut out where the chunk is, so that only a halo travels to another worker."""
        chunk = TaskRef((array.name, *chunk_at))
        if all(span.stop - span.start == lengths[at] for span, lengths, at in zip(where, array.chunks, chunk_at)):
            return chunk
        key = (f"halo-{self.token}", len(self.layer))
        self.layer[key] = Task(key, worker.part_of, chunk, where)
        return TaskRef(key)

    def arrays(self, dtypes: Sequence[np.dtype[Any]]) -> Any:
        graph = HighLevelGraph.from_collections(self.name, self.layer, self.inputs)
        if len(dtypes) == 1:
            return self._array(graph, self.name, dtypes[0])
        return tuple(self._element(graph, element, dtype) for element, dtype in enumerate(dtypes))

    def _element(self, graph: HighLevelGraph, element: int, dtype: np.dtype[Any]) -> da.Array:
        name = f"element{element}-{self.token}"
        layer: dict[Any, Any] = {
            (name, *at): Task((name, *at), operator.getitem, TaskRef((self.name, *at)), element)
            for at in np.ndindex(*map(len, self.grid))
        }
        graph = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: {self.name}})
        return self._array(graph, name, dtype)

    def _array(self, graph: HighLevelGraph, name: str, dtype: np.dtype[Any]) -> da.Array:
        return da.Array(graph, name, self.grid, dtype)  # type: ignore[no-untyped-call, unused-ignore]


def _image_box(box: Boxes) -> ImageBox:
    return ImageBox(tuple(box[:, 0].tolist()), tuple((box[:, 1] - box[:, 0] + 1).tolist()))


def _overlaps(edges: Sequence[int], span: Sequence[int]) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis, each chunk that a crop meets, the part of it, and its place. Past an edge, it wraps round."""
    first, last = span
    at = first
    while at <= last:
        wrapped = at % edges[-1]
        chunk = bisect.bisect_right(edges, wrapped) - 1
        start, length = wrapped - edges[chunk], min(edges[chunk + 1] - wrapped, last - at + 1)
        yield chunk, slice(start, start + length), slice(at - first, at - first + length)
        at += length
