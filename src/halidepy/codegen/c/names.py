"""Users' words as C's identifiers, types, strings and comments."""

from __future__ import annotations

import re
from collections.abc import Iterable

from halidepy.ir.function import Parameter
from halidepy.ir.types import BF16, F16, F32, F64, Type

RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const consteval
    constexpr constinit continue decltype default delete do double else enum errno explicit export extern false float
    for friend goto if inline int linux long main mutable namespace new noexcept not not_eq NULL nullptr operator or
    or_eq private protected public register requires restrict return short signed sizeof static static_assert stderr
    stdin stdout struct switch template this thread_local throw true try typedef typeid typename typeof union unix
    unsigned using virtual void volatile while xor xor_eq""".split()  # noqa: SIM905
)
"""In C or in C++, or else as macros."""
_FLOATS = {F16: "_Float16", BF16: "uint16_t", F32: "float", F64: "double"}


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in RESERVED and not name.endswith("_t")


def identifier(name: str, taken: Iterable[str] = ()) -> str:
    """The nearest that is none of those taken."""
    word, taken = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "unnamed", set(taken)
    word = f"_{word}" if word[0].isdigit() else word
    while not is_identifier(word) or word in taken:
        word += "_"
    return word


def argument_names(arguments: Iterable[Parameter]) -> dict[Parameter, str]:
    names: dict[Parameter, str] = {}
    for argument in arguments:
        names[argument] = identifier(argument.name, ["user_context", *names.values()])
    return names


def c_type(type_: Type) -> str:
    """A bfloat is passed as its bits."""
    return _FLOATS[type_] if type_.is_float else "bool" if type_.kind == "bool" else f"{type_.kind}{type_.bits}_t"


def c_string(text: str) -> str:
    """Octal escapes, since a hexadecimal one would swallow the digits after it. Two question marks begin a trigraph."""
    escapes = {ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n", ord("?"): "\\?"}
    data = text.encode("utf-8", "replace")
    return (
        '"' + "".join(escapes.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in data) + '"'
    )


def in_comment(text: str) -> str:
    return re.sub(r"[^ -~]|[*\\]|\?(?=\?)", "_", text)
