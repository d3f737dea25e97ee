"""The table of operators, and the two ways to add one.

An operator is one function. Its positional parameters are the node's inputs (`= None` where optional), and its
keyword-only parameters are the node's attributes, so an attribute that it does not name is refused. A parameter
called `outputs` receives the number of outputs that the node has.

    @operator("LeakyRelu", Kind.ELEMENTWISE)
    def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
        return compute(x.shape, x.dtype, lambda i: hl.select(x[i] < 0, x[i] * alpha, x[i]), cost=1)

That states the output's shape and type, the algorithm and the FLOPs at once, and no schedule. It reads `x.ints()`
if an input's contents decide a shape, and raises `dnn.error` for what it cannot do.

An operator whose output size depends on data, or that sorts or branches, is host code over NumPy arrays:

    @host_operator("NonZero")
    def non_zero(x: Array) -> Array:
        return np.array(np.nonzero(x), np.int64)
"""

import enum
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from dnn.errors import error
from dnn.graph import Array, Graph, Node

Function = TypeVar("Function", bound=Callable[..., Any])


class Kind(enum.Enum):
    """What a backend may assume about an operator."""

    ELEMENTWISE = enum.auto()  # One output; each element reads the (broadcast) elements at its own position.
    RESHAPE = enum.auto()  # The first output is the first input's elements, in the same row-major order.
    MOVEMENT = enum.auto()  # Elements are copied or filled in, with no arithmetic: Transpose, Slice, Concat, Pad.
    GENERAL = enum.auto()
    HOST = enum.auto()


@dataclass(frozen=True)
class Operator:
    """`function` maps Tensors to Tensors or, for host code, arrays to arrays.

    Host code whose output shapes do not depend on data also has `shapes`, which takes Tensors in place of the
    arrays, with the same attributes, and returns `Tensor(shape, dtype)`s. Tracing can then continue past it.
    `needs_numbers` says that `shapes` cannot take Sizes.
    A function that passes its `**attributes` on to another accepts those of `attributes_of`.
    """

    name: str
    kind: Kind
    function: Callable[..., Any]
    shapes: Callable[..., Any] | None = None
    attributes_of: Callable[..., Any] | None = None
    needs_numbers: bool = False

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        own = list(inspect.signature(self.function).parameters.values())
        if self.attributes_of is None:
            return own
        passed_on = inspect.signature(self.attributes_of).parameters.values()
        return [*(p for p in own if p.kind is not p.VAR_KEYWORD), *(p for p in passed_on if p.kind is p.KEYWORD_ONLY)]

    @cached_property
    def _attributes(self) -> dict[str, bool]:
        """Each attribute's name, and whether it is required."""
        return {p.name: p.default is p.empty for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    def objections(self, node: Node) -> Iterator[str]:
        """Why the node does not fit this operator's signature."""
        if not any(p.kind is p.VAR_KEYWORD for p in self._parameters):
            for name in node.attributes:
                if name not in self._attributes or name == "outputs":
                    yield f"{self.name} with the attribute '{name}'"
        for name, required in self._attributes.items():
            if required and name not in node.attributes and name != "outputs":
                yield f"{self.name} without the attribute '{name}'"
        named = [p for p in self._parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        for position, parameter in enumerate(named):
            if parameter.default is parameter.empty and not any(node.inputs[position : position + 1]):
                yield f"{self.name} without its input '{parameter.name}'"
        if any(node.inputs[len(named) :]) and not any(p.kind is p.VAR_POSITIONAL for p in self._parameters):
            yield f"{self.name} with {len(node.inputs)} inputs"

    def call(self, function: Callable[..., Any], node: Node, inputs: Sequence[Any]) -> list[Any]:
        """Apply `function` or `shapes` to the node's inputs and attributes. Gives one result for each output."""
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        count = {"outputs": len(node.outputs)} if "outputs" in self._attributes else {}
        result = function(*inputs, **node.attributes, **count)
        results = list(result) if isinstance(result, list | tuple) else [result]
        if any(node.outputs[len(results) :]):
            raise error(f"{self.name} gives {len(results)} outputs here, not {len(node.outputs)}")
        return results[: len(node.outputs)]


@dataclass(frozen=True)
class Body:
    """A Graph attribute as host code receives it. `run` takes the graph's inputs in order and gives its outputs.

    `compile_ahead` is for a body that is not run this time: a backend compiles it now, so that no later call has to.
    """

    graph: Graph
    run: Callable[[Sequence[Array]], list[Array]]
    compile_ahead: Callable[[Sequence[Array]], None] = lambda _: None
    is_dry_run: bool = False
    """If so, the results are thrown away, and a loop need go round only once."""


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, kind: Kind = Kind.GENERAL, attributes_of: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Register a function from Tensors to a Tensor, or to a sequence of them."""
    return _registering(name, kind, attributes_of=attributes_of)


def host_operator(
    name: str, shapes: Callable[..., Any] | None = None, needs_numbers: bool = False
) -> Callable[[Function], Function]:
    """Register a function from arrays to an array, or to a sequence of them. It must not write to its inputs."""
    return _registering(name, Kind.HOST, shapes=shapes, needs_numbers=needs_numbers)


def _registering(name: str, kind: Kind, **options: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(name, kind, function, **options)
        return function

    return register


def operator_of(node: Node) -> Operator:
    """The operator that the node applies. Refuses a node that it does not fit."""
    for objection in _objections(node):
        raise error(f"unsupported operator: {objection}")
    return OPERATORS[node.op]


def check_supported(graph: Graph, also: Iterable[tuple[str, str]] = ()) -> None:
    """Refuse the graph with all that it needs and we lack. `also` adds an importer's own (what, layer name) pairs."""
    missing: dict[str, list[str]] = {}
    for what, layer in [*also, *_unsupported(graph)]:
        missing.setdefault(what, []).append(layer)
    if missing:
        entries = [
            f"{what} (layer '{layers[0]}'{f' and {len(layers) - 1} more' if layers[1:] else ''})"
            for what, layers in missing.items()
        ]
        raise error(f"unsupported operators: {', '.join(entries)}", graph.source)


def _unsupported(graph: Graph) -> Iterator[tuple[str, str]]:
    for layer, node in graph.nodes():
        yield from ((objection, layer.name) for objection in _objections(node))
        for body in node.attributes.values():
            if isinstance(body, Graph):
                yield from _unsupported(body)


def _objections(node: Node) -> Iterable[str]:
    return OPERATORS[node.op].objections(node) if node.op in OPERATORS else [node.op]
