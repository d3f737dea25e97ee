"""What a Net holds: its graph, its inputs, its settings, and what has been worked out from them."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from dnn.backends.runner import Options, Runner
from dnn.errors import expect, located
from dnn.graph import Array, Graph
from dnn.layers import TensorType
from dnn.net import custom, names, wiring
from dnn.net.costs import LayerCost
from dnn.recycling import Recycler


class NetState:
    """The base of each part of `Net`. The lock guards all that is here."""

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

    def __copy__(self) -> Self:
        """A shallow copy would share the inputs and the graph, but not the lock that guards them."""
        with self._lock:
            return copy.deepcopy(self)

    def _adopt_registered_classes(self) -> None:
        """Keep the custom classes for this net's layers, so that it outlives their registration."""
        for type_ in (self._names.types & custom.registered.keys()) - self._classes.keys():
            self._forget_results()
            self._classes[type_] = custom.registered[type_]

    def _complete_graph(self) -> Graph:
        """The graph as it is run, with the layers that were added by hand or are the user's own."""
        self._adopt_registered_classes()
        return custom.substitute(wiring.expand(self._graph), self._classes)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """The graph may be changed only inside this."""
        with self._lock, located(self._graph.source):
            self._forget_results()
            yield
