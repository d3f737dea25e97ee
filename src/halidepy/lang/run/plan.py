"""Plan: a list of pipelines that run in one native call, with no Python between them."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from halidepy.errors import HalideError
from halidepy.ir.function import Argument
from halidepy.ir.types import U8
from halidepy.lang.buffer import arrays
from halidepy.lang.run.callable import Callable

if TYPE_CHECKING:
    from halidepy.runtime.host.team import Job

_ROW = 4096


class Plan:
    """Each pipeline is bound to its buffers when it is added. They may be views of the plan's arena, or any others.

        plan = hl.Plan(arena_bytes=image.nbytes)
        between = plan.view(0, image.dtype, image.shape)
        plan.add(blur, image, between)
        plan.add(sharpen, between, result)
        plan.run()

    All runs use the same memory, so a plan is for one thread at a time.
    """

    def __init__(self, arena_bytes: int = 0) -> None:
        arena_bytes = arrays.as_count("The size of an arena", arena_bytes)
        self._arena = arrays.allocate(U8, [_ROW, -(-arena_bytes // _ROW)]).T.reshape(-1)[:arena_bytes]
        from halidepy.runtime.host.team import table_of

        self._job: Job | None = None
        self._arguments: list[Sequence[Argument]] = []
        self._words: list[bytes] = []
        self._steps: list[Job] = []
        self._table = table_of([])
        self._seconds = 0.0

    def view(self, offset: int, dtype: DTypeLike, shape: Sequence[int]) -> NDArray[Any]:
        """An array in the arena, starting so many bytes into it."""
        end = offset + math.prod(shape) * np.dtype(dtype).itemsize
        if not 0 <= offset <= end <= len(self._arena):
            raise HalideError(
                f"Bytes {offset} to {end} are not within an arena of {len(self._arena)}.",
                "Make the Plan's arena larger.",
            )
        return self._arena[offset:end].view(dtype).reshape(shape)

    def add(self, pipeline: Callable, *values: Any, **named: Any) -> None:
        """Append a call, with the arguments that the callable itself takes."""
        from halidepy.runtime.host.team import table_of

        if not isinstance(pipeline, Callable):
            raise HalideError(f"{pipeline!r} has not been compiled.", "Add what compile_to_callable returns.")
        arguments = pipeline._arguments(values, named)
        job, words = pipeline._compiled.bind(arguments)
        self._job = type(job)(*(self._job.executables if self._job else ()), *job.executables)
        self._arguments.append(arguments)
        self._words.append(words)
        self._steps.append(job)
        self._table = np.vstack([self._table, table_of([[job.entry, np.frombuffer(words, np.uint8).ctypes.data]])])

    def run(self) -> None:
        """Run the pipelines in the order in which they were added. A fault in one raises a PlanError."""
        if self._job:
            start = time.perf_counter()
            if self._job.uses_gpu:
                self._job.run_one_by_one(self._table, self._steps, self._arguments)
            else:
                self._job.run_table(self._table.ctypes.data, self._arguments)
            self._seconds = time.perf_counter() - start

    def step_seconds(self) -> list[float]:
        """How long each step took in the latest run."""
        ticks = self._table[:, 2]
        return [float(each) for each in ticks / max(int(ticks.sum()), 1) * self._seconds]


def release_scratch() -> None:
    """Return the memory that is kept from one call to the next for intermediate Funcs."""
    from halidepy.runtime.host import team

    team.release_scratch()
