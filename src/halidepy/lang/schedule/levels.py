"""Places in the loop nest, as users name them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from halidepy.errors import HalideError, user_site
from halidepy.ir.function import Function
from halidepy.ir.schedule import ROOT, Level
from halidepy.lang.expr.rdom import LoopName, as_loop

if TYPE_CHECKING:
    from halidepy.lang.func.func import Func


def function_of(func: object) -> Function:
    function = getattr(func, "_function", None)
    if not isinstance(function, Function):
        raise HalideError(f"{func!r} is not a Func.", "Give the Func itself, before any Var, as in compute_at(g, x).")
    return function


class LoopLevel:
    """A loop of a Func, the root, or inline. It may be used in a schedule first and `set` later.

    `LoopLevel(func, var)` is the loop `var` of `func`. `stage_index` narrows that to one definition: 0 is the pure one,
    and 1 the first update. `LoopLevel()` means inline until it is set.
    """

    def __init__(self, func: Func | None = None, var: LoopName | None = None, stage_index: int = -1) -> None:
        self._level: Level | None = None
        """None is inline, which is also what a level means until it is set."""
        self._users: list[Callable[[Level | None], None]] = []
        if func is not None:
            if var is None:
                raise HalideError(
                    f"No loop of {function_of(func).name} is named.",
                    "Give a Var after the Func, as in compute_at(g, x).",
                )
            self._level = Level(function_of(func), as_loop(var), None if stage_index < 0 else stage_index)

    @staticmethod
    def inlined() -> LoopLevel:
        """The level of a Func whose values are computed where they are used, as with `compute_inline`."""
        return LoopLevel()

    @staticmethod
    def root() -> LoopLevel:
        """The level outside all loops, as with `compute_root`."""
        root = LoopLevel()
        root._level = ROOT
        return root

    def stage_index(self) -> int:
        """The `stage_index` that it was made with. It raises if there was none."""
        if self._level is None or self._level.stage is None:
            raise HalideError(f"{self!r} names no stage.", "Give a stage_index when making it.")
        return self._level.stage

    def set(self, other: LoopLevel) -> None:
        """Make this level the same as `other`. Funcs that are already computed or stored at it move too."""
        if not isinstance(other, LoopLevel):
            raise HalideError(f"{other!r} is not a LoopLevel.", "Pass one such as hl.LoopLevel(g, x).")
        self._level = other._level
        for place in self._users:
            place(self._here())

    def _apply(self, function: Function, field: str) -> None:
        """Put this level in that field of the Func's schedule, and keep it current until another takes its place."""
        placed = getattr(function.record.schedule, field)

        def place(level: Level | None) -> None:
            nonlocal placed
            record = function.record
            if getattr(record.schedule, field) is placed:
                placed = level
                changes: dict[str, Any] = {field: level}
                function.record = replace(record, schedule=replace(record.schedule, **changes))

        place(self._here())
        self._users.append(place)

    def _here(self) -> Level | None:
        return self._level and replace(self._level, site=user_site())

    def __repr__(self) -> str:
        if self._level is None or self._level.func is None:
            return f"<halide.LoopLevel {'root' if self._level else 'inlined'}>"
        return f"<halide.LoopLevel {self._level.func.name}.{self._level.var}>"
