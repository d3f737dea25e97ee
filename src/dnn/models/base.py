"""What all Models share: the way from a picture to a net's outputs."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dnn.blob import DNN_PMODE_CROP_CENTER, DNN_PMODE_NULL, Image2BlobParams, Scalar, Size, blobFromImageWithParams
from dnn.errors import expect
from dnn.graph import Array, Input
from dnn.net.names import as_list
from dnn.net.net import Net
from dnn.net.reading import readNet

Path = str | os.PathLike[str]

IMAGE_INFO = "im_info"
"""Faster R-CNN's and R-FCN's second input: the blob's height and width, and a scale for the least size of a box."""
_IMAGE_SCALE = 1.6
"""OpenCV passes this whatever the picture's size."""


def callers_inputs(net: Net) -> list[Input]:
    """The inputs that a Model does not fill in by itself. The first takes the picture."""
    return [given for given in net.getInputs() if given.name != IMAGE_INFO]


def takes_image_info(net: Net) -> bool:
    return any(given.name == IMAGE_INFO for given in net.getInputs())


class Model:
    """A Net that takes pictures: it makes the blob, as `blobFromImage` does, and runs the network.

    It is made from a Net, or from the files that `readNet` takes. The input's size starts as the declared one.

    Threads may share a Model, and Models may share a Net: each call gets the answer for its own picture.
    """

    _picture_input = ""
    """The command names the input that takes the picture, where it has set the first from a file."""

    def __init__(self, model: Net | Path = "", config: Path = "", *, network: Net | None = None) -> None:
        self._net = network or (model if isinstance(model, Net) else readNet(model, config))
        self._output_names = list(self._net.getUnconnectedOutLayersNames())
        self._param = Image2BlobParams()
        for given in callers_inputs(self._net)[:1]:
            match given.shape:
                case (_, _, int(height), int(width)):
                    self._param.size = (width, height)

    def setInputParams(
        self, scale: float = 1.0, size: Size = None, mean: Scalar = None, swapRB: bool = False, crop: bool = False
    ) -> None:
        """Set all that `blobFromImage` takes. Without a size, the one already set stays."""
        self.setInputScale(scale).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop)
        if size is not None:
            self.setInputSize(size)

    def setInputSize(self, size: Size | int = None, height: int | None = None, *, width: int | None = None) -> Self:
        """Takes `(width, height)`, or the two as separate arguments."""
        pair: Any = size if height is None else (size if width is None else width, height)
        self._param.size = Image2BlobParams(size=pair).size
        return self

    def setInputMean(self, mean: Scalar) -> Self:
        """What is subtracted from each channel before scaling."""
        self._param.mean = mean
        return self

    def setInputScale(self, scale: Scalar) -> Self:
        """One factor for all channels, or one for each."""
        factors = np.ravel(np.asarray(scale, float))
        self._param.scalefactor = factors if factors[1:].any() else factors[:1].repeat(4)
        return self

    def setInputCrop(self, crop: bool) -> Self:
        """Whether to crop a picture's centre, instead of stretching it."""
        self._param.paddingmode = DNN_PMODE_CROP_CENTER if crop else DNN_PMODE_NULL
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        """Whether to exchange the first and the third channel."""
        self._param.swapRB = swapRB
        return self

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        """The outputs to compute, in place of the net's own."""
        self._output_names = as_list(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        """As `Net.setPreferableBackend`."""
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        """As `Net.setPreferableTarget`."""
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        """As `Net.enableWinograd`."""
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: ArrayLike, outs: object = None) -> tuple[Array, ...]:
        """The net's outputs for a picture."""
        expect(np.any(self._param.size), "the model declares no input size: call setInputSize")
        blob = blobFromImageWithParams(frame, self._param)
        with self._net._lock:  # No other thread may set its own picture between these calls.
            first = next((given.name for given in callers_inputs(self._net)), "")
            self._net.setInput(blob, self._picture_input or first)
            if takes_image_info(self._net):
                self._net.setInput(np.array([[*blob.shape[2:], _IMAGE_SCALE]], np.float32), IMAGE_INFO)
            return self._net.forward(self._output_names)

    def _only_output(self, frame: ArrayLike) -> Array:
        outputs = self.predict(frame)
        expect(len(outputs) == 1, f"the net has {len(outputs)} outputs: choose one with setOutputNames")
        return outputs[0]
