"""What a worker does for one chunk."""

from __future__ import annotations

import copyreg
import functools
import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped, unused-ignore]
import numpy as np
from numpy.typing import NDArray

from halidepy.dask.crops import ImageBox
from halidepy.ir.foreign import Routine
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.lang.buffer import arrays
from halidepy.lang.pickling import Records
from halidepy.lang.run import binding
from halidepy.runtime.jit.compiled import Compiled
from halidepy.target import Target, get_jit_target_from_environment

Slices = tuple[slice, ...]


class Job(NamedTuple):
    """All that the chunks have in common."""

    program: Program
    target: Target | None
    """None is each worker's own."""
    arguments: Mapping[Parameter, Argument]
    """Not those of Routines, which are addresses in one process. Unpickling a Routine binds it again."""
    crops: Sequence[Parameter]
    scalars: Sequence[Parameter]
    """The parameters that each chunk gives values to."""

    def pickled(self) -> bytes:
        """A snapshot, so that setting a Param or writing to a Buffer later does not change a lazy result."""
        program, file = self.program, io.BytesIO()
        records = Records([*program.funcs, *program.funcs.values(), *program.parameters, *program.requirements])
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump((records, self))
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: object) -> Any:
        # What it is bound to may be large, and what is needed is in the Job.
        if isinstance(item, Parameter) and not isinstance(item, Routine):
            return copyreg.__newobj__, (Parameter,), item.__dict__ | {"argument": None}  # type: ignore[attr-defined]
        return super().reducer_override(item)


@functools.lru_cache(maxsize=8)
def _load(pickled: bytes) -> tuple[Job, Compiled]:
    """Threads that race here may each load a copy, but they still share one compilation."""
    job: Job = pickle.loads(pickled)[1]
    routines: list[Parameter] = [each for each in job.program.inputs if isinstance(each, Routine)]
    job = job._replace(arguments={**job.arguments, **{each: binding.current_argument(each) for each in routines}})
    return job, Compiled(job.program, job.target or get_jit_target_from_environment())


def part_of(chunk: Any, where: Slices) -> NDArray[Any]:
    """A copy, since a view would keep the whole chunk in memory."""
    return np.array(chunk[where])


def compute_chunk(
    pickled: bytes,
    output: ImageBox,
    scalars: Sequence[int],
    crops: Sequence[tuple[ImageBox, Sequence[Slices]]],
    *parts: Any,
) -> NDArray[Any] | tuple[NDArray[Any], ...]:
    """Each crop comes with the places in it of its parts, which follow in the same order."""
    job, compiled = _load(pickled)
    arguments = {**job.arguments, **dict(zip(job.scalars, scalars))}
    remaining = iter(parts)
    for buffer, (box, places) in zip(job.crops, crops):
        crop = arguments[buffer] = Image(np.empty(box.sizes[::-1], buffer.type.dtype).T, box.mins)
        for place in places:
            crop.array.T[place] = next(remaining)
    outputs = [Image(arrays.allocate(buffer.type, output.sizes), output.mins) for buffer in job.program.output_buffers]
    compiled.run_or_crop([*(arguments[each] for each in job.program.inputs), *outputs])
    results = tuple(image.array.T for image in outputs)
    return results[0] if len(results) == 1 else results
