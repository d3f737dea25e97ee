"""The graphs that `viz` returns. Importing graphviz takes a while, so this is not imported until one is drawn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import graphviz

from halidepy.drawing.labels import FONT, GREY, INK

INSTALL_GRAPHVIZ = (
    "Graphviz's dot program is needed to draw graphs. "
    "Install it with 'apt install graphviz', 'brew install graphviz' or 'winget install graphviz'."
)


class Digraph(graphviz.Digraph):  # type: ignore[misc]
    """A `graphviz.Digraph` that says how to install `dot` when it is missing."""

    def render(self, *args: Any, **kwargs: Any) -> Any:
        with _advice_on_dot():
            return super().render(*args, **kwargs)

    def pipe(self, *args: Any, **kwargs: Any) -> Any:
        with _advice_on_dot():
            return super().pipe(*args, **kwargs)


@contextmanager
def _advice_on_dot() -> Iterator[None]:
    try:
        yield
    except graphviz.ExecutableNotFound as error:
        error.args = (INSTALL_GRAPHVIZ,)
        raise


def new_graph(name: str, **attributes: str) -> Digraph:
    """Its nodes are to be named by number, so that a user's names appear only in labels."""
    font = {"fontname": FONT, "fontsize": "12", "fontcolor": INK}
    return Digraph(
        name,
        graph_attr={"bgcolor": "white", "pad": "0.15", **font, **attributes},
        node_attr={"shape": "plain", "tooltip": " ", **font},
        edge_attr={"color": GREY, "arrowsize": "0.7", "tooltip": " ", **font},
    )
