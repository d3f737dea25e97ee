"""Indices that fold the plane onto the image, as `mirror_image` and `repeat_image` do.

To bounds inference, `input(x % width)` reads the whole row wherever x is. So each such index is confined to a range
that is passed with each chunk, and that `pieces` finds exactly:

    f(x) = input(x % width)      ->      f(x) = input(clamp(x % width, low, high))

A chunk at the edge of a repeating image reads both ends of the row. Its crop then starts before the image or ends
after it, and holds there what is at the other end.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from halidepy.dask.crops import with_scalars
from halidepy.dask.pieces import is_straight, moving_parts
from halidepy.ir.build import all_of, as_int, clamp, is_op, le, likely, select
from halidepy.ir.expr import Apply, Call, Expr, Variable
from halidepy.ir.function import FuncRecord, Function, Parameter, Source
from halidepy.ir.ops import Op
from halidepy.ir.program import Program, sources_of
from halidepy.ir.schedule import ROOT, Level
from halidepy.ir.sums import without_sum
from halidepy.ir.traverse import calls_in, rebuild, rewriter
from halidepy.ir.types import I32
from halidepy.lower.passes import lower
from halidepy.target import Target

_LONGEST_PATTERN = 64
"""A Func read at `x % 2` holds a pattern, not an image, and its schedule may rely on that constant extent."""


@dataclass(frozen=True)
class Fold:
    """The folded indices at which a Func's pure definition reads one dimension of a source."""

    func: Function
    source: Source
    dimension: int
    var: Variable
    indices: tuple[Expr, ...]
    low: Parameter
    high: Parameter
    period: Expr | None
    """The whole extent, if the source is a crop, which can wrap round."""

    def confined(self, index: Expr) -> Expr:
        low, high = self.low.variable, self.high.variable
        if self.period is None:
            return clamp(index, low, high)
        period = self.period

        def wrapped(at: Expr) -> Expr:
            return clamp(low + (at - low) % period, low, high)

        match index:
            case Apply(Op.SELECT, (Apply(Op.LIKELY, _) as is_inside, inside, outside)):
                # Loop partitioning can then still find a middle part that does none of this work.
                is_in_crop = likely(all_of([le(low, inside), le(inside, high)]))
                usual = select(is_in_crop, clamp(inside, low, high), wrapped(inside))
                return select(is_inside, usual, wrapped(outside))
        return wrapped(index)


class Folded:
    """`program` has its folds confined. `apart` is the same, but each Func that folds has a region of its own."""

    def __init__(
        self, program: Program, crops: Collection[Parameter], wholes: Mapping[Variable, Expr], target: Target
    ) -> None:
        self.program = self.apart = program
        self.folds: list[Fold] = []
        if not (folding := [func for func, _ in _folded_indices(program, crops)]):
            return
        held = {func: _computed(program.funcs[func], ROOT) for func in folding if _is_inlined(program, func)}
        inlined = _inlined(replace(program, funcs={**program.funcs, **held}), target)
        funcs = dict(inlined.funcs)
        for (func, (source, dimension, var)), indices in _folded_indices(inlined, crops).items():
            period = wholes[source.shape(dimension).extent] if isinstance(source, Parameter) else None
            if period or not all(_is_pattern(index, var) for index in indices):
                low, high = (Parameter(f"{source.name}.{end}.{dimension}", I32, None) for end in ("low", "high"))
                self.folds.append(Fold(func, source, dimension, var, tuple(indices), low, high, period))
        for fold in self.folds:
            first, *updates = funcs[fold.func].stages
            funcs[fold.func] = replace(
                funcs[fold.func], stages=(first.map(rewriter(partial(_confine, fold))), *updates)
            )
        scalars = [end for fold in self.folds for end in (fold.low, fold.high)]
        self.apart = with_scalars(replace(inlined, funcs=funcs), scalars)
        released = {func: _computed(record, None) if func in held else record for func, record in funcs.items()}
        self.program = replace(self.apart, funcs=released)


def narrowest(ranges: Sequence[tuple[int, int]], period: int, middle: int) -> tuple[int, int]:
    """The shortest crop that holds these ranges of a repeating image. It is where it best covers `middle`."""
    (low, reach), *others = sorted(ranges)
    high = max(end for _, end in ranges)
    best = low, high
    for start, end in others:
        if start > reach + 1 and reach + period - start < best[1] - best[0]:
            best = (start - period, reach) if middle - reach < start - middle else (start, reach + period)
        reach = max(reach, end)
    return best


def _folded_indices(
    program: Program, crops: Collection[Parameter]
) -> dict[tuple[Function, tuple[Source, int, Variable]], list[Expr]]:
    found: dict[tuple[Function, tuple[Source, int, Variable]], list[Expr]] = {}
    from_crops: set[Source] = set(crops)
    for func, record in program.funcs.items():
        if not from_crops.isdisjoint(sources_of(record)):
            from_crops.add(func)
        for call in calls_in(record.stages[0].values):
            for dimension, index in enumerate(call.args if call.source in from_crops else ()):
                moving = [var for var in record.vars if var in index.variables]
                if len(moving) == 1 and _folds(index, moving[0]):
                    found.setdefault((func, (call.source, dimension, moving[0])), []).append(index)
    return found


def _folds(index: Expr, var: Variable) -> bool:
    nodes = moving_parts([index], var)
    turns = any(isinstance(node, Apply) and node.op in (Op.MOD, Op.SELECT) for node in nodes)
    return turns and all(is_straight(node, var) for node in nodes)


def _is_pattern(index: Expr, var: Variable) -> bool:
    divisors = [as_int(node.args[1]) for node in moving_parts([index], var) if is_op(node, Op.MOD)]
    return all(divisor is not None and divisor <= _LONGEST_PATTERN for divisor in divisors)


def _confine(fold: Fold, node: Expr) -> Expr:
    if isinstance(node, Call) and node.source is fold.source and node.args[fold.dimension] in fold.indices:
        return rebuild(node, (fold.confined(arg) if d == fold.dimension else arg for d, arg in enumerate(node.args)))
    return node


def _is_inlined(program: Program, func: Function) -> bool:
    record = program.funcs[func]
    return record.schedule.compute is None and len(record.stages) == 1 and func not in program.outputs


def _computed(record: FuncRecord, level: Level | None) -> FuncRecord:
    return replace(record, schedule=replace(record.schedule, compute=level))


def _inlined(program: Program, target: Target) -> Program:
    """Then a fold reads the image itself, even if there was a cast between them. Wrappers are now in their places."""
    program = lower(program, target, until="inline").program
    plain = rewriter(without_sum)
    return replace(
        program,
        funcs={func: replace(record.map(plain), wrappers=()) for func, record in program.funcs.items()},
        parameters={each: replace(record, wrappers=()) for each, record in program.parameters.items()},
    )
