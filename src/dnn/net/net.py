"""`Net`: OpenCV's methods, each a few lines over the modules beside this one."""

from __future__ import annotations

import copy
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
from dnn import scheduler_file
from dnn.backends.compiled.export import export
from dnn.backends.runner import Options, Runner, traces
from dnn.blob import CV_8S, CV_32F
from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, Input
from dnn.importers.files import Source
from dnn.layers import TensorType, check_supported
from dnn.net import costs, custom, devices, dump, loops, names, wiring
from dnn.net import inputs as feeding
from dnn.net.costs import LayerCost, Shapes
from dnn.net.formats import read_model_optimizer
from dnn.net.pending import AsyncArray
from dnn.quantizer.calibration import in_batches
from dnn.quantizer.qdq import quantized
from dnn.recycling import Recycler
from dnn.scheduler_file.check import check as check_scheduler_file
from dnn.trace import Trace, checked
from dnn.weights import hold_as_weights

Arrays = tuple[Array, ...]


class Layer:
    """One layer of a Net, as `getLayer` gives it. Assigning to `blobs` changes the Net."""

    def __init__(self, net: Net, key: int | str) -> None:
        self._net = net
        self._layer = net._names.layer(key)
        self.name = self._layer.name
        """The name by which `forward` and `getLayer` know it."""
        self.type = "" if self.name == names.INPUT_LAYER else self._layer.type
        """What kind of layer it is, such as "Convolution". Layer 0, which stands for the inputs, has ""."""
        self.preferableTarget = devices.DNN_TARGET_CPU
        """Always `DNN_TARGET_CPU`, whatever the Net's target."""

    @property
    def blobs(self) -> Arrays:
        """Copies of the layer's weights."""
        return tuple(self._net._graph.constants[name].copy() for name in self._layer.blobs)

    @blobs.setter
    def blobs(self, blobs: Sequence[ArrayLike]) -> None:
        with self._net._editing():
            wiring.set_blobs(self._net._names, self._layer, blobs)

    def outputNameToIndex(self, outputName: str) -> int:
        """The port of this name. For any other name, layer 0 gives -1 and the rest give 0, as in OpenCV."""
        if outputName in self._layer.outputs:
            return self._layer.outputs.index(outputName)
        return -1 if self.name == names.INPUT_LAYER else 0

    def __repr__(self) -> str:
        return f"<dnn.Layer {self.name!r} of type {self.type!r}>"


