"""Torch7's modules that are one of OpenCV's layers: for each class, the layer's type, parameters and blobs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dnn.errors import error, expect
from dnn.graph import Array
from dnn.importers.params import Params, Unsupported
from dnn.importers.torch7.file import TorchObject


class Module(Params):
    """A module's fields. Most are buffers and training state, so only those that a translation asks for matter."""

    def __init__(self, instance: TorchObject) -> None:
        super().__init__({name: value for name, value in instance.fields.items() if value is not None})
        self.instance = instance
        self.kind = instance.class_name.rpartition(".")[2]

    def tensors(self, *names: str) -> list[Array]:
        """Those of the named tensors that the module has."""
        values = [self.instance.fields.get(name) for name in names]
        return [value for value in values if isinstance(value, np.ndarray) and value.size]

    def tensor(self, name: str) -> Array:
        if not (found := self.tensors(name)):
            raise error(f"the {self.kind} has no tensor '{name}'")
        return found[0]


class Translation(NamedTuple):
    type: str
    params: dict[str, Any]
    blobs: tuple[Array, ...] = ()


def _window(module: Module) -> dict[str, Any]:
    shared_pad = module.integer("padding", 0)  # The oldest modules have one for both axes.
    params = {}
    for axis in "hw":
        suffix = axis.upper()
        params[f"kernel_{axis}"], params[f"stride_{axis}"] = module.count(f"k{suffix}"), module.count(f"d{suffix}")
        params[f"pad_{axis}"] = module.integer(f"pad{suffix}", shared_pad)
        params |= {
            f"{name}_{axis}": module.integer(name + suffix) for name in ("dilation", "adj") if name + suffix in module
        }
    return params


def _convolution(module: Module) -> Translation:
    bias = module.tensors("bias")
    params = {"num_output": module.count("nOutputPlane"), "group": module.count("groups", 1), "bias_term": bool(bias)}
    type = "Deconvolution" if module.kind == "SpatialFullConvolution" else "Convolution"
    return Translation(type, params | _window(module), (module.tensor("weight"), *bias))


def _pooling(module: Module) -> Translation:
    params = _window(module) | {"ceil_mode": module.flag("ceil_mode")}
    if module.kind == "SpatialMaxPooling":
        return Translation("Pooling", params | {"pool": "max"})
    if not module.flag("divide", True):
        raise Unsupported("divide off")
    return Translation("Pooling", params | {"pool": "ave", "ave_pool_padded_area": module.flag("count_include_pad")})


def _linear(module: Module) -> Translation:
    weight, bias = module.tensor("weight"), module.tensors("bias")
    return Translation("InnerProduct", {"num_output": len(weight), "bias_term": bool(bias)}, (weight, *bias))


def _batch_norm(module: Module) -> Translation:
    epsilon, weight, bias = module.number("eps"), module.tensors("weight"), module.tensors("bias")
    if module.kind == "InstanceNormalization":
        ones = np.ones(module.tensor("weight").shape, np.float32)
        statistics = [0 * ones, ones]
    elif module.tensors("running_std"):  # Before 2016, Torch kept 1 / sqrt(variance + eps).
        statistics = [module.tensor("running_mean"), module.tensor("running_std") ** -2.0 - epsilon]
    else:
        statistics = [module.tensor("running_mean"), module.tensor("running_var")]
    params = {"eps": epsilon, "has_weight": bool(weight), "has_bias": bool(bias)}
    return Translation("BatchNorm", params, (*statistics, *weight, *bias))


def _prelu(module: Module) -> Translation:
    slopes = module.tensor("weight")
    if module.integer("nOutputPlane", 0):
        return Translation("ChannelsPReLU", {}, (slopes,))
    return Translation("ReLU", {"negative_slope": float(slopes.flat[0])})


