"""`rfactor`: cutting a reduction into independent runs, and merging their results.

    f[x] += g[x, r]             after split(r, ro, ri, 8).rfactor(ro, u):

    f_intm[x, u] = 0
    f_intm[x, u] += g[x, 8*u + ri]    where 8*u + ri < r.extent
    f[x] += f_intm[x, ro]

It is the one directive that rewrites definitions. The reshapes that led to the preserved loops become arithmetic in
the intermediate's definition, and the others stay in its schedule.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from halidepy.analysis.associativity import Fold, folds_of
from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import simplify
from halidepy.analysis.solve import limits_from
from halidepy.errors import HalideError, user_site
from halidepy.ir.build import all_of, clamp, conjuncts, le, maximum, minimum, select
from halidepy.ir.expr import FALSE, ONE, TRUE, ZERO, Apply, Call, Const, Expr, Variable
from halidepy.ir.function import Definition, Function, Parameter, Range
from halidepy.ir.ops import Op
from halidepy.ir.program import sources_of
from halidepy.ir.schedule import Fuse, Loop, Rename, Reshape, Split, StageSchedule
from halidepy.ir.sums import without_sum
from halidepy.ir.traverse import rewriter, substituter
from halidepy.ir.types import I32
from halidepy.lang.definition import add_wrappers, define_pure, pure_vars, redirecter
from halidepy.lang.expr.rdom import is_rvar, new_domain
from halidepy.lang.schedule.loops import LoopEditor, consumed_and_made, origins


def rfactor(stage: LoopEditor, pairs: Sequence[tuple[Variable, Variable]]) -> Function:
    function, update = stage.function, stage.definition
    folds = _checked_folds(stage, pairs)
    preserved = dict(pairs)
    space, kept = _unwind(stage, preserved)

    partial = Function(f"{function.name}_intm")
    identities, values = [fold.identity for fold in folds], update.values
    if not all(fold.ignores_identity for fold in folds):
        identities, values = [*identities, FALSE], (*values, TRUE)  # whether the run had any step
    define_pure(partial, [*function.record.vars, *preserved.values()], identities)
    accumulation = _accumulation(stage, partial, values, preserved, space, kept)
    partial.record = replace(partial.record, stages=(*partial.record.stages, accumulation))
    partial.frozen = True
    for source in sources_of(partial.record):
        add_wrappers(source, [(partial, wrapper) for caller, wrapper in source.record.wrappers if caller is function])

    stage.store(_merge(stage, partial, folds, preserved, space, kept))
    return partial


def _checked_folds(stage: LoopEditor, pairs: Sequence[tuple[Variable, Variable]]) -> list[Fold]:
    def refusal(reason: str, remedy: str) -> HalideError:
        return HalideError(f"{stage.name} cannot be factored: {reason}.", remedy)

    if not stage.index:
        raise refusal("it is a pure definition", "Call rfactor() on an update().")
    if stage.definition.schedule.specializations:
        raise refusal("its specializations all share its definition", "Call rfactor() before specialize().")
    folds = folds_of(stage.function, stage.definition)
    if folds is None:
        raise refusal(
            "it is not known to be associative",
            "Write it as f[args] = op(f[args], term), with +, -, *, min, max, &, | or ^, or as an argmin or argmax.",
        )
    loops, preserved = stage.schedule.loops, dict(pairs)
    taken = {*stage.function.record.vars, *_names_made(stage.schedule.reshapes)}
    for rvar, var in pairs:
        if not loops[stage.position(rvar)].is_reduction or is_rvar(var):
            raise refusal(f"({rvar.name}, {var.name}) is not an RVar and a Var", "Pair each RVar with a new Var.")
        if var in taken:
            raise refusal(f"the Var {var.name} is already in use", "Pair each RVar with a new Var.")
        taken.add(var)
    if len(preserved) != len(pairs):
        raise refusal("an RVar is named twice", "Name each RVar once.")
    stage.check_order(sorted(loops, key=lambda loop: loop.var in preserved), "rfactor")
    return folds


def _names_made(reshapes: Iterable[Reshape]) -> set[Variable]:
    return {name for reshape in reshapes for name in consumed_and_made(reshape)[1]}


def _arithmetic(op: Op, left: Expr, right: Expr) -> Expr:
    """Constants fold, so that a split that divides evenly can be seen to need no guard."""
    if isinstance(left, Const) and isinstance(right, Const):
        a, b = int(left.value), int(right.value)
        results = {Op.ADD: a + b, Op.SUB: a - b, Op.MUL: a * b, Op.MAX: max(a, b), Op.DIV: a // max(b, 1)}
        return Const(I32, results[op])
    return left if op is Op.ADD and right is ZERO else Apply(op, (left, right))


class _Space:
    """Some of an update's RVars, in terms of the loops that have been made from them."""

    def __init__(self, ranges: dict[Variable, Range]) -> None:
        self.ranges = ranges
        """Of the loops."""
        self.rvars: dict[Variable, Expr] = {rvar: rvar for rvar in ranges}
        self.guards: list[Expr] = []

    def apply(self, reshape: Reshape) -> None:
        match reshape:
            case Split():
                self._split(reshape)
            case Fuse(inner, outer, fused):
                within, across = self.ranges.pop(inner), self.ranges.pop(outer)
                extents = (_arithmetic(Op.MAX, range_.extent, ZERO) for range_ in (within, across))
                self.ranges[fused] = Range(ZERO, _arithmetic(Op.MUL, *extents))
                column, row = fused % within.extent, fused // within.extent
                self._replace(
                    {inner: _arithmetic(Op.ADD, column, within.min), outer: _arithmetic(Op.ADD, row, across.min)}
                )
            case Rename(old, new):
                self.ranges[new] = self.ranges.pop(old)
                self._replace({old: new})

    def _split(self, split: Split) -> None:
        low, extent = self.ranges.pop(split.old)
        factor, last = _arithmetic(Op.MAX, split.factor, ONE), _arithmetic(Op.SUB, extent, ONE)
        tiles = _arithmetic(Op.DIV, _arithmetic(Op.ADD, last, factor), factor)
        self.ranges.update({split.inner: Range(ZERO, factor), split.outer: Range(ZERO, tiles)})
        index = split.outer * factor + split.inner
        self._replace({split.old: _arithmetic(Op.ADD, index, low)})
        if _arithmetic(Op.MUL, tiles, factor) is not extent:
            self.guards.append(le(index, last))

    def _replace(self, replacements: dict[Variable, Expr]) -> None:
        substitute = substituter(replacements)
        self.rvars = {rvar: substitute(value) for rvar, value in self.rvars.items()}
        self.guards = list(map(substitute, self.guards))


