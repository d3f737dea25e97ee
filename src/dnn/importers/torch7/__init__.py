"""Torch7: a saved tree of nn modules. Containers decide the wiring, and the leaves become OpenCV's layers.

What flows between modules is a tensor's name or, for a Lua table of them, a list. Layers are named as in OpenCV, by
a running number and their type: l1_Convolution, l2_ReLU.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dnn import limits
from dnn.errors import expect, located
from dnn.graph import Array, Graph, GraphBuilder
from dnn.importers.files import Source, name_of, read_bytes
from dnn.importers.opencv_layers import add_layer, is_known
from dnn.importers.params import Unsupported
from dnn.importers.torch7.file import TorchObject, load
from dnn.importers.torch7.modules import TRANSLATIONS, Module, Translation

Flow: TypeAlias = "str | list[Flow]"

_SEQUENCES = ("Sequential", "SpatialLPPooling", "Inception", "Serial")
_TABLE_ARITHMETIC = {"CAddTable": "sum", "CMulTable": "prod", "CMaxTable": "max", "CMinTable": "min"}


def read(model: Source, config: None = None, binary: bool = True, evaluate: bool = True) -> Graph:
    """The network in a .t7 or .net file. Unless `evaluate`, a training batch norm uses each image's statistics."""
    with located(name_of(model)):
        network = _network_in(load(read_bytes(model), binary))
        importer = _Importer(GraphBuilder(name_of(model)), evaluate, _unpooled(network))
        importer.apply(network, importer.builder.input("input"), depth=0)
        expect(importer.builder.graph.layers, "the network has no layers")
        return importer.builder.finish()


def read_blob(source: Source, binary: bool = True) -> Array:
    """The one tensor in a file, as float32."""
    with located(name_of(source)):
        value = load(read_bytes(source), binary)
        tensors = [
            item for item in (value.values() if isinstance(value, dict) else [value]) if isinstance(item, np.ndarray)
        ]
        expect(len(tensors) == 1, f"the file must hold one tensor, but holds {len(tensors)}")
    return _as_matrix(tensors[0])


def _as_matrix(tensor: Array) -> Array:
    """OpenCV's matrices have at least two axes."""
    with np.errstate(all="ignore"):
        return np.array(tensor[:, None] if tensor.ndim == 1 else tensor, np.float32, order="C")


def _network_in(value: Any) -> TorchObject:
    """The file's module. A training checkpoint keeps it in a table, beside options and histories."""
    values = [value] if not isinstance(value, dict) else [value["model"]] if "model" in value else value.values()
    networks = [item for item in values if isinstance(item, TorchObject)]
    expect(len(networks) == 1, f"the file must hold one network, but holds {len(networks)}")
    return networks[0]


def _children(module: Module) -> list[TorchObject]:
    table = module.instance.fields.get("modules")
    children = [table.get(position + 1) for position in range(len(table))] if isinstance(table, dict) else [None]
    modules = [child for child in children if isinstance(child, TorchObject)]
    expect(len(modules) == len(children), f"the {module.kind} has no list of modules")
    return modules


def _tensors(flow: Flow, module: Module) -> list[str]:
    tensors = [item for item in flow if isinstance(item, str)] if isinstance(flow, list) else []
    expect(tensors and len(tensors) == len(flow), f"the {module.kind} needs a table of tensors")
    return tensors


def _links(instance: TorchObject) -> set[int]:
    """What ties an unpooling to its pooling: it refers to that module, or shares its tensor of indices."""
    ends = [instance.fields.get("pooling", instance), instance.fields.get("indices")]
    return {id(end) for end in ends if end is not None}


def _unpooled(network: TorchObject) -> set[int]:
    """The links of all unpoolings. Only their poolings need to give indices, which is slower."""
    seen, waiting = {network}, [network]
    while waiting:
        table = waiting.pop().fields.get("modules")
        found = (
            {child for child in table.values() if isinstance(child, TorchObject)} if isinstance(table, dict) else set()
        )
        waiting += found - seen
        seen |= found
    return {link for instance in seen if instance.class_name.endswith("MaxUnpooling") for link in _links(instance)}


def _as_custom(module: Module) -> Translation:
    """A module that we do not know, with its scalars and tensors, for a custom layer of its class's name."""
    fields = {name: value for name, value in module.instance.fields.items() if isinstance(name, str)}
    params = {name: value for name, value in fields.items() if isinstance(value, float | bool | str)}
    type = module.instance.class_name if is_known(module.kind) else module.kind  # Ours may mean something else.
    return Translation(type, params, tuple(module.tensors(*sorted(fields))))


