"""ONNX's Scan, which runs its body once for each row of a sequence, and the Loops that are really Scans.

for row in sequence:
    state, result = body(state, row)
    results.append(result)
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dnn.graph import Graph, Node
from dnn.layers import TensorType
from dnn.layers.control import per_value
from dnn.layers.indexing import axis_of, inserted, replaced


class Scanned(NamedTuple):
    """An input that is read a row at a time, or an output that is written so. `position` is among the node's."""

    position: int
    axis: int
    is_backwards: bool

    def row_of(self, whole: TensorType) -> TensorType:
        return TensorType(replaced(whole.shape, self.axis_in(whole)), whole.dtype)

    def stacked(self, row: TensorType, length: int) -> TensorType:
        return TensorType(inserted(row.shape, axis_of(self.axis, len(row.shape) + 1), length), row.dtype)

    def axis_in(self, whole: TensorType) -> int:
        return axis_of(self.axis, len(whole.shape))


class Scan(NamedTuple):
    """The first `carried` inputs and outputs are its states, which one iteration hands to the next."""

    carried: int
    inputs: list[Scanned]
    outputs: list[Scanned]

    @classmethod
    def of(cls, node: Node) -> Scan | None:
        """None if the node does not fit its body. Running it as host code then says how."""
        attributes = node.attributes
        count, body = attributes["num_scan_inputs"], attributes["body"]
        carried = len(node.inputs) - attributes.get("captured", 0) - count
        fits = (len(body.inputs), len(body.outputs)) == (len(node.inputs), len(node.outputs))
        if not (fits and all(node.inputs) and count > 0 and 0 <= carried <= len(node.outputs)):
            return None

        def scanned(side: str, count: int) -> list[Scanned]:
            axes, directions = (
                per_value(attributes.get(f"scan_{side}_{each}", ()), count) for each in ("axes", "directions")
            )
            return list(map(Scanned, range(carried, carried + count), axes, map(bool, directions)))

        return cls(carried, scanned("input", count), scanned("output", len(node.outputs) - carried))


def counted_body(loop: Node) -> Graph | None:
    """The Loop's body, rewritten for a Scan over 0, 1, 2... None if it may end the loop early.

    A Loop's body takes (iteration, condition, *states, *outer) and gives (condition, *states, *rows).
    The Scan's takes (*states, iteration, *outer) and gives (*states, *rows).
    """
    body: Graph = loop.attributes["body"]
    if len(loop.inputs) < 2 or (len(body.inputs), len(body.outputs)) != (len(loop.inputs), len(loop.outputs) + 1):
        return None
    (iteration, condition, *rest), going = body.inputs, body.outputs[0]
    copied = {node.outputs[0]: node.inputs[0] for _, node in body.nodes() if node.op == "Identity"}
    while going in copied:
        going = copied[going]
    if loop.inputs[1] and going != condition.name and not (going in body.constants and np.all(body.constants[going])):
        return None
    rest.insert(len(rest) - loop.attributes.get("captured", 0), iteration)
    constants = {**body.constants, condition.name: np.array(True)}
    return replace(body, inputs=rest, outputs=body.outputs[1:], constants=constants, output_types=body.output_types[1:])
