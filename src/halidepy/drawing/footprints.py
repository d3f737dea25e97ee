"""Which points of a producer one point of its consumer reads.

g(x, y) = f(x - 1, y) + f(x + 1, y) + f(x, y + 1)      [x-1 … x+1, y … y+1]      # . #
                                                                                 . # .
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import simplify
from halidepy.ir.build import as_int, integer, is_op
from halidepy.ir.expr import FALSE, Expr, Variable
from halidepy.ir.function import Definition, FuncRecord, Function, Source
from halidepy.ir.ops import Op
from halidepy.ir.printer import format_expr
from halidepy.ir.traverse import calls_in, postorder, substituter

_LONGEST_INDEX = 24
_MOST_TAPS = 512
"""A larger reduction domain is not spelled out point by point."""


class Footprint(NamedTuple):
    indices: tuple[str, ...]
    """What is read in each dimension."""
    taps: frozenset[tuple[int, ...]]
    """The constant offsets that are read. It is empty unless they describe every read."""
    is_pointwise: bool
    """Whether each point reads only the point at its own coordinates."""


def footprints(func: Function, record: FuncRecord) -> dict[Source, Footprint]:
    """For all that a Func's stages read. That includes the Func if an update reads elsewhere than it writes."""
    sites: dict[Source, dict[tuple[Expr, ...], None]] = {}
    for stage in record.stages:
        for call in calls_in(stage.expressions()):
            if call.source is not func or call.args != stage.args:
                args = tuple(arg if arg.reads_data else simplify(arg) for arg in call.args)
                sites.setdefault(call.source, {}).update(dict.fromkeys(_over_the_domain(args, stage)))
    return {source: _footprint(list(each), record.vars) for source, each in sites.items()}


def _over_the_domain(args: tuple[Expr, ...], stage: Definition) -> list[tuple[Expr, ...]]:
    """The coordinates at those points of a small, constant domain that the where clauses allow."""
    values: dict[Variable, Sequence[int]] = {}
    swept = set()
    for var, range_ in stage.domain:
        first, extent = (as_int(simplify(end)) for end in range_)
        users = [arg for arg in args if var in arg.variables and not arg.reads_data]
        # An RVar that also places the result, as in a scan, stands where a Var would.
        places = any(var in arg.variables and not arg.reads_data for arg in stage.args)
        if first is None or not extent or not users or places:
            continue
        if all(arg is var for arg in users):  # as in a sum over channels, which its two ends describe
            values[var] = first, first + extent - 1
        else:
            values[var] = range(first, first + extent)
            swept.add(var)
    if math.prod(map(len, values.values())) > _MOST_TAPS:
        return [args]
    clauses = [each for each in stage.predicates if each.variables <= swept and not each.reads_data]
    found = []
    for point in itertools.product(*values.values()):
        at = substituter(dict(zip(values, map(integer, point))))
        if not any(simplify(at(clause)) is FALSE for clause in clauses):
            found.append(tuple(arg if arg.reads_data else simplify(at(arg)) for arg in args))
    return found or [args]


def _footprint(sites: Sequence[tuple[Expr, ...]], variables: tuple[Variable, ...]) -> Footprint:
    dimensions = [_runs(indices) for indices in zip(*sites)]
    taps: set[tuple[int, ...]] = set()
    if all(len(runs) == 1 for runs in dimensions):
        # Along a dimension whose indices are plain numbers, nothing moves with the point, so nothing is an offset.
        forms = ([Linear.of(index) for index in site] for site in sites)
        taps = {tuple(form.constant if form.terms else 0 for form in site) for site in forms}
    return Footprint(tuple(map(_describe, dimensions)), frozenset(taps), list(sites) == [variables])


def _runs(indices: Iterable[Expr]) -> list[list[Expr]]:
    """Those that differ by constants alone, gathered together in increasing order."""
    runs: dict[object, list[Expr]] = {}
    for index in sorted(dict.fromkeys(indices), key=lambda index: Linear.of(index).constant):
        runs.setdefault(frozenset(Linear.of(index).terms.items()), []).append(index)
    return list(runs.values())


def _describe(runs: Sequence[Sequence[Expr]]) -> str:
    indices = [index for run in runs for index in run]
    if any(index.reads_data for index in indices):
        return "from data"
    if len(runs) > 2:
        return _by_variables(indices)
    spans = (" … ".join(dict.fromkeys(map(_brief, (run[0], run[-1])))) for run in runs)
    return " and ".join(dict.fromkeys(spans))


def _brief(index: Expr) -> str:
    text = re.sub(r" ([-+*/%]) ", r"\1", format_expr(index)).replace("-", "\N{MINUS SIGN}")
    is_clamp = is_op(index, Op.MAX) and any(is_op(arg, Op.MIN) for arg in index.args)
    return _by_variables([index]) if is_clamp or _is_wrapped(index) or len(text) > _LONGEST_INDEX else text


def _by_variables(indices: Sequence[Expr]) -> str:
    nodes = postorder(indices)
    names = [node.name for node in nodes if isinstance(node, Variable) and node.owner is None]
    if not names:
        return "…"
    if all(map(_is_wrapped, indices)):
        return f"{', '.join(names)} wrapped"
    is_clamp = all(is_op(index, Op.MAX) or is_op(index, Op.MIN) for index in indices)
    return f"{', '.join(names)} clamped" if is_clamp else f"by {' and '.join(names)}"


def _is_wrapped(index: Expr) -> bool:
    """As by a boundary condition that mirrors or repeats an image."""
    return is_op(index, Op.SELECT) and is_op(index.args[0], Op.LIKELY)
