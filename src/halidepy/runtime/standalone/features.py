"""`halidepy_processor_features`, which gives one bit for each of `FEATURE_BITS` that the processor has."""

from __future__ import annotations

from halidepy.codegen.llvm.builder import Builder, Value, constant
from halidepy.codegen.standalone.module import bytes_constant
from halidepy.ir.types import BOOL, I64, U32
from halidepy.target import Target, TargetArch, TargetOS
from halidepy.target.processors import FEATURE_BITS

# LLVM has no intrinsic for these two instructions, and llvmlite can assemble only for the machine that it runs on.
_CPUID = bytes.fromhex(
    "53 4989d0"  # push rbx; mov r8, rdx
    "89f8 89f1 0fa2"  # mov eax, edi; mov ecx, esi; cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret
_HAS_XGETBV = 1, 0, 2, 27
_SAVED_REGISTERS = {"avx512": 0b11100110, "avx": 0b110, "fma": 0b110, "f16c": 0b110}
"""By the start of a feature's name: the registers that the system must also save when it switches threads."""
_KNOWN = -(2**63)


def can_detect_features(target: Target) -> bool:
    return target.arch is TargetArch.X86 or target.os in (TargetOS.Linux, TargetOS.Android)


def processor_features(target: Target) -> str:
    if not can_detect_features(target):
        return ""
    declarations = {"@features = internal global i64 0"}
    b = Builder(declarations)
    known = b.value(I64, "load atomic i64, ptr @features monotonic, align 8")
    with b.only_if(b.binary("icmp ne", known, 0)):  # under a hypervisor, each cpuid takes many microseconds
        b.do(f"ret {known}")
        b.begin(b.label())
    found = constant(I64, _KNOWN)
    for number, has in enumerate(_ask_x86(b) if target.arch is TargetArch.X86 else _ask_linux(b)):
        found = b.binary("or", found, b.binary("shl", b.resize(has, I64), number))
    b.do(f"store atomic {found}, ptr @features monotonic, align 8")
    function = f"define i64 @halidepy_processor_features() {{\n{b.text()}\n  ret {found}\n}}"
    return "\n".join([function, *sorted(declarations)]) + "\n"


def _bit(b: Builder, word: Value, bit: int) -> Value:
    return b.resize(b.binary("lshr", word, bit), BOOL)


def _ask_linux(b: Builder) -> list[Value]:
    bits = FEATURE_BITS[TargetArch.ARM].values()
    return [_bit(b, Value(I64, b.call("i64", "getauxval", f"i64 {kind}")), bit) for kind, bit in bits]


def _machine_code(b: Builder, name: str, code: bytes, *arguments: str) -> Value:
    types = ", ".join(argument.split()[0] for argument in arguments)
    attributes = f"naked noinline optnone prologue {bytes_constant(code)}"
    b.declarations.add(f"define internal x86_64_sysvcc i32 @{name}({types}) {attributes} {{\n  unreachable\n}}")
    # Through a pointer that the optimiser cannot follow, or it would take the function's empty body at its word.
    b.declarations.add(f"@{name}.address = internal global ptr @{name}")
    address = b.raw(f"load volatile ptr, ptr @{name}.address")
    return b.value(U32, f"call x86_64_sysvcc i32 {address}({', '.join(arguments)})")


def _ask_x86(b: Builder) -> list[Value]:
    answers: dict[tuple[int, int], str] = {}

    def register(leaf: int, subleaf: int, number: int) -> Value:
        if (leaf, subleaf) not in answers:
            answers[leaf, subleaf] = b.alloca("[4 x i32]")
            _machine_code(b, "cpuid", _CPUID, f"i32 {leaf}", f"i32 {subleaf}", f"ptr {answers[leaf, subleaf]}")
        return b.value(U32, f"load i32, ptr {b.offset(answers[leaf, subleaf], 'i32', number)}")

    def has(leaf: int, subleaf: int, number: int, bit: int) -> Value:
        last_leaf = register(leaf & 0x80000000, 0, 0)  # a leaf past the last answers with another's bits
        return b.binary("and", b.binary("icmp uge", last_leaf, leaf), _bit(b, register(leaf, subleaf, number), bit))

    saved = b.alloca("i32")
    b.do(f"store i32 0, ptr {saved}")
    with b.only_if(has(*_HAS_XGETBV)):
        b.do(f"store {_machine_code(b, 'xgetbv', _XGETBV)}, ptr {saved}")
    found = []
    for name, place in FEATURE_BITS[TargetArch.X86].items():
        mask = next((mask for start, mask in _SAVED_REGISTERS.items() if name.startswith(start)), 0)
        is_saved = b.binary("icmp eq", b.binary("and", b.value(U32, f"load i32, ptr {saved}"), mask), mask)
        found.append(b.binary("and", has(*place), is_saved))
    return found
