"""A Buffer's elements, without the gaps that lay between them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from halidepy.ir.function import Image
from halidepy.ir.types import BOOL, I32, Type
from halidepy.lang.buffer import arrays
from halidepy.lang.storing.limits import require
from halidepy.runtime.gpu import device_buffers


@dataclass(frozen=True)
class PackedImage:
    mins: tuple[int, ...]
    extents: tuple[int, ...]
    order: tuple[int, ...]
    """The dimensions as they lie in memory, innermost first. A constraint on a stride may depend on it."""
    elements: memoryview


def pack(image: Image) -> PackedImage:
    array, strides = image.array, image.strides
    device_buffers.copy_to_host(array, False)
    order = tuple(sorted(range(array.ndim), key=lambda dimension: abs(strides[dimension])))
    elements = array.transpose(order[::-1]).tobytes()
    return PackedImage(tuple(map(int, image.mins)), array.shape, order, memoryview(elements))


def unpack(packed: PackedImage, type_: Type, dimensions: int) -> Image:
    mins, extents, order = packed.mins, packed.extents, packed.order
    require(len(mins) == len(extents) == dimensions, "a Buffer has the wrong number of dimensions")
    require(sorted(order) == list(range(dimensions)), "a Buffer's order is not one of its dimensions")
    for low, extent in zip(mins, extents):
        require(0 <= extent <= I32.highest and I32.holds(low, low + max(extent - 1, 0)), "a Buffer lies beyond i32")
    require(math.prod(extents) * type_.bytes == len(packed.elements), "a Buffer's shape does not match its elements")
    # An empty Buffer has no elements to keep its other extents in check.
    require(math.prod(filter(None, extents)) < 2**56, "an empty Buffer is too large")
    # Bounds inference trusts a bool to be 0 or 1, even as an index.
    is_sound = type_ is not BOOL or np.frombuffer(packed.elements, np.uint8).max(initial=0) <= 1
    require(is_sound, "a Buffer of bools holds other values than 0 and 1")
    array = arrays.allocate(type_, extents, order, is_zeroed=False)
    in_order = array.transpose(order[::-1])
    in_order[...] = np.frombuffer(packed.elements, type_.dtype).reshape(in_order.shape)
    return Image(array, mins)
