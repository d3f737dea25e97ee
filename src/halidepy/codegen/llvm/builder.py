"""Writing LLVM IR as text. No name of the user's ever appears in it."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from halidepy.ir.types import I64, Number, Type

_FLOATS = {16: "half", 32: "float", 64: "double"}
_ALIGNED_LOOP = "!1000000002"


def llvm_type(type_: Type) -> str:
    """A bfloat is held as its bits, since LLVM would call a library function to round each one."""
    element = _FLOATS[type_.bits] if type_.kind == "float" else f"i{type_.bits}"
    return element if type_.lanes == 1 else f"<{type_.lanes} x {element}>"


def suffix(type_: Type) -> str:
    """How a type is spelt in an intrinsic's name."""
    return f"{f'v{type_.lanes}' if type_.lanes > 1 else ''}{'f' if type_.kind == 'float' else 'i'}{type_.bits}"


class Value(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{llvm_type(self.type)} {self.name}"


def constant(type_: Type, number: Number) -> Value:
    """The same number in every lane."""
    if type_.kind == "bfloat":
        bits = struct.unpack(">hh", struct.pack(">f", type_.round(number)))[0]
        return Value(type_, constant(Type("int", 16, type_.lanes), bits).name)
    # LLVM takes a float of any width as the bits of the equal double.
    text = "0x" + struct.pack(">d", number).hex() if type_.is_float else str(type_.wrap(int(number)))
    return Value(type_, text if type_.lanes == 1 else f"splat ({llvm_type(type_.element)} {text})")


def constants(element: Type, numbers: Sequence[int]) -> Value:
    lanes = ", ".join(str(constant(element, number)) for number in numbers)
    return Value(element.with_lanes(len(numbers)), f"<{lanes}>")


class Builder:
    """The body of one function."""

    def __init__(self, declarations: set[str], aligns_loops: bool = False) -> None:
        self.declarations, self._aligns_loops = declarations, aligns_loops
        self._latest_loop = ""
        self.allocas: list[str] = []
        """They go in the entry block, which is where LLVM looks for memory that it can turn into registers."""
        self.lines: list[str] = []
        self.block = "entry"
        self._numbers = itertools.count()
        self._mailbox_bytes = 0
        self._temporaries: dict[str, str] = {}

    def text(self) -> str:
        mailbox = f"  %mailbox = alloca [{self._mailbox_bytes} x i8], align 8"
        return "\n".join(["entry:", mailbox, *self.allocas, *self.lines])

    def mailbox(self, size: int) -> str:
        """Stack memory that all the function's messages to the host share."""
        self._mailbox_bytes = max(self._mailbox_bytes, size)
        return "%mailbox"

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def raw(self, instruction: str) -> str:
        """The name of the instruction's result, for pointers and other things that have no `Type`."""
        name = self.name()
        self.lines.append(f"  {name} = {instruction}")
        return name

    def value(self, type_: Type, instruction: str) -> Value:
        return Value(type_, self.raw(instruction))

    def binary(self, opcode: str, a: Value, b: Value | Number) -> Value:
        other = b if isinstance(b, Value) else constant(a.type, b)
        result = Type("bool", 1, a.type.lanes) if opcode.startswith(("icmp", "fcmp")) else a.type
        return self.value(result, f"{opcode} {a}, {other.name}")

    def select(self, condition: Value, a: Value, b: Value | Number) -> Value:
        return self.value(a.type, f"select {condition}, {a}, {b if isinstance(b, Value) else constant(a.type, b)}")

    def convert(self, opcode: str, value: Value, type_: Type) -> Value:
        return self.value(type_, f"{opcode} {value} to {llvm_type(type_)}")

    def resize(self, value: Value, type_: Type) -> Value:
        """An integer as one of another width, extended as its own signedness says."""
        if value.type.bits == type_.bits:
            return Value(type_, value.name)
        if value.name.lstrip("-").isdigit():
            return constant(type_, int(value.name))
        extend = "sext" if value.type.kind == "int" else "zext"
        return self.convert("trunc" if type_.bits < value.type.bits else extend, value, type_)

    def call(self, returns: str, function: str, *arguments: object, flags: str = "") -> str:
        """Each argument prints as its type, then any attributes, then its value. Declares the function too."""
        texts = [str(argument) for argument in arguments]
        types = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts)
        self.declarations.add(f"declare {returns} @{function}({', '.join(types)})")
        instruction = f"call {flags}{returns} @{function}({', '.join(texts)})"
        if returns != "void":
            return self.raw(instruction)
        self.do(instruction)
        return ""

    def intrinsic(self, name: str, first: Value, *others: object) -> Value:
        return Value(first.type, self.call(llvm_type(first.type), f"llvm.{name}.{suffix(first.type)}", first, *others))

    def alloca(self, type_text: str) -> str:
        name = self.name()
        self.allocas.append(f"  {name} = alloca {type_text}, align 64")
        return name

    def temporary(self, type_text: str) -> str:
        """Stack memory that every use of this type shares, so its contents last only until the next."""
        if type_text not in self._temporaries:
            self._temporaries[type_text] = self.alloca(type_text)
        return self._temporaries[type_text]

    def offset(self, pointer: str, element: str, index: Value | int) -> str:
        step = index if isinstance(index, Value) else constant(I64, index)
        return self.raw(f"getelementptr {element}, ptr {pointer}, {step}")

    def broadcast(self, value: Value, lanes: int) -> Value:
        type_ = value.type.with_lanes(lanes)
        if not value.name.startswith("%"):
            return Value(type_, f"splat ({value})")
        first = self.value(type_, f"insertelement {llvm_type(type_)} poison, {value}, i32 0")
        return self.shuffle([first], [0] * lanes)

    def shuffle(self, vectors: Sequence[Value], picks: Sequence[int]) -> Value:
        """Lanes of equally long vectors laid end to end."""
        while len(vectors) > 2:
            pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
            vectors = [self.shuffle(pair, range(2 * pair[0].type.lanes)) for pair in pairs]
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        result = vectors[0].type.with_lanes(len(picks))
        return self.value(result, f"shufflevector {vectors[0]}, {vectors[-1]}, <{len(picks)} x i32> <{mask}>")

    def lane(self, vector: Value, index: int) -> Value:
        return self.value(vector.type.element, f"extractelement {vector}, i32 {index}")

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def begin(self, label: str) -> None:
        self.lines.append(label + ":")
        self.block = label

    @contextmanager
    def only_if(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        then, after = self.label(), self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.do(f"br {condition}, label %{then}, label %{after}{weights}")
        self.begin(then)
        yield
        self.do(f"br label %{after}")
        self.begin(after)

    def leave(self, status: str) -> None:
        self.do(f"ret i32 {status}")
        self.begin(self.label())

    @contextmanager
    def loop(self, first: Value, count: Value) -> Iterator[Value]:
        end = self.binary("add nsw", first, count)
        with self.only_if(self.binary("icmp sgt", count, 0)):
            before, top, bottom, done = self.block, self.label(), self.label(), self.label()
            following = Value(first.type, self.name())
            self.do(f"br label %{top}")
            self.begin(top)
            counter = self.value(
                first.type, f"phi {llvm_type(first.type)} [{first.name}, %{before}], [{following.name}, %{bottom}]"
            )
            self._latest_loop = top
            yield counter
            self.do(f"br label %{bottom}")
            self.begin(bottom)
            self.do(f"{following.name} = add nsw {counter}, 1")
            hint = self._alignment() if self._aligns_loops and self._latest_loop == top else ""
            self.do(f"br {self.binary('icmp ne', following, end)}, label %{top}, label %{done}{hint}")
            self.begin(done)

    def _alignment(self) -> str:
        """For an innermost loop. A short one that straddles two cache lines of code can take a fifth longer."""
        self.declarations.add(f'{_ALIGNED_LOOP} = distinct !{{{_ALIGNED_LOOP}, !{{!"llvm.loop.align", i32 64}}}}')
        return f", !llvm.loop {_ALIGNED_LOOP}"
