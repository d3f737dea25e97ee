"""Pipeline: several outputs compiled together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from halidepy.auto.scheduler.source import images_of
from halidepy.errors import HalideError, user_site
from halidepy.ir import expr as ir
from halidepy.ir.build import negate
from halidepy.ir.function import Function, Parameter
from halidepy.ir.message import Message
from halidepy.ir.traverse import calls_in
from halidepy.lang.autoschedule import AutoschedulerParams, AutoSchedulerResults, apply_autoscheduler, image_param
from halidepy.lang.effects import template
from halidepy.lang.expr import Expr, Tuple, as_node, as_nodes
from halidepy.lang.func import Func
from halidepy.lang.parameters import ImageParam
from halidepy.lang.pickling import Records
from halidepy.lang.promotion import require_bool
from halidepy.lang.runnable import Runnable
from halidepy.target import Target


class Pipeline(Runnable):
    def __init__(self, outputs: Func | Sequence[Func] = ()) -> None:
        self._funcs = [outputs] if isinstance(outputs, Func) else list(outputs)
        self._required: tuple[ir.Expr, ...] = ()
        if len({func._function for func in self._funcs}) < len(self._funcs):
            raise HalideError("A Func is listed twice among a Pipeline's outputs.", "List each once.")

    def _outputs(self) -> tuple[Function, ...]:
        if not self._funcs:
            raise HalideError("This Pipeline has no outputs.", "Make it from a Func or a list of Funcs.")
        return tuple(func._function for func in self._funcs)

    def _requirements(self) -> tuple[ir.Expr, ...]:
        return self._required

    def defined(self) -> bool:
        return bool(self._funcs)

    def outputs(self) -> list[Func]:
        return list(self._funcs)

    def get_func(self, index: int) -> Func:
        """Its Funcs are numbered from 0, each after those that it calls."""
        funcs = list(self._program().funcs)
        if not 0 <= index < len(funcs):
            raise HalideError(f"The Pipeline has no Func number {index}.", f"Use a number below {len(funcs)}.")
        return Func(funcs[index])

    def get_image(self, index: int) -> ImageParam:
        """Its input images, ImageParams and Buffers alike, are numbered from 0 in order of first use."""
        images = images_of(self._program())
        if not 0 <= index < len(images):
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
        holds = as_node(condition)
        require_bool("A requirement", holds)
        text, values = template(parts)
        fault = Message("fault", f"A requirement is not met: {text}", "Change the arguments.", site=user_site())
        check = ir.Effect(fault, (ir.ZERO, negate(holds), *values))
        if calls_in([check]) or not all(isinstance(var.owner, Parameter) for var in check.variables):
            raise HalideError("A requirement is checked before anything is computed.", "Use only Params and shapes.")
        self._required += (check,)
        self.invalidate_cache()

    def __getstate__(self) -> tuple[Records, list[Func], tuple[ir.Expr, ...]]:
        return Records([*(func._function for func in self._funcs), *self._required]), self._funcs, self._required

    def __setstate__(self, state: tuple[None, list[Func], tuple[ir.Expr, ...]]) -> None:
        _, self._funcs, self._required = state


def evaluate(value: Expr | Tuple, target: Target | None = None) -> Any:
    """The Python value of an Expr that has no Vars, or a tuple of them for a Tuple."""
    func = Func()
    func[()] = value
    result = func.realize([], target)
    return result[()] if len(as_nodes(value)) == 1 else tuple(buffer[()] for buffer in result)
