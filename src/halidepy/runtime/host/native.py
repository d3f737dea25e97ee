"""Compiles and loads the part of the runtime that is written in LLVM IR."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from halidepy.locks import once
from halidepy.runtime.jit import cache, llvm
from halidepy.target import Target, TargetArch, get_host_target

_FILES = "host/runtime.ll", "host/parallel.ll", "host/waiting.ll"
_EXPORTS = [
    *(f"halidepy_{name}" for name in ("run", "run_one", "parallel_for", "lock", "unlock", "scratch", "send")),
    *("__extendhfsf2", "__truncsfhf2", "__truncdfhf2"),
]
_SPIN_HINTS = {
    TargetArch.X86: ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    # Arm's own hint takes no time, and spins are counted in turns. A barrier takes about as long as x86's pause.
    TargetArch.ARM: ("declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"),
}


def source(target: Target, more_files: Sequence[str] = ("host/python.ll", "host/half.ll")) -> str:
    """The files are named from the folder `runtime`."""
    text = "".join((Path(__file__).parents[1] / name).read_text("utf-8") for name in (*_FILES, *more_files))
    declaration, hint = _SPIN_HINTS[target.arch]
    relax = f"{declaration}\ndefine internal void @relax() {{\n  {hint}\n  ret void\n}}"
    return f'target triple = "{target._llvm_triple()}"\n' + text.replace("declare void @relax()", relax)


@once
def library() -> llvm.Library:
    target = get_host_target()
    key = cache.key_of("runtime", target._llvm_triple(), target._llvm_cpu(), target._llvm_features())
    if (object_code := cache.read(key)) is None:
        object_code = llvm.Optimised(source(target), target, inlines=True).object_code()
        cache.write(key, object_code)
    return llvm.Library(object_code, _EXPORTS, {})
