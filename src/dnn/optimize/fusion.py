"""Fusion: elementwise steps join the step that produces their input, so that what lies between is never stored.

    a = Conv(x, w)
    b = Sigmoid(a)        c = Conv(x, w), then `c * sigmoid(c)` on each value while it is in a register
    c = Mul(a, b)

Steps that run as one kernel are a *group*. Only its last tensor is stored, so no step outside it may read another, and
a tensor that was asked for always ends its group. A group grows from its first step, one reader at a time:

    Conv                    a group
    Conv, Sigmoid           not a group, since Mul is outside and reads `a`
    Conv, Sigmoid, Mul      a group, and the longest, so it is kept

The elementwise steps of a group make one formula, a `Chain`. The kernel applies that as its epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.layers import Kind
from dnn.layers.pointwise import Pointwise
from dnn.layers.tensor import Shape
from dnn.sizes import key_of, same_shape
from dnn.trace import Step, Trace

LONGEST_GROUP = 16
CHEAP_OPERATORS = {"Add", "Sub", "Mul", "Sum", "Neg", "Abs", "Relu", "LeakyRelu", "PRelu", "Clip", "Where", "IsNaN"}
CHEAP_OPERATORS |= {"Rescale", "Saturate", "Dequantize"}
"""The operators that take only a few instructions."""
_TO_OR_FROM_BYTES = {"Rescale", "Saturate", "Quantize", "Dequantize", "Lookup"}
_FLOATS = np.float32, np.float16
_STORED = *_FLOATS, np.uint8, np.int8
"""The types that the result of a group of several steps may have."""


def group_steps(trace: Trace, fuse: bool) -> list[list[Step]]:
    """Every step in one group, and the groups in an order in which they can run."""
    readers: defaultdict[str, set[int]] = defaultdict(set)
    for position, step in enumerate(trace.steps):
        for name in step.node.inputs:
            readers[name].add(position)
    for name in trace.outputs:
        readers[name].add(len(trace.steps))

    free, groups = set(range(len(trace.steps))), []
    for position, step in enumerate(trace.steps):
        if position in free:
            can_lead = fuse and step.kind not in (Kind.HOST, Kind.RESHAPE) and _can_lead(step)
            groups.append(_grow(trace.steps, position, readers, free) if can_lead else [position])
            free.difference_update(groups[-1])
    groups = _with_branches_joined(trace.steps, groups, readers) if fuse else groups
    # A group runs where its last step did, since that step may read something computed after the first.
    ordered = [[trace.steps[position] for position in group] for group in sorted(groups, key=max)]
    return _with_attention_together(ordered) if fuse else ordered


def _with_branches_joined(
    steps: Sequence[Step], groups: list[list[int]], readers: Mapping[str, set[int]]
) -> list[list[int]]:
    """An elementwise group that only another reads becomes a part of that one, as the gates of an LSTM do."""
    free = [
        group
        for group in groups
        if steps[group[0]].kind is Kind.ELEMENTWISE and _can_follow(steps[group[0]], steps[group[0]])
    ]
    group_of = {position: group for group in free for position in group}
    for group in sorted(free, key=max, reverse=True):
        last = steps[group[-1]]
        others = {id(each): each for each in (group_of.get(at) for at in readers[last.node.outputs[0]])}
        whole = next(iter(others.values())) if len(others) == 1 else None
        if whole and len(whole) + len(group) <= LONGEST_GROUP and _can_follow(steps[whole[-1]], last):
            whole[:] = sorted(whole + group)
            group_of |= dict.fromkeys(group, whole)
            group.clear()
    # Any kernel's epilogue can read bytes.
    follows = {position: group for group in groups for position in group[1:]}
    for group in (each for each in groups if len(each) == 1 and _reads_bytes(steps[each[0]], steps, readers)):
        if whole := follows.get(min(readers[steps[group[0]].node.outputs[0]])):
            whole[1:] = sorted([*whole[1:], group.pop()])
    return list(filter(None, groups))


def _with_attention_together(groups: list[list[Step]]) -> list[list[Step]]:
    """Make the groups of an attention neighbours, which is how its fused kernel finds them.

    Exporters may prepare the values between the softmax and the second product. The softmax, and the groups that lead
    up to it, are then put off until just before that product.
    """
    readers: defaultdict[str, list[int]] = defaultdict(list)
    for position, group in enumerate(groups):
        for name in {name for step in group for name in step.node.inputs}:
            readers[name].append(position)
    runs_at = list(range(len(groups)))
    for position, group in reversed(list(enumerate(groups))):
        result, *others = group[-1].node.outputs
        if others or len(readers[result]) != 1 or (following := groups[readers[result][0]][0].node).inputs[0] != result:
            continue
        reader = readers[result][0]
        if (
            group[0].node.op == "Softmax"
            if following.op == "MatMul"
            else runs_at[reader] != reader or following.op == "Softmax"
        ):
            runs_at[position] = runs_at[reader]
    return [groups[position] for position in sorted(range(len(groups)), key=runs_at.__getitem__)]


def _grow(steps: Sequence[Step], first: int, readers: Mapping[str, set[int]], free: set[int]) -> list[int]:
    """The longest group that starts at `first`, and of which only the last tensor is read from outside."""
    members, best = [first], [first]
    outside_readers: set[int] = set()
    while len(members) < LONGEST_GROUP:
        waiting = outside_readers | readers[steps[members[-1]].node.outputs[0]]
        following = min(waiting, default=-1)
        if following not in free or not _can_follow(steps[following], steps[first]):
            break
        members.append(following)
        outside_readers = waiting - {following}
        # Bytes are better stored as they are. Their Dequantize joins whichever group its reader is in.
        if (
            not outside_readers
            and _gives(steps[following], _STORED)
            and not _reads_bytes(steps[following], steps, readers)
        ):
            best = list(members)
    return best


def _gives(step: Step, dtypes: Sequence[type]) -> bool:
    return len(step.outputs or ()) == 1 and all(output.dtype in dtypes for output in step.outputs or ())


def _can_lead(step: Step) -> bool:
    """Whether a group may start with this step."""
    return _gives(step, _STORED) or step.node.op in ("ConvInteger", "MatMulInteger")


def _reads_bytes(step: Step, steps: Sequence[Step], readers: Mapping[str, set[int]]) -> bool:
    """Whether the step only turns bytes into floats, and has one reader, which is elementwise."""
    if not (step.node.op in ("Dequantize", "Rescale") and step.inputs[0] and step.inputs[0].dtype.itemsize == 1):
        return False
    later = readers[step.node.outputs[0]]
    return len(later) == 1 and all(at < len(steps) and _can_follow(steps[at], step) for at in later)


def _can_follow(step: Step, first: Step) -> bool:
    """Whether the step may join the group that `first` leads: it must be elementwise, and keep the shape.

    Booleans may join only an attention, as its masks. Another kernel may write channel blocks, which hold no booleans.
    """
    assert first.outputs
    dtypes: tuple[type, ...] = (*_FLOATS, np.bool_) if first.node.op in ("MatMul", "Softmax") else _FLOATS
    if step.node.op in _TO_OR_FROM_BYTES or (step.node.op == "Cast" and first.outputs[0].dtype == np.int32):
        dtypes = *_STORED, np.int32
    return (
        isinstance(step.geometry, Pointwise)
        and step.kind is Kind.ELEMENTWISE
        and len(step.outputs or ()) == 1
        and all(same_shape(output.shape, first.outputs[0].shape) for output in step.outputs or ())
        and all(each is None or each.dtype in dtypes for each in (*step.inputs, *(step.outputs or ())))
    )


def cache_key_of(step: Step) -> Hashable:
    """All that decides what a step computes from its inputs. Steps with equal keys can share machine code."""
    values = tuple((position, repr(key_of(value.ravel().tolist()))) for position, value in step.contents.items())
    return *_formula_key_of(step), tuple(given and key_of(given.shape) for given in step.inputs), values


def _formula_key_of(step: Step) -> tuple[Hashable, ...]:
    """The part of the cache key that is not about shapes. An elementwise step needs no more."""
    attributes = step.node.attributes
    described = repr(attributes) if all(map(_has_complete_repr, attributes.values())) else id(step.node)
    return step.node.op, described, tuple(given and given.dtype for given in step.inputs)


def _has_complete_repr(value: object) -> bool:
    """Whether equal reprs mean equal values. They do not for a large array, which is abbreviated, or a user's layer."""
    if isinstance(value, list | tuple):
        return all(map(_has_complete_repr, value))
    return value is None or isinstance(value, int | float | str | np.generic | np.dtype)


