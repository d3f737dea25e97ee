"""The methods of `Net` that find its shapes, its arithmetic and its memory. costs.py does their work.

Each takes one input shape or a list of them, by position or as `netInputShape` or `netInputShapes`.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dnn.errors import located
from dnn.net import costs
from dnn.net.costs import Arrays, LayerCost, Shapes
from dnn.net.state import NetState


class Measuring(NetState):
    def getLayersShapes(
        self, netInputShapes: Shapes = (), *, netInputShape: Shapes | None = None
    ) -> tuple[NDArray[np.int32], tuple[Arrays, ...], tuple[Arrays, ...]]:
        """The ids of all layers, from 0, with the shapes of their inputs and of their outputs.

        Like the other methods that measure a net, it takes the shape of its input, or a list with one for each input.
        Those left out are as the model declares. Nothing is run.
        """
        measured = self._measure(netInputShapes, netInputShape)
        return (
            np.arange(len(measured), dtype=np.int32),
            tuple(costs.as_arrays(cost.inputs) for cost in measured),
            tuple(costs.as_arrays(cost.outputs) for cost in measured),
        )

    def getLayerShapes(
        self, netInputShapes: Shapes = (), layerId: int = 0, *, netInputShape: Shapes | None = None
    ) -> tuple[Arrays, Arrays]:
        """The shapes of one layer's inputs and of its outputs."""
        (cost,) = self._measure_some(layerId, netInputShapes, netInputShape)
        return costs.as_arrays(cost.inputs), costs.as_arrays(cost.outputs)

    def getFLOPS(
        self, layerId: int | Shapes | None = None, netInputShapes: Shapes = (), *, netInputShape: Shapes | None = None
    ) -> int:
        """How many arithmetic operations the net takes for inputs of these shapes.

        `getFLOPS(shapes)` counts the whole net, and `getFLOPS(layerId, shapes)` one layer.
        """
        return sum(cost.flops for cost in self._measure_some(layerId, netInputShapes, netInputShape))

    def getMemoryConsumption(
        self, layerId: int | Shapes | None = None, netInputShapes: Shapes = (), *, netInputShape: Shapes | None = None
    ) -> tuple[int, int]:
        """The bytes of weights, and of outputs if none shared memory, in the whole net or in one layer.

        The arguments are as for `getFLOPS`.
        """
        measured = self._measure_some(layerId, netInputShapes, netInputShape)
        return sum(cost.weight_bytes for cost in measured), sum(cost.blob_bytes for cost in measured)

    def _measure(self, shapes: Shapes, shape: Shapes | None = None) -> list[LayerCost]:
        """The last answer is kept, since programs ask about one layer after another."""
        with self._lock, located(self._graph.source):
            self._adopt_registered_classes()
            types = costs.input_types(self._graph, shapes if shape is None else shape)
            if self._measured is None or self._measured[0] != types:
                self._measured = types, costs.measure(self._complete_graph(), types)
            return self._measured[1]

    def _measure_some(self, first: int | Shapes | None, shapes: Shapes, shape: Shapes | None) -> list[LayerCost]:
        """OpenCV's overloads put a layer's id, where there is one, in the place of the shapes."""
        if isinstance(first, int | np.integer):
            self._names.layer(first)
            return [self._measure(shapes, shape)[first]]
        return self._measure(shapes if first is None else first, shape)