def _dropout(module: Module) -> Translation:
    if module.flag("stochastic_inference"):
        raise Unsupported("stochastic_inference")
    return Translation("Identity", {}) if module.flag("v2") else Translation("Power", {"scale": 1 - module.number("p")})


def _padding(module: Module) -> Translation:
    module.only("index", 1)
    axis, pad = module.count("dim") - 1, module.integer("pad")
    expect(axis < 8, f"there is no dimension {axis + 1}")
    params = {"value": module.number("value", 0), "input_dims": module.integer("nInputDim", -1)}
    return Translation("Padding", params | {"paddings": [0, 0] * axis + [max(-pad, 0), max(pad, 0)]})


def _spatial_padding(type: str) -> Callable[[Module], Translation]:
    return lambda module: Translation(
        "Padding", {"paddings": [module.integer(f"pad_{side}") for side in "tblr"], "input_dims": 2, "type": type}
    )


def _shave(module: Module) -> Translation:
    size = module.count("size")
    return Translation("Slice", {"begin": [0, 0, size, size], "end": [2**31 - 1, 2**31 - 1, -size, -size]})


def _layer(type: str, fixed: dict[str, Any] | None = None, **fields: str) -> Callable[[Module], Translation]:
    """A layer with fixed parameters, and others that are numbers in the named fields."""
    return lambda module: Translation(
        type, (fixed or {}) | {name: module.number(field) for name, field in fields.items()}
    )


TRANSLATIONS: dict[str, Callable[[Module], Translation]] = {
    **dict.fromkeys(["SpatialConvolution", "SpatialConvolutionMM"], _convolution),
    **dict.fromkeys(["SpatialDilatedConvolution", "SpatialFullConvolution"], _convolution),
    **dict.fromkeys(["SpatialMaxPooling", "SpatialAveragePooling"], _pooling),
    **dict.fromkeys(["BatchNormalization", "SpatialBatchNormalization", "InstanceNormalization"], _batch_norm),
    **dict.fromkeys(["Dropout", "SpatialDropout"], _dropout),
    **dict.fromkeys(["Identity", "Contiguous", "Copy", "TotalVariation"], _layer("Identity")),
    **dict.fromkeys(["SoftMax", "SpatialSoftMax"], _layer("Softmax", {"axis": 1})),
    **dict.fromkeys(["LogSoftMax", "SpatialLogSoftMax"], _layer("Softmax", {"axis": 1, "log_softmax": True})),
    **dict.fromkeys(
        ["Reshape", "View"],
        lambda module: Translation(
            "Reshape", {"dim": module.integers("size"), "axis": int(module.flag("batchMode", True))}
        ),
    ),
    "Linear": _linear,
    "PReLU": _prelu,
    "ReLU": _layer("ReLU"),
    "ReLU6": _layer("ReLU6"),
    "LeakyReLU": _layer("ReLU", negative_slope="negval"),
    "ELU": _layer("ELU", alpha="alpha"),
    "Tanh": _layer("TanH"),
    "Sigmoid": _layer("Sigmoid"),
    "Abs": _layer("AbsVal"),
    "Square": _layer("Power", {"power": 2}),
    "Sqrt": _layer("Power", {"power": 0.5}),
    "Power": _layer("Power", power="pow"),
    "MulConstant": _layer("Power", scale="constant_scalar"),
    "AddConstant": _layer("Power", shift="constant_scalar"),
    "Normalize": lambda module: Translation("Normalize", {"p": module.number("p"), "eps": module.number("eps", 1e-10)}),
    "SpatialCrossMapLRN": _layer("LRN", local_size="size", alpha="alpha", beta="beta", bias="k"),
    "SpatialUpSamplingNearest": _layer("Resize", zoom_factor="scale_factor"),
    "Padding": _padding,
    "SpatialZeroPadding": _spatial_padding("constant"),
    "SpatialReflectionPadding": _spatial_padding("reflect"),
    "SpatialReplicationPadding": _spatial_padding("edge"),
    "ShaveImage": _shave,
}
