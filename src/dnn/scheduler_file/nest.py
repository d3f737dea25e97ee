"""Applying a scheduler file's directives to Funcs over x, y, c and n."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import halidepy as hl
from dnn.errors import error, expect
from dnn.scheduler_file.parse import Directive
from dnn.sizes import ceil_div, is_fixed, is_within, typical

AXES = "xycn"
PLACEMENTS = ("compute_at", "store_at", "compute_root")
MAX_LANES = 256
MAX_UNROLLED = 64
"""Copies of a function's body."""


@dataclass(frozen=True)
class Loop:
    """`axis` is the variable along which it steps, `stride` at a time; a fused loop has none."""

    name: str
    extent: int | None
    axis: str | None
    stride: int = 1
    kind: str = "serial"


@contextmanager
def at_line(line: int) -> Iterator[None]:
    try:
        yield
    except (error, hl.HalideError) as problem:
        raise error(f"line {line}: {problem.cause}") from problem


class Nest:
    """A Func, and what its directives have made of its loops, innermost first. An unknown extent is None.

    An extent may be a Size. Unrolling such a loop whole needs a number, and ties the kernel to the size in hand.
    """

    def __init__(self, func: hl.Func, directives: Sequence[Directive], extents: Mapping[str, int]) -> None:
        self.func, self._extents = func, extents
        self.loops = [Loop(axis, extents.get(axis), axis) for axis in AXES]
        for directive in directives:
            with at_line(directive.line):
                self._apply(directive)
                self._check_limits()
        self._check_nesting(directives)

    def position(self, name: str) -> int:
        names = [loop.name for loop in self.loops]
        expect(name in names, f"there is no loop '{name}' at this point, only {', '.join(names)}")
        return names.index(name)

    def _apply(self, directive: Directive) -> None:
        kind, names, _, factor = directive
        if kind == "split":
            self._split(names[0], f"{names[0]}o", f"{names[0]}i", factor)
        elif kind == "vectorize":
            self._split(names[0], names[0], f"{names[0]}v", factor)
            self._mark(f"{names[0]}v", kind)
        elif kind == "reorder":
            positions = [self.position(name) for name in names]
            self.func.reorder(*map(hl.Var, names))
            for place, loop in zip(sorted(positions), [self.loops[position] for position in positions]):
                self.loops[place] = loop
        elif kind == "fuse":
            first, second, *others, fused = names
            self._fuse(first, second, fused)
            for inner in others:
                self._fuse(inner, fused, fused)
        elif kind not in PLACEMENTS:
            for name in names:
                self._mark(name, kind)

    def _split(self, name: str, outer: str, inner: str, factor: int) -> None:
        """Where the loop is sure to be long enough, a last piece that would stick out moves inwards."""
        position = self.position(name)
        loop, tail, pieces = self.loops[position], hl.TailStrategy.GuardWithIf, None
        if loop.extent is not None:
            factor = min(factor, typical(loop.extent))
            pieces = ceil_div(loop.extent, factor)
            if is_within(loop.extent, least=factor):
                tail = hl.TailStrategy.ShiftInwards
        self.func.split(hl.Var(name), hl.Var(outer), hl.Var(inner), factor, tail)
        self.loops[position : position + 1] = [
            replace(loop, name=inner, extent=factor),
            replace(loop, name=outer, extent=pieces, stride=loop.stride * factor),
        ]

    def _fuse(self, inner: str, outer: str, fused: str) -> None:
        expect(fused.isascii() and fused.isidentifier(), f"a loop's name must be a plain word, not '{fused}'")
        first, second = self.loops[self.position(inner)], self.loops[self.position(outer)]
        self.func.fuse(hl.Var(inner), hl.Var(outer), hl.Var(fused))
        self.loops.remove(second)
        extent = None if first.extent is None or second.extent is None else first.extent * second.extent
        self.loops[self.position(inner)] = Loop(fused, extent, None, kind=first.kind)

    def _mark(self, name: str, kind: str) -> None:
        loop = self.loops[position := self.position(name)]
        if kind == "unroll" and loop.extent is not None and not is_fixed(loop.extent):
            for axis in AXES if loop.axis is None else loop.axis:
                self.func.bound(hl.Var(axis), 0, int(self._extents[axis]))
            loop = replace(loop, extent=int(loop.extent))
        getattr(self.func, kind)(hl.Var(name))
        self.loops[position] = replace(loop, kind=kind)

    def _check_limits(self) -> None:
        for kind, what, most in ("vectorize", "lanes", MAX_LANES), ("unroll", "unrolled copies", MAX_UNROLLED):
            count = math.prod(loop.extent or 1 for loop in self.loops if loop.kind == kind)
            expect(count <= most, f"this makes {count} {what}; the limit is {most}")

    def _check_nesting(self, directives: Sequence[Directive]) -> None:
        kinds = [loop.kind for loop in self.loops]
        if "parallel" in kinds and "vectorize" in kinds[kinds.index("parallel") :]:
            line = max(each.line for each in directives if each.kind in ("parallel", "vectorize", "reorder"))
            raise error(f"line {line}: a parallel loop cannot be inside a vectorized one")


