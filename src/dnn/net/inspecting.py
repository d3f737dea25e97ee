"""The methods of `Net` that show what it is made of: its layers, its graph and its compiled loops."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import graphviz
import numpy as np
from numpy.typing import NDArray

import halidepy as hl
from dnn.backends.runner import traces
from dnn.errors import error, located
from dnn.graph import Input
from dnn.layers import TensorType
from dnn.net import dump, loops, names
from dnn.net import inputs as feeding
from dnn.net.layer import Layer
from dnn.net.measuring import Measuring
from dnn.trace import Trace


class Inspecting(Measuring):
    def empty(self) -> bool:
        """Whether the net has no layers."""
        return not self._graph.layers

    def getInputs(self) -> tuple[Input, ...]:
        """Each input's name, declared shape and dtype. OpenCV has no such method."""
        return tuple(replace(given) for given in self._graph.inputs)

    def getLayerId(self, layer: str) -> int:
        """The id of the layer of this name, or -1 if there is none."""
        return self._names.ids.get(layer, -1)

    def getLayerNames(self) -> tuple[str, ...]:
        """The names of the layers from id 1 on. Layer 0 stands for the inputs."""
        return tuple(layer.name for layer in self._graph.layers)

    def getLayer(self, layerId: int | str = 0, *, layerName: str | None = None) -> Layer:
        """The layer with this id or name."""
        return Layer(self, layerName or layerId)

    def getLayerTypes(self) -> tuple[str, ...]:
        """The types that the layers have, sorted."""
        return tuple(sorted({layer.type for layer in names.all_layers(self._graph)}))

    def getLayersCount(self, layerType: str) -> int:
        """How many layers have this type."""
        return sum(layer.type == layerType for layer in names.all_layers(self._graph))

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        """The ids of the layers that give the net's outputs."""
        return np.array(names.output_layer_ids(self._graph), np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        """The names of the layers that give the net's outputs."""
        return tuple(self._names.layer(number).name for number in names.output_layer_ids(self._graph))

    def dump(self) -> str:
        """The network in Graphviz's language, with the shapes that follow from the inputs if all are set."""
        with self._lock:
            graph, types = self._graph, dict[str, TensorType | None]()
            if graph.inputs and all(given.name in self._inputs for given in graph.inputs):
                measured = self._measure([self._inputs[given.name].shape for given in graph.inputs])
                for layer, cost in zip(names.all_layers(graph), measured):
                    types.update(zip(layer.outputs, cost.outputs))
            return dump.to_dot(graph, types)

    def dumpToFile(self, path: str | os.PathLike[str]) -> None:
        """Write `dump` to a file, in UTF-8."""
        try:
            Path(path).write_text(self.dump(), encoding="utf-8")
        except OSError as problem:
            raise error(f"cannot write the file: {problem.strerror}", os.fspath(path)) from problem

    def getLoopNest(self, layer: int | str) -> str:
        """A layer's compiled loops, for the inputs that are set or else as declared. OpenCV has no such method."""
        return "".join(pipeline.loop_nest() for pipeline in self._pipelines(layer))

    def getPipeline(self, layer: int | str) -> hl.Pipeline:
        """The scheduled Funcs behind `getLoopNest`, for `halidepy.viz` to draw. Changing them leaves the Net alone."""
        return hl.Pipeline([func for pipeline in self._pipelines(layer) for func in pipeline.outputs()])

    def drawLoopNest(self, layer: int | str) -> graphviz.Digraph:
        """`getLoopNest` as nested boxes."""
        return loops.draw(self.getPipeline(layer), self._names.layer(layer).name)

    def _repr_html_(self) -> str:
        """For Jupyter."""
        with self._lock:
            try:
                dot = self.dump()
            except error:  # a net that is half built, or does not fit its input, has layers but no shapes
                dot = dump.to_dot(self._graph, {})
            return dump.to_html(self._graph, dot)

    def _pipelines(self, layer: int | str) -> list[hl.Pipeline]:
        name = self._names.layer(layer).name
        with self._lock, located(self._graph.source):
            return loops.pipelines(self._traces(), self._options, name)

    def _traces(self) -> Iterator[Trace]:
        """Those of a forward to all of the outputs."""
        wanted = [tensor for name in self.getUnconnectedOutLayersNames() for tensor in self._names.outputs(name)]
        values = {given.name: feeding.stand_in(given) for given in self._graph.inputs if given.name not in self._inputs}
        return traces(self._complete_graph(), wanted, values | self._inputs, bool(self._options.gpu))
