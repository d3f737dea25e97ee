"""Calibration: running the float network on samples, to find the range of each tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from dnn.backends.runner import Runner
from dnn.errors import expect
from dnn.graph import Array, Graph

Grids = dict[str, tuple[float, int]]
"""For each tensor, the scale and the zero point of its int8 codes."""


def in_batches(graph: Graph, values: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Samples come as one large batch. A network may declare a smaller one, and pictures are best run one by one."""
    count, *others = {len(array) if array.ndim else 0 for array in values.values()}
    declared = (graph.inputs[0].shape or (None,))[0]
    size = declared if isinstance(declared, int) else 1 if all(each.ndim == 4 for each in values.values()) else 0
    if others or not (size and count) or count % size:
        yield dict(values)
    else:
        yield from ({name: x[at : at + size] for name, x in values.items()} for at in range(0, count, size))


def calibrated(runner: Runner, tensors: Sequence[str], batches: Iterable[Mapping[str, Array]]) -> Grids:
    """Grids for those tensors that are floats. Each holds zero exactly, as padding needs."""
    ranges: dict[str, tuple[float, float]] = {}
    for batch in batches:
        for name, array in zip(tensors, runner.run(tensors, batch)):
            if array.dtype == np.float32:
                expect(np.isfinite(array).all(), f"'{name}' is not finite on the calibration data")
                low, high = ranges.get(name, (0.0, 0.0))
                ranges[name] = float(array.min(initial=low)), float(array.max(initial=high))
    scales = {name: float(np.float32((high - low) / 255)) or 1.0 for name, (low, high) in ranges.items()}
    return {name: (scale, min(round(-ranges[name][0] / scale), 255) - 128) for name, scale in scales.items()}
