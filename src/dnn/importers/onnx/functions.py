"""Replaces calls of functions by their bodies: the model's own, and the operators that ONNX defines by others."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto

from dnn import limits
from dnn.errors import error
from dnn.layers import OPERATORS

_LARGEST_SHAPE_TENSOR = 64  # Type inference may read the contents of tensors this small.

# What the onnx package's C++ exceptions become.
_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError, IndexError)


def opsets_of(model: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in model.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = _domain(node.domain)
    return _schema(node.op_type, opsets.get(domain, 0), domain)


@functools.lru_cache(maxsize=1024)  # The onnx package copies the whole schema for each request.
def _schema(op: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    known = 0 < version < 2**31 and onnx.defs.has(op, version, domain)
    return onnx.defs.get_schema(op, version, domain) if known else None


def subgraphs(node: NodeProto) -> list[GraphProto]:
    # Here and wherever each node is visited, a repeated field is sliced: that is three times as fast as iterating it.
    return [attribute.g for attribute in node.attribute[:] if attribute.type == AttributeProto.GRAPH]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and those inside it, innermost first."""
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)
    yield graph


def expand_functions(model: ModelProto) -> None:
    """Expand in place, one level of calls in each round."""
    serials = itertools.count()
    for depth in itertools.count():
        limits.check_nesting(depth, "a function")
        if not _Round(model, serials).expand():
            return


class _Round:
    def __init__(self, model: ModelProto, serials: Iterator[int]) -> None:
        self.model = model
        self.serials = serials
        self.opsets = opsets_of(model)
        self.local = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._types: dict[str, TypeProto] | None = None

    def expand(self) -> bool:
        """Whether there was anything to expand."""
        count, changed = 0, False
        for graph in list(all_graphs(self.model.graph)):
            bodies = {}
            for position, node in enumerate(graph.node):
                if (function := self._function(node)) is not None:
                    bodies[position] = self._instantiate(function, node)
                count += len(bodies.get(position, [node]))
                limits.check_node_count(count)
            for position, body in reversed(bodies.items()):
                del graph.node[position]
                for offset, node in enumerate(body):
                    graph.node.insert(position + offset, node)
            changed |= bool(bodies)
        return changed

    def _function(self, node: NodeProto) -> FunctionProto | None:
        domain = _domain(node.domain)
        if (local := self.local.get((domain, node.op_type, node.overload))) is not None:
            return local
        if (not domain and node.op_type in OPERATORS) or (schema := schema_of(node, self.opsets)) is None:
            return None
        if not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
            return None
        if any(attribute.name not in schema.attributes for attribute in node.attribute):
            return None  # A body would ignore the attribute; the importer refuses it.
        fixed = [v for v in schema.function_opset_versions if v <= self.opsets[domain]]  # type: ignore[attr-defined]
        typed = [v for v in schema.context_dependent_function_opset_versions if v <= self.opsets[domain]]  # type: ignore[attr-defined]
        if typed:
            types = [self._type(name).SerializeToString() for name in node.input]
            try:
                body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                    max(typed), node.SerializeToString(), types
                )
            except _REFUSALS as problem:
                raise error(f"cannot expand {node.op_type}: {problem}", layer=node.name) from problem
        else:
            body = fixed and schema.get_function_with_opset_version(max(fixed))  # type: ignore[attr-defined]
        if not body:
            return None
        function = FunctionProto.FromString(body)
        function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.type)
        return function

    def _type(self, name: str) -> TypeProto:
        if self._types is None:
            self._types = _infer_types(self.model)
        return self._types.get(name, TypeProto())

    def _instantiate(self, function: FunctionProto, call: NodeProto) -> list[NodeProto]:
        for domain, version in opsets_of(function).items():
            if domain not in opsets_of(self.model):
                self.model.opset_import.add(domain=domain, version=version)
        prefix = f"{call.name or call.op_type}#{next(self.serials)}/"
        names = {"": "", **dict(zip(function.input, itertools.chain(call.input, itertools.repeat(""))))}
        names.update((formal, actual) for formal, actual in zip(function.output, call.output) if actual)
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
        body = GraphProto(node=function.node)
        bind(body, lambda name: names.get(name, prefix + name), attributes)
        for position, node in enumerate(body.node):
            node.name = f"{prefix}{node.op_type}_{position}"
        return list(body.node)


def bind(body: GraphProto, rename: Callable[[str], str], attributes: Mapping[str, AttributeProto]) -> None:
    """Rename the body's tensors, and give its references to the function's attributes their values."""
    for graph in list(all_graphs(body)):
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = rename(value.name)
        for tensor in graph.initializer:
            tensor.name = rename(tensor.name)
        for node in graph.node:
            node.input[:] = [rename(name) for name in node.input]
            node.output[:] = [rename(name) for name in node.output]
            for position, attribute in reversed(list(enumerate(node.attribute))):
                name, reference = attribute.name, attribute.ref_attr_name
                if reference in attributes:
                    attribute.CopyFrom(attributes[reference])
                    attribute.name = name
                elif reference:
                    del node.attribute[position]


def _infer_types(model: ModelProto) -> dict[str, TypeProto]:
    """Each tensor's type, inferred on a copy of the model that leaves out the weights."""
    graph = model.graph
    declared = [onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= _LARGEST_SHAPE_TENSOR]
    inputs = {value.name: value for value in (*graph.input, *declared)}.values()
    skeleton = ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=GraphProto(node=graph.node, input=inputs, output=graph.output, initializer=small),
    )
    try:
        inferred = onnx.shape_inference.infer_shapes(skeleton)
    except _REFUSALS as problem:
        raise error(f"cannot infer the model's types: {problem}") from problem
    return {v.name: v.type for g in all_graphs(inferred.graph) for v in (*g.input, *g.output, *g.value_info)}
