"""ONNX Runtime's two attention operators, as matrix products and a softmax. See onnx_fused.py."""

from __future__ import annotations

from collections.abc import Sequence

from dnn.graph import GraphBuilder


def scaled(b: GraphBuilder, x: str, factor: float) -> str:
    return x if factor == 1 else b.node("Mul", x, b.node("CastLike", b.constant(float(factor)), x))


def _attend(
    b: GraphBuilder,
    parts: Sequence[str],
    pasts: Sequence[str],
    mask: str,
    bias: str,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[str]:
    """`parts` are the queries, the keys and the values. Gives the result, and the keys and values with their pasts."""
    query, key, value = (b.node("SplitHeads", part, heads=num_heads) for part in parts)
    key, value = (b.node("Concat", old, new, axis=2) if old else new for old, new in zip(pasts, (key, value)))
    scores = b.node("MatMul", query, b.node("Transpose", key, perm=[0, 1, 3, 2]))
    if scale:
        scores = scaled(b, scores, scale)
    else:
        width = b.node("CastLike", b.node("Shape", query, start=3), query)
        scores = b.node("Div", scores, b.node("Sqrt", width))
    if mask or unidirectional:
        shapes = b.node("Shape", query), b.node("Shape", key)
        added = b.node("AttentionMask", *shapes, mask, causal=unidirectional, fill=mask_filter_value)
        scores = b.node("Add", scores, b.node("CastLike", added, query))
    shares = b.node("Softmax", b.node("Add", scores, bias) if bias else scores)
    joined = b.node("Transpose", b.node("MatMul", shares, value), perm=[0, 2, 1, 3])
    return [b.node("Reshape", joined, b.constant([0, 0, -1])), key, value]


def attention(
    b: GraphBuilder,
    x: str,
    weights: str,
    bias: str = "",
    mask: str = "",
    past: str = "",
    score_bias: str = "",
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **settings: float,
) -> list[str]:
    """It projects its own queries, keys and values. Its past is the keys and the values, stacked."""
    projected = b.node("MatMul", x, weights)
    projected = b.node("Add", projected, bias) if bias else projected
    sizes = [b.constant(list(qkv_hidden_sizes))] if qkv_hidden_sizes else []
    parts = b.node_with_outputs("Split", [projected, *sizes], 3, {"axis": -1})
    pasts = [past and b.node("Gather", past, b.constant(position)) for position in range(2)]
    result, *presents = _attend(b, parts, pasts, mask, score_bias, **settings)  # type: ignore[arg-type]
    return [result, b.node("Concat", *(b.node("Unsqueeze", each, b.constant([0])) for each in presents), axis=0)]


def multi_head_attention(
    b: GraphBuilder,
    query: str,
    key: str,
    value: str,
    bias: str = "",
    mask: str = "",
    score_bias: str = "",
    past_key: str = "",
    past_value: str = "",
    **settings: float,
) -> list[str]:
    if not (key and value):
        raise NotImplementedError("packed inputs")
    parts = [query, key, value]
    if bias:
        parts = b.node_with_outputs("AddProjectionBias", [*parts, bias], 3)
    return _attend(b, parts, [past_key, past_value], mask, score_bias, **settings)  # type: ignore[arg-type]