class Operand(NamedTuple):
    """A tensor that a chain reads. Its shape has as many axes as the result's, with 1 where it is broadcast."""

    name: str
    shape: Shape

    @classmethod
    def of(cls, name: str, shape: Shape, rank: int) -> Operand:
        return cls(name, (1,) * (rank - len(shape)) + shape)


class Operation(NamedTuple):
    """One elementwise step: `output = formula(*inputs)`, on single elements."""

    formula: Callable[..., hl.Expr]
    inputs: tuple[Operand | None, ...]
    output: str
    cache_key: Hashable
    """It is equal for operations whose formulas are the same."""
    is_costly: bool = False
    table: Array | None = None
    """An array that the formula takes whole, after its inputs."""

    @classmethod
    def of(cls, step: Step) -> Operation:
        assert isinstance(step.geometry, Pointwise) and step.outputs
        rank = len(step.outputs[0].shape)
        shapes = zip(step.node.inputs, step.geometry.shapes)
        inputs = [None if shape is None else Operand.of(name, shape, rank) for name, shape in shapes]
        inputs += [None] * (len(step.geometry.shapes) - len(inputs))
        return cls(
            step.geometry,
            tuple(inputs),
            step.node.outputs[0],
            _formula_key_of(step),
            step.node.op not in CHEAP_OPERATORS,
        )


