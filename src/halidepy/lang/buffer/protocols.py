"""A Buffer as other libraries see it: with its axes in NumPy's order, and its mins left behind."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from halidepy.lang.buffer import pictures
from halidepy.lang.buffer.device import OnDevice

if TYPE_CHECKING:
    import PIL.Image


class ArrayProtocols(OnDevice):
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._current().T, dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return self._current().T.data

    def __dlpack__(self, **options: Any) -> Any:
        array = self._current().T
        if any(stride < 0 for stride in array.strides):  # PyTorch would end the process
            if options.get("copy") is False:
                raise BufferError("This Buffer runs backwards in memory, so it can be exported only as a copy.")
            array = array.copy()
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._image.array.__dlpack_device__()

    def to_pillow(self) -> PIL.Image.Image:
        """An image with the same values, from a grey, planar or interleaved Buffer of a type that Pillow has."""
        return pictures.to_pillow(np.asarray(self))

    def _repr_png_(self) -> bytes | None:
        """What Jupyter shows. For a Buffer that is no image it is None, and Jupyter shows the text instead."""
        return pictures.preview(np.asarray(self)) if self.defined() else None
