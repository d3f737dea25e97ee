"""Darknet, the framework of the YOLO detectors. Each section of a .cfg becomes one or more of OpenCV's layers.

The weights file has no names or shapes, so the size of every section's output is followed here to know how many
floats belong to the next. Names and defaults are OpenCV's: section 0 becomes conv_0, bn_0 and, oddly, leaky_1.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dnn import limits
from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, GraphBuilder
from dnn.importers.darknet.files import Section, Weights, parse_sections
from dnn.importers.files import Source, name_of, read_bytes
from dnn.importers.opencv_layers import add_layer, is_known
from dnn.importers.params import Params
from dnn.layers import check_supported

_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "relu": ("ReLU", {}),
    "leaky": ("ReLU", {"negative_slope": 0.1}),
    "relu6": ("ReLU6", {}),
    "elu": ("ELU", {}),
    "swish": ("Swish", {}),
    "silu": ("Swish", {}),
    "mish": ("Mish", {}),
    "logistic": ("Sigmoid", {}),
    "tanh": ("TanH", {}),
}

# Keys that change a result in ways that we lack, each with the value that switches it off. Darknet's other keys steer
# only training or its own demo, and it ignores those that it does not know.
_LACKING = {"coords": "4", "groups": "1", "scale": "1", "temperature": "1", "weights_type": "none"}
_LACKING |= dict.fromkeys(["map", "share_index", "tree"], "")
_LACKING |= dict.fromkeys(["antialiasing", "background", "bin_output", "binary", "classfix", "coordconv"], "0")
_LACKING |= dict.fromkeys(["dontload", "dontloadscales", "extra", "flatten", "flipped", "maxpool_depth"], "0")
_LACKING |= dict.fromkeys(["numload", "reverse", "rotate", "scale_wh", "spatial", "stretch", "stretch_sway"], "0")
_LACKING |= dict.fromkeys(["maxpool_zero_nonmax", "sway", "xnor"], "0")


@dataclass(frozen=True)
class _Output:
    tensor: str
    channels: int
    height: int
    width: int


def read(model: Source | None, config: Source | None) -> Graph:
    """The network that `config` defines. Without `model` it gives shapes, but cannot run."""
    if config is None:
        raise error("a Darknet model needs its .cfg", None if model is None else name_of(model))
    weights = None
    if model is not None:
        with located(name_of(model)):
            weights = Weights(read_bytes(model))
    with located(name_of(config)):
        sections = parse_sections(read_bytes(config))
        expect(sections[1:] and sections[0].type in ("net", "network"), "a cfg must have [net] and then its layers")
        importer = _Importer(GraphBuilder(name_of(config)), Params(sections[0].values), weights)
        for section in sections[1:]:
            with located(layer=f"[{section.type}] on line {section.line}"):
                importer.add_section(section)
        graph = importer.builder.finish()
    if model is not None and weights and not weights.fits:
        check_supported(graph)  # A section that we do not know may be what the other floats were for.
        raise weights.mismatch(name_of(model))
    return graph


class _Importer:
    def __init__(self, builder: GraphBuilder, net: Params, weights: Weights | None) -> None:
        self.builder = builder
        self._weights = weights
        size = net.count("channels", 3), net.count("height", 416), net.count("width", 416)
        self._image = self._last = _Output(builder.input("data", (1, *size)), *size)
        self._outputs: list[_Output] = []  # Each section's.
        self._number = 0  # What OpenCV puts in the next layer's name.
        self._keys = net

    def add_section(self, section: Section) -> None:
        self._keys = keys = Params(section.values)
        activation = keys.word("activation", "linear")
        if section.type in _SECTIONS:
            keys.ignore(*(key for key, value in section.values.items() if _is_harmless(key, value)))
            _SECTIONS[section.type](self, keys)
        else:
            self._add(section.type, f"[{section.type}]" if is_known(section.type) else section.type, {})
        self._number += 1
        if activation != "linear":
            self._add(activation, *_ACTIVATIONS.get(activation, (f"{activation} activation", {})))
        self._outputs.append(self._last)

    def _add(
        self,
        stem: str,
        type: str,
        params: dict[str, Any],
        blobs: Sequence[ArrayLike] = (),
        inputs: Sequence[_Output] = (),
        **new_size: Any,
    ) -> None:
        """Add a layer, by default on the last output. It gets the keys not read so far, and so refuses them."""
        name = stem if stem == "detection_out" else f"{stem}_{self._number}"
        inputs, unread = inputs or [self._last], self._keys.unread()
        self._keys.ignore(*unread)
        if is_known(type):  # Written out in full, a key cannot be taken for one of the layer's own parameters.
            unread = {f"{key}={value}": value for key, value in unread.items()}
        params = params | unread
        [tensor] = add_layer(self.builder, name, type, params, blobs, [each.tensor for each in inputs])
        self._last = replace(inputs[0], tensor=tensor, **new_size)

    def _earlier(self, keys: Params, key: str) -> list[_Output]:
        """The outputs of the sections that the key lists, counted from the start or, if negative, back from here."""
        indices, count = keys.integers(key), len(self._outputs)
        expect(all(-count <= index < count for index in indices), f"{key} must name earlier sections, not {indices}")
        return [self._outputs[index] for index in indices]

    def _mix(self, stem: str, type: str, params: dict[str, Any], shape: tuple[int, ...], **new_size: Any) -> None:
        """A convolution or a connected layer, with weights of this shape and then a bias or a batch norm."""
        normalised, vector = self._keys.flag("batch_normalize") or self._keys.flag("cbn"), (1, shape[0])
        params = {**params, "num_output": shape[0], "bias_term": not normalised}
        vectors = ["bias", "scale", "mean", "variance"] if normalised else ["bias"]
        order: dict[str, tuple[int, ...]] = dict.fromkeys(vectors, vector)
        order = {"bias": vector, "matrix": shape, **order} if type == "InnerProduct" else {**order, "matrix": shape}
        limits.check_shape(shape, "a blob of weights")
        stored = self._weights.take(f"{stem}_{self._number}", order) if self._weights else {}

        def blobs(*names: str) -> list[Array]:
            return [stored[name] for name in names if stored]

        own = blobs("matrix") if normalised else blobs("matrix", "bias")
        self._add(stem, type, params, own, channels=shape[0], **new_size)
        if normalised:
            settings = {"has_weight": True, "has_bias": True, "eps": 1e-6}
            self._add("bn", "BatchNorm", settings, blobs("mean", "variance", "scale", "bias"))

    def _slide(self, span: int, padding: int, default_stride: int) -> tuple[dict[str, int], dict[str, Any]]:
        """The stride parameters and the output size of a window, given the padding of both sides together."""
        stride = self._keys.count("stride", default_stride)
        down, across = self._keys.count("stride_y", stride), self._keys.count("stride_x", stride)
        height, width = self._last.height + padding - span, self._last.width + padding - span
        expect(
            min(height, width) >= 0, f"the window is larger than its input of {self._last.width}x{self._last.height}"
        )
        return {"stride_h": down, "stride_w": across}, {"height": height // down + 1, "width": width // across + 1}

    def convolutional(self, keys: Params) -> None:
        size, groups, channels = keys.count("size"), keys.count("groups", 1), self._last.channels
        expect(channels % groups == 0, f"{channels} channels cannot be divided into {groups} groups")
        dilation, pad = keys.count("dilation", 1), keys.integer("padding", 0)
        pad = (size // 2 if keys.flag("pad") else pad) * dilation
        strides, new_size = self._slide(dilation * (size - 1) + 1, 2 * pad, 1)
        params = {"kernel_size": size, "pad": pad, "dilation": dilation, "group": groups, **strides}
        self._mix("conv", "Convolution", params, (keys.count("filters"), channels // groups, size, size), **new_size)

    def connected(self, keys: Params) -> None:
        shape = keys.count("output", 1), self._last.channels * self._last.height * self._last.width
        self._mix("fullyConnected", "InnerProduct", {}, shape, height=1, width=1)

    def maxpool(self, keys: Params) -> None:
        size = keys.count("size", 2)
        padding = keys.integer("padding", size - 1)
        strides, new_size = self._slide(size, padding, 2)
        pads = dict.fromkeys(["pad_t", "pad_l"], padding // 2) | dict.fromkeys(["pad_b", "pad_r"], (padding + 1) // 2)
        self._add("pool", "Pooling", {"kernel_size": size, "ceil_mode": False, **strides, **pads}, **new_size)

    def avgpool(self, keys: Params) -> None:
        self._add("avgpool", "Pooling", {"pool": "ave", "global_pooling": True}, height=1, width=1)

    def softmax(self, keys: Params) -> None:
        self._add("softmax", "Softmax", {"axis": 1})

    def dropout(self, keys: Params) -> None:
        self._add("identity", "Identity", {})

    def cost(self, keys: Params) -> None:
        keys.ignore("scale")  # Of the loss.
        self.dropout(keys)

    def crop(self, keys: Params) -> None:
        height, width, adjusts = keys.count("crop_height"), keys.count("crop_width"), not keys.flag("noadjust")
        begin = [0, 0, (self._last.height - height) // 2, (self._last.width - width) // 2]
        expect(min(begin) >= 0, f"the crop is larger than its input of {self._last.width}x{self._last.height}")
        self._add("crop", "Slice", {"begin": begin, "size": [-1, -1, height, width]}, height=height, width=width)
        if adjusts:
            self._number += 1
            self._add("adjust_crop", "Scale", {"bias_term": True}, [[[2]], [[-1]]])

    def route(self, keys: Params) -> None:
        parts, groups, group = self._earlier(keys, "layers"), keys.count("groups", 1), keys.integer("group_id", 0)
        expect(0 <= group < groups, f"there is no group {group} among {groups}")
        for position, part in enumerate(parts if groups > 1 else []):
            expect(part.channels % groups == 0, f"{part.channels} channels cannot be divided into {groups} groups")
            share = part.channels // groups
            self._add("slice", "Slice", {"begin": [0, group * share], "size": [-1, share]}, [], [part], channels=share)
            parts[position] = self._last
            self._number += len(parts) > 1
        if len(parts) > 1:
            self._add("concat", "Concat", {"axis": 1}, [], parts, channels=sum(part.channels for part in parts))
        elif groups == 1:
            self._add("identity", "Identity", {}, [], parts)

    def shortcut(self, keys: Params) -> None:
        others = self._earlier(keys, "from")
        params: dict[str, Any] = {"coeff": [keys.number("alpha", 1)] + [keys.number("beta", 1)] * len(others)}
        if any(other.channels != self._last.channels for other in others):
            params["output_channels_mode"] = "input_0_truncate"
        self._add("shortcut", "Eltwise", params, [], [self._last, *others])

    def scale_channels(self, keys: Params) -> None:
        self._add("scale_channels", "Scale", {}, [], [*self._earlier(keys, "from"), self._last])

    def sam(self, keys: Params) -> None:
        self._add("sam", "Eltwise", {"operation": "prod"}, [], [self._last, *self._earlier(keys, "from")])

    def upsample(self, keys: Params) -> None:
        zoom = keys.count("stride", 1)
        self._add(
            "upsample", "Resize", {"zoom_factor": zoom}, height=self._last.height * zoom, width=self._last.width * zoom
        )

    def reorg(self, keys: Params) -> None:
        self._deepen("Reorg", "reorg_stride", keys.count("stride", 2))

    def reorg3d(self, keys: Params) -> None:
        """What reorg was meant to be. OpenCV lacks it, so the stride's default is Darknet's."""
        self._deepen("SpaceToDepth", "blocksize", keys.count("stride", 1))

    def _deepen(self, type: str, parameter: str, stride: int) -> None:
        x = self._last
        new_size: dict[str, Any] = {
            "channels": x.channels * stride**2,
            "height": x.height // stride,
            "width": x.width // stride,
        }
        self._add("reorg", type, {parameter: stride}, **new_size)

    def region(self, keys: Params) -> None:
        params = {"thresh": keys.number("thresh", 0.001), "softmax": keys.flag("softmax")}
        self._decode("detection_out", params, _anchors(keys), [])

    def yolo(self, keys: Params) -> None:
        anchors = _anchors(keys)
        mask = keys.integers("mask", range(len(anchors)))
        expect(all(0 <= index < len(anchors) for index in mask), f"mask {mask} is outside the {len(anchors)} anchors")
        defaults = {"thresh": 0.2, "nms_threshold": 0, "scale_x_y": 1, "new_coords": 0}
        params = {key: keys.number(key, default) for key, default in defaults.items()}
        self._decode("yolo", {"logistic": True, **params}, anchors[mask], [self._image])

    def _decode(self, stem: str, params: dict[str, Any], anchors: Array, image: list[_Output]) -> None:
        classes, channels = self._keys.count("classes"), self._last.channels
        needed = len(anchors) * (5 + classes)
        expect(
            channels == needed,
            f"{len(anchors)} anchors and {classes} classes need filters={needed} before, not {channels}",
        )
        self._add("permute", "Permute", {"order": [0, 2, 3, 1]})
        params = {**params, "classes": classes, "anchors": len(anchors)}
        self._add(stem, "Region", params, [anchors.reshape(1, -1)], [self._last, *image])


def _is_harmless(key: str, value: str | list[str]) -> bool:
    return key not in _LACKING or re.sub(r"\.0*$", "", str(value)) == _LACKING[key]


def _anchors(keys: Params) -> Array:
    sizes, count = keys.numbers("anchors"), keys.count("num")
    expect(len(sizes) == 2 * count, f"num={count} calls for {2 * count} anchor values, but there are {len(sizes)}")
    return np.reshape(sizes, (count, 2))


_SECTIONS: dict[str, Callable[[_Importer, Params], None]] = {
    **dict.fromkeys(["convolutional", "conv"], _Importer.convolutional),
    **dict.fromkeys(["connected", "conn"], _Importer.connected),
    **dict.fromkeys(["maxpool", "max"], _Importer.maxpool),
    **dict.fromkeys(["avgpool", "avg"], _Importer.avgpool),
    **dict.fromkeys(["softmax", "soft"], _Importer.softmax),
    "dropout": _Importer.dropout,
    "cost": _Importer.cost,
    "crop": _Importer.crop,
    "route": _Importer.route,
    "shortcut": _Importer.shortcut,
    "scale_channels": _Importer.scale_channels,
    "sam": _Importer.sam,
    "upsample": _Importer.upsample,
    "reorg": _Importer.reorg,
    "reorg3d": _Importer.reorg3d,
    "region": _Importer.region,
    "yolo": _Importer.yolo,
}
