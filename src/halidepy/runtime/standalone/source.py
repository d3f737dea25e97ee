"""The standalone runtime's LLVM IR for one system. It shares the JIT's parallel loops, and replaces its Python."""

from __future__ import annotations

import re
from functools import cache

from halidepy.runtime.host import native
from halidepy.runtime.standalone.features import processor_features
from halidepy.target import Target, TargetArch, TargetOS

_SYSTEM_FILES = {
    TargetOS.Linux: ("posix", "linux"),
    TargetOS.Android: ("posix", "linux"),
    TargetOS.OSX: ("posix", "macos"),
    TargetOS.Windows: ("windows",),
}
_PUBLIC = re.compile(r"^define (?!internal)(\S+) @(\w+)(\(.*\)[^{]*)\{$", re.MULTILINE)


def baseline(target: Target) -> Target:
    """The linker keeps one runtime for all of a program's libraries, so that must run on any processor."""
    return Target(target.os, target.arch, target.bits).for_export()


def runtime_source(target: Target) -> str:
    """Every public function is weak, so that any number of libraries may each bring a copy."""
    return _source_for(baseline(target))


@cache
def _source_for(target: Target) -> str:
    files = [f"standalone/{name}.ll" for name in ("calls", "pool", "handlers", *_SYSTEM_FILES[target.os])]
    if target.arch is TargetArch.X86 and target.os is not TargetOS.OSX:  # macOS has them, with another convention
        files.append("host/half.ll")
    text = native.source(target, files) + _format_into(target) + processor_features(target)
    if target.os is not TargetOS.Windows:
        return _PUBLIC.sub(r"define weak \1 @\2\3{", text)
    return _PUBLIC.sub(r"$\2 = comdat any\ndefine weak \1 @\2\3comdat {", text)


def runtime_exports(target: Target) -> list[str]:
    return re.findall(r"^define weak \S+ @(\w+)", runtime_source(target), re.MULTILINE)


def runtime_names(target: Target) -> set[str]:
    """Those that it defines or needs, and that a pipeline must therefore not take."""
    return set(re.findall(r"^(?:declare|define weak) .*?@(\w+)\(", runtime_source(target), re.MULTILINE))


def _format_into(target: Target) -> str:
    """C's va_list is a pointer on Windows and on Apple's Arm. Elsewhere it is a structure, passed by its address."""
    is_pointer = target.os is TargetOS.Windows or (target.os, target.arch) == (TargetOS.OSX, TargetArch.ARM)
    return f"""
define internal void @format_into(ptr %text, i64 %size, ptr %format, ptr %list) {{
  %values = {"load ptr, ptr %list" if is_pointer else "getelementptr i8, ptr %list, i64 0"}
  call i32 @vsnprintf(ptr %text, i64 %size, ptr %format, ptr %values)
  ret void
}}
"""
