"""The directives that say how one definition is traversed. On a Func they apply to its pure definition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Self

from halidepy.errors import HalideError, user_site
from halidepy.ir.expr import Variable
from halidepy.ir.function import Function, Parameter
from halidepy.ir.schedule import (
    OUTERMOST,
    ComputeWith,
    Level,
    LoopAlignStrategy,
    LoopKind,
    Partition,
    Prefetch,
    Specialization,
    TailStrategy,
)
from halidepy.ir.types import BOOL
from halidepy.lang.definition import default_schedule, pure_vars, stage_name
from halidepy.lang.expr.expr import Var, as_node
from halidepy.lang.expr.rdom import LoopName, as_int32, as_loop, check_invariant
from halidepy.lang.keywords import also_takes
from halidepy.lang.left_out import ExplainsWhatIsLeftOut
from halidepy.lang.schedule.gpu import GpuDirectives
from halidepy.lang.schedule.levels import LoopLevel, function_of
from halidepy.lang.schedule.loops import LoopEditor, check_choice
from halidepy.lang.schedule.rfactor import rfactor

if TYPE_CHECKING:
    from halidepy.lang.func.func import Func


class PrefetchBoundStrategy(Enum):
    """All three mean the same here, since a prefetch outside a buffer never faults."""

    Clamp = auto()
    """Accepted, and changes nothing."""
    GuardWithIf = auto()
    """The default."""
    NonFaulting = auto()
    """Accepted, and changes nothing."""


def as_loops(names: Sequence[Any]) -> list[Variable]:
    """Loops given one by one, or as one list."""
    return list(map(as_loop, names[0] if len(names) == 1 and isinstance(names[0], Sequence) else names))


class LoopDirectives(GpuDirectives):
    """What Func and Stage share."""

    _function: Function
    _index = 0
    """0 for the pure definition, and counting up through the updates."""
    _path: tuple[int, ...] = ()
    """Which specialization, of which specialization, and so on."""

    def _editor(self) -> LoopEditor:
        return LoopEditor(self._function, self._index, self._path)

    def split(
        self, old: LoopName, outer: LoopName, inner: LoopName, factor: Any, tail: TailStrategy = TailStrategy.Auto
    ) -> Self:
        """Replace the loop `old` with `outer` around `inner`, which has `factor` iterations.

        `factor` is an int, or an Expr made from Params and the sizes of inputs. Either new name may be the old one.
        `tail` says what happens when the factor does not divide the extent.
        """
        with self._editor() as editor:
            editor.split(as_loop(old), as_loop(outer), as_loop(inner), factor, tail)
        return self

    def fuse(self, inner: LoopName, outer: LoopName, fused: LoopName) -> Self:
        """Replace the loops `inner` and `outer` with one loop, `fused`, over all their pairs.

        It takes the place of `inner`, which changes fastest. Fusing the loops over tiles gives `parallel` more tasks.
        """
        with self._editor() as editor:
            editor.fuse(as_loop(inner), as_loop(outer), as_loop(fused))
        return self

    def rename(self, old_name: LoopName, new_name: LoopName) -> Self:
        """Give a loop another name, by which later directives know it. The loop itself does not change."""
        with self._editor() as editor:
            editor.rename(as_loop(old_name), as_loop(new_name))
        return self

    def reorder(self, *loops: LoopName | Sequence[LoopName], vars: Sequence[LoopName] = ()) -> Self:
        """Nest these loops in the given order, innermost first.

        They are given one by one or as a list. They trade places among themselves, and other loops stay where they are.
        """
        with self._editor() as editor:
            editor.reorder(as_loops(loops or vars))
        return self

    def tile(self, *args: Any, **named: Any) -> Self:
        """Split several loops, and put all the inner halves inside all the outer ones.

        The forms are `tile(x, y, xo, yo, xi, yi, xfactor, yfactor)` and `tile(previous, outers, inners, factors)`,
        with lists. Without the outer names, the old names are kept. A TailStrategy may follow.

        `x` and `y` are the loops to split. `xo` and `yo` name the new loops over tiles, and `xi` and `yi` those within
        a tile, which is `xfactor` by `yfactor` points.
        """
        tail = named.pop("tail", TailStrategy.Auto)
        if args and isinstance(args[-1], TailStrategy):
            args, tail = args[:-1], args[-1]
        keywords = ("x", "y", "xo", "yo", "xi", "yi", "xfactor", "yfactor", "previous", "outers", "inners", "factors")
        args += tuple(named.pop(keyword) for keyword in keywords if keyword in named)
        are_lists = all(isinstance(arg, Sequence) for arg in args)
        groups = list(args) if are_lists else [args[start : start + 2] for start in range(0, len(args), 2)]
        if named or len(groups) not in (3, 4) or len(set(map(len, groups))) != 1:
            raise HalideError(
                f"The arguments of tile() on {stage_name(self._function, self._index)} do not match up.",
                "Give (x, y, xo, yo, xi, yi, xfactor, yfactor), or the same without xo and yo, or lists of equal"
                " length for the loops, the outer names, the inner names and the factors.",
            )
        olds, outers, inners = (list(map(as_loop, groups[group])) for group in (0, -3, -2))
        with self._editor() as editor:
            for old, outer, inner, factor in zip(olds, outers, inners, groups[-1]):
                editor.split(old, outer, inner, factor, tail)
            editor.reorder(inners + outers)
        return self

    def _set_kind(self, kind: LoopKind, name: LoopName, factor: Any, tail: TailStrategy) -> Self:
        var = as_loop(name)
        with self._editor() as editor:
            if factor is not None:
                inner = editor.unused_name(var)
                editor.split(var, var, inner, factor, tail)
                var = var if kind is LoopKind.PARALLEL else inner
            editor.mark(var, kind=kind, site=user_site())
        return self

    def serial(self, var: LoopName) -> Self:
        """Run the loop's iterations one after another. That is the default, so this undoes `parallel` and the like."""
        return self._set_kind(LoopKind.SERIAL, var, None, TailStrategy.Auto)

    def parallel(self, var: LoopName, task_size: Any = None, tail: TailStrategy = TailStrategy.Auto) -> Self:
        """Share the iterations of the loop `var` among threads.

        With a `task_size`, the loop is split first, so that each task has that many iterations, and `var` names the
        loop over tasks. `tail` is as for `split`.
        """
        return self._set_kind(LoopKind.PARALLEL, var, task_size, tail)

    def vectorize(self, var: LoopName, factor: Any = None, tail: TailStrategy = TailStrategy.Auto) -> Self:
        """Run the iterations of the loop `var` all at once, as the lanes of a vector.

        Its extent must have a constant limit. With a `factor`, the loop is first split into vectors of that many lanes,
        and `var` names the loop over them. `tail` is as for `split`.
        """
        return self._set_kind(LoopKind.VECTORIZED, var, factor, tail)

    def unroll(self, var: LoopName, factor: Any = None, tail: TailStrategy = TailStrategy.Auto) -> Self:
        """Replace the loop `var` with a copy of its body for each iteration.

        Its extent must have a constant limit. With a `factor`, the loop is split first: the inner half is unrolled, and
        `var` names the outer half. `tail` is as for `split`.
        """
        return self._set_kind(LoopKind.UNROLLED, var, factor, tail)

    def allow_race_conditions(self) -> Self:
        """Let later calls of `parallel` and `vectorize` take RVars that are not proved free of races.

        If two iterations do touch the same point, the result may be wrong.
        """
        with self._editor() as editor:
            editor.update(allow_races=True)
        return self

    def atomic(self, override_associativity_test: bool = False) -> Self:
        """Make each step of the update indivisible, so that any of its RVars may be parallel or vectorized.

        The update must be a commutative fold, such as a sum or a histogram. `override_associativity_test` skips that
        test.
        """
        with self._editor() as editor:
            editor.update(atomic=True, allow_races=editor.schedule.allow_races or override_associativity_test)
        return self

    def _set_partition(self, vars_: Sequence[Variable] | None, policy: Partition) -> Self:
        with self._editor() as editor:
            for var in [loop.var for loop in editor.schedule.loops] if vars_ is None else vars_:
                editor.mark(var, partition=policy)
        return self

    def partition(self, var: LoopName, partition_policy: Partition) -> Self:
        """Say whether the loop may be cut into its edges and a steady state.

        In the steady state, which is the middle of the loop, clamps and tests for an image's edges are left out.
        """
        check_choice(partition_policy, Partition)
        return self._set_partition([as_loop(var)], partition_policy)

    def never_partition(self, *loops: LoopName | Sequence[LoopName], vars: Sequence[LoopName] = ()) -> Self:
        """`partition` with `Partition.Never` for each of these loops, which are given one by one or as a list."""
        return self._set_partition(as_loops(loops or vars), Partition.Never)

    def always_partition(self, *loops: LoopName | Sequence[LoopName], vars: Sequence[LoopName] = ()) -> Self:
        """`partition` with `Partition.Always` for each of these loops, which are given one by one or as a list."""
        return self._set_partition(as_loops(loops or vars), Partition.Always)

    def never_partition_all(self) -> Self:
        """`never_partition` for every loop that the stage has now. It makes the code shorter."""
        return self._set_partition(None, Partition.Never)

    def always_partition_all(self) -> Self:
        """`always_partition` for every loop that the stage has now."""
        return self._set_partition(None, Partition.Always)

    @also_takes(image="func", **{"from": "from_"})
    def prefetch(
        self,
        func: Any,
        at: LoopName,
        from_: LoopName,
        offset: Any = 1,
        strategy: PrefetchBoundStrategy = PrefetchBoundStrategy.GuardWithIf,
    ) -> Self:
        """Ask the processor to bring part of `func`, a Func or an input, into its cache before it is needed.

        Each iteration of the loop `at` prefetches what it will read `offset` iterations of the loop `from_` later.
        `from_` is `at` or a loop outside it. `strategy` changes nothing.
        """
        check_choice(strategy, PrefetchBoundStrategy)
        parameter = getattr(func, "_parameter", None)
        source = parameter if isinstance(parameter, Parameter) else function_of(func)
        with self._editor() as editor:
            prefetch = Prefetch(source, as_loop(at), as_loop(from_), as_int32(offset, "The offset of a prefetch"))
            if editor.position(prefetch.ahead) < editor.position(prefetch.at):
                raise HalideError(
                    f"{editor.name} cannot prefetch at {prefetch.at.name} from {prefetch.ahead.name}, an inner loop.",
                    f"Look ahead along {prefetch.at.name} or a loop outside it.",
                )
            editor.update(prefetches=(*editor.schedule.prefetches, prefetch))
        return self

    @also_takes(loop_level="stage")
    def compute_with(
        self, stage: LoopDirectives | LoopLevel, var: Any = None, align: Any = LoopAlignStrategy.Auto
    ) -> Self:
        """Share loops with another stage, from the outermost down to `var`. A LoopLevel can name both.

        `align` is a LoopAlignStrategy for all those loops, or a list of (loop, strategy).
        """
        if isinstance(stage, LoopLevel):
            level, align = stage._level, align if var is None else var
        else:
            level = Level(function_of(stage), as_loop(var), stage._index)
        with LoopEditor(self._function, self._index) as editor:
            if level is None or level.func is None or level.var is None or level.func is self._function:
                raise HalideError(
                    f"{editor.name} can only be computed with a loop of another Func.", "Name that Func and its loop."
                )
            level = replace(level, site=user_site())
            if isinstance(align, Sequence):
                for _, strategy in align:
                    check_choice(strategy, LoopAlignStrategy)
                fusion = ComputeWith(level, tuple((as_loop(name), strategy) for name, strategy in align))
            else:
                check_choice(align, LoopAlignStrategy)
                fusion = ComputeWith(level, default_alignment=align)
            editor.update(compute_with=fusion)
        return self

    def specialize(self, condition: Any) -> Stage:
        """A copy of the schedule so far, which is used instead whenever `condition` holds.

        It returns a Stage, whose directives apply to that copy alone. The condition is tested at run time, and may use
        Params and inputs, but no Var or Func. Of several conditions, the first that holds wins.
        """
        node = as_node(condition)
        with self._editor() as editor:
            role = f"The condition that specializes {editor.name}"
            if node.type is not BOOL:
                raise HalideError(f"{role} has type {node.type}.", "Give a comparison.")
            check_invariant(node, role)
            cases = editor.schedule.specializations
            case = next((index for index, known in enumerate(cases) if known.condition is node), len(cases))
            if case == len(cases):
                _check_open(editor)
                copy = replace(editor.schedule, specializations=())
                editor.update(specializations=(*cases, Specialization(node, copy)))
        return Stage(self._function, self._index, (*self._path, case))

    def specialize_fail(self, message: str) -> None:
        """Raise this message at run time when none of the specializations applies."""
        with self._editor() as editor:
            _check_open(editor)
            editor.update(failure=message)


