"""A drawn graph at other sizes, and the check that one compilation serves them all."""

from dataclasses import replace

import numpy as np

import dnn
from dnn.backends.runner import Runner
from tests.dnn.graphs.case import evaluate
from tests.dnn.graphs.checks import WrongResult, compare
from tests.dnn.graphs.draft import LARGEST_VALUE, MOST_ELEMENTS
from tests.dnn.sketch import counting_compilations
from tests.programs.dice import Dice

SIZES = [1, 1, 2, 3, 5, 7, 8, 13, 16, 17, 23, 31, 40]
"""One, primes, less than any tile, and either side of a vector's length."""
STEPS = 6


class Recompiled(AssertionError):
    pass


def resized(case, shape, rng):
    """The case with its first input in this shape, or None if the values get out of hand. It may raise dnn.error.

    Each other input follows the tensors that it meets: an axis that was as long as one of theirs still is.
    """
    values = dict(case.constants)
    for node in case.nodes:
        for name in node.inputs:
            if name and name not in values:
                met = [(case.values[other].shape, values[other].shape) for other in node.inputs if other in values]
                own = shape if name == next(iter(case.inputs)) else _following(case.values[name].shape, met, node)
                values[name] = rng.standard_normal(own, np.float32)
        try:
            values |= (results := evaluate(node, values))
        except dnn.error as refusal:
            rest = {name: values.get(name, value) for name, value in case.inputs.items()}
            refusal.inputs = rest
            raise
        for value in results.values():
            if not 0 < value.size <= MOST_ELEMENTS or not (np.abs(value.astype(float)) <= LARGEST_VALUE).all():
                return None
    return replace(case, values=values)


def _following(shape, met, node):
    changes = {}
    for old, new in met if node.op != "Conv" else ():
        changes |= {axis: new[axis] for axis in range(-min(len(old), len(shape)), 0) if old[axis] == shape[axis]}
        if node.op == "MatMul":  # The terms are the left operand's last axis and the right one's last but one.
            changes = {axis: size for axis, size in changes.items() if axis < -2} | {-2: new[-1]}
    return tuple(changes.get(axis, shape[axis]) for axis in range(-len(shape), 0))


def check_any_size(case):
    """Grow and shrink the input an axis or two at a time. Returns how many sizes ran, and how many were refused."""
    dice, rng = Dice(case.number), np.random.default_rng(case.number)
    runner, ran, refused = Runner(case.graph(), case.options), 0, 0
    runner.run(case.outputs, case.inputs)
    shape = next(iter(case.inputs.values())).shape
    for _ in range(STEPS):
        axes = [axis for axis in range(len(shape)) if axis != 1 or len(shape) != 4 or dice.chance(10)]
        changes = {dice.pick(axes): dice.pick(SIZES) for _ in range(dice.integer(1, 2))}
        tried = tuple(
            min(changes.get(axis, size), 40 if axis or len(shape) < 3 else 5) for axis, size in enumerate(shape)
        )
        try:
            other = resized(case, tried, rng)
        except dnn.error as refusal:
            _check_refused(runner, case, refusal)
            refused += 1
            continue
        if other:
            with counting_compilations() as compiled:
                results = runner.run(case.outputs, other.inputs)
            try:
                compare(other, results)
            except WrongResult as wrong:
                raise WrongResult(f"at {tried}, {wrong}") from None
            if compiled and _patterns(other) == _patterns(case):
                raise Recompiled(f"it was compiled again for {tried}")
            shape, ran = tried, ran + 1
    compare(case, runner.run(case.outputs, case.inputs))
    return ran, refused


def _check_refused(runner, case, refusal):
    try:
        runner.run(case.outputs, refusal.inputs)
    except dnn.error as ours:
        if str(ours) != str(refusal):
            raise WrongResult(f"the error is {ours}, not {refusal}") from None
    else:
        raise WrongResult(f"it ran, though {refusal}")


def _patterns(case):
    """Where an operand is repeated, and whether a Resize changes the batch or the channels. Each is its own program."""
    found = []
    for node in case.nodes:
        result = case.values[node.outputs[0]].shape
        shapes = [case.values[name].shape for name in node.inputs if name and name not in case.constant_names]
        if node.op == "Resize":
            found.append([own == whole for own, whole in zip(shapes[0][:2], result)])
        elif len(node.inputs) > 1 and node.op not in ("Concat", "Conv"):
            found += [[own == 1 < whole for own, whole in zip(shape[::-1], result[::-1])] for shape in shapes]
    return found