def place_helper(helper: hl.Func, directives: Sequence[Directive], consumer: Nest) -> str | None:
    """Schedule a Func that `consumer` reads. Returns the consumer's loop in which it is computed, if there is one."""
    nest, level = Nest(helper, directives, {}), None
    for kind, names, line, _ in directives:
        with at_line(line):
            is_computed = any(each.kind.startswith("compute") for each in directives)
            expect(is_computed, f"{kind} needs compute_at or compute_root, without which a helper is inlined")
            is_fixed = all(loop.extent for loop in nest.loops if loop.kind in ("unroll", "vectorize"))
            expect(is_fixed or kind not in ("unroll", "vectorize"), "in a helper, split a loop and use its inner part")
            if kind == "compute_root":
                helper.compute_root()
                level = None
            elif kind in PLACEMENTS:
                consumer.position(names[1])
                getattr(helper, kind)(consumer.func, hl.Var(names[1]))
                level = names[1] if kind == "compute_at" else level
    return level


def accumulate_inside(
    sums: hl.Func, domain: hl.RDom, axes: Mapping[str, hl.Var], consumer: Nest, helper_level: str | None
) -> None:
    """Compute a reduction in its consumer's loops, with the innermost vector and unrolled ones inside its own.

    That makes a tile of accumulators, which stay in registers. `axes` has the reduction's Var for each of x, y, c, n.
    """
    tile: list[Loop] = []
    for loop in consumer.loops[:-1]:
        covered = math.prod(inner.extent or 1 for inner in tile if inner.axis == loop.axis)
        is_dense = loop.axis in axes and loop.stride == covered
        if loop.kind not in ("vectorize", "unroll") or not is_dense or loop.name == helper_level:
            break
        tile.append(loop)
    sums.compute_at(consumer.func, hl.Var(consumer.loops[len(tile)].name))

    inner = [hl.Var(f"{loop.name}_tile") for loop in tile]
    for stage in sums, sums.update():
        for loop, var in zip(tile, inner):
            axis = axes[str(loop.axis)]
            stage.split(axis, axis, var, loop.extent, hl.TailStrategy.GuardWithIf)
            getattr(stage, loop.kind)(var)
    terms = [domain[axis] for axis in range(domain.dimensions())]
    sums.update().reorder(*inner, *terms, *sums.args())


def rehearse(directives: Sequence[Directive], of_helper: Sequence[Directive] = ()) -> None:
    """Refuse what would be wrong at any shape, by scheduling two stand-in Funcs."""
    at, helper, output = tuple(map(hl.Var, AXES)), hl.Func("helper"), hl.Func("layer")
    helper[at] = hl.f32(0)
    output[at] = helper[at]
    for kind, _, line, _ in directives:
        expect(not kind.endswith("_at"), f"line {line}: {kind} is for helpers, since a layer's output is stored whole")
    place_helper(helper, of_helper, Nest(output, directives, {}))
    if lines := [each.line for each in (*directives, *of_helper) if each.kind == "store_at" or "gpu" in each.kind]:
        with at_line(lines[-1]):
            output.loop_nest()
