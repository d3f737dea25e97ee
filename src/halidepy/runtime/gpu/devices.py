"""The one device of each interface that a process uses. It is opened when first needed."""

from __future__ import annotations

import importlib
import os
import threading

from halidepy.errors import HalideError
from halidepy.runtime.gpu.device import Device
from halidepy.target import DeviceAPI, Target

_DRIVERS = {DeviceAPI.OpenCL: "opencl", DeviceAPI.CUDA: "cuda"}
"""The name of each one's module here, and of the extra that installs what it imports."""

lock = threading.RLock()
"""Held for all use of a device or of a device buffer."""
opened: dict[DeviceAPI, Device] = {}
_opened_before_fork: dict[DeviceAPI, Device] = {}
"""They are kept but never used, since even freeing one would call its driver."""


def device_for(api: DeviceAPI) -> Device:
    with lock:
        if api in _opened_before_fork:
            cause = f"This process was forked after {api.value} had started, and cannot use it."
            raise HalideError(cause, "Use multiprocessing's 'spawn' start method.")
        if api not in opened:
            try:
                driver = importlib.import_module(f"{__package__}.{_DRIVERS[api]}")
            except ImportError as missing:
                cause = f"Running on {api.value} needs a package that cannot be imported ({missing})."
                raise HalideError(cause, f"Install halidepy with its extra [{_DRIVERS[api]}].") from None
            opened[api] = driver.Driver()
        return opened[api]


def host_supports_target_device(target: Target) -> bool:
    """Whether this machine has the GPU that the target asks for, if it asks for one."""
    try:
        target._require_supported()
        if api := target._gpu_api():
            device_for(api)
    except HalideError:
        return False
    return True


def _after_fork() -> None:
    global lock
    lock = threading.RLock()
    _opened_before_fork.update(opened)
    opened.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
