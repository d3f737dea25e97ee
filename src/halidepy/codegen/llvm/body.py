"""The statements that are the same on a CPU and in a GPU's kernel: lets, stores, serial loops and branches."""

from __future__ import annotations

from halidepy.codegen.llvm.builder import Builder, Value
from halidepy.codegen.llvm.dense import Pointer
from halidepy.codegen.llvm.dot_products import DotProducts
from halidepy.codegen.llvm.expressions import Expressions
from halidepy.codegen.llvm.memory import Accesses
from halidepy.ir import stmt as s
from halidepy.ir.expr import Dot, Load, Variable
from halidepy.ir.ops import Op
from halidepy.ir.types import I64, Type
from halidepy.lower.vector.lane_reductions import Accumulation, as_accumulation
from halidepy.target import Target

_ATOMIC_INSTRUCTIONS = {Op.ADD: "add", Op.AND: "and", Op.OR: "or", Op.XOR: "xor", Op.MIN: "min", Op.MAX: "max"}


class Body(Expressions):
    def __init__(self, builder: Builder, target: Target, may_fuse: bool, index_type: Type = I64) -> None:
        super().__init__(builder, may_fuse, index_type)
        self.pointers: dict[s.Memory, Pointer] = {}
        self.accesses = Accesses(self, self.pointers, target)

    def block(self, block: s.Block) -> None:
        self.loaded.clear()
        with self.scope():
            for stmt in block:
                self.accesses.plan(stmt.expressions())
                self.statement(stmt)
        self.loaded.clear()

    def statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.Let():
                self.bind(stmt.var, self.held(stmt.value))
            case s.Store():
                self.accesses.store(stmt.memory, stmt.index, self(stmt.value), self(stmt.mask) if stmt.mask else None)
                self.loaded.clear()
            case s.For():
                self.loop(stmt.var, self.offset(stmt.min), self.offset(stmt.extent), stmt.body)
            case s.If():
                self.branch(self(stmt.condition), stmt.then, stmt.otherwise)
            case s.Evaluate():
                self.held(stmt.effect)
            case _:
                for inner in stmt.blocks():
                    self.block(inner)

    def load(self, node: Load) -> Value:
        return self.accesses.load(node)

    def dot(self, node: Dot) -> Value:
        return DotProducts(self.b, self, self.accesses.target)(node)

    def loop(self, var: Variable, first: Value, count: Value, body: s.Block) -> None:
        with self.b.loop(first, count) as counter, self.scope():
            self.bind(var, counter)
            self.block(body)

    def branch(self, condition: Value, then: s.Block, otherwise: s.Block) -> None:
        labels, after = (self.b.label(), self.b.label()), self.b.label()
        self.b.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        for label, block in zip(labels, (then, otherwise)):
            self.b.begin(label)
            self.block(block)
            self.b.do(f"br label %{after}")
        self.b.begin(after)

    def accumulate_atomically(self, block: s.Block) -> bool:
        """Do it in one instruction, if there is one for it."""
        found = as_accumulation(block)
        if not found or not (instruction := atomic_instruction(found)):
            return False
        address, operand = self.accesses.address(found.old.memory, found.old.index), self(found.operand)
        self.b.raw(f"atomicrmw {instruction} ptr {address}, {operand} monotonic")
        self.loaded.clear()
        return True


def atomic_instruction(update: Accumulation) -> str | None:
    op, old = update.op, update.old
    if old.type.is_float:
        return "fadd" if op is Op.ADD and old.type.bits > 16 else None
    if op not in _ATOMIC_INSTRUCTIONS or old.type.kind == "bool":
        return None
    return ("u" if op in (Op.MIN, Op.MAX) and old.type.kind == "uint" else "") + _ATOMIC_INSTRUCTIONS[op]