def _check_open(editor: LoopEditor) -> None:
    if editor.schedule.failure is not None:
        raise HalideError(
            f"{editor.name} already ends its specializations with specialize_fail().", "Call that last, and once."
        )


class Stage(LoopDirectives, ExplainsWhatIsLeftOut):
    """A handle for scheduling one definition of a Func, or one specialization of it."""

    def __init__(self, function: Function | Func, index: int = 0, path: tuple[int, ...] = ()) -> None:
        self._function = function if isinstance(function, Function) else function_of(function)
        self._index, self._path = index, path

    def name(self) -> str:
        """The name by which messages know this definition of the Func."""
        return stage_name(self._function, self._index)

    def dump_argument_list(self) -> str:
        """The names of the stage's loops, innermost first, as one line of text."""
        return " ".join(["Vars:", *(loop.var.name for loop in self._editor().schedule.loops), OUTERMOST.name])

    def unscheduled(self) -> None:
        """Assert that this stage keeps its default schedule on purpose, which silences the warning about that."""
        with self._editor() as editor:
            domain, args = editor.definition.domain, editor.definition.args
            if editor.schedule != default_schedule(dict(domain), pure_vars(self._function, args)):
                raise HalideError(f"{editor.name} has been scheduled.", "Remove its directives, or unscheduled().")

    @also_takes(r="preserved")
    def rfactor(self, preserved: LoopName | Sequence[tuple[LoopName, Var]], v: Var | None = None) -> Func:
        """Move this reduction into a new Func, in which each preserved RVar is a pure Var, and return that Func.

        This stage is left to merge the partial results. The forms are `rfactor(r, v)` and `rfactor([(r, v), ...])`.

        The RVar `r` becomes the Var `v`, so the new Func holds a partial result for each of its values, and can be
        parallel or vectorized over it. The update must be a fold, such as a sum. Call this before `specialize`.
        """
        from halidepy.lang.func.func import Func

        pairs: Sequence[Any] = preserved if isinstance(preserved, Sequence) else [(preserved, v)]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise HalideError(f"{preserved!r} is not a list of pairs.", "Pair each RVar with a new Var: [(r.x, u)].")
        return Func(rfactor(self._editor(), [(as_loop(rvar), as_loop(var)) for rvar, var in pairs]))

    def __repr__(self) -> str:
        return f"<halide.Stage {self.name()}>"
