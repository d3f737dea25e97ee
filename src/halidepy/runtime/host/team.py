"""A team: the state of one native call, and the workers that carry it out. The `.ll` files are its other half.

Each call borrows an idle team or makes a new one, so calls from several threads share nothing.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from halidepy.codegen.llvm.statements import FAILED, MARK_WORD
from halidepy.errors import HalideError, PlanError
from halidepy.ir.function import Argument
from halidepy.runtime.gpu import device_buffers, devices
from halidepy.runtime.gpu.call import DeviceCall
from halidepy.runtime.host import memo, messages, native, sleeping, threads
from halidepy.runtime.host.profiler import Report, Sampler
from halidepy.runtime.host.scratch import Scratch
from halidepy.runtime.jit.executable import Executable

_Word, _Address = ctypes.c_int64, ctypes.c_void_p
_SEND = ctypes.CFUNCTYPE(None, _Word, _Address, ctypes.POINTER(ctypes.c_int32))
_RUN = ctypes.CFUNCTYPE(ctypes.c_int32, _Address, _Address, _Address, _Address)
_WORDS_IN_A_WORKER, _TEAM, _INDEX, _SLOTS, _SEMAPHORE = 24, 8, 9, 10, 12
_GROW = -1
"""The runtime's own message, whose values are a worker, one of its slots and the bytes needed there."""
HAS_FAILED, _HAD_WORK_TO_SHARE = 1, 2
_Arguments: TypeAlias = Sequence[Sequence[Argument]]


class _Shared(ctypes.Structure):
    _fields_ = (
        ("send", _SEND),
        ("was_interrupted", _Word),
        *((name, _Word) for name in ("launch", "get_num_threads", "yield_", "acquire", "release")),
        *((name, _Word) for name in ("workers", "worker_count", "steps", "step_count", "step")),
        ("native_only", _Word * 31),
    )