def _unwind(stage: LoopEditor, preserved: dict[Variable, Variable]) -> tuple[_Space, list[Reshape]]:
    """The space of all the RVars that are entangled with the preserved loops, and the reshapes of the rest."""
    reshapes, ranges = stage.schedule.reshapes, dict(stage.definition.domain)
    sources = [origins(consumed_and_made(reshape)[1][0], reshapes[: i + 1]) for i, reshape in enumerate(reshapes)]
    entangled = {origin for rvar in preserved for origin in origins(rvar, reshapes)}
    while more := {origin for group in sources if group & entangled for origin in group} - entangled:
        entangled |= more
    if not entangled <= ranges.keys():
        raise HalideError(
            f"{stage.name} cannot be factored: a preserved RVar has been fused with a Var.", "Call rfactor() first."
        )
    space, kept = _Space({rvar: range_ for rvar, range_ in ranges.items() if rvar in entangled}), []
    for reshape, group in zip(reshapes, sources):
        if group & entangled:
            space.apply(reshape)
        else:
            kept.append(reshape)
    return space, kept


def _own_rvars(function: Function, loops: Iterable[Variable], space: _Space) -> dict[Variable, Variable]:
    """An RVar of a new Domain for each of these loops."""
    names = list(loops)
    domain = new_domain(function.name, [(name.name, space.ranges[name]) for name in names])
    return dict(zip(names, domain.ranges))


def _limits(rvar: Variable, update: Definition) -> list[tuple[Expr, bool]]:
    """Those that the predicates set on the RVar, each with whether it is an upper one."""
    clauses = conjuncts(simplify(all_of(clause for clause in update.predicates if not clause.reads_data)))
    limits = (limit for clause in clauses for limit in limits_from(clause, rvar, Facts()) or ())
    return [(rewriter(without_sum)(value), is_upper) for value, is_upper in limits]


def _is_fixed(node: Expr) -> bool:
    return all(isinstance(variable.owner, Parameter) for variable in node.variables)


def _leaves_room(rvar: Variable, update: Definition) -> list[Expr]:
    """That the fixed limits leave the RVar some value, if it has any such limits.

    The predicates imply it. But a clamp always gives a value, so only this tells bounds inference when no input
    is needed.
    """
    low, extent = dict(update.domain)[rvar]
    limits = [(value, is_upper) for value, is_upper in _limits(rvar, update) if _is_fixed(value)]
    first = reduce(maximum, (value for value, is_upper in limits if not is_upper), low)
    last = reduce(minimum, (value for value, is_upper in limits if is_upper), low + extent - 1)
    return [le(first, last)] if limits else []


