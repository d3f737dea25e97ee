"""Pipeline: several outputs compiled together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from halidepy.auto.scheduler.source import images_of
from halidepy.errors import HalideError
from halidepy.ir import expr as ir
from halidepy.ir.function import Function
from halidepy.lang.auto.autoschedule import AutoschedulerParams, AutoSchedulerResults, apply_autoscheduler, image_param
from halidepy.lang.definition import is_pure_var, variables_in
from halidepy.lang.expr.expr import Expr, Tuple, as_nodes
from halidepy.lang.expr.rdom import is_rvar
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import ImageParam
from halidepy.lang.pickling import Records
from halidepy.lang.run.requirements import requirement
from halidepy.lang.run.runnable import Runnable
from halidepy.target import Target, get_jit_target_from_environment

_EMPTY = "<halide.Pipeline Pipeline()>"


class Pipeline(Runnable):
    """One or more Funcs that are compiled together, so that they share their producers."""

    def __init__(self, outputs: Func | Sequence[Func] = ()) -> None:
        self._funcs = list(outputs) if isinstance(outputs, Iterable) else [outputs]
        self._required: tuple[ir.Expr, ...] = ()
        for func in self._funcs:
            if not isinstance(func, Func):
                raise HalideError(f"{func!r} is not a Func.", "Make a Pipeline from a Func or a list of Funcs.")
        if len({func._function for func in self._funcs}) < len(self._funcs):
            raise HalideError("A Func is listed twice among a Pipeline's outputs.", "List each once.")

    def _outputs(self) -> tuple[Function, ...]:
        if not self._funcs:
            raise HalideError("This Pipeline has no outputs.", "Make it from a Func or a list of Funcs.")
        return tuple(func._function for func in self._funcs)

    def _requirements(self) -> tuple[ir.Expr, ...]:
        return self._required

    def defined(self) -> bool:
        """Whether it has any outputs. `Pipeline()` has none."""
        return bool(self._funcs)

    def outputs(self) -> list[Func]:
        """The Funcs that it was made from, in order."""
        return list(self._funcs)

    def get_func(self, index: int) -> Func:
        """Its Funcs are numbered from 0, each after those that it calls."""
        funcs = list(self._program().funcs)
        if index not in range(len(funcs)):
            raise HalideError(f"The Pipeline has no Func number {index}.", f"Use a number below {len(funcs)}.")
        return Func(funcs[index])

    def get_image(self, index: int) -> ImageParam:
        """Its input images, ImageParams and Buffers alike, are numbered from 0 in order of first use."""
        images = images_of(self._program())
        if index not in range(len(images)):
            raise HalideError(f"The Pipeline has no image number {index}.", f"Use a number below {len(images)}.")
        return image_param(images[index])

    def apply_autoscheduler(self, target: Target, autoscheduler_params: AutoschedulerParams) -> AutoSchedulerResults:
        """Halide's spelling of `hl.autoschedule`. The sizes come from `set_estimates`."""
        return apply_autoscheduler(self, target, autoscheduler_params)

    def invalidate_cache(self) -> None:
        """Never needed, since a change to any definition or schedule is noticed."""
        self._latest = None

    def add_requirement(self, condition: Any, *parts: Any) -> None:
        """Refuse to run unless a condition on the parameters holds. The error shows the other arguments."""
        self._required += (requirement(condition, parts),)
        self.invalidate_cache()

    def __repr__(self) -> str:
        return f"<halide.Pipeline [{','.join(repr(f.name()) for f in self._funcs)}]>" if self._funcs else _EMPTY

    def __getstate__(self) -> tuple[Records, list[Func], tuple[ir.Expr, ...]]:
        return Records([*(func._function for func in self._funcs), *self._required]), self._funcs, self._required

    def __setstate__(self, state: tuple[None, list[Func], tuple[ir.Expr, ...]]) -> None:
        _, self._funcs, self._required = state


def evaluate(expr: Expr | Tuple, target: Target | None = None) -> Any:
    """The Python value of an Expr that has no Vars, or a tuple of them for a Tuple."""
    return _evaluate(_as_func(expr), target)


def evaluate_may_gpu(expr: Expr | Tuple) -> Any:
    """As `evaluate`, but on a GPU if the JIT's target has one."""
    func = _as_func(expr)
    if get_jit_target_from_environment().has_gpu_feature():
        func.gpu_single_thread()
    return _evaluate(func, None)


def _as_func(expr: Expr | Tuple) -> Func:
    values = as_nodes(expr)
    for variable in variables_in(values):
        if is_pure_var(variable) or is_rvar(variable):
            raise HalideError(
                f"The expression depends on {variable.name}, so it has no single value.",
                f"Put a number in the place of {variable.name}, or define a Func and realize it.",
            )
    func = Func()
    func[()] = values
    return func


def _evaluate(func: Func, target: Target | None) -> Any:
    result = func.realize([], target)
    return result[()] if func.outputs() == 1 else tuple(buffer[()] for buffer in result)
