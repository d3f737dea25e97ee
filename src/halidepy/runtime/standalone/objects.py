"""A function for C, its pipelines and the runtime, as the files that a linker takes."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from halidepy.codegen.llvm.module import Module
from halidepy.codegen.standalone.c_function import CFunction
from halidepy.codegen.standalone.module import bytes_constant
from halidepy.errors import HalideError
from halidepy.runtime.jit.llvm import Linked, Part
from halidepy.runtime.standalone.archive import Member, archive
from halidepy.runtime.standalone.source import baseline, runtime_exports, runtime_source
from halidepy.target import Target, TargetFeature, TargetOS

_MOST_DATA = 2**31 - 2**26
"""Code reaches its constants by offsets of 32 bits."""


class Objects:
    """With no function, it is the runtime alone. Under the feature `no_runtime`, it is all but that."""

    def __init__(self, target: Target, function: CFunction | None = None, bodies: Sequence[Module] = ()) -> None:
        self._target, self._function, self._bodies = target, function, bodies
        self._has_runtime = function is None or not target.has_feature(TargetFeature.NoRuntime)
        self._large_data = function.large_data if function else {}
        if (size := sum(map(len, self._large_data.values()))) > _MOST_DATA:
            cause = f"The library would hold {size:,} bytes of constants, and the limit is {_MOST_DATA:,}."
            raise HalideError(cause, "Pass the largest buffers as arguments, or use narrower types.")

    def _linked(self, has_function: bool, has_runtime: bool, is_patched: bool = False) -> Linked:
        parts, public = [], []
        if self._function and has_function:
            text = self._function.text()
            parts.append(Part(text if is_patched else self._with_large_data(text), self._function.target))
            parts += (Part(body.text(), body.target) for body in self._bodies)
            public += self._function.exports
        if has_runtime:
            parts.append(Part(runtime_source(self._target), baseline(self._target), inlines=True))
            public += runtime_exports(self._target)
        return Linked(parts, baseline(self._target), public)

    def _with_large_data(self, text: str) -> str:
        for marker, data in self._large_data.items():
            pattern = rf"constant <\{{[^\n]*{re.escape(marker.decode())}[^\n]*\}}>, align"
            whole = f"constant {bytes_constant(data.tobytes() + bytes(64))}, align"
            text = re.sub(pattern, whole.replace("\\", "\\\\"), text)
        return text

    def _object_code(self, has_function: bool, has_runtime: bool) -> bytes:
        code = bytearray(self._linked(has_function, has_runtime, is_patched=True).object_code())
        starts = [(code.find(marker), data) for marker, data in self._large_data.items() if has_function]
        for start, data in starts:
            if start >= 0:  # else nothing reads it, and it has been dropped
                np.frombuffer(code, np.uint8)[start : start + len(data)] = data
        return bytes(code)

    def object_code(self) -> bytes:
        return self._object_code(True, self._has_runtime)

    def library(self) -> bytes:
        """The runtime is a member by itself, so that the linker takes only the first that it meets."""
        members, suffix = [], ".obj" if self._target.os is TargetOS.Windows else ".o"
        if self._function:
            members.append(Member(f"pipeline{suffix}", self._object_code(True, False), self._function.exports))
        if self._has_runtime:
            members.append(Member(f"runtime{suffix}", self._object_code(False, True), runtime_exports(self._target)))
        return archive(members, self._target.os)

    def linked(self) -> Linked:
        """To be read, or passed on to LLVM's own tools."""
        return self._linked(True, self._has_runtime)
