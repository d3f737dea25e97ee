"""Recognises the loops that Keras writes for its recurrent layers, which can run with no Python between iterations.

    while t < steps:                                    for t in range(start, steps):
        state = cell(xs[t], state)                          state = cell(xs[t], state)
        ys = concatenate(ys[:t], [state], ys[t + 1:])       yield state
        t = t + 1

On the left two shapes change with every iteration. On the right none does, and nothing is copied again and again.
A loop's variables are known by their places among its inputs.
"""

from collections.abc import Sequence

from dnn.graph import Node
from dnn.importers.tflite.subgraphs import Subgraph
from dnn.importers.translation import TensorRef
from dnn.importers.translation.pixels import readers_of_tensors


class _Definitions:
    def __init__(self, subgraph: Subgraph) -> None:
        self.tensors = subgraph.tensors
        self.nodes = {file_layer.node.outputs[0]: file_layer.node for file_layer in subgraph.file_layers}

    def operands(self, name: str, op: str) -> list[str]:
        """The inputs of the node that makes this tensor, or none unless it applies `op` along the first axis."""
        node: Node | None = self.nodes.get(name)
        return node.inputs if node and node.op == op and not node.attributes.get("axis") else []

    def is_all(self, name: str, number: int) -> bool:
        array = self.tensors[name].array if name in self.tensors else None
        return array is not None and bool((array == number).all())

    def head(self, vector: str, rest: int) -> str | None:
        """The scalar with which a vector starts, if all its other elements are `rest`."""
        first, *others = self.operands(vector, "CONCATENATION") or [vector]
        scalar = self.operands(first, "RESHAPE") or self.operands(first, "ExpandDims")
        return scalar[0] if scalar and all(self.is_all(other, rest) for other in others) else None


class LoopBody(_Definitions):
    """`fixed` are the variables that never change, and `counters` the integers that grow by 1."""

    def __init__(self, body: Subgraph, initial: Sequence[TensorRef]) -> None:
        super().__init__(body)
        self.body, self.initial = body, initial
        pairs = list(enumerate(zip(body.inputs, body.outputs)))
        self.fixed = [place for place, (old, new) in pairs if old == new]
        scalars = [place for place, value in enumerate(initial) if value.rank == 0 and value.dtype.kind == "i"]
        self.counters = [place for place, pair in pairs if place in scalars and self._is_next(*pair)]

    def _is_next(self, old: str, new: str) -> bool:
        terms = self.operands(new, "Add")
        return len(terms) == 2 and terms[0] == old and self.is_all(terms[1], 1) and not self.tensors[terms[1]].shape

    def limits(self, condition: Subgraph) -> list[tuple[int, TensorRef]]:
        """Each counter that the condition tests, with what it must stay below. Empty if it tests anything else."""
        tests, found = _Definitions(condition), []
        known = {name: TensorRef.of(t.array) for name, t in condition.tensors.items() if t.array is not None}
        known |= {condition.inputs[place]: self.initial[place] for place in self.fixed}
        counters = {condition.inputs[place]: place for place in self.counters}
        waiting = list(condition.outputs)
        for name in waiting:
            if both := tests.operands(name, "LogicalAnd"):
                waiting += [each for each in dict.fromkeys(both) if each not in waiting]
                continue
            match tests.operands(name, "Less"):
                case [counter, limit] if counter in counters and limit in known and known[limit].rank == 0:
                    found.append((counters[counter], known[limit]))
                case _:
                    return []
        return found

    def collected(self) -> dict[int, tuple[int, str]]:
        """The variables of which each iteration only replaces a row, with the counter that says which, and the row."""
        readers, found = readers_of_tensors(file_layer.node for file_layer in self.body.file_layers), {}
        for place, (old, new) in enumerate(zip(self.body.inputs, self.body.outputs)):
            parts = self.operands(new, "CONCATENATION")
            if len(parts) != 3 or len(readers.get(old, ())) != 2 or parts[1] not in self.tensors:
                continue
            if new in readers or any(len(readers[part]) > 1 for part in parts[::2]):
                continue
            before, after = self.operands(parts[0], "Slice"), self.operands(parts[2], "Slice")
            if not (len(before) == len(after) == 3 and before[0] == after[0] == old not in self.body.outputs):
                continue
            if self.is_all(before[1], 0) and self.is_all(after[2], -1) and self.tensors[parts[1]].shape[:1] == (1,):
                end, start = self.head(before[2], -1), self.head(after[1], 0)
                for counter in self.counters:
                    if end == self.body.inputs[counter] and start and self._is_next(end, start):
                        found[place] = counter, parts[1]
        return found
