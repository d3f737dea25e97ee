"""Carrying `numba.set_num_threads` to another thread. numba keeps that setting, its thread mask, for each thread."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from halidepy.runtime.host import threads

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def with_thread_mask(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function, limited wherever it runs to the threads that `numba.set_num_threads` now allows this thread.

    Pass the result to an executor, as in `executor.submit(hl.with_thread_mask(f.realize), [640, 480])`.
    """
    count = threads.mask()
    return function if count is None else functools.partial(_call_masked, count, function)


def _call_masked(count: int, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    import numba

    threads.pool()  # numba would start it too, but without the care that a fork needs
    before = numba.get_num_threads()
    numba.set_num_threads(min(count, before))
    try:
        return function(*args, **kwargs)
    finally:
        numba.set_num_threads(before)  # An executor's thread goes on to other work.