@dataclass(frozen=True)
class Chain:
    """Elementwise operations as one formula.

    `head` names the tensor that the kernel itself computes, and whose elements it hands to the chain. It is None where
    there is no such kernel. In `Relu(Add(Conv(x, w), y))` the head is the convolution's result, and `y` is an operand.
    """

    head: str | None
    operations: tuple[Operation, ...] = ()
    loose: Operand | None = None
    """An operand whose strides are given at run time, so that layers that broadcast it differently share one kernel."""

    @property
    def operands(self) -> list[Operand]:
        """The tensors that it reads from memory."""
        own = {self.head, *(operation.output for operation in self.operations)}
        read = (operand for operation in self.operations for operand in operation.inputs)
        return list(dict.fromkeys(operand for operand in read if operand and operand.name not in own))

    @property
    def cache_key(self) -> Hashable:
        """It is equal for chains that differ only in their tensors' names."""
        own = [self.head, *(operation.output for operation in self.operations)]
        read = {operand: ~position for position, operand in enumerate(self.operands)}

        def place(operand: Operand | None) -> int | None:
            return operand and (own.index(operand.name) if operand.name in own else read[operand])

        return tuple((operation.cache_key, *map(place, operation.inputs)) for operation in self.operations)

    def preceded_by(self, formula: Callable[..., hl.Expr], operand: Operand, cache_key: Hashable = None) -> Chain:
        """The chain that first applies `formula(head, operand)`: a layer's own bias, say."""
        assert self.head is not None
        raw = Operand(f"{self.head}\0raw", ())
        return Chain(raw.name, (Operation(formula, (raw, operand), self.head, cache_key or formula), *self.operations))

    @property
    def tables(self) -> list[Array]:
        return [operation.table for operation in self.operations if operation.table is not None]

    def evaluate(self, head: hl.Expr | None, elements: Sequence[hl.Expr | hl.ImageParam]) -> hl.Expr:
        """The chain's result. `elements` has one element of each of the `operands`, followed by the `tables`."""
        tables = iter(elements[len(self.operands) :])
        loaded, computed, result = dict(zip(self.operands, elements)), {self.head: head}, head
        for formula, inputs, output, *_, table in self.operations:
            arguments = [each and (computed[each.name] if each.name in computed else loaded[each]) for each in inputs]
            result = computed[output] = formula(*arguments, *([] if table is None else [next(tables)]))
        assert result is not None
        return result
