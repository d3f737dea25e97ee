"""The means by which machine code gives up its core. Python's own locks work everywhere, and need no GIL."""

from __future__ import annotations

import ctypes
import sys

from halidepy.locks import once

_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


class Semaphore:
    """A lock that starts out held, so that acquiring it sleeps until another thread releases it.

    It is never freed, since a team lasts as long as the process does.
    """

    def __init__(self) -> None:
        self.address: int = _allocate()
        _acquire(self.address, 0)


@once
def addresses() -> dict[str, int | None]:
    """Those of the C functions, by the names that a team has for them."""
    if sys.platform == "win32":
        yield_ = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_ = ctypes.CDLL(None).sched_yield
    functions = {
        "yield_": yield_,
        "acquire": ctypes.pythonapi.PyThread_acquire_lock,
        "release": ctypes.pythonapi.PyThread_release_lock,
    }
    return {name: ctypes.cast(function, ctypes.c_void_p).value for name, function in functions.items()}
