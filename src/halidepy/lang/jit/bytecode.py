"""What a function does with the names in it. This is the only file that knows CPython's instructions.

    def build(image, config):            Assign("taps", Item(Global("TAPS"), Attribute(Local("config"), "size")))
        taps = TAPS[config.size]         Call(Global("blur"), (Local("image"), Local("taps")), ())
        return blur(image, taps)

It runs the instructions on a stack of such *paths*, with None for any other value, such as the result of a call.
It need not know every instruction. At one that it does not, and wherever branches meet, each path on the stack
*escapes*: it is assumed that all of its object is read. So a new version of Python can only make guards larger.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Local:
    name: str


@dataclass(frozen=True)
class Cell:
    """A variable of an enclosing function."""

    name: str


@dataclass(frozen=True)
class Global:
    name: str


@dataclass(frozen=True)
class Namespace:
    """`globals()`."""


@dataclass(frozen=True)
class Import:
    name: str
    """It starts with dots if it is relative."""


@dataclass(frozen=True)
class Attribute:
    of: Path
    name: str


@dataclass(frozen=True)
class Item:
    of: Path
    key: Path | None


@dataclass(frozen=True)
class Element:
    """The variable of `for ... in of`."""

    of: Path


@dataclass(frozen=True)
class Updated:
    """The value of `of += ...`. If it only goes back where it came from, as with a counter, nothing depends on it."""

    of: Path


Path: TypeAlias = Constant | Local | Cell | Global | Namespace | Import | Attribute | Item | Element | Updated


@dataclass(frozen=True)
class Escape:
    path: Path


@dataclass(frozen=True)
class Is:
    """`a is b`, or a test for None."""

    paths: tuple[Path | None, ...]


@dataclass(frozen=True)
class Assign:
    name: str
    path: Path | None


@dataclass(frozen=True)
class Write:
    target: Path


@dataclass(frozen=True)
class Call:
    callee: Path
    arguments: tuple[Path | None, ...]
    keywords: tuple[str, ...]
    """The names of the last arguments."""


Use: TypeAlias = Escape | Is | Assign | Write | Call

_NO_EFFECT = {"NOP", "RESUME", "EXTENDED_ARG", "PRECALL", "PUSH_NULL", "MAKE_CELL", "COPY_FREE_VARS"}
"""The null that goes with a callee is left off our stack, since each version puts it somewhere else."""
_OPERAND_COUNTS = {"BINARY_OP": 2, "COMPARE_OP": 2, "UNARY_NEGATIVE": 1, "UNARY_INVERT": 1}


@functools.lru_cache(maxsize=1024)
def uses_in(code: CodeType) -> tuple[Use, ...]:
    """Lambdas, comprehensions and inner functions count as part of the function, and share its locals."""
    return tuple(_with_inner_functions(code, frozenset(code.co_freevars)))


def _with_inner_functions(code: CodeType, cells: frozenset[str]) -> Iterator[Use]:
    machine = _Machine(code, cells)
    instructions = list(dis.get_instructions(code))
    names = [each.opname for each in instructions]
    loops = {at for at, pair in enumerate(itertools.pairwise(names)) if pair == ("GET_ITER", "FOR_ITER")}
    for at, instruction in enumerate(instructions):
        if at - 1 in loops:
            machine.enter_loop()
            continue
        if instruction.is_jump_target:
            machine.let_all_escape()
        if at not in loops:
            machine.run(instruction)
    yield from machine.uses
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (Assign(name, None) for name in parameter_names(inner))
            yield from _with_inner_functions(inner, cells.intersection(inner.co_freevars))


def names_in(code: CodeType) -> set[str]:
    """Every global and attribute that it or its inner functions mention."""
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def parameter_names(code: CodeType) -> tuple[str, ...]:
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


class _Machine:
    def __init__(self, code: CodeType, cells: frozenset[str]) -> None:
        self.code, self.cells = code, cells
        self.stack: list[Path | None] = []
        """The top of the real stack. Nothing is known of what lies below."""
        self.uses: list[Use] = []
        self.keywords: tuple[str, ...] = ()

    def run(self, instruction: dis.Instruction) -> None:
        name, argument, push = instruction.opname, instruction.argval, self.stack.append
        match name:
            case _ if name in _NO_EFFECT:
                pass
            case _ if name.startswith(("LOAD_FAST", "STORE_FAST")):
                self.load_or_store_locals(name, argument)
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                push(Constant(argument))
            case "LOAD_GLOBAL":
                push(Global(argument))
            case "LOAD_DEREF":
                push(self.variable(argument))
            case "LOAD_ATTR" | "LOAD_METHOD":
                push(_attribute(self.pop(), argument))
            case "BINARY_SUBSCR" | "BINARY_OP" if name == "BINARY_SUBSCR" or instruction.argrepr == "[]":
                push(self.item(*self.pop_several(2)))
            case "BINARY_SLICE":
                bounds = self.combined(slice, self.pop_several(2))
                push(self.item(self.pop(), bounds))
            case "BUILD_SLICE":
                push(self.combined(slice, self.pop_several(argument)))
            case "BUILD_TUPLE" | "BUILD_LIST":
                self.escape(*self.pop_several(argument))
                push(None)
            case "BINARY_OP" if instruction.argrepr.endswith("="):
                target, change = self.pop_several(2)
                self.escape(change)
                push(target and Updated(target))
            case _ if name in _OPERAND_COUNTS:
                self.escape(*self.pop_several(_OPERAND_COUNTS[name]))
                push(None)
            case "IS_OP":
                self.uses.append(Is(tuple(self.pop_several(2))))
                push(None)
            case _ if name.startswith("POP_JUMP") and name.endswith("NONE"):
                self.uses.append(Is((self.pop(), Constant(None))))
                self.let_all_escape()
            case "COPY" if argument <= len(self.stack):
                push(self.stack[-argument])
            case "SWAP" if argument <= len(self.stack):
                self.stack[-1], self.stack[-argument] = self.stack[-argument], self.stack[-1]
            case "STORE_GLOBAL":
                self.store(Global(argument))
            case "STORE_DEREF":
                self.store(self.variable(argument))
            case "STORE_ATTR":
                self.store(_attribute(self.pop(), argument))
            case "STORE_SUBSCR":
                self.store(self.item(*self.pop_several(2)))
            case "KW_NAMES":
                self.keywords = self.code.co_consts[instruction.arg or 0]
            case "CALL":
                self.call(argument)
            case "CALL_KW" if self.stack and isinstance(names := self.stack[-1], Constant):
                self.keywords = names.value
                self.pop()
                self.call(argument)
            case "IMPORT_NAME":
                self.import_name(argument)
            case "IMPORT_FROM" if self.stack:
                push(_attribute(self.stack[-1], argument))
            case "POP_TOP" if self.stack and isinstance(self.stack[-1], Import):  # the end of `from module import ...`
                self.pop()
            case _:
                self.let_all_escape()
                if name.startswith("LOAD_") and name != "LOAD_CLOSURE" and isinstance(argument, str):
                    self.escape(Global(argument), self.variable(argument))  # as in the body of a class

    def load_or_store_locals(self, instruction: str, names: str | tuple[str, ...]) -> None:
        """One instruction may do two, as in STORE_FAST_LOAD_FAST."""
        verbs = [word for word in instruction.split("_") if word in ("LOAD", "STORE")]
        for verb, name in zip(verbs, [names] if isinstance(names, str) else names):
            if verb == "STORE":
                self.store(Local(name))
            else:  # loading a cell itself only hands it to an inner function, whose own uses say what is read
                self.stack.append(None if name in self.code.co_cellvars + self.code.co_freevars else Local(name))

    def enter_loop(self) -> None:
        """GET_ITER and FOR_ITER together."""
        sequence = self.pop()
        self.let_all_escape()
        self.stack.append(sequence and Element(sequence))

    def variable(self, name: str) -> Path:
        return Cell(name) if name in self.cells else Local(name)

    def item(self, of: Path | None, key: Path | None) -> Path | None:
        if of is None:
            self.escape(key)
        return of and Item(of, key)

    def combined(self, make: type, parts: list[Path | None]) -> Path | None:
        values = [part.value for part in parts if isinstance(part, Constant)]
        self.escape(*parts)
        return Constant(make(*values)) if len(values) == len(parts) else None

    def store(self, target: Path | None) -> None:
        value = self.pop()
        if isinstance(target, Local):
            self.uses.append(Assign(target.name, value))
            return
        if target is None or value != Updated(target):
            self.escape(value)
        if target is not None:
            self.uses.append(Write(target))

    def call(self, count: int) -> None:
        callee, *arguments = self.pop_several(1 + count)
        is_namespace = callee == Global("globals")
        if callee is None:
            self.escape(*arguments)
        elif not is_namespace:
            self.uses.append(Call(callee, tuple(arguments), self.keywords))
        self.stack.append(Namespace() if is_namespace else None)
        self.keywords = ()

    def import_name(self, name: str) -> None:
        level, members = (each.value if isinstance(each, Constant) else None for each in self.pop_several(2))
        self.stack.append(Import("." * (level or 0) + name if members else name.partition(".")[0]))

    def pop(self) -> Path | None:
        return self.stack.pop() if self.stack else None

    def pop_several(self, count: int) -> list[Path | None]:
        """In the order in which they were pushed."""
        return [self.pop() for _ in range(count)][::-1]

    def escape(self, *paths: Path | None) -> None:
        self.uses += (Escape(path) for path in paths if path is not None and not isinstance(path, Constant))

    def let_all_escape(self) -> None:
        self.escape(*self.stack)
        self.stack.clear()


def _attribute(of: Path | None, name: str) -> Path | None:
    return of and Attribute(of, name)
