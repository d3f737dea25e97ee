"""A Scan's inputs and outputs, sorted by their parts in it."""

from __future__ import annotations

from typing import NamedTuple

from dnn.graph import Node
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
    """The first `carried` inputs and outputs are its states."""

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
