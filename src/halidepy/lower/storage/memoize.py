"""Let a memoized Func's values be recalled from an earlier run.

    produce f: ...      ->      unless f is cached for (f.x.min, f.x.max, gain):
                                  produce f: ...

The key is the region and the scalars that the Func depends on. The runtime adds the contents of its input buffers.

One case needs more. Say `f` is computed inside a rounded-up loop, from a `g` that is computed outside it. In the extra
iterations, `f` reads points of `g` that were never computed, and so caches garbage. A later run that really needs that
region must not recall it. So there the key also has the counters of the loops around `f`, and the sizes and scalars
that decide how much of `g` is computed.
"""

from __future__ import annotations

from functools import partial

from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.expr import Expr, Variable
from halidepy.ir.function import Function
from halidepy.ir.program import Program, parameters_of, sources_of
from halidepy.lower.state import Lowering, computed_in, is_needed, stage_box


def memoize(lowering: Lowering) -> Lowering:
    if not any(record.schedule.memoized for record in lowering.program.funcs.values()):
        return lowering
    return lowering.with_body(_rewrite(lowering, lowering.body, (), may_be_past_the_end=False))


def _rewrite(lowering: Lowering, block: s.Block, counters: tuple[Variable, ...], may_be_past_the_end: bool) -> s.Block:
    funcs, result = lowering.program.funcs, []
    storage = {stmt.func: stmt.box for stmt in block if isinstance(stmt, s.Realize)}
    for stmt in block:
        if isinstance(stmt, s.Iteration) and stmt.is_whole_stage:
            may_be_past_the_end |= any(space.overcomputes for space in stmt.spaces)
        inside = (*counters, stmt.var) if isinstance(stmt, s.For) else counters
        stmt = stmt.map(
            s.unchanged, partial(_rewrite, lowering, counters=inside, may_be_past_the_end=may_be_past_the_end)
        )
        if isinstance(stmt, s.Produce) and (func := next((f for f in stmt.funcs if funcs[f].schedule.memoized), None)):
            key = _key(lowering.program, func, stmt, storage.get(func))
            if may_be_past_the_end and _reads_from_further_out(lowering.program, stmt):
                key += *counters, *_what_regions_depend_on(lowering)
            stmt = s.Cached(func, key, (stmt,))
        result.append(stmt)
    return tuple(result)


def _key(program: Program, func: Function, production: s.Produce, storage: s.Box | None) -> tuple[Expr, ...]:
    if storage is None or len(production.funcs) > 1:
        raise HalideError(
            f"{func.name} cannot be memoized, because it is an output, shares loops, or is stored further out.",
            "Memoize a Func that is computed on its own, at the level where it is stored.",
            program.funcs[func].stages[0].site,
        )
    region = (end for span in (*storage, *stage_box(func, program.funcs[func])) for end in span)
    return *region, is_needed(func), *(var for each in parameters_of(program, func) for var in each.variables())


def _reads_from_further_out(program: Program, production: s.Produce) -> bool:
    inside = computed_in(tuple(s.walk((production,))))
    sources = (source for func in inside for source in sources_of(program.funcs[func]))
    return any(isinstance(source, Function) and source not in inside for source in sources)


def _what_regions_depend_on(lowering: Lowering) -> list[Variable]:
    lets = [stmt for stmt in s.walk(lowering.body) if isinstance(stmt, s.Let) and not stmt.value.reads_data]
    used = frozenset[Variable]().union(*(let.value.variables for let in lets))
    return [var for parameter in lowering.program.parameters for var in parameter.variables() if var in used]
