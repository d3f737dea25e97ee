"""Do integer arithmetic in the narrowest type that gives the same result, since a register holds more of those.

    u8((i32(a)*3 + i32(b) + 2) / 4)      ->      u8((u16(a)*3 + u16(b) + 2) / 4)         for a and b of u8
    u8((i32(a) + i32(b) + 1) / 2)        ->      (a | b) - ((a ^ b) >> 1)                which is one instruction

The low bits of a sum or a product depend only on its operands' low bits. So it can be done in any type that holds
the bits that are wanted, even if steps on the way wrap round. A division, a comparison, a min or a max needs the
*whole* values of its operands, so it is done in a type that holds those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from halidepy.analysis.facts import Facts
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, cast, is_op
from halidepy.ir.expr import Apply, Const, Dot, Expr, Load, Sum, Variable
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder, rebuild
from halidepy.ir.types import I16, I32, Type
from halidepy.lower.state import Lowering
from halidepy.target import TargetArch

_ON_LOW_BITS = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.SELECT})
_ON_WHOLE_VALUES = frozenset({Op.MIN, Op.MAX, Op.ABSD, *COMPARISONS})
_BY_A_CONSTANT = frozenset({Op.DIV, Op.MOD, Op.SHR})
_WIDTHS = 8, 16, 32


def narrow_arithmetic(lowering: Lowering) -> Lowering:
    def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
        if isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED:
            narrower = _Narrower(stmt.var, pairs_products=lowering.target.arch is TargetArch.X86)
            stmt = replace(stmt, body=s.map_statements(stmt.body, narrower.statement))
        yield stmt

    return lowering.with_body(s.outside_kernels(lowering.body, lambda host: s.map_statements(host, rule)))


def _is_integer(node: Expr) -> bool:
    return node.type.kind in ("int", "uint")


def _as(type_: Type, value: Expr) -> Expr:
    """A cast, which looks through one that changed only the signedness."""
    if isinstance(value, Const):
        return Const(type_, type_.wrap(int(value.value)))
    if (
        is_op(value, Op.CAST)
        and _is_integer(value.args[0])
        and value.args[0].type.bits == value.type.bits == type_.bits
    ):
        value = value.args[0]
    return cast(type_, value)


class _Narrower:
    """It works from the leaves up. A node's *form* at a width is a way to get that many low bits with no wider step.

        node                       values       form at 8 bits                 form at 16 bits
        i32(a)                     0 to 255     a                              u16(a)
        i32(a)*3 + i32(b) + 2      2 to 1022    none: bytes have no multiply   u16(a)*3 + u16(b) + 2
        that / 4                   0 to 255     none: 1022 does not fit        (u16(a)*3 + u16(b) + 2) / 4

    A form whose width holds all the node's values can stand for the node, and the narrowest of those is chosen.
    """

    def __init__(self, lane: Variable, pairs_products: bool) -> None:
        self.lane, self.pairs_products, self.facts = lane, pairs_products, Facts()
        self.best: dict[Expr, Expr] = {}
        """The cheapest way that was found to compute each node, with the result in the node's own type."""
        self.forms: dict[Expr, dict[int, Expr]] = {}
        """Each node's forms, by width."""

    def statement(self, stmt: s.Stmt) -> Iterator[s.Stmt]:
        """In `f[i] = f[i] + ...` only the operands are narrowed, since later passes look for that shape."""
        overwrites = isinstance(stmt, s.Store) and not any(self.is_same_element(stmt, arg) for arg in stmt.value.args)
        if isinstance(stmt, s.Store | s.Let) and (overwrites or (isinstance(stmt, s.Let) and stmt.value.reads_data)):
            stmt = replace(stmt, value=self.narrowed(stmt.value))
        elif isinstance(stmt, s.Store) and not isinstance(stmt.value, Dot):
            stmt = replace(stmt, value=rebuild(stmt.value, map(self.narrowed, stmt.value.args)))
        yield stmt

    @staticmethod
    def is_same_element(store: s.Store, node: Expr) -> bool:
        return isinstance(node, Load) and (node.memory, node.index) == (store.memory, store.index)

    def narrowed(self, root: Expr) -> Expr:
        for node in postorder([root], self.best):
            is_ours = node.reads_data and self.lane in node.variables
            self.best[node], self.forms[node] = node, {}
            for bits in _WIDTHS if _is_integer(node) else ():
                if bits < node.type.bits and (form := self.form(node, Type("uint", bits))):
                    self.forms[node][bits] = form
            if is_ours:
                self.best[node] = self.narrowest(node) or self.rebuilt(node)
            if _is_integer(node):
                self.forms[node][node.type.bits] = cast(Type("uint", node.type.bits), self.best[node])
        return self.best[root]

    def rebuilt(self, node: Expr) -> Expr:
        if isinstance(node, Dot):
            return node
        if isinstance(node, Load) and isinstance(node.index, Sum):  # its constant tells which loads are neighbours
            return Load(node.memory, rebuild(node.index, map(self.best.__getitem__, node.index.args)))
        paired = self.paired(node) if self.pairs_products and isinstance(node, Sum) else None
        return paired or rebuild(node, map(self.best.__getitem__, node.args))

    def narrowest(self, node: Expr) -> Expr | None:
        if isinstance(node, Apply) and node.op in COMPARISONS:
            return self.on_whole_values(node, node.args[0].type.bits // 2)
        for bits, form in self.forms[node].items():
            if type_ := self.type_that_holds([node], bits):
                return cast(node.type, _as(type_, form))
        if is_op(node, Op.CAST) and _is_integer(node) and _is_integer(node.args[0]):
            enough = (form for bits, form in self.forms[node.args[0]].items() if node.type.bits <= bits < 32)
            return next((_as(node.type, form) for form in enough), None)
        return None

    def type_that_holds(self, nodes: Sequence[Expr], bits: int) -> Type | None:
        types = Type("uint", bits), Type("int", bits)
        return next((each for each in types if all(each.holds(*self.facts.limits(node)) for node in nodes)), None)

    def form(self, node: Expr, type_: Type) -> Expr | None:
        """The node's low bits, as an unsigned value. None if that takes work at a greater width."""
        if isinstance(node, Const):
            return Const(type_, type_.wrap(int(node.value)))
        if self.lane not in node.variables:
            return cast(type_, node)
        if not node.reads_data:
            return None
        form = (whole[0] if (whole := self.whole([node], type_.bits // 2)) else None) or self.computed(node, type_)
        return form and _as(type_, form)

    def computed(self, node: Expr, type_: Type) -> Expr | None:
        bits = type_.bits
        if is_op(node, Op.CAST) and _is_integer(inner := node.args[0]):
            return self.best[inner] if inner.type.bits <= bits else self.forms[inner].get(bits)
        if isinstance(node, Sum):
            terms = [self.forms[arg].get(bits) for arg in node.args]
            is_cheap = bits > 8 or all(abs(each) <= 2 for each in node.coefficients)  # x86 cannot multiply bytes
            return _sum(type_, list(filter(None, terms)), node) if all(terms) and is_cheap else None
        if not isinstance(node, Apply):
            return None
        if node.op in _ON_LOW_BITS and (bits > 8 or node.op is not Op.MUL):
            condition = [self.best[node.args[0]]] if node.op is Op.SELECT else []
            operands = [self.forms[arg].get(bits) for arg in node.args[len(condition) :]]
            return Apply(node.op, (*condition, *filter(None, operands))) if all(operands) else None
        return self.average(node, bits) or self.on_whole_values(node, bits)

    def whole(self, nodes: Sequence[Expr], widest: int) -> list[Expr] | None:
        """The exact values of the nodes, all in one type of at most `widest` bits, if there is such a type."""
        for bits in _WIDTHS:
            if bits <= widest and (type_ := self.type_that_holds(nodes, bits)):
                forms = [self.best[each] if each.type.bits < bits else self.forms[each].get(bits) for each in nodes]
                if all(forms):
                    return [_as(type_, form) for form in filter(None, forms)]
        return None

    def on_whole_values(self, node: Apply, widest: int) -> Expr | None:
        is_by_constant = node.op in _BY_A_CONSTANT and (as_int(node.args[1]) or 0) > 0
        if not (is_by_constant or node.op in _ON_WHOLE_VALUES) or not _is_integer(node.args[0]):
            return None
        if not (operands := self.whole(node.args, min(widest, node.args[0].type.bits))):
            return None
        return Apply(node.op, tuple(operands), Type("uint", operands[0].type.bits) if node.op is Op.ABSD else None)

    def average(self, node: Apply, widest: int) -> Expr | None:
        """`a + b` is `2*(a & b) + (a ^ b)`, and also `2*(a | b) - (a ^ b)`. So its half needs no wider type."""
        if (node.op, as_int(node.args[-1]) if node.args else None) not in ((Op.DIV, 2), (Op.SHR, 1)):
            return None
        terms, constant = _terms_of(node.args[0])
        if len(terms) != 2 or constant not in (0, 1) or any(map(self.facts.may_wrap, _sums_in(node.args[0]))):
            return None
        if not (operands := self.whole(terms, min(widest, node.type.bits // 2))):
            return None
        a, b = operands
        half = Apply(Op.SHR, (Apply(Op.XOR, (a, b)), a.like(1)))
        return Apply(Op.OR, (a, b)) - half if constant else Apply(Op.AND, (a, b)) + half

    def paired(self, node: Sum) -> Expr | None:
        """x86 has one instruction for `a*b + c*d`, where the factors have 16 bits and the sum has 32."""
        pairs, rest = [], []
        for arg, coefficient in zip(node.args, node.coefficients):
            factors = arg.args if is_op(arg, Op.MUL) and coefficient == 1 else (arg, Const(I32, coefficient))
            is_product = is_op(arg, Op.MUL) or abs(coefficient).bit_count() > 1
            self.narrowed(factors[1])
            found = [self.whole([each], 16) for each in factors] if is_product and self.lane in arg.variables else []
            if found and all(found) and all(I16.holds(*self.facts.limits(each)) for each in factors):
                pairs.append([_as(I16, each[0]) for each in found if each])
            else:
                rest.append((self.best[arg], coefficient))
        if node.type is not I32 or len(pairs) < 2:
            return None
        args, coefficients = zip(*rest) if rest else ((), ())
        total = Sum(args, coefficients, node.constant) if rest else Const(I32, node.constant)
        left, right = zip(*pairs)
        return Dot(total, left, right)


def _sums_in(node: Expr) -> list[Expr]:
    if is_op(node, Op.ADD):
        return [node, *(each for arg in node.args for each in _sums_in(arg))]
    return [node] if isinstance(node, Sum) else []


def _terms_of(node: Expr) -> tuple[list[Expr], int]:
    """What is added up, and the constant."""
    if isinstance(node, Sum) and set(node.coefficients) == {1}:
        return list(node.args), node.constant
    if is_op(node, Op.ADD):
        (first, one), (second, other) = map(_terms_of, node.args)
        return first + second, one + other
    return ([], int(node.value)) if isinstance(node, Const) else ([node], 0)


def _sum(type_: Type, terms: Sequence[Expr], like: Sum) -> Expr:
    scaled = (term if c == 1 else term * type_.wrap(c) for term, c in zip(terms, like.coefficients))
    total = reduce(Expr.__add__, scaled)
    return total + type_.wrap(like.constant) if like.constant else total
