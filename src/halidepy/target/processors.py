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
_BASIC, _STRUCTURED, _MORE_STRUCTURED, _EXTENDED = (1, 0), (7, 0), (7, 1), (0x80000001, 0)
_EAX, _EBX, _ECX, _EDX = range(4)
_HWCAP, _HWCAP2 = 16, 26
FEATURE_BITS: dict[TargetArch, dict[str, tuple[int, ...]]] = {
    # The leaf and subleaf to give the instruction cpuid, and the register and the bit that then say so.
    TargetArch.X86: {
        name: (*leaf, register, bit)
        for leaf, register, bits in (
            (_BASIC, _ECX, {"fma": 12, "sse4.1": 19, "popcnt": 23, "avx": 28, "f16c": 29}),
            (_EXTENDED, _ECX, {"lzcnt": 5}),
            (_STRUCTURED, _EBX, {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21}),
            (_STRUCTURED, _EBX, {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}),
            (_STRUCTURED, _ECX, {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11, "avx512bitalg": 12}),
            (_STRUCTURED, _EDX, {"avx512vp2intersect": 8, "amx-bf16": 22, "amx-int8": 25}),
            (_MORE_STRUCTURED, _EAX, {"avxvnni": 4, "avx512bf16": 5}),
        )
        for name, bit in bits.items()
    },
    # What to ask Linux's getauxval for, and the bit of its answer.
    TargetArch.ARM: {"fullfp16": (_HWCAP, 10), "dotprod": (_HWCAP, 20), "i8mm": (_HWCAP2, 13)},
}
"""How a program without LLVM finds out whether its processor has each part."""
BASELINE_CPUS = {TargetArch.X86: "x86-64", TargetArch.ARM: "generic"}
LLVM_ARCHES = {TargetArch.X86: "x86_64", TargetArch.ARM: "aarch64"}
LLVM_SYSTEMS = {
    TargetOS.Linux: "unknown-linux-gnu",
    TargetOS.Android: "unknown-linux-android",
    TargetOS.OSX: "apple-darwin",
    TargetOS.Windows: "pc-windows-msvc-elf",  # COFF's unwind tables need all sections within 4 GiB
}
LINKED_SYSTEMS = LLVM_SYSTEMS | {TargetOS.OSX: "apple-macosx11.0", TargetOS.Windows: "pc-windows-msvc"}
"""For objects that the system's own linker is to read."""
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
