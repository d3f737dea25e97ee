"""Constant folding: a node whose inputs are all known is computed while tracing, and leaves no step.

    half = Div(1.0, 2.0)
    y = Mul(x, half)          ->      y = Mul(x, 0.5)

The result comes from interpreting the layer's own definition. That needs numbers, so arithmetic on an input's shape,
whose elements are Sizes, has rules of its own in shape_arithmetic.py.
"""

from collections.abc import Mapping, Sequence

from dnn.graph import Array
from dnn.layers import Kind, Tensor
from dnn.trace import shape_arithmetic
from dnn.trace.constants import Constants
from dnn.trace.step import Step

MAX_FOLDED_GROWTH = 2**24
"""How many more elements a folded result may have than its inputs."""


def fold(
    step: Step, outputs: Sequence[Tensor], constants: Constants, formulas: Mapping[str, Array], any_size: bool
) -> list[Array] | None:
    """The step's results, or None if they must wait until the network runs.

    `outputs` are what its definition returned. `formulas` are the known tensors that have Sizes among their elements.
    """
    known = [tensor.known for tensor in outputs if tensor.known is not None]
    if outputs and len(known) == len(outputs):  # The definition itself gave the contents, as Shape's does.
        return known
    names = step.node.inputs
    if step.kind is Kind.HOST or not all(name in constants or name in formulas for name in names if name):
        return None
    if any_size and shape_arithmetic.is_small(step):
        arrays = [constants[name] if name in constants else formulas.get(name) for name in names]
        if results := shape_arithmetic.evaluate(step, arrays):
            return results
    if not (all(name in constants for name in names if name) and _is_worth_folding(step)):
        return None
    if step.kind is Kind.RESHAPE and len(outputs) == 1:
        return [constants[names[0]].reshape(outputs[0].shape)]
    if step.node.op == "Transpose":  # It may be of all the weights, and a view of them takes no time.
        return [constants[names[0]].transpose(step.node.attributes.get("perm"))]
    return step.interpret([constants.get(name) for name in names])


def _is_worth_folding(step: Step) -> bool:
    """Asking for shapes must not fill memory, so a result far larger than its inputs is computed when the net runs."""
    read, written = (sum(each.size for each in side or () if each) for side in (step.inputs, step.outputs))
    return written <= read + MAX_FOLDED_GROWTH
