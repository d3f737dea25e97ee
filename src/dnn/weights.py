"""A constant that is held only once, however its kernels want it laid out."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dnn.graph import Array, Graph, Shaped


class Weights(Shaped):
    """Stands in for a constant array, and keeps its packed forms, which all sizes and all threads share.

    Packing usually only reorders the elements. The original is then let go, and rebuilt if anyone asks for it, as
    `getParam` and pickling do. Without that, a large model would take twice its size.
    """

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._original: Callable[[], Array] = lambda: array
        self._forms: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    @staticmethod
    def of(constant: Array | Weights) -> Weights:
        return constant if isinstance(constant, Weights) else Weights(constant)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        original = self._forms.get(None)
        if original is None:
            original = self._forms[None] = self._original()
        return np.array(original, dtype, copy=copy)

    def copy(self) -> Array:
        return np.array(self)

    def __reduce__(self) -> Any:
        """It is stored as the plain array."""
        return np.asarray(self).__reduce__()

    def packed(
        self, form: Hashable, pack: Callable[[Array], Array], unpack: Callable[[Array], Array] | None = None
    ) -> Array:
        """`pack` of the array, unless someone still holds this form. `unpack` must undo that exactly."""
        packed = self._forms.get(form)
        if packed is None:
            packed = self._forms[form] = pack(np.asarray(self))
            if unpack:
                self._original = lambda: unpack(packed)
        return packed


def hold_as_weights(graph: Graph, held: dict[int, Weights] | None = None) -> None:
    """Replace the graph's constants by Weights. An array that the bodies of an If share stays shared."""
    held = {} if held is None else held
    constants: dict[str, Any] = graph.constants
    for name, constant in list(constants.items()):
        constants[name] = held.setdefault(id(constant), Weights.of(constant))
    for _, node in graph.nodes():
        for body in node.attributes.values():
            if isinstance(body, Graph):
                hold_as_weights(body, held)
