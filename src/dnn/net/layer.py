"""`Layer`: a user's handle on one of the layers in a Net's graph."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from dnn.net import devices, names, wiring
from dnn.net.costs import Arrays
from dnn.net.state import NetState


class Layer:
    """One layer of a Net, as `getLayer` gives it. Assigning to `blobs` changes the Net."""

    def __init__(self, net: NetState, key: int | str) -> None:
        self._net = net
        self._layer = net._names.layer(key)
        self.name = self._layer.name
        """The name by which `forward` and `getLayer` know it."""
        self.type = "" if self.name == names.INPUT_LAYER else self._layer.type
        """What kind of layer it is, such as "Convolution". Layer 0, which stands for the inputs, has ""."""

    @property
    def preferableTarget(self) -> int:
        """The `DNN_TARGET_` constant that the Net runs on. That is the CPU if it was asked for one that is absent."""
        return devices.target_of(self._net._options)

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
