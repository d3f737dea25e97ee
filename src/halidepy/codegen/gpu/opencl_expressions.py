"""Expressions to OpenCL C: one named constant for each node, so that shared nodes are computed once."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from functools import partial, reduce

from halidepy.analysis.linear import Linear
from halidepy.analysis.ranges import limits_of_float
from halidepy.codegen.c.operators import by_power_of_two, choose
from halidepy.codegen.c.writer import Writer
from halidepy.codegen.gpu.opencl_operators import OPENCL
from halidepy.codegen.llvm.expressions import is_index
from halidepy.ir.build import as_int, is_op
from halidepy.ir.expr import Apply, Broadcast, Const, Effect, Expr, Load, Ramp, Reduce, Shuffle, Sum
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Memory
from halidepy.ir.types import Type


class Expressions(Writer):
    def __init__(self, may_fuse: bool) -> None:
        super().__init__("  ")
        self.may_fuse = may_fuse
        self._numbers = itertools.count()

    @abstractmethod
    def send(self, node: Effect) -> None: ...

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def define(self, type_: Type, value: str) -> str:
        self.line(f"const {OPENCL.c_type(type_)} {(name := self.name())} = {value};")
        return name

    def kept(self, node: Expr, text: str) -> str:
        return text if isinstance(node, Const) or text.isidentifier() else self.define(node.type, text)

    def needed_by(self, node: Expr) -> tuple[Expr, ...]:
        if product := self.fused_product(node):
            return *product.args, *(arg for arg in node.args if arg is not product)
        return super().needed_by(node)

    def fused_product(self, node: Expr) -> Expr | None:
        is_sum = is_op(node, Op.ADD) or is_op(node, Op.SUB)
        if not (is_sum and self.may_fuse and node.type.is_float and node.type.bits > 16):
            return None
        products = [arg for arg in node.args if is_op(arg, Op.MUL) and arg.reads_data]
        return products[-1] if products and node.args[0] is not node.args[1] else None

    def node(self, node: Expr) -> str:
        type_ = node.type
        match node:
            case Const():
                return OPENCL.literal(type_, node.value)
            case Apply():
                return self.apply(node)
            case Sum():
                return self.sum(node)
            case Load():
                return self.load(node)
            case Broadcast():
                return f"({OPENCL.c_type(type_)})({self(node.args[0])})"
            case Ramp() | Shuffle():
                return f"({OPENCL.c_type(type_)})({', '.join(self.lane(node, lane) for lane in range(type_.lanes))})"
            case Reduce():
                lanes = (self.lane(node.args[0], lane) for lane in range(node.args[0].type.lanes))
                return reduce(lambda a, b: self.define(type_, OPENCL.apply(node.op, type_, [a, b])), lanes)
        assert isinstance(node, Effect), f"{node} is not defined"
        self.send(node)
        return self(node.args[0])

    def sum(self, node: Sum) -> str:
        type_ = node.type
        if is_index(node):  # it cannot overflow, and the driver's compiler is better off knowing that
            terms = [
                self(arg) + (f" * {OPENCL.literal(type_, k)}" if k != 1 else "")
                for arg, k in zip(node.args, node.coefficients)
            ]
            return " + ".join([*terms, OPENCL.literal(type_, node.constant)] if node.constant else terms)
        terms = [
            self(arg) if k == 1 else OPENCL.apply(Op.MUL, type_, [self(arg), OPENCL.literal(type_, k)])
            for arg, k in zip(node.args, node.coefficients)
        ]
        terms += [OPENCL.literal(type_, node.constant)] if node.constant else []
        return reduce(lambda a, b: self.define(type_, OPENCL.apply(Op.ADD, type_, [a, b])), terms)

    def apply(self, node: Apply) -> str:
        type_ = node.args[-1].type
        if product := self.fused_product(node):
            (a, b), other = map(self, product.args), self(node.args[node.args[0] is product])
            signs = ("", "") if node.op is Op.ADD else ("", "-") if node.args[0] is product else ("-", "")
            return f"multiply_add_{OPENCL.c_type(type_)}({signs[0]}{a}, {b}, {signs[1]}{other})"
        operands = list(map(self, node.args))
        if node.op is Op.CAST:
            limits = limits_of_float(node.args[0])
            return OPENCL.cast(operands[0], type_, node.type, limits is not None and node.type.holds(*limits))
        if node.op is Op.REINTERPRET:
            return OPENCL.reinterpret(operands[0], type_, node.type)
        if node.op in (Op.DIV, Op.MOD) and not type_.is_float:
            return self.divide(node, *operands)
        if node.op is Op.MUL and is_index(node):
            return " * ".join(operands)
        return OPENCL.apply(node.op, type_, operands)

    def divide(self, node: Apply, a: str, b: str) -> str:
        divisor = node.args[1]
        known = as_int(divisor.args[0] if isinstance(divisor, Broadcast) else divisor) or 0
        shifted = by_power_of_two(node.op, a, known, partial(OPENCL.literal, node.type))
        return shifted or OPENCL.divide(node.op, node.type, a, b, known > 0, self.define)

    def lane(self, vector: Expr, lane: int) -> str:
        match vector:
            case _ if vector.type.lanes == 1:
                return self(vector)
            case Broadcast():
                return self(vector.args[0])
            case Ramp() if not vector.reads_data:
                return self(Linear.of(vector.args[0]).plus(Linear.of(vector.args[1]), lane).expr(vector.type.element))
            case Ramp():
                return self(vector.args[0] + vector.args[1] * lane)
            case Shuffle():
                which, lane = divmod(vector.picks[lane], vector.args[0].type.lanes)
                return self.lane(vector.args[which], lane)
        return f"{self(vector)}.s{lane:x}"

    def dense_address(self, memory: Memory, index: Expr, mask: Expr | None) -> str | None:
        is_dense = isinstance(index, Ramp) and as_int(index.args[1]) == 1 and mask is None
        return f"{self.pointers[memory]} + {self(index.args[0])}" if is_dense else None

    def load(self, node: Load) -> str:
        pointer, lanes = self.pointers[node.memory], node.type.lanes
        if address := self.dense_address(node.memory, node.index, node.mask):
            return f"vload{lanes}(0, {address})"
        elements = [f"{pointer}[{self.lane(node.index, lane)}]" for lane in range(lanes)]
        if node.mask:
            zero = OPENCL.literal(node.type.element, 0)
            elements = [choose(self.lane(node.mask, lane), each, zero) for lane, each in enumerate(elements)]
        if lanes == 1:
            return OPENCL.loaded(elements[0], node.type)
        element = OPENCL.c_type(node.type.element)
        return f"({OPENCL.c_type(node.type)})({', '.join(f'({element}){each}' for each in elements)})"
