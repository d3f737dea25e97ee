"""Replace each call to an unscheduled pure Func by its definition.

    f(x) = 2*input(x)           ->      g(x) = 2*input(x) + 2*input(x + 1)
    g(x) = f(x) + f(x + 1)

Calls to an output or to a Func with updates stay, since those Funcs need storage.
"""

from __future__ import annotations

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import IndexSimplifier
from halidepy.errors import HalideError
from halidepy.ir.expr import Call, Expr
from halidepy.ir.function import FuncRecord, Function, Source
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder, rebuild, substitute
from halidepy.lower.state import Lowering


def inline(lowering: Lowering) -> Lowering:
    program = lowering.program
    inlined: dict[Source, FuncRecord] = {}
    for func, record in program.funcs.items():
        if record.schedule.compute is None and len(record.stages) == 1 and func not in program.outputs:
            _check_has_no_schedule(func, record)
            inlined[func] = record
    expand = Expander(inlined)
    return lowering.with_funcs({f: record.map(expand) for f, record in program.funcs.items() if f not in inlined})


class Expander:
    """Called on an expression, it replaces the calls to the `inlined` Funcs, until none is left."""

    def __init__(self, inlined: dict[Source, FuncRecord]) -> None:
        self.inlined = inlined
        self.simplify = IndexSimplifier(Facts())
        self.expanded: dict[Expr, Expr] = {}
        self.bodies: dict[Call, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        # A list of work in place of recursion, since a chain may be thousands of Funcs long.
        pending = postorder([root], self.expanded)[::-1]
        while pending:
            node = pending[-1]
            result = self.expanded.get(node) or self.with_expanded_operands(node)
            if isinstance(result, Call) and result.source in self.inlined:
                body = self.body_of(result)
                if body not in self.expanded:
                    pending += reversed(postorder([body], self.expanded))
                    continue
                result = self.expanded[body]
            self.expanded[pending.pop()] = self.expanded[result] = result
        return self.expanded[root]

    def with_expanded_operands(self, node: Expr) -> Expr:
        operands = [self.expanded[arg] for arg in node.args]
        # With f((x + 1) - 1) and f(x) made one node, a chain of stencils grows polynomially, not exponentially.
        return rebuild(node, map(self.simplify, operands) if isinstance(node, Call) else operands)

    def body_of(self, call: Call) -> Expr:
        if call not in self.bodies:
            record = self.inlined[call.source]
            self.bodies[call] = substitute(record.stages[0].values[call.element], dict(zip(record.vars, call.args)))
        return self.bodies[call]


def _check_has_no_schedule(func: Function, record: FuncRecord) -> None:
    remedy = f"Give it loops of its own with {func.name}.compute_root() or compute_at."
    for loop in record.stages[0].schedule.loops:
        if loop.kind is not LoopKind.SERIAL:
            cause = f"{func.name} is inlined, so it has no loop over {loop.var.name} to be {loop.kind.value}."
            raise HalideError(cause, remedy, loop.site)
    if level := record.schedule.store or record.schedule.hoist:
        raise HalideError(f"{func.name} is inlined, so it has no storage to place.", remedy, level.site)
    if record.schedule.memoized:
        raise HalideError(f"{func.name} is inlined, so it has no values to memoize.", remedy, record.stages[0].site)
