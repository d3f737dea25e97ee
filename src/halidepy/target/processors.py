"""What LLVM calls each system and instruction set, and which of them this machine has."""

import functools
from typing import NamedTuple

from halidepy.interrupts import uninterrupted
from halidepy.target.names import TargetArch, TargetFeature, TargetOS

_F = TargetFeature


class Extension(NamedTuple):
    """An instruction set: the names of its parts in LLVM, and the sets that every CPU with it also has."""

    llvm: str
    implies: tuple[TargetFeature, ...] = ()


EXTENSIONS = {
    TargetArch.X86: {
        _F.SSE41: Extension("sse4.1"),
        _F.AVX: Extension("avx popcnt", (_F.SSE41,)),
        _F.F16C: Extension("f16c", (_F.AVX,)),
        _F.FMA: Extension("fma", (_F.AVX,)),
        _F.AVX2: Extension("avx2 bmi bmi2 lzcnt", (_F.F16C, _F.FMA)),
        _F.AVXVNNI: Extension("avxvnni", (_F.AVX2,)),
        _F.AVX512: Extension("avx512f avx512cd", (_F.AVX2,)),
        _F.AVX512_Skylake: Extension("avx512bw avx512dq avx512vl", (_F.AVX512,)),
        _F.AVX512_Cannonlake: Extension("avx512ifma avx512vbmi", (_F.AVX512_Skylake,)),
        _F.AVX512_Zen4: Extension("avx512bf16 avx512vnni avx512bitalg avx512vbmi2", (_F.AVX512_Cannonlake,)),
        _F.AVX512_Zen5: Extension("avx512vp2intersect", (_F.AVX512_Zen4, _F.AVXVNNI)),
        _F.AVX512_SapphireRapids: Extension("amx-int8 amx-bf16", (_F.AVX512_Zen4, _F.AVXVNNI)),
    },
    TargetArch.ARM: {
        _F.ARMDotProd: Extension("dotprod"),
        _F.ARMFp16: Extension("fullfp16"),
        _F.ARMv86a: Extension("i8mm", (_F.ARMDotProd,)),
    },
}
BASELINE_CPUS = {TargetArch.X86: "x86-64", TargetArch.ARM: "generic"}
LLVM_ARCHES = {TargetArch.X86: "x86_64", TargetArch.ARM: "aarch64"}
LLVM_SYSTEMS = {
    TargetOS.Linux: "unknown-linux-gnu",
    TargetOS.OSX: "apple-darwin",
    TargetOS.Windows: "pc-windows-msvc-elf",  # COFF's unwind tables need all sections within 4 GiB
}
WINDOWS_ON_ARM = "aarch64-unknown-none-elf"
"""LLVM cannot make ELF for Windows on Arm: it lays a frame out in one's way, checks it in the other's, and aborts.

The calling convention there is Arm's standard one, so code for no system at all will do if it keeps two rules of
Windows: leave the register x18 alone, and touch each new page of the stack in order.
"""


class Cpu(NamedTuple):
    arch: str
    name: str
    features: str


@functools.cache
@uninterrupted()
def host_cpu() -> Cpu:
    from llvmlite import binding  # slow to import, and not needed by the interpreters

    arch = binding.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    return Cpu(arch, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