class _Importer:
    def __init__(self, builder: GraphBuilder, evaluate: bool, unpooled: set[int]) -> None:
        self.builder = builder
        self._evaluate = evaluate
        self._unpooled = unpooled
        self._number = 0  # In the last layer's name.
        self._visits = 0
        self._converted: dict[int, tuple[Array, Array]] = {}  # Shared weights are copied once, and keep their id.
        self._poolings: dict[int, tuple[list[str], dict[str, Any]]] = {}  # By link.

    def apply(self, instance: TorchObject, flow: Flow, depth: int) -> Flow:
        """Add the module's layers, and return its result."""
        self._visits += 1  # A small file can use a module a great many times, or inside itself.
        limits.check_node_count(self._visits)
        limits.check_nesting(depth, "a container, perhaps in a cycle,")
        module = Module(instance)
        kind = module.kind

        def branches(inputs: Sequence[Flow] | None = None) -> list[Flow]:
            children = _children(module)
            inputs = [flow] * len(children) if inputs is None else inputs
            expect(len(inputs) == len(children), f"the {kind} has {len(children)} modules for {len(inputs)} inputs")
            return [self.apply(child, each, depth + 1) for child, each in zip(children, inputs)]

        if kind in _SEQUENCES:
            for child in _children(module):
                flow = self.apply(child, flow, depth + 1)
            return flow
        if kind == "ConcatTable":
            self._number += 1  # OpenCV once had a Split layer here and in Concat, and still counts it.
            return branches()
        if kind == "ParallelTable":
            expect(isinstance(flow, list), "the ParallelTable needs a table")
            return branches(flow)
        if kind in ("Concat", "DepthConcat"):
            parts = branches()
            self._number += kind == "Concat"
            return self._join(module, parts, module.count("dimension") - 1, padding=kind == "DepthConcat")
        if kind == "Parallel":
            axis, count = module.count("inputDimension") - 1, len(_children(module))
            slices = self._add(Translation("Slice", {"axis": axis}), _tensors([flow], module), "torchSplit", count)
            slices = self._add(Translation("Reshape", {"axis": axis, "num_axes": 1}), slices, "torchReshape", count)
            return self._join(module, branches(slices), module.count("outputDimension") - 1)
        if kind == "JoinTable":  # With nInputDims, a batch axis may come in front, so count from the end.
            return self._join(module, flow, module.count("dimension") - 1 - module.integer("nInputDims", 0))
        if kind == "SelectTable":
            index = module.integer("index")
            expect(isinstance(flow, list) and 0 < abs(index) <= len(flow), f"the SelectTable finds no item {index}")
            return flow[index - (index > 0)]
        if kind in _TABLE_ARITHMETIC:
            arithmetic = Translation("Eltwise", {"operation": _TABLE_ARITHMETIC[kind]})
            return self._add(arithmetic, _tensors(flow, module), f"torch{kind}")[0]
        if kind == "Identity" and isinstance(flow, list):
            return flow
        with located(layer=f"l{self._number + 1}_{kind}"):
            return self._leaf(module, [flow] if isinstance(flow, str) else _tensors(flow, module))

    def _leaf(self, module: Module, inputs: list[str]) -> str:
        if module.kind == "SpatialMaxUnpooling":
            return self._unpool(module, inputs)
        try:
            layer = TRANSLATIONS.get(module.kind, _as_custom)(module)
        except Unsupported as what:
            layer = Translation(f"{module.kind} with {what}", {})
        if layer.type == "BatchNorm" and (
            module.kind == "InstanceNormalization" or (module.flag("train") and not self._evaluate)
        ):
            inputs = self._add(Translation("MVN", {}), inputs)
            layer.params["use_global_stats"] = False
        if module.kind != "SpatialMaxPooling" or not (links := _links(module.instance) & self._unpooled):
            return self._add(layer, inputs)[0]
        largest, places = self._add(layer, inputs, outputs=2)
        self._poolings |= dict.fromkeys(links, ([places, *inputs], layer.params))
        return largest

    def _unpool(self, module: Module, inputs: list[str]) -> str:
        links = _links(module.instance) & self._poolings.keys()
        expect(links, "its pooling is not among the modules before it")
        places_and_original, window = self._poolings[links.pop()]
        names = {"k": "kernel", "stride": "stride", "pad": "pad"}
        params = {f"pool_{ours}_{axis}": window[f"{theirs}_{axis}"] for ours, theirs in names.items() for axis in "hw"}
        return self._add(Translation("MaxUnpool", params), inputs + places_and_original, "torchMaxUnpooling")[0]

    def _add(self, layer: Translation, inputs: list[str], label: str = "", outputs: int = 1) -> list[str]:
        self._number += 1
        for blob in layer.blobs:
            if id(blob) not in self._converted:
                self._converted[id(blob)] = blob, _as_matrix(blob)
        name, blobs = f"l{self._number}_{label or layer.type}", [self._converted[id(blob)][1] for blob in layer.blobs]
        return add_layer(self.builder, name, layer.type, layer.params, blobs, inputs, outputs)

    def _join(self, module: Module, parts: Flow, axis: int, padding: bool = False) -> str:
        return self._add(
            Translation("Concat", {"axis": axis, "padding": padding}), _tensors(parts, module), "torchMerge"
        )[0]