def _clamped(rvar: Variable, update: Definition) -> Expr:
    """The RVar, clamped to its range and to the limits that the predicates set.

    That changes no value. But once the RVar is a formula in several loops, it is how bounds inference can tell that
    no more input is needed than before.
    """
    low, extent = dict(update.domain)[rvar]
    # Where limits conflict the later one wins. So those that vary from point to point go first, and an empty range
    # shrinks to its start.
    limits = sorted(_limits(rvar, update), key=lambda limit: (_is_fixed(limit[0]), not limit[1]))
    value: Expr = rvar
    for limit, is_upper in limits:
        value = (minimum if is_upper else maximum)(value, limit)
    return clamp(value, low, low + extent - 1)


def _accumulation(
    stage: LoopEditor,
    partial: Function,
    values: Sequence[Expr],
    preserved: dict[Variable, Variable],
    space: _Space,
    kept: list[Reshape],
) -> Definition:
    update, schedule = stage.definition, stage.schedule
    rvars = _own_rvars(partial, (name for name in space.ranges if name not in preserved), space)
    in_new_terms = substituter({**rvars, **preserved})
    positions = {rvar: in_new_terms(value) for rvar, value in space.rvars.items()}
    substitute_bare = substituter(positions)
    computed = [rvar for rvar, position in positions.items() if not isinstance(position, Variable)]
    substitute = substituter(positions | {rvar: substitute_bare(_clamped(rvar, update)) for rvar in computed})
    predicates = [clause for rvar in computed for clause in _leaves_room(rvar, update)]
    predicates += [(substitute if clause.reads_data else substitute_bare)(clause) for clause in update.predicates]
    extra_args = tuple(preserved.values())

    domain: dict[Variable, Range] = {}
    for loop in schedule.loops:
        if loop.var in rvars:
            domain[rvars[loop.var]] = space.ranges[loop.var]
        elif loop.var not in preserved:
            sources = origins(loop.var, kept)
            domain.update((rvar, range_) for rvar, range_ in update.domain if rvar in sources)

    def moved(var: Variable) -> Variable:
        return preserved.get(var, var)

    schedule = replace(
        schedule,
        loops=tuple(
            replace(loop, var=moved(loop.var), is_reduction=False) if loop.var in preserved else loop
            for loop in schedule.loops
        ),
        reshapes=(*kept, *(Rename(rvar, name) for name, rvar in rvars.items())),
        compute_with=None,
        prefetches=tuple(replace(p, at=moved(p.at), ahead=moved(p.ahead)) for p in schedule.prefetches),
    )
    return Definition(
        (*map(substitute, update.args), *extra_args),
        tuple(map(redirecter(stage.function, partial, extra_args), map(substitute, values))),
        schedule,
        update.site,
        tuple(domain.items()),
        (*map(in_new_terms, space.guards), *predicates),
    )


def _merge(
    stage: LoopEditor,
    partial: Function,
    folds: Sequence[Fold],
    preserved: dict[Variable, Variable],
    space: _Space,
    kept: list[Reshape],
) -> Definition:
    """It is pure in every dimension, even after a scatter: where nothing landed, it merges the identity."""
    function, schedule = stage.function, stage.schedule
    vars_ = function.record.vars
    rvars = _own_rvars(function, (loop.var for loop in schedule.loops if loop.var in preserved), space)
    run = (*vars_, *(rvars[name] for name in preserved))
    earlier = [Call(type_, function, vars_, element) for element, type_ in enumerate(function.record.types)]
    later = [Call(type_, partial, run, element) for element, type_ in enumerate(partial.record.types)]
    values = [fold.merge(earlier, later) for fold in folds]
    if len(later) > len(earlier):
        values = [select(later[-1], value, old) for value, old in zip(values, earlier)]

    loops = [loop for loop in schedule.loops if not loop.is_reduction or loop.var in preserved]
    loops = [Loop(loop.var, is_reduction=True) if loop.is_reduction else loop for loop in loops]
    reshapes = [reshape for reshape in kept if not all(map(is_rvar, consumed_and_made(reshape)[0]))]
    scattered = [var for var in vars_ if var not in pure_vars(function, stage.definition.args)]
    made = _names_made(reshapes)
    if any(map(is_rvar, made)) or not made.isdisjoint(scattered):
        # These loops over Vars cannot be told apart from the RVars that have left, or from the Vars that are new.
        loops, reshapes, scattered = [loop for loop in loops if loop.var in preserved], [], list(vars_)
    return Definition(
        vars_,
        tuple(values),
        StageSchedule(
            (*loops, *map(Loop, scattered)),
            (*reshapes, *(Rename(rvar, name) for name, rvar in rvars.items())),
            compute_with=schedule.compute_with,
        ),
        user_site(),
        tuple((rvar, space.ranges[name]) for name, rvar in rvars.items()),
    )
