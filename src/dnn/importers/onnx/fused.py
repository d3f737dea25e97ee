"""The operators that ONNX Runtime's optimiser and exporters write, spelt out again. Our own fusion then rejoins them.

Each function takes its node's inputs and attributes, and gives its outputs. A node that one does not fit stays as it
is, and so is reported as unsupported unless a custom layer supplies it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from dnn.errors import expect
from dnn.graph import GraphBuilder, Layer, Node
from dnn.importers.onnx import attention
from dnn.importers.onnx.legacy import EXPERIMENTAL
from dnn.importers.onnx.quantized import QUANTIZED
from dnn.importers.recurrent import ACTIVATIONS

# Each activation's parameters, in the order in which a fused node lists them. Clip's become inputs.
_ACTIVATIONS = ACTIVATIONS | {"Selu": ("alpha", "gamma")}


def _sum(b: GraphBuilder, first: str, *others: str) -> str:
    for other in filter(None, others):
        first = b.node("Add", first, other)
    return first


def _fused_conv(
    b: GraphBuilder,
    x: str,
    weights: str,
    bias: str = "",
    residual: str = "",
    *,
    activation: str = "Identity",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> list[str]:
    y = _sum(b, b.node("Conv", x, weights, bias, **attributes), residual)
    limits = [b.constant(each) for each in activation_params] if activation == "Clip" else []
    own: dict[str, Any] = dict(zip(_ACTIVATIONS.get(activation, ()), activation_params))
    return [b.node(activation, y, *limits, **own)]


def _fused_gemm(b: GraphBuilder, *inputs: str, activation: str = "Identity", **attributes: Any) -> list[str]:
    given = {name: attributes.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    own = {name: given[name] for name in _ACTIVATIONS.get(activation, ()) if given[name] is not None}
    return [b.node(activation, b.node("Gemm", *inputs, **attributes), **own)]


def _fused_matmul(
    b: GraphBuilder,
    left: str,
    right: str,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> list[str]:
    operands = [
        b.node("TransposeMatrices", x, rows_first=batch, swapped=swapped) if swapped or batch else x
        for x, swapped, batch in ((left, transA, transBatchA), (right, transB, transBatchB))
    ]
    return [attention.scaled(b, b.node("MatMul", *operands), alpha)]


def _skip_norm(
    b: GraphBuilder, x: str, skip: str, gain: str, offset: str = "", bias: str = "", *, epsilon: float = 1e-12
) -> list[str]:
    total = _sum(b, x, bias, skip)
    return [b.node("LayerNormalization", total, gain, offset, epsilon=epsilon), "", "", total]


def _skip_rms_norm(
    b: GraphBuilder, x: str, skip: str, gain: str, bias: str = "", *, epsilon: float = 1e-12
) -> list[str]:
    total = _sum(b, x, bias, skip)
    return [b.node("RMSNormalization", total, gain, epsilon=epsilon), "", "", total]


def _rms_norm(
    b: GraphBuilder, x: str, gain: str, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[str]:
    return [b.node("RMSNormalization", x, gain, axis=axis, epsilon=epsilon)]


def _embed_norm(
    b: GraphBuilder,
    tokens: str,
    segments: str,
    token_table: str,
    position_table: str,
    segment_table: str,
    gain: str,
    offset: str,
    mask: str = "",
    positions: str = "",
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[str]:
    """Its second output is the length of each sequence, by the mask."""
    length = b.node("Gather", b.node("Shape", tokens), b.constant(1))
    positions = positions or b.node("Range", b.constant(0), length, b.constant(1))
    lookups = (token_table, tokens), (position_table, positions), (segment_table, segments)
    total = _sum(b, *(b.node("Gather", table, indices) for table, indices in lookups if indices))
    lengths = b.node("ReduceSum", mask or b.node("Sub", tokens, tokens), b.constant([1]), keepdims=0)
    return [b.node("LayerNormalization", total, gain, offset, epsilon=epsilon), lengths, total]


def _channels_first(b: GraphBuilder, x: str) -> str:
    return b.node("Transpose", x, perm=[0, 3, 1, 2])


def _channels_last(b: GraphBuilder, x: str) -> str:
    return b.node("Transpose", x, perm=[0, 2, 3, 1])


def _nhwc_conv(b: GraphBuilder, x: str, weights: str, bias: str = "", **attributes: Any) -> list[str]:
    return [_channels_last(b, b.node("Conv", _channels_first(b, x), _channels_first(b, weights), bias, **attributes))]


def _group_norm(
    b: GraphBuilder,
    x: str,
    gain: str,
    offset: str,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[str]:
    x = _channels_first(b, x) if channels_last else x
    y = b.node("GroupNormalization", x, gain, offset, num_groups=groups, epsilon=epsilon)
    y = b.node("Swish", y) if activation else y
    return [_channels_last(b, y) if channels_last else y]


def _skip_group_norm(
    b: GraphBuilder, x: str, gain: str, offset: str, skip: str, bias: str = "", **settings: Any
) -> list[str]:
    """The skip is an image, or has one value for each image and channel."""
    if not settings.get("channels_last", 1):
        raise NotImplementedError("channels first")
    pixels = b.node("Concat", b.constant([0, -1]), b.node("Shape", gain), axis=0)
    total = _sum(b, b.node("Reshape", x, pixels), b.node("Reshape", skip, pixels), bias)
    total = b.node("Reshape", total, b.node("Shape", x))
    return [*_group_norm(b, total, gain, offset, **settings), total]


def _bias_split_gelu(b: GraphBuilder, x: str, bias: str) -> list[str]:
    value, gate = b.node_with_outputs("Split", [_sum(b, x, bias)], 2, {"axis": -1})
    return [b.node("Mul", value, b.node("Gelu", gate))]


def _fast_gelu(b: GraphBuilder, x: str, bias: str = "") -> list[str]:
    return [b.node("Gelu", _sum(b, x, bias), approximate="tanh")]


_SPELT_OUT: dict[str, Callable[..., list[str]]] = {
    "com.microsoft.Attention": attention.attention,
    "com.microsoft.BiasAdd": lambda b, x, bias, skip: [_sum(b, x, bias, skip)],
    "com.microsoft.BiasGelu": lambda b, x, bias: [b.node("Gelu", _sum(b, x, bias))],
    "com.microsoft.BiasSplitGelu": _bias_split_gelu,
    "com.microsoft.EmbedLayerNormalization": _embed_norm,
    "com.microsoft.FastGelu": _fast_gelu,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.Gelu": lambda b, x: [b.node("Gelu", x)],
    "com.microsoft.GemmFastGelu": lambda b, x, weights, bias="": _fast_gelu(b, b.node("MatMul", x, weights), bias),
    "com.microsoft.GroupNorm": _group_norm,
    "com.microsoft.GroupQueryAttention": attention.group_query_attention,
    "com.microsoft.MultiHeadAttention": attention.multi_head_attention,
    "com.microsoft.NhwcConv": _nhwc_conv,
    "com.microsoft.QuickGelu": lambda b, x, *, alpha=1.702: [b.node("Swish", x, alpha=alpha)],
    "com.microsoft.RotaryEmbedding": attention.rotary_embedding,
    "com.microsoft.SkipGroupNorm": _skip_group_norm,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_rms_norm,
    "com.microsoft.TransposeMatMul": _fused_matmul,
    "com.microsoft.Trilu": lambda b, x, k="", *, upper=1: [b.node("Trilu", x, k, upper=upper)],
    **{f"com.microsoft.{op}": spell for op, spell in QUANTIZED.items()},
    # These were never in the standard, or not yet, but files put them in its domain.
    "ai.onnx.LayerNormalization": lambda b, x, gain, offset="", *, axis=-1, epsilon=1e-5, stash_type=1: [
        b.node("LayerNormalization", x, gain, offset, axis=axis, epsilon=epsilon)
    ],
    "ai.onnx.SimplifiedLayerNormalization": _rms_norm,
    **{f"ai.onnx.{op}": spell for op, spell in EXPERIMENTAL.items()},
}


def _check_types(spell: Callable[..., list[str]], attributes: Mapping[str, Any]) -> None:
    """The onnx package has no schemas for these operators, so their functions' signatures serve instead."""
    for name, parameter in inspect.signature(spell).parameters.items():
        is_annotated = parameter.annotation is not parameter.empty
        wanted = parameter.annotation if is_annotated else type(parameter.default).__name__
        if name in attributes and parameter.kind is parameter.KEYWORD_ONLY:
            value = attributes[name]
            is_list = isinstance(value, list)
            found = {f"Sequence[{type(each).__name__}]" for each in value} if is_list else {type(value).__name__}
            fits = found <= {wanted, wanted.replace("float", "int")} and is_list == wanted.startswith("Sequence")
            expect(fits, f"the attribute '{name}' must be {wanted}, not {value!r}")


def add_spelt_out(builder: GraphBuilder, layer: Layer, node: Node, used: Set[str]) -> bool:
    """Whether the node is one of these, in a form that is supported. It is then added to the layer, which is open."""
    if node.op not in _SPELT_OUT:
        return False
    inputs = list(node.inputs)
    while inputs and not inputs[-1]:
        inputs.pop()
    _check_types(_SPELT_OUT[node.op], node.attributes)
    try:
        results = _SPELT_OUT[node.op](builder, *inputs, **node.attributes)
    except (TypeError, NotImplementedError):
        results = []
    names = {result: name for result, name in zip(results, node.outputs) if result and name}
    if not results or not used.isdisjoint(set(filter(None, node.outputs)) - set(names.values())):
        layer.nodes.clear()
        return False
    for added in layer.nodes:
        added.inputs, added.outputs = (
            [names.get(each, each) for each in side] for side in (added.inputs, added.outputs)
        )
    layer.outputs = list(names.values())
    layer.order_inputs(inputs)
    return True