def table_of(rows: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    """Steps as `%Step` in runtime.ll lays them out, from each one's entry and the address of its words."""
    table = np.zeros((len(rows), 6), np.int64)
    table[:, :2] = np.reshape(rows, (-1, 2))
    return table


class Job:
    """What is run again and again on arguments of the same shapes: one pipeline, or all those of a plan."""

    def __init__(self, *executables: Executable) -> None:
        self.executables = executables
        self.entry = executables[0].code.entry if executables else 0
        self.slots = max((each.code.slots for each in executables), default=0)
        self.uses_gpu = any(each.code.gpu for each in executables)
        self.wants_pool = any(each.code.is_parallel for each in executables)
        """Whether the latest run met a parallel loop of several iterations. On a tiny image, none has."""
        self.has_parallel_externs = any(each.code.has_parallel_externs for each in executables)
        self._account = (_Word * 4)(any(each.code.has_externs for each in executables))
        self.address = ctypes.addressof(self._account)
        """Of the `%Job` in which machine code notes whether the pool pays."""
        self.sampler: Sampler | None = None
        """One that is to watch whichever team runs this."""

    def run_one(self, words: bytes | int, arguments: Sequence[Argument]) -> None:
        device_call = self._device_call(arguments) if self.uses_gpu or device_buffers.kept else None
        team = _borrow()
        try:
            team.device_call = device_call
            team.run(team.run_one, self.entry, words, self, (arguments,))
        finally:
            team.device_call = None
            _idle.append(team)
            if device_call:
                device_call.end()

    def _device_call(self, arguments: Sequence[Argument], step: int = 0) -> DeviceCall | None:
        """Code with no kernels knows nothing of devices, so its arguments are brought to the host beforehand."""
        executable = self.executables[step]
        if executable.code.gpu:
            return DeviceCall(executable, executable.code.gpu, arguments)
        device_buffers.copy_arguments_to_host(arguments, len(executable.program.inputs))
        return None

    def run_table(self, table: int, arguments: _Arguments) -> None:
        """Run the steps that are listed at this address. None has kernels."""
        for step, each in enumerate(arguments if device_buffers.kept else ()):
            self._device_call(each, step)
        team = _borrow()
        try:
            team.run(team.run_table, table, len(arguments), self, arguments)
        except HalideError as error:
            raise PlanError._of(error, team.shared.step) from None
        finally:
            _idle.append(team)

    @staticmethod
    def run_one_by_one(table: NDArray[np.int64], jobs: Sequence[Job], arguments: _Arguments) -> None:
        """Kernels are started from Python in any case. Each step's are waited for, so that it can be timed."""
        for step, (job, (entry, words, *_)) in enumerate(zip(jobs, table.tolist())):
            if entry:
                start = time.perf_counter_ns()
                try:
                    job.run_one(words, arguments[step])
                    if code := job.executables[0].code.gpu:
                        code.device.wait()
                except HalideError as error:
                    raise PlanError._of(error, step) from None
                table[step, 2] = time.perf_counter_ns() - start


class Team:
    def __init__(self) -> None:
        self.shared = _Shared(_SEND(self._receive), **sleeping.addresses())
        self.semaphores: list[sleeping.Semaphore] = []
        self.digests: memo.Digests = {}
        self.address = ctypes.addressof(self.shared)
        self.run_one, self.run_table = (_RUN(native.library().addresses[f"halidepy_{e}"]) for e in ("run_one", "run"))
        self.running: tuple[Job, _Arguments] | None = None
        self.device_call: DeviceCall | None = None
        self.error: BaseException | None = None
        self.report: Report | None = None
        """While a pipeline that was compiled for profiling is running."""
        self.resize(1, 0)

    def resize(self, workers: int, slots: int) -> None:
        self.worker_count, self.slot_count = workers, slots
        self.scratch = Scratch(workers, slots)
        self.workers = np.zeros((workers, _WORDS_IN_A_WORKER), np.int64)
        self.workers[:, _TEAM], self.workers[:, _INDEX] = self.address, range(workers)
        self.workers[:, _SLOTS] = [table.ctypes.data for table in self.scratch.table]
        self.semaphores += (sleeping.Semaphore() for _ in range(len(self.semaphores), workers))
        self.workers[:, _SEMAPHORE] = [each.address for each in self.semaphores[:workers]]
        self.shared.workers, self.shared.worker_count = self.workers.ctypes.data, workers

    def _join(self, pool: threads.Pool) -> None:
        self.shared.launch, self.shared.get_num_threads = pool.launch, pool.get_num_threads
        self.resize(pool.size, self.slot_count)

    def dedicate(self, job: Job, pool: threads.Pool | None) -> None:
        """Make it ready for machine code to run this job on, with no Python before or after."""
        self.running = job, [()]
        self.resize(1, job.slots)
        if pool:
            self._join(pool)

    def run(self, entry: Callable[..., int], first: int, second: bytes | int, job: Job, arguments: _Arguments) -> None:
        """Call `halidepy_run_one` with an entry and its words, or `halidepy_run` with a table and its length."""
        if job.slots > self.slot_count:
            self.resize(self.worker_count, 2 * job.slots)
        self.running, self.error = (job, arguments), None  # Ctrl-C may have left the last run's unclaimed
        pool = job.wants_pool and threads.enter(job.has_parallel_externs)
        try:
            if pool and (pool.size != self.worker_count or not self.shared.launch):
                self._join(pool)
            if job.sampler:
                job.sampler.marks = self.workers[:, MARK_WORD]
            status = entry(self.address, first, second, job.address if pool else None)
        finally:
            self.running, self.digests = None, {}
            if pool and pool.is_exclusive:
                threads.leave()
        job.wants_pool = status >= _HAD_WORK_TO_SHARE
        if self.scratch.is_too_large:
            self.resize(self.worker_count, self.slot_count)
        if status & HAS_FAILED or self.error:  # Ctrl-C may strike a callback that has already answered
            raise self.failure()

    def failure(self) -> BaseException:
        error, self.error = self.error, None
        if self.report:
            self.report.sampler.stop()
        self.workers[:, MARK_WORD], self.report = 0, None
        if error is None or self.shared.was_interrupted:
            self.shared.was_interrupted = 0
            return KeyboardInterrupt()  # the one thing that can stop a callback before it starts
        if isinstance(error, HalideError) and error.site.file.startswith(str(Path(__file__).parents[1])):
            return type(error)(error.cause, error.remedy)  # a worker thread could not see the caller's line
        return error

    def _receive(self, number: int, address: int, answer: Any) -> None:
        try:
            answer[0] = self._answer(number, address)
        except BaseException as error:  # it cannot pass through machine code, so `run` raises it again
            self.error, answer[0] = self.error or error, FAILED

    def _answer(self, number: int, address: int) -> int:
        if number == _GROW:
            self.scratch.grow(*(_Word * 3).from_address(address))
            return messages.GO_ON
        assert self.running
        (job, arguments), step = self.running, self.shared.step
        if job.executables[step].code.sends[number][0] == "profile":
            self.report = self.report or Report(self.workers[:, MARK_WORD])
            if self.report.receive(job.executables[step].message(number)[0], address):
                self.report = None
            return messages.GO_ON
        return messages.receive(job.executables[step], arguments[step], self.device_call, self.digests, number, address)


_idle: list[Team] = []


def _borrow() -> Team:
    try:
        return _idle.pop()
    except IndexError:
        return Team()


def release_scratch() -> None:
    for team in [_borrow() for _ in range(len(_idle))]:
        team.resize(team.worker_count, team.slot_count)
        _idle.append(team)
    with devices.lock:
        for device in devices.opened.values():
            device.free_idle()
