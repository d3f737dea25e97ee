"""From a program to machine code in memory, by way of the caches."""

from __future__ import annotations

import gc
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from halidepy.codegen.gpu import ptx
from halidepy.codegen.llvm.module import ENTRY, Module
from halidepy.errors import HalideError
from halidepy.ir.message import Message
from halidepy.ir.program import Program
from halidepy.ir.types import Type
from halidepy.locks import fork_safe_lock
from halidepy.lower.instrument.profile import is_profiled
from halidepy.lower.passes import lower
from halidepy.lower.state import Layouts
from halidepy.lru import LruCache
from halidepy.runtime.gpu.call import DeviceCode
from halidepy.runtime.host import native
from halidepy.runtime.jit import cache, llvm
from halidepy.runtime.jit.fingerprint import Fingerprint
from halidepy.target import DeviceAPI, Target


@dataclass(frozen=True)
class MachineCode:
    """It serves every program of one structure, whatever their names."""

    key: str
    library: llvm.Library
    entry: int
    slots: int
    is_parallel: bool
    sends: list[Any]
    """Each message, with its subject and its site as positions in the fingerprint."""
    gpu: DeviceCode | None
    has_parallel_externs: bool
    """Whether an extern stage is called inside a parallel loop."""

    @cached_property
    def has_externs(self) -> bool:
        return any(kind == "extern" for kind, *_ in self.sends)


@dataclass(frozen=True)
class Executable:
    code: MachineCode
    program: Program
    fingerprint: Fingerprint

    def message(self, number: int) -> tuple[Message, list[Type]]:
        kind, text, remedy, subject, site, types = self.code.sends[number]
        source = None if subject is None else list(self.fingerprint.sources)[subject]
        message = Message(kind, text, remedy, source, None if site is None else self.fingerprint.sites[site])
        return message, [Type(*type_) for type_ in types]


_recent: LruCache[str, MachineCode] = LruCache(128)
_in_use: WeakValueDictionary[str, MachineCode] = WeakValueDictionary()
"""However long ago it was made, code that something still holds is not made again."""
_tables_lock = fork_safe_lock()
_compiling: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
"""Threads that want the same code make it once. Others go side by side, as LLVM runs without the GIL."""
_lowering = fork_safe_lock()
"""Threads that lowered side by side would share the GIL, finish together, and then queue for LLVM together. If they
take turns, one lowers while another is in LLVM."""

if hasattr(os, "register_at_fork"):  # the threads that held those locks do not exist in the child
    os.register_at_fork(after_in_child=_compiling.clear)


def executable_for(program: Program, fingerprint: Fingerprint, target: Target, layouts: Layouts) -> Executable:
    if not target._runs_on_host():
        raise HalideError(f"This machine cannot run code for {target}.", "Use compile_to_assembly to see that code.")
    positions = fingerprint.sources
    strides = [(positions[var.owner], var.name, stride) for var, stride in layouts.strides]  # type: ignore[index]
    in_place = sorted(positions[buffer] for buffer in layouts.in_place)
    key = cache.key_of(fingerprint.tokens, str(target), target._llvm_cpu(), target._llvm_features(), strides, in_place)
    with _tables_lock:
        turn = _compiling.setdefault(key, threading.Lock())
    with turn:
        if (code := _in_use.get(key)) is None:
            if (stored := cache.read(key)) is None:
                stored = _compile(program, fingerprint, target, layouts)
                cache.write(key, stored)
            code = _load(key, stored)
        with _tables_lock:
            _in_use[key] = code
    _recent.put(key, code)
    return Executable(code, program, fingerprint)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Lowering makes millions of objects and next to no cycles, so looking for cycles meanwhile is a waste."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _sharing_the_gil() -> Iterator[None]:
    """A thread in LLVM wants the GIL back some fifty times, and each time would wait 5 ms for this one."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, 1e-4))
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def _compile(program: Program, fingerprint: Fingerprint, target: Target, layouts: Layouts) -> bytes:
    """A line of JSON that describes the code, and then the code."""
    with _lowering, _collector_paused(), _sharing_the_gil():
        module = Module(lower(program, target, layouts))
    site_numbers = {id(site): number for number, site in enumerate(fingerprint.sites)}
    sends = [
        [
            *(message.kind, message.text, message.remedy),
            message.subject and fingerprint.sources[message.subject],
            site_numbers.get(id(message.site)),
            [(type_.kind, type_.bits, type_.lanes) for type_ in types],
        ]
        for message, types in module.sends
    ]
    kernels = astuple(code) if (code := device_code(module)) else None
    header = json.dumps([module.slots, module.is_parallel, sends, kernels, module.has_parallel_externs]).encode()
    return header + b"\n" + llvm.Optimised(module.text(), target).object_code()


def device_code(module: Module) -> DeviceCode | None:
    gpu = module.gpu
    if gpu.api is None:
        return None
    return DeviceCode(
        gpu.api.name, device_source(module), gpu.kernels, gpu.keeps_outputs(), is_timed=is_profiled(module.target)
    )


def device_source(module: Module) -> str:
    """What a GPU's driver is given: OpenCL C, or PTX. Without kernels, that is nothing."""
    if module.gpu.api is None:
        return ""
    text = module.gpu.code.text()
    return llvm.Optimised(text, ptx.MACHINE).assembly() if module.gpu.api is DeviceAPI.CUDA else text


def _load(key: str, stored: bytes) -> MachineCode:
    header, _, object_code = stored.partition(b"\n")
    library = llvm.Library(object_code, [ENTRY], native.library().addresses)
    slots, is_parallel, sends, kernels, has_parallel_externs = json.loads(header)
    entry, gpu = library.addresses[ENTRY], kernels and DeviceCode(*kernels)
    return MachineCode(key, library, entry, slots, is_parallel, sends, gpu, has_parallel_externs)
