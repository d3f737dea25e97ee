"""`Net`: OpenCV's methods, each a few lines over the modules beside this one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import graphviz
import numpy as np
from numpy.typing import ArrayLike, NDArray

import halidepy as hl
from dnn import limits
from dnn.backends import halide, halide_scheduled
from dnn.backends.runner import Options, Runner
from dnn.backends.tracing import Trace
from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, Input
from dnn.importers.files import Source
from dnn.layers import TensorType, check_supported
from dnn.net import costs, custom, devices, dump, inputs, loops, names, wiring
from dnn.net.costs import LayerCost, Shapes
from dnn.net.formats import read_model_optimizer
from dnn.net.pending import AsyncArray
from dnn.schedules import scheduler_file

CV_32F = 5

Arrays = tuple[Array, ...]


class Layer:
    """One layer of a Net, as `getLayer` gives it. Assigning to `blobs` changes the Net."""

    def __init__(self, net: Net, key: int | str) -> None:
        self._net = net
        self._layer = names.find_layer(net._graph, key)
        self.name = self._layer.name
        self.type = "" if self.name == names.INPUT_LAYER else self._layer.type
        self.preferableTarget = devices.DNN_TARGET_CPU

    @property
    def blobs(self) -> Arrays:
        return tuple(self._net._graph.constants[name].copy() for name in self._layer.blobs)

    @blobs.setter
    def blobs(self, blobs: Sequence[ArrayLike]) -> None:
        with self._net._editing() as graph:
            wiring.set_blobs(graph, self._layer, blobs)

    def outputNameToIndex(self, outputName: str) -> int:
        return self._layer.outputs.index(outputName) if outputName in self._layer.outputs else 0

    def __repr__(self) -> str:
        return f"<dnn.Layer {self.name!r} of type {self.type!r}>"


class Net:
    """A network: read one with `readNet`, or start from `Net()` and add layers. It may be shared between threads."""

    def __init__(self, graph: Graph | None = None) -> None:
        self._graph = graph or Graph()
        self._inputs: dict[str, Array] = {}
        self._options = Options()
        self._classes: dict[str, type] = {}
        self._adopt_registered_classes()
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Set up all that is not pickled. `_runner` and `_meanings` are derived from the graph and go with any edit."""
        self._lock = threading.RLock()
        self._runner: Runner | None = None
        self._meanings: dict[str, list[str]] = {}
        self._progress: Callable[[int, int], None] | None = None

    def __getstate__(self) -> tuple[Any, ...]:
        return self._graph, self._inputs, self._options, self._classes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._graph, self._inputs, self._options, self._classes = state
        self._start_afresh()

    @staticmethod
    def readFromModelOptimizer(xml: Source | None = None, bin: Source | None = None, **buffers: Source) -> Net:
        return Net._checked(read_model_optimizer(xml, bin, **buffers))

    @staticmethod
    def _checked(graph: Graph) -> Net:
        """A Net of this graph, or an error that lists every operator that neither we nor a custom layer supply."""
        check_supported(replace(graph, layers=[layer for layer in graph.layers if layer.type not in custom.registered]))
        return Net(graph)

    # Running

    def setInput(
        self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: float | Sequence[float] | Array = 0
    ) -> None:
        """Set an input, the first by default, to a copy of `(blob - mean) * scalefactor`."""
        with self._lock, located(self._graph.source):
            given = inputs.find_input(self._graph, name)
            self._inputs[given.name] = inputs.prepare(blob, given, scalefactor, mean)

    @overload
    def forward(self, outputName: str = "", /) -> Array: ...
    @overload
    def forward(self, outBlobNames: list[str] | tuple[str, ...], /) -> Arrays: ...
    @overload
    def forward(self, *args: Any, **kwargs: Any) -> Any: ...

    def forward(self, *args: Any, **kwargs: Any) -> Array | Arrays:
        """Compute outputs, each named by its layer, its tensor or a pin such as "slice.1".

        `forward()` gives the last layer's array and `forward(outputName)` another's. `forward(outBlobNames)` gives a
        tuple with one for each name. `forward(outputBlobs, outputName)` gives a tuple of all of that layer's outputs.
        """
        if unknown := kwargs.keys() - {"outputName", "outBlobNames", "outputBlobs"}:
            raise TypeError(f"forward() has no argument {min(unknown)!r}")
        first = args[0] if args else kwargs.get("outBlobNames")
        name = next((arg for arg in args if isinstance(arg, str)), kwargs.get("outputName") or "")
        with self._lock:
            if first is not None and not name and len(first) and all(isinstance(each, str) for each in first):
                return tuple(self._compute([self._meaning(each)[0] for each in first], self._inputs))
            if isinstance(first, str) or not (args or kwargs.keys() - {"outputName"}):
                return self._compute(self._meaning(name)[:1], self._inputs)[0]
            return tuple(self._compute(self._meaning(name), self._inputs))

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[Arrays, ...]:
        """All the outputs of each of these layers."""
        with self._lock:
            wanted = [self._meaning(name) for name in outBlobNames]
            results = iter(self._compute([tensor for tensors in wanted for tensor in tensors], self._inputs))
        return tuple(tuple(next(results) for _ in tensors) for tensors in wanted)

    def forwardAsync(self, outputName: str = "") -> AsyncArray:
        """Start `forward` on another thread, with the inputs as they are now."""
        with self._lock:
            wanted, values = self._meaning(outputName)[:1], dict(self._inputs)
        return AsyncArray(lambda: self._compute(wanted, values)[0])

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last forward's nanoseconds, in all and for each layer. A layer fused into an earlier one shows 0."""
        with self._lock:
            seconds = self._runner.seconds() if self._runner else {}
        ticks = np.array([round(seconds.get(layer.name, 0.0) * 1e9) for layer in self._graph.layers], np.float64)
        return int(ticks.sum()), ticks

    def _meaning(self, name: str) -> list[str]:
        if name not in self._meanings:
            self._meanings[name] = names.find_tensors(self._graph, name)
        return self._meanings[name]

    def _compute(self, wanted: Sequence[str], values: Mapping[str, Array]) -> list[Array]:
        with self._lock:
            if self._adopt_registered_classes() or self._runner is None:
                self._runner = Runner(self._complete_graph(), self._options)
            return self._runner.run(wanted, values, self._progress)

    def _adopt_registered_classes(self) -> bool:
        """Keep the custom classes for this net's layers, so that it outlives their registration. True if any is new."""
        if not custom.registered:
            return False
        types = {layer.type for layer in self._graph.layers} & custom.registered.keys() - self._classes.keys()
        self._classes.update((type_, custom.registered[type_]) for type_ in types)
        return bool(types)

    def _complete_graph(self) -> Graph:
        """The graph as it is run, with the layers that were added by hand or are the user's own."""
        if self._adopt_registered_classes():
            self._runner = None
        return custom.substitute(wiring.expand(self._graph), self._classes)

    # Settings

    def setPreferableBackend(self, backendId: int) -> None:
        """`DNN_BACKEND_REFERENCE` interprets; every other backend runs compiled."""
        devices.check_backend(backendId)
        self._set_options(interpret=backendId == devices.DNN_BACKEND_REFERENCE)

    def setPreferableTarget(self, targetId: int) -> None:
        """`DNN_TARGET_OPENCL` and `DNN_TARGET_CUDA` run on a GPU. A target that is absent warns, and means the CPU."""
        self._set_options(gpu=devices.gpu_for(targetId))

    def enableFusion(self, fusion: bool) -> None:
        self._set_options(fusion=bool(fusion))

    def enableWinograd(self, useWinograd: bool) -> None:
        self._set_options(winograd=bool(useWinograd))

    def setHalideScheduler(self, scheduler: str | os.PathLike[str]) -> None:
        """Schedule the layers that this file names by its directives. "" returns to automatic scheduling."""
        file = scheduler_file.read(scheduler) if os.fspath(scheduler) else scheduler_file.SchedulerFile()
        with self._lock:
            halide_scheduled.check(file, self._complete_graph())
            self._set_options(scheduler=file)

    def setProgressCallback(self, callback: Callable[[int, int], None] | None) -> None:
        """Have `callback(done, total)` called as each kernel is compiled. OpenCV has no such method."""
        self._progress = callback

    def _set_options(self, **changes: Any) -> None:
        with self._lock:
            options = replace(self._options, **changes)
            if options != self._options:
                self._options, self._runner = options, None

    # Building and changing

    @contextmanager
    def _editing(self) -> Iterator[Graph]:
        with self._lock, located(self._graph.source):
            self._runner, self._meanings = None, {}
            yield self._graph

    def addLayer(self, name: str, type: str, dtype: int = CV_32F, params: Mapping[str, Any] | None = None) -> int:
        """Add a layer of one of OpenCV's types, or of a registered one, and return its id. Nothing feeds it yet."""
        expect(dtype == CV_32F, f"a layer's dtype must be CV_32F ({CV_32F}), not {dtype!r}")
        with self._editing() as graph:
            wiring.add(graph, name, type, params or {})
            self._adopt_registered_classes()
            return len(graph.layers)

    def addLayerToPrev(self, name: str, type: str, dtype: int = CV_32F, params: Mapping[str, Any] | None = None) -> int:
        with self._lock:
            previous = names.all_layers(self._graph)[-1].name
            number = self.addLayer(name, type, dtype, params)
            self.connect(previous, name)
        return number

    def connect(self, outPin: str, inpPin: str) -> None:
        """Feed an output to an input. Each is "layer" or "layer.port"; the first may also be the name of an input."""
        with self._editing() as graph:
            wiring.connect(graph, outPin, inpPin)

    def setInputsNames(self, inputBlobNames: Sequence[str]) -> None:
        with self._editing() as graph:
            renamed = wiring.name_inputs(graph, list(inputBlobNames))
            self._inputs = {renamed.get(name, name): array for name, array in self._inputs.items()}

    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """Declare an input's shape, for the methods that measure a net. `setInput` still takes any."""
        with self._lock, located(self._graph.source):
            inputs.find_input(self._graph, inputName).shape = limits.check_shape(shape, f"the input '{inputName}'")

    def getParam(self, layer: int | str = 0, numParam: int = 0, *, layerName: str | None = None) -> Array:
        """A copy of one of a layer's blobs."""
        owner = names.find_layer(self._graph, layerName or layer)
        return self._graph.constants[wiring.blob_name(self._graph, owner, numParam)].copy()

    def setParam(
        self, layer: int | str = 0, numParam: int = 0, blob: ArrayLike = (), *, layerName: str | None = None
    ) -> None:
        """Replace one of a layer's blobs, before or after the first forward."""
        with self._editing() as graph:
            wiring.set_blob(graph, names.find_layer(graph, layerName or layer), numParam, blob)

    # Looking

    def empty(self) -> bool:
        return not self._graph.layers

    def getInputs(self) -> tuple[Input, ...]:
        """Each input's name, declared shape and dtype. OpenCV has no such method."""
        return tuple(replace(given) for given in self._graph.inputs)

    def getLayerId(self, layer: str) -> int:
        return names.layer_id(self._graph, layer)

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._graph.layers)

    def getLayer(self, layerId: int | str = 0, *, layerName: str | None = None) -> Layer:
        return Layer(self, layerName or layerId)

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type for layer in names.all_layers(self._graph)}))

    def getLayersCount(self, layerType: str) -> int:
        return sum(layer.type == layerType for layer in names.all_layers(self._graph))

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        return np.array(names.output_layer_ids(self._graph), np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        layers = names.all_layers(self._graph)
        return tuple(layers[number].name for number in names.output_layer_ids(self._graph))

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
        return loops.draw(self.getPipeline(layer), names.find_layer(self._graph, layer).name)

    def _repr_html_(self) -> str:
        """For Jupyter."""
        with self._lock:
            try:
                dot = self.dump()
            except error:  # a net that is half built, or does not fit its input, has layers but no shapes
                dot = dump.to_dot(self._graph, {})
            return dump.to_html(self._graph, dot)

    def _pipelines(self, layer: int | str) -> list[hl.Pipeline]:
        with self._lock, located(self._graph.source):
            return loops.pipelines(self._traces(), self._options, names.find_layer(self._graph, layer).name)

    def _traces(self) -> Iterator[Trace]:
        """Those of a forward to all of the outputs."""
        wanted = [tensor for name in self.getUnconnectedOutLayersNames() for tensor in self._meaning(name)]
        values = {given.name: inputs.stand_in(given) for given in self._graph.inputs if given.name not in self._inputs}
        return halide.traces(self._complete_graph(), wanted, values | self._inputs)

    # Measuring. Each takes one input shape or a list, by position or as netInputShape or netInputShapes.

    def getLayersShapes(
        self, netInputShapes: Shapes = (), *, netInputShape: Shapes | None = None
    ) -> tuple[NDArray[np.int32], tuple[Arrays, ...], tuple[Arrays, ...]]:
        """The ids of all layers, from 0, with the shapes of their inputs and of their outputs."""
        measured = self._measure(netInputShapes, netInputShape)
        return (
            np.arange(len(measured), dtype=np.int32),
            tuple(costs.as_arrays(cost.inputs) for cost in measured),
            tuple(costs.as_arrays(cost.outputs) for cost in measured),
        )

    def getLayerShapes(
        self, netInputShapes: Shapes = (), layerId: int = 0, *, netInputShape: Shapes | None = None
    ) -> tuple[Arrays, Arrays]:
        (cost,) = self._measure_some(layerId, netInputShapes, netInputShape)
        return costs.as_arrays(cost.inputs), costs.as_arrays(cost.outputs)

    def getFLOPS(
        self, layerId: int | Shapes | None = None, netInputShapes: Shapes = (), *, netInputShape: Shapes | None = None
    ) -> int:
        """The arithmetic of the whole net or, given an id before the shapes, of one layer."""
        return sum(cost.flops for cost in self._measure_some(layerId, netInputShapes, netInputShape))

    def getMemoryConsumption(
        self, layerId: int | Shapes | None = None, netInputShapes: Shapes = (), *, netInputShape: Shapes | None = None
    ) -> tuple[int, int]:
        """The bytes of weights, and of outputs if none shared memory, in the whole net or in one layer."""
        measured = self._measure_some(layerId, netInputShapes, netInputShape)
        return sum(cost.weight_bytes for cost in measured), sum(cost.blob_bytes for cost in measured)

    def _measure(self, shapes: Shapes, shape: Shapes | None = None) -> list[LayerCost]:
        with self._lock:
            return costs.measure(self._complete_graph(), shapes if shape is None else shape)

    def _measure_some(self, first: int | Shapes | None, shapes: Shapes, shape: Shapes | None) -> list[LayerCost]:
        """OpenCV's overloads put a layer's id, where there is one, in the place of the shapes."""
        if isinstance(first, int | np.integer):
            names.find_layer(self._graph, int(first))
            return [self._measure(shapes, shape)[first]]
        return self._measure(shapes if first is None else first, shape)
