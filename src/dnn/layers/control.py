"""Branches and loops. The host decides what runs next; the bodies are graphs, which the backend runs.

The last `captured` inputs of each node are the outer tensors that its bodies read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array
from dnn.layers.indexing import axis_of, inserted
from dnn.layers.registry import Body, host_operator


def _flag(x: Array) -> bool:
    expect(x.size == 1, f"a condition must hold one value, but its shape is {x.shape}")
    return bool(x.item())


def _run(body: Body, inputs: Sequence[Array], outputs: int) -> list[Array]:
    takes, gives = len(body.graph.inputs), len(body.graph.outputs)
    fits = takes == len(inputs) and gives == outputs and all(x is not None for x in inputs)
    expect(fits, f"the body has {takes} inputs and {gives} outputs, where {len(inputs)} and {outputs} are needed")
    return body.run(inputs)


def _stacked(rows: Sequence[Sequence[Array]], body: Body, column: int, axis: int = 0) -> Array:
    """One of the body's outputs, counted from the last, over all the iterations."""
    if not rows:
        declared = body.graph.output_types[column]
        shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
        return np.empty(inserted(shape, axis_of(axis, len(shape) + 1), 0), declared.dtype)
    values = [row[column] for row in rows]
    expect(len({value.shape for value in values}) == 1, "a scanned output changes its shape between iterations")
    return np.stack(values, axis_of(axis, values[0].ndim + 1))


@host_operator("If")
def branch(
    condition: Array, *outer: Array, then_branch: Body, else_branch: Body, captured: int = 0, outputs: int
) -> list[Array]:
    taken, other = (then_branch, else_branch) if _flag(condition) else (else_branch, then_branch)
    other.compile_ahead(outer)
    return _run(taken, outer, outputs)


@host_operator("Loop")
def loop(
    trips: Array | None = None,
    condition: Array | None = None,
    *inputs: Array,
    body: Body,
    captured: int = 0,
    outputs: int,
) -> list[Array]:
    expect(trips is not None or condition is not None, "a loop with neither a count nor a condition never ends")
    expect(trips is None or trips.size == 1, "the trip count must be one value")
    carried = len(inputs) - captured
    expect(carried <= outputs, f"{carried} carried values need as many outputs")
    state, outer = list(inputs[:carried]), inputs[carried:]
    going = np.array(True) if condition is None else condition
    rows: list[list[Array]] = []
    while (trips is None or len(rows) < trips.item()) and (condition is None or _flag(going)):
        limits.check_iterations(len(rows) + 1)
        going, *results = _run(body, [np.array(len(rows), np.int64), going, *state, *outer], outputs + 1)
        state = results[:carried]
        rows.append(results[carried:])
        if body.is_dry_run:
            break
    if not rows:
        body.compile_ahead([np.array(0, np.int64), going, *state, *outer])
    return [*state, *(_stacked(rows, body, column) for column in range(carried - outputs, 0))]


@host_operator("Scan")
def scan(
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    captured: int = 0,
    outputs: int,
) -> list[Array]:
    end = len(inputs) - captured
    carried = end - num_scan_inputs
    expect(0 <= carried <= outputs and num_scan_inputs > 0, f"num_scan_inputs={num_scan_inputs} does not fit")
    expect(all(x is not None for x in inputs), "an input is left out")
    axes, backwards = (per_value(given, num_scan_inputs) for given in (scan_input_axes, scan_input_directions))
    sequences = [
        np.moveaxis(x, axis_of(axis, x.ndim), 0)[:: -1 if backward else 1]
        for x, axis, backward in zip(inputs[carried:end], axes, backwards)
    ]
    expect(len({len(sequence) for sequence in sequences}) == 1, "the scanned inputs differ in length")
    state, rows = list(inputs[:carried]), []
    for elements in zip(*sequences):
        results = _run(body, [*state, *(np.array(element) for element in elements), *inputs[end:]], outputs)
        state = results[:carried]
        rows.append(results[carried:])
    axes, backwards = (per_value(given, outputs - carried) for given in (scan_output_axes, scan_output_directions))
    if not rows:
        # Only running the body tells the shapes of its results. It need not be meant for zeros, though.
        with contextlib.suppress(error):
            zeros = (np.zeros(each.shape[1:], each.dtype) for each in sequences)
            samples = _run(body, [*state, *zeros, *inputs[end:]], outputs)[carried:]
            return [*state, *(np.stack([x], axis_of(at, x.ndim + 1)).take([], at) for x, at in zip(samples, axes))]
    columns = zip(range(carried - outputs, 0), axes, backwards)
    return [*state, *(_stacked(rows[:: -1 if back else 1], body, column, axis) for column, axis, back in columns)]


def per_value(given: Sequence[int], count: int) -> Sequence[int]:
    expect(len(given) in (0, count), f"{list(given)} must have {count} entries")
    return given or [0] * count
