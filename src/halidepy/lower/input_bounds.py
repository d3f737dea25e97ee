"""Bounds inference as a question: how much of each input do these outputs need?"""

from __future__ import annotations

from collections.abc import Mapping

from halidepy.analysis.evaluate import evaluate
from halidepy.ir import stmt as s
from halidepy.ir.expr import Expr, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.program import Program
from halidepy.ir.traverse import rewriter
from halidepy.lower.bounds import infer_at_root
from halidepy.lower.overcompute import Reach
from halidepy.lower.passes import lower
from halidepy.lower.transcendentals import expand_transcendental
from halidepy.target import Target


def input_bounds(program: Program, target: Target, known: Mapping[Variable, Expr]) -> dict[Parameter, s.Box]:
    """The box that is touched of each input and output, in terms of the `known` values of the other parameters."""
    lowering = lower(program, target, until="undef")
    needed = infer_at_root(lowering, lowering.body)
    touched = Reach(lowering, lowering.body, needed)
    values = dict(known)

    def value_of(expr: Expr) -> Expr:
        return evaluate(rewriter(expand_transcendental)(expr), values)  # to the last bit, as machine code will

    for let in (*needed.lets, *touched.lets):
        if isinstance(let, s.Let):
            values[let.var] = value_of(let.value)
    boxes = {
        source: touched.footprints.hull(regions).box
        for source, regions in touched.demands.items()
        if isinstance(source, Parameter)
    }
    boxes |= {each: touched.storage[func].box for func in program.outputs for each in program.funcs[func].outputs}
    return {buffer: tuple(span.map(value_of) for span in box) for buffer, box in boxes.items()}
