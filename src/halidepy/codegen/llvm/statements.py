"""A CPU's statements to instructions. A `Frame` is one LLVM function, which returns 0, or 1 after sending a fault."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from halidepy.codegen.llvm import foreign, operators
from halidepy.codegen.llvm.body import Body
from halidepy.codegen.llvm.builder import Builder, Value, constant, llvm_type
from halidepy.codegen.llvm.c_externs import call_c_stage
from halidepy.codegen.llvm.dense import Pointer, stored_type
from halidepy.errors import CompilerBug
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Apply, Effect, Load, Variable
from halidepy.ir.message import Message
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind, MemoryType
from halidepy.ir.types import BOOL, I32, I64
from halidepy.lower.storage.lifetimes import memories_in

if TYPE_CHECKING:
    from halidepy.codegen.llvm.module import Module

_SMALL_ALLOCATION = 16 << 10
_STACK_FOR_FRAMES = 32 << 10, 96 << 10, 128 << 10, 32 << 10
"""For the entry, a Func at the root, a parallel loop in that, and one in that. Each frame further in gets half as much.

Together they leave room for spills and for a call into Python, on a worker whose whole stack is 512 KiB.
"""
MARK_WORD = 13
"""Where `%Worker`, in runtime.ll, has its mark."""
FAILED, FOUND = 0, 2
"""Two of the host's answers to a message. Any other means to go on."""


