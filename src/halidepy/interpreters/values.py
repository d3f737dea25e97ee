"""The reference interpreter's values: arrays whose points may each carry a fault instead of a number."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from halidepy.errors import HalideError, Site
from halidepy.interpreters.arithmetic import Array, apply, overflows
from halidepy.ir.expr import Apply, Call, Const, Effect, Expr, Variable
from halidepy.ir.function import Argument, Parameter
from halidepy.ir.ops import Op
from halidepy.ir.traverse import postorder


class Result(NamedTuple):
    numbers: Array
    faults: Array | None = None
    """At each point, 0 or the number of the fault that spoilt it."""
    undefined: Array | None = None
    """Where it is `undef`."""


def worst(masks: Iterable[Array | None]) -> Array | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.maximum, present) if present else None


class Evaluator:
    """Evaluates expressions at many points at once. `read` supplies the value of a Call.

    A Func is evaluated over a whole box, which may hold points that nothing uses. So a fault does not raise: it
    marks its points, the mark spreads to whatever is computed from them, and it raises if it reaches an output.
    """

    def __init__(self, arguments: Mapping[Parameter, Argument], read: Callable[[Call, list[Array]], Result]) -> None:
        self.read = read
        self.parameters = {
            var: np.array(number).astype(var.type.dtype)
            for parameter, argument in arguments.items()
            for var, number in parameter.describe(argument).items()
        }
        self.faults: list[tuple[str, str, Site | None]] = []
        self.site: Site | None = None
        self._orders: dict[tuple[Expr, ...], list[tuple[Expr, list[Expr]]]] = {}

    def evaluate(self, roots: tuple[Expr, ...], point: Mapping[Variable, Array]) -> list[Result]:
        values: dict[Expr, Result] = {}
        for node, finished in self._order(roots):
            values[node] = self._node(node, [values[arg] for arg in node.args], point)
            for operand in finished:
                del values[operand]
        return [values[root] for root in roots]

    def fault(self, where: Array, cause: str, remedy: str, site: Site | None = None) -> Array:
        self.faults.append((cause, remedy, site or self.site))
        return np.where(where, np.int32(len(self.faults)), np.int32(0))

    def raise_any(self, faults: Array | None) -> None:
        if faults is not None and faults.any():
            raise HalideError(*self.faults[int(faults[faults > 0].min()) - 1])

    def _order(self, roots: tuple[Expr, ...]) -> list[tuple[Expr, list[Expr]]]:
        """Each node with the operands that it is the last to use, as each may be the size of an image."""
        if roots not in self._orders:
            order: dict[Expr, list[Expr]] = {node: [] for node in postorder(roots)}
            for operand, last_user in {arg: node for node in order for arg in node.args}.items():
                if operand not in roots:
                    order[last_user].append(operand)
            self._orders[roots] = list(order.items())
        return self._orders[roots]

    def _node(self, node: Expr, operands: list[Result], point: Mapping[Variable, Array]) -> Result:
        if isinstance(node, Const):
            return Result(np.array(node.value, node.type.dtype))
        if isinstance(node, Variable):
            return Result(point[node] if node in point else self.parameters[node])
        numbers = [operand.numbers for operand in operands]
        if isinstance(node, Apply):
            own = self._apply(node, numbers)
        elif isinstance(node, Call):
            own = self.read(node, numbers)
        else:
            assert isinstance(node, Effect)
            own = Result(numbers[0], self._send(node, numbers[1:], point))
        undefined = worst(value.undefined for value in (own, *operands))
        if undefined is not None and isinstance(node, Apply) and node.op is Op.SELECT:
            sides = (False if side.undefined is None else side.undefined for side in operands[1:])
            undefined = worst([operands[0].undefined, np.where(numbers[0], *sides)])
        return Result(own.numbers, worst(value.faults for value in (own, *operands)), undefined)

    def _apply(self, node: Apply, numbers: list[Array]) -> Result:
        result = apply(node.op, node.type, numbers)
        if node.op is Op.UNDEF:
            return Result(result, undefined=np.array(True))
        can_overflow = node.op in (Op.ADD, Op.SUB, Op.MUL) or (node.op is Op.SHL and not node.reads_data)
        if node.type.is_index and can_overflow and (wrapped := overflows(node.op, numbers, result)).any():
            a, b = _first(wrapped, numbers)
            cause = f"{a} {node.op.value} {b} overflows {node.type}."
            return Result(result, self.fault(wrapped, cause, "Cast to a wider type, or to an unsigned one to wrap."))
        return Result(result)

    def _send(self, effect: Effect, numbers: Sequence[Array], point: Mapping[Variable, Array]) -> Array | None:
        message = effect.message
        condition, *values = np.broadcast_arrays(*numbers, *point.values())[: len(numbers)]
        if message.kind == "print":
            # Transposed, the first dimension is the innermost, as it is in a Func with no schedule.
            message.deliver(condition.T.ravel(), [value.T.ravel() for value in values])
        elif condition.any():
            error = message.error(_first(condition, values))
            return self.fault(condition, error.cause, error.remedy, error.site)
        return None


def _first(where: Array, arrays: Sequence[Array]) -> list[object]:
    """The arrays' values at the first point of `where`."""
    index = tuple(np.argwhere(where)[0])
    return [np.broadcast_to(array, where.shape)[index].item() for array in arrays]
