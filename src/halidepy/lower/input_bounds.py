"""Bounds inference as a question: how much of each input do these outputs need?"""

from __future__ import annotations

from collections.abc import Mapping

from halidepy.analysis.evaluate import evaluate
from halidepy.ir import stmt as s
from halidepy.ir.expr import Expr, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.program import Program
from halidepy.ir.traverse import rewriter
from halidepy.lower.bounds.inference import infer_at_root
from halidepy.lower.bounds.overcompute import Reach
from halidepy.lower.passes import lower
from halidepy.lower.vector.transcendentals import expand_transcendental
from halidepy.target import Target

TouchedBoxes = tuple[list[s.Let], dict[Parameter, s.Box]]
"""Some lets, and in terms of them the box that is touched of each input and output."""


def touched_boxes(program: Program, target: Target) -> TouchedBoxes:
    lowering = lower(program, target, until="undef")
    needed = infer_at_root(lowering, lowering.body)
    touched = Reach(lowering, lowering.body, needed)
    boxes = {
        source: touched.footprints.hull(regions).box
        for source, regions in touched.demands.items()
        if isinstance(source, Parameter)
    }
    boxes |= {each: touched.storage[func].box for func in program.outputs for each in program.funcs[func].outputs}
    expanded = rewriter(expand_transcendental)  # to the last bit, as machine code will
    lets = [s.Let(let.var, expanded(let.value)) for let in (*needed.lets, *touched.lets) if isinstance(let, s.Let)]
    return lets, {buffer: tuple(span.map(expanded) for span in box) for buffer, box in boxes.items()}


def input_bounds(program: Program, target: Target, known: Mapping[Variable, Expr]) -> dict[Parameter, s.Box]:
    """Those boxes, in terms of the `known` values of the other parameters."""
    (lets, boxes), values = touched_boxes(program, target), dict(known)
    for let in lets:
        values[let.var] = evaluate(let.value, values)
    return {buffer: tuple(span.map(lambda end: evaluate(end, values)) for span in box) for buffer, box in boxes.items()}
