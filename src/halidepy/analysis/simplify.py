"""The simplifier: one pass from the leaves up, with a rule for each operator.

    (4*xo + xi + 3) - xi   ->   4*xo + 3            sums become linear forms, so terms cancel
    (4*xo + xi) / 4        ->   xo                  given that xi is in [0, 3]
    min(x + 1, x + 2)      ->   x + 1               comparisons go to the prover in `facts`

Its job is to make index arithmetic plain to the later passes. Arithmetic on pixels is LLVM's to tidy, and floats are
only folded where they are constant, because few identities hold for them.
"""

from __future__ import annotations

import math

from halidepy.analysis.constants import fold_constants
from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.ir.build import as_int, eq, is_op, select
from halidepy.ir.expr import FALSE, TRUE, Apply, Const, Effect, Expr, Sum, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.order import in_order
from halidepy.ir.traverse import fold, rebuild
from halidepy.ir.types import Type


def simplify(expr: Expr, facts: Facts | None = None) -> Expr:
    return Simplifier(facts or Facts())(expr)


class Simplifier:
    """Every method takes simplified operands and gives a simplified result."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def __call__(self, expr: Expr) -> Expr:
        return fold(expr, self.node, self.facts.simplified)

    def node(self, node: Expr, args: list[Expr]) -> Expr:
        result = node
        if isinstance(node, Apply):
            result = self.apply(node.op, tuple(args), node.type)
        elif isinstance(node, Sum):
            result = self.sum(Linear.weighted(zip(map(Linear.of, args), node.coefficients), node.constant), node.type)
        elif isinstance(node, Variable):
            result = self.variable(node)
        elif isinstance(node, Effect) and args[1] is FALSE:
            result = args[0]
        elif args:
            result = rebuild(node, args)
        return self.facts.truths.get(result, result)

    def variable(self, var: Variable) -> Expr:
        low, high = self.facts.limits(var)
        return Const(var.type, low) if low == high else var

    def apply(self, op: Op, args: tuple[Expr, ...], type_: Type) -> Expr:
        if folded := fold_constants(op, args, type_):
            return folded
        if op is Op.CAST:
            return self.cast(type_, args[0])
        if op is Op.NOT and type_.kind == "bool":
            return self.negate(args[0])
        if len(args) == 2 and not args[0].type.is_float:
            if op in COMPARISONS:
                return self.compare(op, *args)
            if op in (Op.MIN, Op.MAX):
                return self.extreme(op, *args)
            if type_.is_index and (result := self.arithmetic(op, *args)):
                return result
        return Apply(op, args, type_)

    def arithmetic(self, op: Op, a: Expr, b: Expr) -> Expr | None:
        constant = as_int(b)
        if op in (Op.ADD, Op.SUB):
            return self.sum(Linear.of(a).plus(Linear.of(b), 1 if op is Op.ADD else -1), a.type)
        if op is Op.MUL:
            return self.multiply(a, b)
        if constant is None:
            return None
        if op in (Op.DIV, Op.MOD):
            if constant == 0:
                return b
            quotient, remainder = self.divide(self.facts.form(a), abs(constant), a.type)
            return (remainder if op is Op.MOD else quotient.times(constant // abs(constant))).expr(a.type)
        if not a.reads_data:  # bit tricks on coordinates are arithmetic in disguise
            if op in (Op.SHL, Op.SHR) and 0 <= constant < a.type.bits - 1:
                return self.arithmetic(Op.MUL if op is Op.SHL else Op.DIV, a, a.like(1 << constant))
            if op is Op.AND and 0 <= constant < a.type.highest and constant & (constant + 1) == 0:
                return self.arithmetic(Op.MOD, a, a.like(constant + 1))
        return None

    def sum(self, form: Linear, type_: Type) -> Expr:
        """Puts `d*(x/d) + x%d` back together, which fused loops and blocked layouts take apart."""
        for atom, coefficient in form.terms.items():
            if is_op(atom, Op.MOD) and (divisor := as_int(atom.args[1])) and not atom.reads_data:
                quotient = Apply(Op.DIV, atom.args)
                if form.terms.get(quotient) == coefficient * divisor:
                    rest = form.without(atom).without(quotient)
                    return self.sum(rest.plus(Linear.of(atom.args[0]), coefficient), type_)
        return form.expr(type_)

    def multiply(self, a: Expr, b: Expr) -> Expr:
        """`(y + 1)*stride` becomes `y*stride + stride`, so the rows of a stencil share one product."""
        first, second = Linear.of(a), Linear.of(b)
        if not first.terms or not second.terms:
            return (second.times(first.constant) if second.terms else first.times(second.constant)).expr(a.type)
        x, y = Linear(first.terms), Linear(second.terms)
        if a.reads_data or b.reads_data:
            return Apply(Op.MUL, (a, b))
        factors = in_order([x.expr(), y.expr()])
        parts = [(Linear.of(Apply(Op.MUL, tuple(factors))), 1), (x, second.constant), (y, first.constant)]
        return Linear.weighted(parts, first.constant * second.constant).expr(a.type)

    def divide(self, dividend: Linear, divisor: int, type_: Type) -> tuple[Linear, Linear]:
        """The quotient and the remainder, for a positive divisor."""
        quotient, rest = dividend.divmod(divisor)
        inexact = rest.expr(type_)
        if inexact.reads_data and self.facts.may_wrap(inexact):  # moving the constant made room for an overflow
            quotient, rest, inexact = Linear({}), dividend, dividend.expr(type_)
        low, high = self.facts.limits(inexact)
        if math.isfinite(high - low) and low // divisor == high // divisor:
            whole = int(low // divisor)
            return quotient.shifted(whole), rest.shifted(-whole * divisor)
        # (8*x + i) / 16 is x / 2 when i is in [0, 8).
        for factor in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1, divisor}, reverse=True):
            coarse, fine = rest.divmod(factor)
            low, high = self.facts.limits(fine.expr(type_))
            if low >= 0 and high < factor:
                more, remainder = self.divide(coarse, divisor // factor, type_)
                return quotient.plus(more), fine.plus(remainder, factor)
        operands = (inexact, Const(type_, divisor))
        return quotient.plus(Linear.of(Apply(Op.DIV, operands))), Linear.of(Apply(Op.MOD, operands))

    def extreme(self, op: Op, a: Expr, b: Expr) -> Expr:
        """The min or max of two integers."""
        if self.facts.at_most(a, b):
            return a if op is Op.MIN else b
        if self.facts.at_most(b, a):
            return b if op is Op.MIN else a
        if isinstance(a, Const):
            a, b = b, a
        if isinstance(a, Apply) and a.op in (Op.MIN, Op.MAX) and not a.reads_data:
            # min(clamp(x), clamp(x + 1)) is clamp(min(x, x + 1)): what two operands share comes outside.
            if isinstance(b, Apply) and b.op is a.op and a.args[1] is b.args[1]:
                return self.extreme(a.op, self.extreme(op, a.args[0], b.args[0]), a.args[1])
            if a.op is op and isinstance(a.args[1], Const) and isinstance(b, Const):
                return self.extreme(op, a.args[0], b)
        return Apply(op, (a, b))

    def compare(self, op: Op, a: Expr, b: Expr) -> Expr:
        at_most = self.facts.at_most
        if op in (Op.LT, Op.LE):
            strict = op is Op.LT
            return TRUE if at_most(a, b, strict) else FALSE if at_most(b, a, not strict) else Apply(op, (a, b))
        if at_most(a, b, 1) or at_most(b, a, 1):
            return FALSE if op is Op.EQ else TRUE
        if at_most(a, b) and at_most(b, a):
            return TRUE if op is Op.EQ else FALSE
        return Apply(op, (a, b))

    def negate(self, condition: Expr) -> Expr:
        match condition:
            case Const():
                return FALSE if condition is TRUE else TRUE
            case Apply(Op.NOT, (inner,)):
                return inner
            case Apply(Op.EQ | Op.NE as op, operands):
                return Apply(Op.NE if op is Op.EQ else Op.EQ, operands)
            case Apply(Op.LT | Op.LE as op, (a, b)) if not a.type.is_float:  # NaN fails both ways round
                return Apply(Op.LE if op is Op.LT else Op.LT, (b, a))
            case Apply(Op.OR, (a, b)) if not condition.reads_data:
                return self.apply(Op.AND, (self.negate(a), self.negate(b)), condition.type)
        return Apply(Op.NOT, (condition,))

    def cast(self, type_: Type, value: Expr) -> Expr:
        while is_op(value, Op.CAST) and _is_integer(value) and _is_integer(value.args[0]):
            if self.facts.may_wrap(value):
                break
            value = value.args[0]
        return value if value.type is type_ else Apply(Op.CAST, (value,), type_)


def _is_integer(expr: Expr) -> bool:
    return expr.type.kind in ("int", "uint")


class IndexSimplifier(Simplifier):
    """For an index that is yet to be bounded.

    Interval arithmetic is exact where each variable appears once. With x in [0, 10], `(x - 5)*(x - 5)` is in [0, 25],
    but all that it can say of `x*x - 10*x + 25` is [-75, 125]. So products of varying factors are left whole.
    """

    def apply(self, op: Op, args: tuple[Expr, ...], type_: Type) -> Expr:
        if op is Op.SUB and not type_.is_float and not type_.is_index:  # these have no linear forms to cancel in
            if args[0] is args[1]:
                return args[0].like(0)
            if (quotient := quotient_in_product(args[1])) and quotient.args[0] is args[0]:
                return self(left_over(quotient))
        return super().apply(op, args, type_)

    def multiply(self, a: Expr, b: Expr) -> Expr:
        if isinstance(a, Const) or isinstance(b, Const) or not (varies(a) or varies(b)):
            return super().multiply(a, b)
        if a.reads_data or b.reads_data or (varies(a) and varies(b)):
            return Apply(Op.MUL, (a, b))
        form, factor = (Linear.of(a), b) if varies(a) else (Linear.of(b), a)
        product = Apply(Op.MUL, tuple(in_order([Linear(form.terms).expr(), factor])))
        return Linear.of(product).plus(Linear.of(factor), form.constant).expr(a.type)


def quotient_in_product(node: Expr) -> Expr | None:
    """The `a/b` of `(a/b)*b`."""
    orders = (node.args, node.args[::-1]) if is_op(node, Op.MUL) else ()
    return next((first for first, second in orders if is_op(first, Op.DIV) and first.args[1] is second), None)


def left_over(quotient: Expr) -> Expr:
    """`a - (a/b)*b`, which is `a % b` unless b is 0."""
    a, b = quotient.args
    return a % b if as_int(b) else select(eq(b, 0), a, a % b)


def varies(expr: Expr) -> bool:
    """Whether it may differ from one point of a definition to another."""
    return expr.reads_data or not all(isinstance(var.owner, Parameter) for var in expr.variables)
