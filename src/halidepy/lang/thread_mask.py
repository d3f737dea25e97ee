"""Carrying `numba.set_num_threads` to another thread. numba keeps that setting, its thread mask, for each thread."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def with_thread_mask(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function, limited wherever it runs to the threads that `numba.set_num_threads` now allows this thread.

    Pass the result to an executor, as in `executor.submit(hl.with_thread_mask(f.realize), [640, 480])`.
    """
    # Setting a mask starts numba's pool. So without the pool there is no mask, and asking numba would start it.
    if not getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False):
        return function
    from numba.np.ufunc import parallel

    count = parallel.get_num_threads()
    # With all of its threads allowed, this machine sets no limit for a worker that has more.
    return function if count == parallel.NUM_THREADS else functools.partial(_call_masked, count, function)


def _call_masked(count: int, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    import numba

    before = numba.get_num_threads()
    numba.set_num_threads(min(count, before))
    try:
        return function(*args, **kwargs)
    finally:
        numba.set_num_threads(before)  # An executor's thread goes on to other work.
