"""Expressions to OpenCL C: one named constant for each node, so that shared nodes are computed once."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from halidepy.analysis.linear import Linear
from halidepy.analysis.ranges import limits_of_float
from halidepy.codegen.expressions import is_index
from halidepy.codegen.gpu import opencl_operators as c
from halidepy.ir.build import as_int, is_op
from halidepy.ir.expr import Apply, Broadcast, Const, Effect, Expr, Load, Ramp, Reduce, Shuffle, Sum
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Memory
from halidepy.ir.types import Type


class Expressions(ABC):
    def __init__(self, may_fuse: bool) -> None:
        self.may_fuse = may_fuse
        self.lines: list[str] = []
        self.indent = "  "
        self.pointers: dict[Memory, str] = {}
        self.known: dict[Expr, str] = {}
        self.loaded: dict[Expr, str] = {}
        """The nodes that read data, which hold only until the next store."""
        self._numbers = itertools.count()

    @abstractmethod
    def send(self, node: Effect) -> None: ...

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def define(self, type_: Type, value: str) -> str:
        self.line(f"const {c.c_type(type_)} {(name := self.name())} = {value};")
        return name

    @contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        self.line(heading + " {")
        known, loaded, self.indent = dict(self.known), dict(self.loaded), self.indent + "  "
        yield
        self.known, self.indent = known, self.indent[:-2]
        self.loaded = {node: name for node, name in self.loaded.items() if loaded.get(node) == name}
        self.line("}")

    def __call__(self, root: Expr) -> str:
        pending = [root]
        while pending:
            node = pending[-1]
            if node in self.known or node in self.loaded:
                pending.pop()
            elif missing := [arg for arg in self.needed_by(node) if arg not in self.known and arg not in self.loaded]:
                pending += reversed(missing)
            else:
                text = self.node(pending.pop())
                name = text if isinstance(node, Const) or text.isidentifier() else self.define(node.type, text)
                (self.loaded if node.reads_data else self.known)[node] = name
        return self.known.get(root) or self.loaded[root]

    def needed_by(self, node: Expr) -> tuple[Expr, ...]:
        if isinstance(node, Load):  # it takes its index apart itself
            return tuple(arg for arg in node.args if arg.reads_data)
        if product := self.fused_product(node):
            return *product.args, *(arg for arg in node.args if arg is not product)
        return node.args[:2] if isinstance(node, Effect) else node.args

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
                return c.literal(type_, node.value)
            case Apply():
                return self.apply(node)
            case Sum():
                return self.sum(node)
            case Load():
                return self.load(node)
            case Broadcast():
                return f"({c.c_type(type_)})({self(node.args[0])})"
            case Ramp() | Shuffle():
                return f"({c.c_type(type_)})({', '.join(self.lane(node, lane) for lane in range(type_.lanes))})"
            case Reduce():
                lanes = (self.lane(node.args[0], lane) for lane in range(node.args[0].type.lanes))
                return reduce(lambda a, b: self.define(type_, c.apply(node.op, type_, [a, b])), lanes)
        assert isinstance(node, Effect), f"{node} is not defined"
        self.send(node)
        return self(node.args[0])

    def sum(self, node: Sum) -> str:
        type_ = node.type
        if is_index(node):  # it cannot overflow, and the driver's compiler is better off knowing that
            terms = [
                self(arg) + (f" * {c.literal(type_, k)}" if k != 1 else "")
                for arg, k in zip(node.args, node.coefficients)
            ]
            return " + ".join([*terms, c.literal(type_, node.constant)] if node.constant else terms)
        terms = [
            self(arg) if k == 1 else c.apply(Op.MUL, type_, [self(arg), c.literal(type_, k)])
            for arg, k in zip(node.args, node.coefficients)
        ]
        terms += [c.literal(type_, node.constant)] if node.constant else []
        return reduce(lambda a, b: self.define(type_, c.apply(Op.ADD, type_, [a, b])), terms)

    def apply(self, node: Apply) -> str:
        type_ = node.args[-1].type
        if product := self.fused_product(node):
            (a, b), other = map(self, product.args), self(node.args[node.args[0] is product])
            signs = ("", "") if node.op is Op.ADD else ("", "-") if node.args[0] is product else ("-", "")
            return f"multiply_add_{c.c_type(type_)}({signs[0]}{a}, {b}, {signs[1]}{other})"
        operands = list(map(self, node.args))
        if node.op is Op.CAST:
            limits = limits_of_float(node.args[0])
            return c.cast(operands[0], type_, node.type, limits is not None and node.type.holds(*limits))
        if node.op is Op.REINTERPRET:
            return c.reinterpret(operands[0], type_, node.type)
        if node.op in (Op.DIV, Op.MOD) and not type_.is_float:
            return self.divide(node, *operands)
        if node.op is Op.MUL and is_index(node):
            return " * ".join(operands)
        return c.apply(node.op, type_, operands)

    def divide(self, node: Apply, a: str, b: str) -> str:
        """Euclidean division, on magnitudes: rounding down, a/d is ~(~a/d) for a negative a."""
        type_, divisor = node.type, node.args[1]
        zero, one = c.literal(type_, 0), c.literal(type_, 1)
        known = as_int(divisor.args[0] if isinstance(divisor, Broadcast) else divisor) or 0
        if known > 0 and known & (known - 1) == 0:
            return f"{a} & {c.literal(type_, known - 1)}" if node.op is Op.MOD else f"{a} >> {known.bit_length() - 1}"

        def step(op: Op, *operands: str) -> str:
            return self.define(type_, c.apply(op, type_, operands))

        magnitude = b
        if known <= 0:
            positive = c.choose(f"{b} < {zero}", step(Op.SUB, zero, b), b) if type_.kind == "int" else b
            magnitude = self.define(type_, c.choose(f"{b} == {zero}", one, positive))
        if type_.kind == "int":
            sign = self.define(type_, f"{a} >> {type_.bits - 1}")
            floor = step(Op.XOR, c.divide_magnitudes(Op.DIV, type_, step(Op.XOR, a, sign), magnitude), sign)
        else:
            floor = self.define(type_, c.divide_magnitudes(Op.DIV, type_, a, magnitude))
        if node.op is Op.MOD:
            return step(Op.SUB, a, step(Op.MUL, floor, magnitude))
        if known > 0:
            return floor
        quotient = c.choose(f"{b} < {zero}", step(Op.SUB, zero, floor), floor) if type_.kind == "int" else floor
        return c.choose(f"{b} == {zero}", zero, quotient)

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
            zero = c.literal(node.type.element, 0)
            elements = [c.choose(self.lane(node.mask, lane), each, zero) for lane, each in enumerate(elements)]
        if lanes == 1:
            return c.loaded(elements[0], node.type)
        return f"({c.c_type(node.type)})({', '.join(f'({c.c_type(node.type.element)}){each}' for each in elements)})"
