"""numba's thread pool. Its native interface is undocumented, so all knowledge of it is kept in this file."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import warnings
from pathlib import Path
from typing import NamedTuple

from halidepy.interrupts import uninterrupted
from halidepy.locks import once

_PARALLEL = "numba.np.ufunc.parallel"
_FORKED_WITHOUT_EXEC = 0x40


class Pool(NamedTuple):
    launch: int
    """The address of `numba_parallel_for`."""
    get_num_threads: int
    size: int
    is_exclusive: bool
    """The workqueue layer aborts the process if two threads enter it at once."""


@once
@uninterrupted()
def pool() -> Pool:
    import multiprocessing

    import numba  # it takes half a second, so not before a parallel loop needs it

    from halidepy.runtime.jit.llvm import address_of_symbol

    global _is_lost_to_fork
    parallel, layer = sys.modules[_PARALLEL], numba.config.THREADING_LAYER
    start_method = multiprocessing.get_start_method(allow_none=True)
    if _inherited_openmp and layer == "default":
        numba.config.THREADING_LAYER = "forksafe"
    try:
        numba.get_num_threads()  # starts the pool, and registers its symbols
    finally:
        numba.config.THREADING_LAYER = layer
        multiprocessing.set_start_method(start_method, force=True)  # numba asks what it is, and that fixes it
    _is_lost_to_fork = _inherited_openmp and numba.threading_layer() == "omp"
    launch, get_num_threads = map(address_of_symbol, ("numba_parallel_for", "get_num_threads"))
    # The size was fixed when numba was imported, whatever its configuration says now.
    return Pool(launch, get_num_threads, parallel.NUM_THREADS, numba.threading_layer() == "workqueue")


def mask() -> int | None:
    """How many threads `numba.set_num_threads` allows this one, if that is not all of them."""
    parallel = sys.modules.get(_PARALLEL)
    if parallel is None or not parallel._is_initialized:  # setting a mask starts the pool, and so would asking for it
        return None
    count: int = parallel.get_num_threads()
    return count if count < parallel.NUM_THREADS else None


def _has_gnu_openmp() -> bool:
    """Whether any library in the process has loaded it."""
    try:
        return sys.platform == "linux" and bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    except OSError:
        return False


def _was_forked() -> bool:
    """For a child that imports halidepy only after the fork. Linux flags a process that has not called exec."""
    stat = Path("/proc/self/stat")
    return stat.exists() and bool(int(stat.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


_turn = threading.Lock()
_inherited_openmp = _has_gnu_openmp() and _was_forked()
"""GNU OpenMP waits for ever, in a forked child, for threads that the parent had."""
_is_lost_to_fork = False
_warned_of: set[str] = set()


def enter(has_parallel_externs: bool = False) -> Pool | None:
    """The pool, if this thread may use it now. If it is exclusive, the thread must `leave` afterwards."""
    found = pool()
    if _is_lost_to_fork:
        _warn_once("this process was forked after OpenMP had started. Use the 'spawn' start method")
    elif found.is_exclusive and has_parallel_externs:
        _warn_once("an extern stage in one may use prange, which the workqueue layer forbids. Install OpenMP or TBB")
    elif found.is_exclusive and not _turn.acquire(blocking=False):
        _warn_once("another thread is using numba's workqueue layer. Install OpenMP or TBB")
    else:
        return found
    return None


def for_native_callers() -> Pool | None:
    """The pool, if machine code may enter it at any time, without asking."""
    if pool().is_exclusive:
        _warn_once("@njit code cannot take turns at numba's workqueue layer. Install OpenMP or TBB")
        return None
    return enter()


def leave() -> None:
    _turn.release()


def _warn_once(why: str) -> None:
    if why not in _warned_of:
        _warned_of.add(why)
        warnings.warn(f"halidepy is running parallel loops on one thread, because {why}.", RuntimeWarning, stacklevel=2)


def _after_fork() -> None:
    """numba kills a child that enters its OpenMP pool, if the parent so much as started it."""
    global _turn, _inherited_openmp, _is_lost_to_fork
    _turn = threading.Lock()
    _is_lost_to_fork = getattr(sys.modules.get(_PARALLEL), "_threading_layer", None) == "omp"
    _inherited_openmp = _is_lost_to_fork or _has_gnu_openmp()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
