"""`Net`, with the methods that run it, choose its settings and quantise it.

It inherits the rest of OpenCV's methods from editing.py, inspecting.py and measuring.py.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

import halidepy as hl
from dnn import scheduler_file
from dnn.backends.compiled.export import export
from dnn.backends.runner import Runner
from dnn.blob import CV_8S, CV_32F
from dnn.errors import error, expect, located
from dnn.graph import Array, Graph
from dnn.importers.files import Source
from dnn.layers import check_supported
from dnn.net import custom, devices, names
from dnn.net import inputs as feeding
from dnn.net.costs import Arrays
from dnn.net.editing import Editing
from dnn.net.formats import read_model_optimizer
from dnn.net.inspecting import Inspecting
from dnn.net.layer import Layer  # noqa: F401 (released pickles look for it here)
from dnn.net.pending import AsyncArray
from dnn.quantizer.calibration import in_batches
from dnn.quantizer.qdq import quantized
from dnn.scheduler_file.check import check as check_scheduler_file
from dnn.trace import checked
from dnn.weights import hold_as_weights


class Net(Editing, Inspecting):
    """A network: read one with `readNet`, or start from `Net()` and add layers. It may be shared between threads."""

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
