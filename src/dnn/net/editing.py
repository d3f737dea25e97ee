"""The methods of `Net` that build its graph, or change its weights. wiring.py does their work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from dnn.blob import CV_32F
from dnn.errors import expect, located
from dnn.graph import Array
from dnn.net import costs, names, wiring
from dnn.net import inputs as feeding
from dnn.net.state import NetState


class Editing(NetState):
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