class Frame(Body):
    def __init__(self, module: Module, slots: dict[s.Memory, int], depth: int = 0) -> None:
        super().__init__(Builder(module.declarations, aligns_loops=True), module.target, module.may_fuse)
        self.module, self.depth = module, depth
        self.slots = dict(slots)
        """The scratch slot of each live allocation that is not on the stack, the caller's included."""
        self.sizes: dict[s.Memory, Value] = {}
        last = min(depth, len(_STACK_FOR_FRAMES) - 1)
        self.stack_left = _STACK_FOR_FRAMES[last] >> depth - last
        self.holds_lock = False

    def statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.For() if stmt.kind is LoopKind.PARALLEL:
                self.parallel(stmt)
            case s.Produce() if self.depth == 0:  # LLVM's time grows faster than a function's size
                function, closure = self.outline(stmt.body, None)
                self.stop_if_failed(self.b.raw(f"call i32 {function}(ptr {closure}, i64 0, i64 0, ptr %worker)"))
            case s.Allocate():
                self.allocate(stmt)
            case s.Free():
                if stmt.memory in self.module.gpu.memories:
                    self.module.gpu.note(self, "free", stmt.memory)
                if self.slots.pop(stmt.memory, None) is None:
                    self.b.call("void", "llvm.lifetime.end.p0", f"ptr {self.pointers[stmt.memory].name}")
            case s.Atomic() if stmt.across_threads:
                self.atomic(stmt)
            case s.Cached():
                self.cached(stmt)
            case s.Prefetch(target=Load() as target):
                address = self.accesses.address(target.memory, target.index)
                self.b.call("void", "llvm.prefetch.p0", f"ptr {address}", "i32 0", "i32 3", "i32 1")
            case s.Mark():  # LLVM would drop a plain store that only another thread reads
                self.b.do(f"store volatile i64 {stmt.number}, ptr {self.b.offset('%worker', 'i64', MARK_WORD)}")
            case s.Extern(is_in_c=True):
                call_c_stage(self, stmt)
            case s.Extern():
                self.extern(stmt)
            case s.Kernel():
                self.module.gpu.launch(self, stmt)
            case s.Fetch():
                self.module.gpu.note(self, "write" if stmt.will_write else "read", stmt.memory)
            case _:
                super().statement(stmt)

    def parallel(self, loop: s.For) -> None:
        self.module.is_parallel = True
        self.module.has_parallel_externs |= any(
            isinstance(stmt, s.Extern) and not stmt.is_in_c for stmt in s.walk(loop.body)
        )
        task, closure = self.outline(loop.body, loop)
        arguments = "ptr %worker", f"ptr {task}", f"ptr {closure}", self.offset(loop.extent)
        self.stop_if_failed(self.b.call("i32", "halidepy_parallel_for", *arguments))

    def outline(self, body: s.Block, loop: s.For | None) -> tuple[str, str]:
        """Make a function of a body, or of some iterations of a loop. Returns it, and its closure: what it uses."""
        whole = (loop,) if loop else body
        used = frozenset[Variable]().union(*(expr.variables for expr in s.expressions_in(whole)))
        variables = [var for var in sorted(used, key=lambda var: var.rank) if var in self.known]
        wanted = memories_in(whole) - {stmt.memory for stmt in s.walk(whole) if isinstance(stmt, s.Allocate)}
        memories = [memory for memory in self.pointers if memory in wanted]
        fields = [*(str(self.known[var]) for var in variables), *(f"ptr {self.pointers[m].name}" for m in memories)]
        types = [*(llvm_type(self.known[var].type) for var in variables), *["ptr"] * len(memories)]
        layout = f"{{{', '.join(types)}}}"

        closure, inner, unpacked = self.b.alloca(layout), type(self)(self.module, self.slots, self.depth + 1), []
        for index, (type_text, field) in enumerate(zip(types, fields)):
            self.b.do(f"store {field}, ptr {self.b.raw(f'getelementptr {layout}, ptr {closure}, i32 0, i32 {index}')}")
            address = inner.b.raw(f"getelementptr {layout}, ptr %closure, i32 0, i32 {index}")
            unpacked.append(inner.b.raw(f"load {type_text}, ptr {address}"))
        inner.known |= {var: Value(self.known[var].type, name) for var, name in zip(variables, unpacked)}
        for memory, name in zip(memories, unpacked[len(variables) :]):
            inner.pointers[memory] = self.pointers[memory]._replace(name=name)
        if loop:
            first = inner.b.binary("add nsw", inner.offset(loop.min), Value(I64, "%first"))
            inner.loop(loop.var, first, Value(I64, "%count"), body)
        else:
            inner.block(body)
        self.loaded.clear()
        return self.module.define(inner.b, "ptr %closure, i64 %first, i64 %count, ptr %worker"), closure

    def allocate(self, stmt: s.Allocate) -> None:
        memory, count = stmt.memory, as_int(stmt.size)
        self.sizes[memory] = size = self.b.binary("mul", self.offset(stmt.size), memory.type.bytes)
        limit = {MemoryType.Heap: 0, MemoryType.Auto: _SMALL_ALLOCATION}.get(stmt.place, self.stack_left)
        if count and count * memory.type.bytes <= min(limit, self.stack_left):
            self.stack_left -= count * memory.type.bytes
            name = self.b.alloca(f"[{count} x {llvm_type(stored_type(memory.type))}]")
            self.b.call("void", "llvm.lifetime.start.p0", f"ptr {name}")
        else:
            slot = self.slots[memory] = next(slot for slot in itertools.count() if slot not in self.slots.values())
            self.module.slots = max(self.module.slots, slot + 1)
            name = self.b.call("ptr", "halidepy_scratch", "ptr %worker", f"i64 {slot}", size)
            with self.b.only_if(self.b.value(BOOL, f"icmp eq ptr {name}, null"), is_rare=True):
                self.tell_host(stmt.failure, [constant(BOOL, 1), size])
        self.pointers[memory] = Pointer(name, self.module.alias_tag(memory), count)
        if memory in self.module.gpu.memories:
            self.module.gpu.note(self, "allocate", memory, size)

    def atomic(self, stmt: s.Atomic) -> None:
        is_locked = any(isinstance(each, s.Store) and each.memory in self.module.locked for each in s.walk(stmt.body))
        if is_locked or not self.accumulate_atomically(stmt.body):
            self.b.call("void", "halidepy_lock", "ptr %worker")
            self.holds_lock = True
            self.block(stmt.body)
            self.holds_lock = False
            self.b.call("void", "halidepy_unlock", "ptr %worker")

    def cached(self, stmt: s.Cached) -> None:
        """The host is sent where the storage is, and copies into or out of it."""
        values = [constant(BOOL, 1)]
        for memory in stmt.memories:
            values += self.b.value(I64, f"ptrtoint ptr {self.pointers[memory].name} to i64"), self.sizes[memory]
        values += map(self.held, stmt.key)
        answer = self.tell_host(Message("recall", "", subject=stmt.func), values)
        with self.b.only_if(self.b.binary("icmp ne", answer, FOUND)):
            self.block(stmt.body)
            self.tell_host(Message("remember", "", subject=stmt.func), values)

    def extern(self, stmt: s.Extern) -> None:
        """Python is sent each array's extents and the addresses of its corners."""
        values = [constant(BOOL, 1)]
        for extents, corners, _ in (*stmt.arguments, *stmt.outputs):
            values += map(self.offset, extents)
            for corner in corners:
                address = self.accesses.address(corner.memory, corner.index) if isinstance(corner, Load) else None
                values.append(self.b.value(I64, f"ptrtoint ptr {address} to i64") if address else self(corner))
        self.tell_host(Message("extern", "", subject=stmt.func), values)
        self.loaded.clear()

    def apply(self, node: Apply) -> Value:
        """A call gives two nodes their values. The result comes first, and leaves the other behind."""
        if node.op is Op.RAISES:
            raise CompilerBug(f"{node} has been parted from its call")
        if node.op is not Op.CALL:
            return super().apply(node)
        address, *operands = map(self, node.args)
        result, raised = foreign.call(self.b, address, operands, node.type)
        (self.loaded if node.reads_data else self.known)[Apply(Op.RAISES, node.args, raised.type)] = raised
        return result

    def send(self, node: Effect) -> None:
        condition = self(node.args[1])
        anywhere = operators.reduce(self.b, Op.OR, condition) if condition.type.lanes > 1 else condition
        with self.b.only_if(anywhere, is_rare=True), self.scope():
            self.tell_host(node.message, [condition, *map(self.held, node.args[2:])])

    def tell_host(self, message: Message, values: Sequence[Value]) -> Value:
        """Call back into Python with the values packed one after another. The first says which lanes are meant."""
        self.module.sends.append((message, tuple(value.type for value in values)))
        sizes = [value.type.bytes * value.type.lanes for value in values]
        packed = self.b.mailbox(sum(sizes))
        for value, start in zip(values, itertools.accumulate(sizes, initial=0)):
            stored = self.b.resize(value, stored_type(value.type))
            self.b.do(f"store {stored}, ptr {self.b.offset(packed, 'i8', start)}, align 1")
        number = f"i64 {len(self.module.sends) - 1}"
        answer = Value(I32, self.b.call("i32", "halidepy_send", "ptr %worker", number, f"ptr {packed}"))
        if message.is_fatal:
            self.fail()
        else:
            with self.b.only_if(self.b.binary("icmp eq", answer, FAILED), is_rare=True):
                self.fail()
        return answer

    def stop_if_failed(self, status: str) -> None:
        with self.b.only_if(self.b.binary("icmp ne", Value(I32, status), 0), is_rare=True):
            self.fail()

    def fail(self) -> None:
        if self.holds_lock:
            self.b.call("void", "halidepy_unlock", "ptr %worker")
        self.b.leave("1")
