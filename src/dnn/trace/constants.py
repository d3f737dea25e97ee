"""The tensors whose contents a trace knows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping

import numpy as np

from dnn.graph import Array
from dnn.weights import Weights


class Constants(MutableMapping[str, Array]):
    """A dictionary of arrays. It holds each as `Weights`, which lets the original go once a kernel has packed it."""

    def __init__(self, *sources: Mapping[str, Array | Weights]) -> None:
        self.weights: dict[str, Weights] = {}
        for source in sources:
            if isinstance(source, Constants):
                self.weights |= source.weights
            else:
                self.weights |= {name: Weights.of(each) for name, each in source.items()}

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.weights[name])

    def __setitem__(self, name: str, array: Array) -> None:
        self.weights[name] = Weights(np.asarray(array))

    def __delitem__(self, name: str) -> None:
        del self.weights[name]

    def __contains__(self, name: object) -> bool:
        return name in self.weights

    def __iter__(self) -> Iterator[str]:
        return iter(self.weights)

    def __len__(self) -> int:
        return len(self.weights)