class Net:
    """A network: read one with `readNet`, or start from `Net()` and add layers. It may be shared between threads."""

    def __init__(self, _graph: Graph | None = None, /) -> None:
        expect(isinstance(_graph, Graph | None), "Net() makes an empty net and takes no arguments; readNet reads one")
        self._graph = _graph or Graph()
        self._inputs: dict[str, Array] = {}
        self._options = Options()
        self._classes: dict[str, type] = {}
        self._start_afresh()
        self._adopt_registered_classes()

    def _start_afresh(self) -> None:
        """Set up all that is not pickled."""
        self._lock = threading.RLock()
        self._names = names.Directory(self._graph)
        self._copies = Recycler()
        self._progress: Callable[[int, int], None] | None = None
        self._forget_results()

    def _forget_results(self) -> None:
        """Drop what was worked out from the graph, which is about to change."""
        self._runner: Runner | None = None
        self._measured: tuple[dict[str, TensorType], list[LayerCost]] | None = None

    def __getstate__(self) -> tuple[Any, ...]:
        return self._graph, self._inputs, self._options, self._classes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._graph, self._inputs, self._options, self._classes = state
        self._start_afresh()

    def __copy__(self) -> Net:
        """A shallow copy would share the inputs and the graph, but not the lock that guards them."""
        with self._lock:
            return copy.deepcopy(self)

    @staticmethod
    def readFromModelOptimizer(
        xml: Source | None = None,
        bin: Source | None = None,
        *,
        bufferModelConfig: Source | None = None,
        bufferWeights: Source | None = None,
    ) -> Net:
        """The same as `readNetFromModelOptimizer`."""
        return Net._checked(read_model_optimizer(xml, bin, bufferModelConfig, bufferWeights))

    @staticmethod
    def _checked(graph: Graph) -> Net:
        """A Net of this graph, or an error that lists every operator that neither we nor a custom layer supply."""
        check_supported(replace(graph, layers=[layer for layer in graph.layers if layer.type not in custom.registered]))
        return Net(graph)

    # Running

    def setInput(self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike = 0) -> None:
        """Set an input, the first by default, to a copy of `(blob - mean) * scalefactor`.

        `name` says which input. `mean` has a number for each channel. The result is converted to the type that the
        model declares.
        """
        with self._lock, located(self._graph.source):
            given = feeding.find_input(self._graph, name)
            array = feeding.prepare(blob, given, scalefactor, mean, copy=None)
            self._inputs.pop(given.name, None)  # so that its memory can be used again
            self._inputs[given.name] = self._copies.copy(given.name, array)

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
            if listed := names.asked_for(first):
                return tuple(self._compute([self._names.outputs(each)[0] for each in listed], self._inputs))
            if isinstance(first, str) or not (args or kwargs.keys() - {"outputName"}):
                return self._compute(self._names.outputs(name)[:1], self._inputs)[0]
            return tuple(self._compute(self._names.outputs(name), self._inputs))

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[Arrays, ...]:
        """Compute the layers of these names. For each, it gives a tuple of all that layer's outputs."""
        with self._lock:
            wanted = [self._names.outputs(name) for name in names.as_list(outBlobNames)]
            results = iter(self._compute([tensor for tensors in wanted for tensor in tensors], self._inputs))
        return tuple(tuple(next(results) for _ in tensors) for tensors in wanted)

    def forwardAsync(self, outputName: str = "") -> AsyncArray:
        """Start `forward` on another thread, with the inputs as they are now."""
        with self._lock:
            wanted, values = self._names.outputs(outputName)[:1], dict(self._inputs)
        return AsyncArray(lambda: self._compute(wanted, values)[0])

    def run(self, inputs: Mapping[str, ArrayLike], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        """Compute the outputs of these names, by default the model's own, from a dictionary of inputs by name.

        It neither uses nor changes what `setInput` set, and any number of threads may call it at once. OpenCV has no
        such method.
        """
        with located(self._graph.source):
            values = feeding.named(self._graph, inputs)
            wanted = self._names.results(outputs)
        return dict(zip(wanted, self._compute(list(wanted.values()), values)))

    def export(
        self,
        name: str,
        folder: str | os.PathLike[str] = ".",
        shapes: Sequence[Sequence[int]] = (),
        outputs: Sequence[str] | None = None,
        target: hl.Target | str = "host",
    ) -> None:
        """Write `NAME.h` and `NAME.a` into the folder: the network as a function for C, with its weights inside.

        `shapes` are those of the first inputs. The others keep the shape that `setInput` gave them, or else the
        one that the model declares. `outputs` are as for `run`. OpenCV has no such method.
        """
        with self._lock, located(self._graph.source):
            values = feeding.stand_ins(self._graph, shapes, self._inputs)
            graph, wanted = self._complete_graph(), self._names.results(outputs)
            with checked():
                target = hl.Target(target) if isinstance(target, str) else target
            try:
                Path(folder).mkdir(parents=True, exist_ok=True)
            except OSError as problem:
                raise error(f"the folder {folder} cannot be made: {problem.strerror}") from None
            export(graph, self._options, values, wanted, Path(folder), name, target, self._progress)

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last forward's nanoseconds, in all and for each layer. A layer fused into an earlier one shows 0."""
        with self._lock:
            seconds = self._runner.seconds() if self._runner else {}
        ticks = np.array([round(seconds.get(layer.name, 0.0) * 1e9) for layer in self._graph.layers], np.float64)
        return int(ticks.sum()), ticks

    def _compute(self, wanted: Sequence[str], values: Mapping[str, Array]) -> list[Array]:
        try:
            return self._current_runner().run(wanted, values, self._progress)
        except error as problem:
            feeding.blame(problem, self._graph, values)
            raise

    def _current_runner(self) -> Runner:
        """It needs no lock to run, so `run` does not wait for a `forward` on another thread."""
        if (runner := self._runner) and custom.registered.keys() & self._names.types <= self._classes.keys():
            return runner
        with self._lock:
            self._adopt_registered_classes()
            if self._runner is None:
                hold_as_weights(self._graph)
                self._runner = Runner(self._complete_graph(), self._options)
            return self._runner

    def _adopt_registered_classes(self) -> None:
        """Keep the custom classes for this net's layers, so that it outlives their registration."""
        for type_ in (self._names.types & custom.registered.keys()) - self._classes.keys():
            self._forget_results()
            self._classes[type_] = custom.registered[type_]

    def _complete_graph(self) -> Graph:
        """The graph as it is run, with the layers that were added by hand or are the user's own."""
        self._adopt_registered_classes()
        return custom.substitute(wiring.expand(self._graph), self._classes)

    # Settings

    def setPreferableBackend(self, backendId: int) -> None:
        """`DNN_BACKEND_REFERENCE` interprets; every other backend runs compiled."""
        devices.check_backend(backendId)
        self._set_options(interpret=backendId == devices.DNN_BACKEND_REFERENCE)

    def setPreferableTarget(self, targetId: int) -> None:
        """`DNN_TARGET_OPENCL` and `DNN_TARGET_CUDA` run on a GPU. The FP16 and BF16 targets store floats in 16 bits.

        A target that is absent warns, and means float32 on the CPU.
        """
        self._set_options(**devices.options_for(targetId))

    def enableFusion(self, fusion: bool) -> None:
        """Without fusion no layer is folded into another, so each has its own time in `getPerfProfile`."""
        self._set_options(fusion=bool(fusion))

    def enableWinograd(self, useWinograd: bool) -> None:
        """Without Winograd's algorithm every 3x3 convolution is computed directly, which rounds less."""
        self._set_options(winograd=bool(useWinograd))

    def setHalideScheduler(self, scheduler: str | os.PathLike[str]) -> None:
        """Schedule the layers that this file names by its directives. "" returns to automatic scheduling."""
        file = scheduler_file.read(scheduler) if os.fspath(scheduler) else scheduler_file.SchedulerFile()
        with self._lock:
            check_scheduler_file(file, self._complete_graph())
            self._set_options(scheduler=file)

    def setProgressCallback(self, callback: Callable[[int, int], None] | None) -> None:
        """Have `callback(done, total)` called as each kernel is compiled. OpenCV has no such method."""
        expect(callback is None or callable(callback), f"the callback must be a function or None, not {callback!r}")
        self._progress = callback

    def _set_options(self, **changes: Any) -> None:
        with self._lock:
            options = replace(self._options, **changes)
            if options != self._options:
                self._options, self._runner = options, None

    # Quantising

    def quantize(
        self, calibData: Sequence[ArrayLike], inputsDtype: int, outputsDtype: int, perChannel: bool = True
    ) -> Net:
        """A new Net that computes in 8 bits, within the ranges that this one's tensors have on `calibData`.

        That has a blob for each input, whose batch is the samples. The dtypes are `CV_32F` or `CV_8S`.

        They are the types of the new Net's inputs and outputs. `perChannel` gives each output channel's weights a scale
        of their own.
        """
        with self._lock, located(self._graph.source):
            graph = self._complete_graph()
            for dtype in inputsDtype, outputsDtype:
                expect(dtype in (CV_32F, CV_8S), f"a dtype must be CV_32F ({CV_32F}) or CV_8S ({CV_8S}), not {dtype!r}")
            blobs = [calibData] if isinstance(calibData, np.ndarray) else list(calibData)
            expect(
                len(blobs) == len(graph.inputs) > 0,
                "calibData must have one blob for each input",
            )
            batches = in_batches(graph, feeding.named(graph, {x.name: blob for x, blob in zip(graph.inputs, blobs)}))
            graph = replace(graph, outputs=list(self._names.results(None).values()))
            return Net(quantized(graph, batches, inputsDtype == CV_8S, outputsDtype == CV_8S, bool(perChannel)))

    def getInputDetails(self) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """For a Net from `quantize`, the inputs' scales and zero points. A code means `(code - zero) * scale`."""
        return self._details([given.name for given in self._graph.inputs])

    def getOutputDetails(self) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """For a Net from `quantize`, the outputs' scales and zero points, as `getInputDetails` gives the inputs'."""
        return self._details(self._graph.outputs)

    def _details(self, tensors: Sequence[str]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        if self._graph.grids is None:
            raise error("this net did not come from quantize", self._graph.source)
        scales, zeros = zip(*(self._graph.grids[name] for name in tensors))
        return np.array(scales, np.float32), np.array(zeros, np.int32)

    # Building and changing

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with self._lock, located(self._graph.source):
            self._forget_results()
            yield

    def addLayer(self, name: str, type: str, dtype: int = CV_32F, params: Mapping[str, Any] | None = None) -> int:
        """Add a layer of one of OpenCV's types, or of a registered one, and return its id. Nothing feeds it yet.

        `params` maps the layer's parameters to their values. `dtype` must be OpenCV's `CV_32F`, which is 5.
        """
        expect(dtype == CV_32F, f"a layer's dtype must be CV_32F ({CV_32F}), not {dtype!r}")
        with self._editing():
            wiring.add(self._names, name, type, params or {})
            self._adopt_registered_classes()
            return self._names.ids[name]

    def addLayerToPrev(self, name: str, type: str, dtype: int = CV_32F, params: Mapping[str, Any] | None = None) -> int:
        """`addLayer`, fed by the last layer or, in an empty net, by the input."""
        with self._lock:
            previous = self._names.layer(len(self._graph.layers)).name
            number = self.addLayer(name, type, dtype, params)
            self.connect(previous, name)
        return number

    def connect(self, outPin: str, inpPin: str) -> None:
        """Feed an output to an input. Each is "layer" or "layer.port"; the first may also be the name of an input."""
        with self._editing():
            wiring.connect(self._names, outPin, inpPin)

    def setInputsNames(self, inputBlobNames: Sequence[str]) -> None:
        """Name the inputs in order, adding any that the net lacks."""
        with self._editing():
            renamed = wiring.name_inputs(self._names, names.as_list(inputBlobNames))
            self._inputs = {renamed.get(name, name): array for name, array in self._inputs.items()}

    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """Declare an input's shape, for the methods that measure a net. `setInput` still takes any."""
        with self._lock, located(self._graph.source):
            feeding.find_input(self._graph, inputName).shape = costs.checked_shape(shape, inputName)

    def getParam(self, layer: int | str = 0, numParam: int = 0, *, layerName: str | None = None) -> Array:
        """A copy of blob number `numParam` of the layer with this id or name. A layer's blobs are its weights."""
        owner = self._names.layer(layerName or layer)
        return self._graph.constants[wiring.blob_name(self._graph, owner, numParam)].copy()

    def setParam(
        self, layer: int | str = 0, numParam: int = 0, blob: ArrayLike = (), *, layerName: str | None = None
    ) -> None:
        """Replace blob number `numParam` of the layer with this id or name, before or after the first forward.

        `blob` must have the old one's shape, apart from axes of size 1.
        """
        with self._editing():
            wiring.set_blob(self._graph, self._names.layer(layerName or layer), numParam, blob)

    # Looking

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

    # Measuring. Each takes one input shape or a list, by position or as netInputShape or netInputShapes.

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
