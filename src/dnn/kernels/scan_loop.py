"""The small kernels around the body of a Scan, all of whose iterations run in one native call.

counter = 0; state = initial
repeat length times:
  row = sequence[counter]
  new_state, result = body(state, row)
  results[counter] = result; state = new_state; counter += 1
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.kernels import copies
from dnn.kernels.algorithm import Calls, at_run_time
from dnn.kernels.blocked import clamped, x, y
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.optimize.layout import reshaped
from dnn.optimize.memory import Slot
from dnn.optimize.views import Loop, Stored


class Count(NamedTuple):
    is_start: bool

    def define(self, _: Sequence[hl.ImageParam], __: Epilogue) -> hl.Func:
        counter = hl.Func("counter")
        counter[x] = 0 if self.is_start else hl.undef(hl.Int(32))
        if not self.is_start:
            counter[x] += 1
        return counter


class Row(NamedTuple):
    """Copies one position along the middle axis of three out of a sequence, or into it."""

    is_taken: bool
    lanes: int
    length: int
    first: int
    step: int

    def define(self, inputs: Sequence[hl.ImageParam], _: Epilogue) -> hl.Func:
        (source, counter), output, guard = inputs, hl.Func("row"), hl.TailStrategy.GuardWithIf
        position = clamped(self.first + self.step * counter[0], self.length)
        if self.is_taken:
            output[x, y] = source[x, position, y]
            return output.vectorize(x, self.lanes, guard)
        output[x, hl.Var("position"), y] = hl.undef(source.type())
        output[x, position, y] = source[x, y]
        output.update().vectorize(x, self.lanes, guard)
        return output


class ScanLoop:
    """A Scan's counter, and the kernels that use it."""

    def __init__(self, calls: Calls) -> None:
        self.calls, self.counter = calls, Slot.new((1,), np.dtype(np.int32))

    def count(self, is_start: bool) -> None:
        self.calls.add(Count(is_start), [], Strided.dense(self.counter), 0)

    def copy(self, source: Stored, target: Slot) -> Slot:
        copies.add(self.calls, source, target, [Loop(target.size, (1, 1))])
        return target

    def move_row(self, sequence: Stored, row: Stored, axis: int, is_backwards: bool, is_taken: bool) -> None:
        outer, length, inner = (
            math.prod(sequence.shape[:axis]),
            sequence.shape[axis],
            math.prod(sequence.shape[axis + 1 :]),
        )
        whole, part = (
            Strided.dense(reshaped(sequence, (outer, length, inner)), 0),
            Strided.dense(reshaped(row, (outer, inner)), 0),
        )
        order = [at_run_time(each, None) for each in ((length - 1, -1) if is_backwards else (0, 1))]
        algorithm = Row(is_taken, self.calls.machine.lanes, at_run_time(length), *order)
        source, output = (whole, part) if is_taken else (part, whole)
        self.calls.add(algorithm, [source, Strided.dense(self.counter)], output, 0)
