"""Caffe: a .prototxt that lists the layers, and a .caffemodel with their weights under the same names.

Caffe's layers are OpenCV's, so the work here is in the wiring. A layer reads its `bottom` blobs and writes its `top`
ones, often under the same name; each such write becomes a new tensor.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, GraphBuilder
from dnn.importers.caffe.caffemodel import read_weights
from dnn.importers.files import Source, name_of, read_bytes
from dnn.importers.opencv_layers import add_layer
from dnn.importers.params import Params
from dnn.importers.protos import Fields, parse_fields

# The old `layers` syntax spells a type in capitals with underscores. These do not follow from that alone.
_V1_TYPES = {"ABSVAL": "AbsVal", "RELU": "ReLU", "TANH": "TanH", "SOFTMAX_LOSS": "SoftmaxWithLoss"}
_V1_TYPES |= {name: name for name in ("BNLL", "LRN", "MVN")}
_MIXING_TYPES = ("Convolution", "Deconvolution", "InnerProduct")
_PASSIVE_MESSAGES = ("loss_param", "save_output_param")


def read(model: Source | None, config: Source | None) -> Graph:
    """The network that `config` defines. Layers that `model` has no weights for give shapes, but cannot run."""
    if config is None:
        raise error("a Caffe model needs its .prototxt", None if model is None else name_of(model))
    with located(name_of(config)):
        net = parse_fields(read_bytes(config), "the prototxt")
        # Either file may be at fault when the weights do not fit, so the graph's errors name both.
        importer = _Importer(
            " with ".join(dict.fromkeys(name_of(file) for file in (config, model) if file is not None))
        )
        importer.declare_inputs(_strings(net, "input"), _input_shapes(net))
        layers = [layer for layer in _messages(net, "layer") + _messages(net, "layers") if _is_deployed(layer)]
        expect(layers, "the prototxt has no layers")
        if model is not None:
            importer.load_weights(model, {name for layer in layers for name in _strings(layer, "name")})
        for layer in layers:
            importer.add(layer, old_syntax="layers" in net)
        importer.builder.graph.aliases.update(importer.tensors)
        return importer.builder.finish()


class _Importer:
    def __init__(self, source: str) -> None:
        self.builder = GraphBuilder(source)
        self.tensors: dict[str, str] = {}  # Each blob's latest contents.
        self._weights: dict[str, list[list[Array]]] = {}
        self._weights_file = ""
        self._name_uses: Counter[str] = Counter()

    def declare_inputs(self, names: list[str], shapes: list[list[int]]) -> None:
        shapes = shapes * len(names) if len(shapes) == 1 else shapes
        expect(len(shapes) in (0, len(names)), f"there are {len(names)} inputs but {len(shapes)} input shapes")
        for position, name in enumerate(names):
            expect(name not in self.tensors, f"the input '{name}' is declared twice")
            self.tensors[name] = self.builder.input(name, shapes[position] if shapes else None)

    def load_weights(self, model: Source, names: set[str]) -> None:
        self._weights_file = name_of(model)
        with located(self._weights_file):
            self._weights = read_weights(read_bytes(model))
            if self._weights and names.isdisjoint(self._weights):
                found = ", ".join(list(self._weights)[:3])
                raise error(
                    f"these weights are for another network: the prototxt has none of their layers ({found}...)"
                )

    def add(self, layer: Fields, old_syntax: bool) -> None:
        tops, bottoms = _strings(layer, "top"), _strings(layer, "bottom")
        name = [*_strings(layer, "name"), *tops, "unnamed"][0]
        with located(layer=name):
            expect("layer" not in layer, "it is in Caffe's first syntax; convert it with upgrade_net_proto_text")
            expect(len(_strings(layer, "type")) == 1, "it must have one type")
            type = _strings(layer, "type")[0]
            if old_syntax and type.isupper():
                type = _V1_TYPES.get(type, type.title().replace("_", ""))
            if type == "Input":
                shapes = [shape for message in _messages(layer, "input_param") for shape in _shapes(message, "shape")]
                self.declare_inputs(tops, shapes)
                return
            for bottom in bottoms:
                expect(bottom in self.tensors, f"it reads the blob '{bottom}', which no earlier layer writes")
            for top in tops:
                expect(top in bottoms or top not in self.tensors, f"it writes the blob '{top}', as another layer does")
            params = dict(_flattened(layer))
            blobs = self._weights[name].pop(0) if self._weights.get(name) else []
            self._check_blob_count(type, Params(params), blobs)
            inputs = [self.tensors[bottom] for bottom in bottoms]
            self.tensors.update(zip(tops, self._add(name, type, params, blobs, inputs, tops)))

    def _add(
        self, name: str, type: str, params: dict[str, Any], blobs: list[Array], inputs: list[str], tops: list[str]
    ) -> list[str]:
        """Add the layer under the name and type, and with the defaults, that OpenCV gives it."""
        if type == "Convolution":  # One layer for each bottom, named after its top.
            expect(len(inputs) == len(tops) > 0, f"it has {len(inputs)} bottoms but {len(tops)} tops")
            outputs = [
                add_layer(self.builder, self._unique(top), type, params, blobs, [x])[0] for top, x in zip(tops, inputs)
            ]
            if name not in tops:
                self.builder.graph.aliases[self._unique(name)] = outputs[0]
            return outputs
        name = self._unique(name)
        if type == "Softmax":
            params.setdefault("axis", 1)
        elif type == "ConvolutionDepthwise":
            type, params = "Convolution", {"group": params.get("num_output"), **params}
        elif type == "Axpy":
            expect(len(inputs) == 3, f"it must have 3 bottoms, not {len(inputs)}")
            scaled = add_layer(self.builder, self._unique(f"{name}/scale"), "Scale", {}, [], [inputs[1], inputs[0]])
            type, inputs = "Eltwise", [*scaled, inputs[2]]
        elif type == "BatchNorm" and not Params(params).flag("use_global_stats", True):
            settings = {"eps": params.get("eps", 1e-5), "across_images": True}
            inputs = add_layer(self.builder, self._unique(f"{name}/mvn"), "MVN", settings, [], inputs)
        return add_layer(self.builder, name, type, params, blobs, inputs, len(tops))

    def _unique(self, name: str) -> str:
        while uses := self._name_uses[name]:
            self._name_uses[name] += 1
            name = f"{name}_{uses}"
        self._name_uses[name] += 1
        return name

    def _check_blob_count(self, type: str, params: Params, blobs: list[Array]) -> None:
        """Catch the usual mix-up: weights from before batch norm was merged, with a definition from after, or so."""
        if blobs and type in _MIXING_TYPES and len(blobs) != (wanted := 1 + params.flag("bias_term", True)):
            cause = f"the weights do not fit the definition: bias_term calls for {wanted} blobs, not {len(blobs)}"
            raise error(cause, self._weights_file)


def _strings(fields: Fields, name: str) -> list[str]:
    values = fields.get(name, [])
    expect(all(isinstance(value, str) for value in values), f"{name} must be text in quotes")
    return values


def _messages(fields: Fields, name: str) -> list[Fields]:
    values = fields.get(name, [])
    expect(all(isinstance(value, dict) for value in values), f"{name} must be a block in braces")
    return values


def _shapes(fields: Fields, name: str) -> list[list[int]]:
    return [Params(shape).integers("dim", []) for shape in _messages(fields, name)]


def _input_shapes(net: Fields) -> list[list[int]]:
    sizes = Params(net).integers("input_dim", [])
    return _shapes(net, "input_shape") or [sizes[start : start + 4] for start in range(0, len(sizes), 4)]


def _is_deployed(layer: Fields) -> bool:
    """Whether the layer's rules keep it in the test phase, with no stages."""

    def applies(rule: Fields) -> bool:
        return rule.get("phase", ["TEST"]) in (["TEST"], [1]) and "stage" not in rule

    includes = _messages(layer, "include")
    return any(map(applies, includes)) if includes else not any(map(applies, _messages(layer, "exclude")))


def _flattened(fields: Fields, inside: bool = False) -> Iterator[tuple[str, Any]]:
    """The settings in the layer's `..._param` messages at any depth, except those that only concern training."""
    for name, values in fields.items():
        if name.endswith("filler") or name in _PASSIVE_MESSAGES or not (inside or name.endswith("_param")):
            continue
        if any(isinstance(value, dict) for value in values):
            for message in _messages(fields, name):
                yield from _flattened(message, inside=True)
        elif values:
            yield name, values[0] if len(values) == 1 else values
