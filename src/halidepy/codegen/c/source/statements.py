"""Statements to C.

A vectorized loop stays a loop. Its lanes are independent, or else marked atomic, so running them in turn gives what
running them in step would, and an allocation inside it is each lane's own. A parallel loop is OpenMP's.

A fault frees what has been allocated, and returns. OpenMP lets nothing jump out of a parallel loop or a critical
section, so there it jumps to the end instead, and the code after that looks for a fault and leaves in its turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from halidepy.analysis.linear import Linear
from halidepy.codegen.c.names import c_string, in_comment
from halidepy.codegen.c.operators import SHORT_FLOATS, unsigned
from halidepy.codegen.c.source.expressions import Expressions
from halidepy.codegen.c.source.externs import call_stage
from halidepy.codegen.c.source.helpers import Helpers, grouped
from halidepy.codegen.printf import printf_format
from halidepy.errors import CompilerBug
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import TRUE, Effect, Load
from halidepy.ir.message import Message
from halidepy.ir.ops import Op
from halidepy.ir.printer import name_of
from halidepy.ir.schedule import LoopKind, MemoryType
from halidepy.ir.traverse import postorder
from halidepy.ir.types import I64, Type
from halidepy.lower.vector.lane_reductions import Accumulation, as_accumulation, needing_a_lock

_SMALL_ALLOCATION, _STACK = 16 << 10, 64 << 10
_PROMOTIONS = {"int": "long long", "uint": "unsigned long long", "float": "double", "bfloat": "double"}


class Statements(Expressions):
    def __init__(self, helpers: Helpers, taken: Iterable[str], body: s.Block) -> None:
        super().__init__(helpers, taken)
        self.externs: dict[str, str] = {}
        """The prototype of each stage in C."""
        self._on_heap = set(_too_large_for_the_stack(body, _STACK))
        self._locked = needing_a_lock(body, _is_one_instruction)
        self._to_free: list[str] = []
        self._exit = "return hl_code(&hl_this);"
        self._labels = itertools.count(1)

    def block(self, block: s.Block) -> None:
        outer = list(self._to_free)
        super().block(block)
        self._free([pointer for pointer in self._to_free if pointer not in outer])
        self._to_free = outer

    def statement(self, stmt: s.Stmt) -> None:
        self.count_uses(stmt.expressions())
        match stmt:
            case s.Let():
                self.bind(stmt.var, self(stmt.value))
            case s.Store():
                value = self.c.stored(self.narrowed(stmt.value), stmt.memory.type)
                self.line(f"{self.element(Load(stmt.memory, stmt.index))} = {value};")
                self.loaded.clear()
            case s.For():
                self.loop(stmt)
            case s.If():
                self.branch(stmt)
            case s.Produce():
                with self.braces(f"/* produce {', '.join(in_comment(func.name) for func in stmt.funcs)} */"):
                    self.block(stmt.body)
            case s.Allocate():
                self.allocate(stmt)
            case s.Free():
                if (pointer := self.pointers[stmt.memory]) in self._to_free:
                    self._to_free.remove(pointer)
                    self._free([pointer])
            case s.Evaluate():
                self(stmt.effect)
            case s.Atomic() if stmt.across_threads:
                self.atomic(stmt)
            case s.Atomic():
                with self.braces(""):
                    self.block(stmt.body)
            case s.Prefetch(target=Load() as target):
                distance = f"{grouped(self.offset(target.index))} * {target.type.bytes}"
                self.line(f"hl_prefetch({self.pointers[target.memory]}, {distance});")
            case s.Extern():
                call_stage(self, stmt)
            case _:
                raise CompilerBug(f"a {type(stmt).__name__} cannot be written in C")

    def pragma(self, words: str) -> None:
        self.lines += "#ifdef _OPENMP", f"{self.indent}#pragma omp {words}", "#endif"

    def loop(self, loop: s.For) -> None:
        last = Linear.of(loop.min).plus(Linear.of(loop.extent)).expr()
        # C would read the data again on each turn, and the body may have changed it.
        end = self.define(I64, "end", self(last)) if last.reads_data else grouped(self(last))
        first, counter = self(loop.min), self.name(name_of(loop.var))
        if loop.kind is not LoopKind.SERIAL:
            self.line(f"/* {loop.kind.value} */")
        if loop.kind is LoopKind.PARALLEL:
            self.pragma("parallel for")
        elif loop.kind is LoopKind.VECTORIZED and _suits_simd(loop):
            self.pragma("simd")
        heading = f"for (int64_t {counter} = {first}; {counter} < {end}; {counter}++)"
        with self.confined(heading, loop.body) if loop.kind is LoopKind.PARALLEL else self.braces(heading):
            self.known[loop.var] = counter
            self.block(loop.body)
        self.visible.remove(counter)

    @contextmanager
    def confined(self, heading: str, body: s.Block) -> Iterator[None]:
        """Braces that a fault may not jump out of."""
        if not self._may_fail(body):
            with self.braces(heading):
                yield
            return
        outer, label = (self._exit, self._to_free), f"give_up_{next(self._labels)}"
        self._exit, self._to_free = f"goto {label};", []
        with self.braces(heading):
            with self.braces("if (hl_code(&hl_this) == 0)"):
                yield
            self.line(f"{label}:;")
        self._exit, self._to_free = outer
        with self.braces("if (hl_code(&hl_this) != 0)"):
            self._leave()

    def _may_fail(self, block: s.Block) -> bool:
        has_check = any(effect.message.is_fatal for effect in _effects_in(block))
        return has_check or any(stmt in self._on_heap or isinstance(stmt, s.Extern) for stmt in s.walk(block))

    def _leave(self) -> None:
        self._free(self._to_free)
        self.line(self._exit)

    def _free(self, pointers: Sequence[str]) -> None:
        for pointer in reversed(pointers):
            self.line(f"halide_free(hl_this.user_context, {pointer});")

    def allocate(self, stmt: s.Allocate) -> None:
        memory, element = stmt.memory, self.c.element_type(stmt.memory.type)
        if stmt not in self._on_heap:
            self.pointers[memory] = self.declare(element, memory.name, f"[{as_int(stmt.size)}]")
            return
        size = self.define(I64, f"{memory.name}_bytes", self.factor(stmt.size, memory.type.bytes))
        pointer = self.declare(f"{element} *", memory.name, f" = ({element} *)hl_allocate(&hl_this, {size})")
        with self.braces(f"if ({pointer} == NULL)"):
            self.tell(stmt.failure, [(I64, size)])
        self.pointers[memory] = pointer
        self._to_free.append(pointer)

    def atomic(self, stmt: s.Atomic) -> None:
        found = as_accumulation(stmt.body)
        if found is None or found.old.memory in self._locked:
            self.pragma("critical(halidepy_update)")
            with self.confined("/* atomic */", stmt.body):
                self.block(stmt.body)
            return
        self.count_uses([found.operand, found.old])
        place, operand = self.element(found.old), self.narrowed(found.operand)
        if found.old.type.kind == "int":  # so that it wraps
            bits = unsigned(found.old.type)
            place, operand = f"*({self.c.c_type(bits)} *)&{place}", self.c.convert(operand, bits)
        self.pragma("atomic")
        self.line(f"{place} {found.op.value}= {operand};")
        self.loaded.clear()

    def send(self, node: Effect) -> None:
        with self.braces("" if node.args[1] is TRUE else f"if ({self(node.args[1])})"):
            self.tell(node.message, [(value.type, self(value)) for value in node.args[2:]])

    def tell(self, message: Message, values: Sequence[tuple[Type, str]]) -> None:
        text, positions = printf_format(message, [type_ for type_, _ in values])
        arguments = ", ".join([c_string(text), *(_promoted(*values[position]) for position in positions)])
        if message.is_fatal:
            self.line(f"hl_fault(&hl_this, halide_error_code_{message.code.name.lower()},")
            self.line(f"         {arguments});")
            self._leave()
        elif message.kind in ("print", "trace"):
            self.line(f"hl_print(&hl_this, {arguments});")
        else:
            raise CompilerBug(f"only Python can answer the message {message.kind}")


def _promoted(type_: Type, value: str) -> str:
    if type_.kind == "bool":
        return f'{grouped(value)} ? "true" : "false"'
    return f"({_PROMOTIONS[type_.kind]}){grouped(value)}"


def _effects_in(block: s.Block) -> Iterator[Effect]:
    return (node for node in postorder(s.expressions_in(block)) if isinstance(node, Effect))


def _too_large_for_the_stack(block: s.Block, room: int) -> Iterator[s.Stmt]:
    for stmt in block:
        if isinstance(stmt, s.Allocate):
            size = (as_int(stmt.size) or 0) * stmt.memory.type.bytes
            if 0 < size <= min(room, {MemoryType.Heap: 0, MemoryType.Auto: _SMALL_ALLOCATION}.get(stmt.place, room)):
                room -= size
            else:
                yield stmt
        for inner in stmt.blocks():
            yield from _too_large_for_the_stack(inner, room)


def _is_one_instruction(found: Accumulation) -> bool:
    is_plain = found.old.type not in SHORT_FLOATS and found.old.type.kind != "bool"
    return is_plain and found.op in (Op.ADD, Op.AND, Op.OR, Op.XOR)


def _suits_simd(loop: s.For) -> bool:
    """`omp simd` promises that no turn depends on another, and forbids leaving early. This much is sure to qualify."""
    statements = list(s.walk(loop.body))
    stored = {stmt.memory for stmt in statements if isinstance(stmt, s.Store)}
    loaded = {node.memory for node in postorder(s.expressions_in(loop.body)) if isinstance(node, Load)}
    is_plain = all(isinstance(stmt, s.Let | s.If | s.Store) for stmt in statements) and not any(_effects_in(loop.body))
    return is_plain and not loop.is_reduction and stored.isdisjoint(loaded)
