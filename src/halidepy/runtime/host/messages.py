"""Python's side of the messages that running code sends: faults, prints, traces, extern stages and the rest."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halidepy.codegen.llvm.statements import FOUND
from halidepy.ir.build import is_op
from halidepy.ir.foreign import call_extern, extern_call
from halidepy.ir.function import Argument, FuncRecord, Function
from halidepy.ir.ops import Op
from halidepy.ir.types import Type
from halidepy.runtime.gpu.call import DeviceCall
from halidepy.runtime.host import memo
from halidepy.runtime.jit.executable import Executable

GO_ON = 1


def receive(
    executable: Executable,
    arguments: Sequence[Argument],
    device_call: DeviceCall | None,
    digests: memo.Digests,
    number: int,
    address: int,
) -> int:
    """Act on a message, and give the code its answer. A fault is raised."""
    message, types = executable.message(number)
    if device_call and message.kind == "gpu":
        device_call.receive(message, (ctypes.c_int64 * len(types)).from_address(address)[:])
        return GO_ON
    values = []
    for type_ in types:
        values.append(np.frombuffer(ctypes.string_at(address, type_.bytes * type_.lanes), type_.dtype))
        address += values[-1].nbytes
    if message.kind in ("recall", "remember") and isinstance(message.subject, Function):
        key, allocations = memo.key_and_allocations(executable, arguments, digests, message.subject, values[1:])
        if message.kind == "recall":
            return FOUND if memo.cache.recall(key, allocations) else GO_ON
        memo.cache.remember(key, allocations)
    elif message.kind == "extern" and isinstance(message.subject, Function):
        _call_extern(executable.program.funcs[message.subject], iter(values[1:]))
    else:
        message.deliver(values[0], values[1:])
    return GO_ON


def _call_extern(record: FuncRecord, values: Iterator[NDArray[Any]]) -> None:
    def array(type_: Type, rank: int) -> NDArray[Any]:
        extents, (first, *lasts) = ([int(next(values)[0]) for _ in range(count)] for count in (rank, rank + 1))
        strides = [(last - first) // (n - 1) if n > 1 else type_.bytes for last, n in zip(lasts, extents)]
        element = np.asarray((ctypes.c_uint8 * type_.bytes).from_address(first)).view(type_.dtype)
        return np.lib.stride_tricks.as_strided(element, extents, strides)

    routine, given = extern_call(record)
    arguments = [array(a.type, len(a.args[0].args)) if is_op(a, Op.WINDOW) else next(values).reshape(()) for a in given]
    call_extern(routine, arguments, [array(type_, len(record.vars)) for type_ in record.types])
