"""A Net over a Dask array of blobs, a batch at a time. It needs the `dask` extra."""

from __future__ import annotations

import functools
import operator
import pickle
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, overload

import cloudpickle  # type: ignore[import-untyped, unused-ignore]
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import ArrayLike

import halidepy as hl
from dnn import limits
from dnn.errors import expect, located
from dnn.graph import Array
from dnn.layers import TensorType
from dnn.net import Net, inputs
from dnn.trace import Tracer

__all__ = ["forward"]

_MOST_NETS_IN_A_WORKER = 4

Blobs = da.Array | Mapping[str, da.Array | ArrayLike]


class _Job(NamedTuple):
    net: Net
    shared: dict[str, Array]
    """Inputs that are the same for every batch."""
    batched: list[str]
    outputs: list[str]
    """Names of tensors."""
    batch_size: int


@overload
def forward(net: Net, blobs: Blobs, outputs: str = "", *, batch_size: int | None = None) -> da.Array: ...
@overload
def forward(
    net: Net, blobs: Blobs, outputs: list[str] | tuple[str, ...], *, batch_size: int | None = None
) -> tuple[da.Array, ...]: ...


def forward(
    net: Net, blobs: Blobs, outputs: str | Sequence[str] = "", *, batch_size: int | None = None
) -> da.Array | tuple[da.Array, ...]:
    """`net.forward(outputs)`, lazily, for blobs whose first axis counts samples.

    `blobs` is a Dask array for the first input, or maps inputs' names to arrays. Of those, any that is not a Dask
    array is given whole to every batch. `batch_size` is by default the one that the net declares, or else a chunk's.
    """
    names = [outputs] if isinstance(outputs, str) else list(outputs)
    with located(net._graph.source):
        batched, shared = _split(net, blobs if isinstance(blobs, Mapping) else {"": blobs})
        lengths = next(iter(batched.values())).chunks[0]
        if batch_size is None:
            declared = inputs.find_input(net._graph, next(iter(batched))).shape
            batch_size = declared[0] if declared and isinstance(declared[0], int) else max(lengths)
        expect(
            isinstance(batch_size, int | np.integer) and batch_size > 0, f"a batch cannot hold {batch_size!r} samples"
        )
        job = _Job(net, shared, list(batched), [net._names.outputs(name)[0] for name in names], int(batch_size))
        types = _output_types(job, batched)

    pickled, forward_chunk = cloudpickle.dumps(job), hl.with_thread_mask(_forward_chunk)
    token = tokenize(pickled, forward_chunk, [array.name for array in batched.values()])
    name, job_key = f"forward-{token}", f"net-{token}"
    layer: dict[Any, Any] = {job_key: DataNode(job_key, pickled)}
    for chunk in range(len(lengths)):
        parts = (TaskRef((array.name, chunk, *[0] * (array.ndim - 1))) for array in batched.values())
        layer[name, chunk] = Task((name, chunk), forward_chunk, TaskRef(job_key), *parts)
    graph = HighLevelGraph.from_collections(name, layer, list[Any](batched.values()))
    results = tuple(_output(graph, name, port, lengths, type_) for port, type_ in enumerate(types))
    return results[0] if isinstance(outputs, str) else results


def _split(net: Net, blobs: Mapping[str, da.Array | ArrayLike]) -> tuple[dict[str, da.Array], dict[str, Array]]:
    """The Dask arrays, cut alike and only between samples, and the other inputs."""
    batched, shared = dict[str, Any](), dict(net._inputs)
    for name, blob in blobs.items():
        given = inputs.find_input(net._graph, name)
        if isinstance(blob, da.Array):
            expect(not np.isnan(blob.shape).any(), f"the size of '{given.name}' is unknown; call compute_chunk_sizes")
            expect(blob.ndim and blob.size, f"the input '{given.name}' has no samples")
            batched[given.name] = blob
            shared.pop(given.name, None)
        else:
            shared[given.name] = inputs.prepare(blob, given, 1, 0)
    expect(batched, "at least one input must be a Dask array")
    counts = {name: len(array) for name, array in batched.items()}
    expect(len(set(counts.values())) == 1, f"the inputs differ in their numbers of samples: {counts}")
    lengths = tuple(filter(None, next(iter(batched.values())).chunks[0]))
    return {name: array.rechunk((lengths, *array.shape[1:])) for name, array in batched.items()}, shared


def _output_types(job: _Job, batched: Mapping[str, da.Array]) -> list[TensorType]:
    """Tracing gives them without compiling or running anything."""
    graph = job.net._complete_graph()
    given: dict[str, Array | TensorType] = dict(job.shared)
    for name, array in batched.items():
        shape = limits.check_shape((job.batch_size, *array.shape[1:]), f"a batch of '{name}'")
        given[name] = TensorType(shape, inputs.find_input(graph, name).dtype)
    types = Tracer(graph, job.outputs).trace(given).types
    for name in job.outputs:
        expect(name in types, f"the shape of '{name}' depends on the data, so it cannot be a Dask array")
        shape = types[name].shape
        expect(
            shape[:1] == (job.batch_size,),
            f"'{name}' has the shape {shape} for a batch of {job.batch_size}, so its first axis does not count samples",
        )
    return [types[name] for name in job.outputs]


def _output(graph: HighLevelGraph, source: str, port: int, lengths: tuple[int, ...], type_: TensorType) -> da.Array:
    name, others = f"output{port}-{source}", type_.shape[1:]
    keys: list[Any] = [(name, chunk, *[0] * len(others)) for chunk in range(len(lengths))]
    layer: dict[Any, Any] = {key: Task(key, operator.getitem, TaskRef((source, key[1])), port) for key in keys}
    graph = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: {source}})
    chunks = (lengths, *((size,) for size in others))
    return da.Array(graph, name, chunks, type_.dtype)  # type: ignore[no-untyped-call, unused-ignore]


# In a worker.

_unpickled = functools.lru_cache(_MOST_NETS_IN_A_WORKER)(pickle.loads)
_unpickling = threading.Lock()


def _load(pickled: bytes) -> _Job:
    """All of a worker's threads get the same Net, so that it is compiled once and its weights are held once."""
    with _unpickling:  # The cache alone would let two threads that miss together each make their own.
        job: _Job = _unpickled(pickled)
    return job


def _forward_chunk(pickled: bytes, *chunks: Array) -> list[Array]:
    job, batches = _load(pickled), []
    for start in range(0, len(chunks[0]), job.batch_size):
        # A short batch is filled up with its last sample, since the model may take no other size.
        rows = np.arange(start, start + job.batch_size).clip(max=len(chunks[0]) - 1)
        values = {
            name: inputs.prepare(chunk[rows], inputs.find_input(job.net._graph, name), 1, 0)
            for name, chunk in zip(job.batched, chunks)
        }
        batches.append(job.net._compute(job.outputs, job.shared | values))
    return [np.concatenate(output)[: len(chunks[0])] for output in zip(*batches)]
