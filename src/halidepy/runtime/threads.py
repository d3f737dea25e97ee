"""numba's thread pool. Its native interface is undocumented, so all knowledge of it is kept in this file."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from typing import NamedTuple

from halidepy.interrupts import uninterrupted
from halidepy.locks import once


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
    import numba  # it takes half a second, so not before a parallel loop needs it

    from halidepy.runtime.llvm import address_of_symbol

    numba.get_num_threads()  # starts the pool, and registers its symbols
    launch, get_num_threads = map(address_of_symbol, ("numba_parallel_for", "get_num_threads"))
    return Pool(launch, get_num_threads, numba.config.NUMBA_NUM_THREADS, numba.threading_layer() == "workqueue")


_turn = threading.Lock()
_is_lost_to_fork = False
_has_warned = False


def enter() -> Pool | None:
    """The pool, if this thread may use it now. If it is exclusive, the thread must `leave` afterwards."""
    if _is_lost_to_fork:
        _warn_once("this process was forked after OpenMP had started. Use the 'spawn' start method")
        return None
    if (found := pool()).is_exclusive and not _turn.acquire(blocking=False):
        _warn_once("another thread is using numba's workqueue layer. Install OpenMP or TBB")
        return None
    return found


def for_native_callers() -> Pool | None:
    """The pool, if machine code may enter it at any time, without asking."""
    if _is_lost_to_fork:
        return enter()
    if pool().is_exclusive:
        _warn_once("@njit code cannot take turns at numba's workqueue layer. Install OpenMP or TBB")
        return None
    return pool()


def leave() -> None:
    _turn.release()


def _warn_once(why: str) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(f"halidepy is running parallel loops on one thread, because {why}.", RuntimeWarning, stacklevel=2)


def _after_fork() -> None:
    """GNU OpenMP kills a child that enters the pool, if the parent so much as started it."""
    global _turn, _is_lost_to_fork
    _turn = threading.Lock()
    layer = getattr(sys.modules.get("numba.np.ufunc.parallel"), "_threading_layer", None)
    _is_lost_to_fork = layer == "omp"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
