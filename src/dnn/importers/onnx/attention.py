"""ONNX Runtime's attention operators, as matrix products and a softmax. See fused.py."""

from __future__ import annotations

from collections.abc import Sequence

from dnn.graph import GraphBuilder


def scaled(b: GraphBuilder, x: str, factor: float) -> str:
    return x if factor == 1 else b.node("Mul", x, b.node("CastLike", b.constant(float(factor)), x))


def _scores(b: GraphBuilder, query: str, key: str, scale: float) -> str:
    scores = b.node("MatMul", query, b.node("Transpose", key, perm=[0, 1, 3, 2]))
    if scale:
        return scaled(b, scores, scale)
    return b.node("Div", scores, b.node("Sqrt", b.node("CastLike", b.node("Shape", query, start=3), query)))


def _heads_joined(b: GraphBuilder, x: str) -> str:
    return b.node("Reshape", b.node("Transpose", x, perm=[0, 2, 1, 3]), b.constant([0, 0, -1]))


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
    scores = _scores(b, query, key, scale)
    if mask or unidirectional:
        shapes = b.node("Shape", query), b.node("Shape", key)
        added = b.node("AttentionMask", *shapes, mask, causal=unidirectional, fill=mask_filter_value)
        scores = b.node("Add", scores, b.node("CastLike", added, query))
    shares = b.node("Softmax", b.node("Add", scores, bias) if bias else scores)
    return [_heads_joined(b, b.node("MatMul", shares, value)), key, value]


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
    return of_projections(b, projected, mask, past, score_bias, qkv_hidden_sizes, settings)


def of_projections(
    b: GraphBuilder,
    projected: str,
    mask: str,
    past: str,
    score_bias: str,
    widths: Sequence[int],
    settings: dict[str, float],
) -> list[str]:
    """The queries, the keys and the values lie side by side."""
    sizes = [b.constant(list(widths))] if widths else []
    parts = b.node_with_outputs("Split", [projected, *sizes], 3, {"axis": -1})
    pasts = [past and b.node("Gather", past, b.constant(position)) for position in range(2)]
    result, *presents = _attend(b, parts, pasts, mask, score_bias, **settings)  # type: ignore[arg-type]
    return [result, b.node("Concat", *(b.node("Unsqueeze", each, b.constant([0])) for each in presents), axis=0)]


def multi_head_attention(
    b: GraphBuilder,
    query: str,
    key: str = "",
    value: str = "",
    bias: str = "",
    mask: str = "",
    score_bias: str = "",
    past_key: str = "",
    past_value: str = "",
    **settings: float,
) -> list[str]:
    parts = [query, key, value]
    if not value:  # The last that is given is packed, as (batch, length, heads, parts, width).
        picked = [b.node("Gather", key or query, b.constant(n), axis=3) for n in range(2 if key else 3)]
        parts[-len(picked) :] = [b.node("Reshape", each, b.constant([0, 0, -1])) for each in picked]
    if bias:
        parts = b.node_with_outputs("AddProjectionBias", [*parts, bias], 3)
    return _attend(b, parts, [past_key, past_value], mask, score_bias, **settings)  # type: ignore[arg-type]


def rotary_embedding(
    b: GraphBuilder,
    x: str,
    positions: str,
    cosines: str,
    sines: str,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> list[str]:
    if scale != 1 or is_packed_batching:
        raise NotImplementedError("a scale, or packed batches")
    settings = {"interleaved": interleaved, "heads": num_heads, "turned": rotary_embedding_dim}
    return b.node_with_outputs("RotatePairs", [x, positions, cosines, sines], 1, settings)


def group_query_attention(
    b: GraphBuilder,
    query: str,
    key: str,
    value: str,
    past_key: str,
    past_value: str,
    last_keys: str,
    total: str,
    cosines: str = "",
    sines: str = "",
    positions: str = "",
    score_bias: str = "",
    sinks: str = "",
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> list[str]:
    """Several heads of queries share a head of keys and values. The past may be a cache with room to spare.

    `last_keys` has the position of each sequence's last key. In a first prompt, what follows it is padding.
    """
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key:
        query, key, value = (b.node("SplitHeads", x, heads=heads) for x, heads in zip((query, key, value), counts))
    else:
        packed = b.node("SplitHeads", query, heads=sum(counts))
        query, key, value = b.node_with_outputs("Split", [packed, b.constant(counts)], 3, {"axis": 1})
    shape = b.node("Shape", query)
    starts = b.node("FirstPositions", shape, last_keys)
    if do_rotary:
        turns = positions or starts, cosines, sines
        query, key = (b.node("RotatePairs", x, *turns, interleaved=rotary_interleaved) for x in (query, key))
    key, value = (
        b.node("WriteToCache", new, starts, total, old) for new, old in ((key, past_key), (value, past_value))
    )

    def regrouped(x: str, heads: int) -> str:
        """A group's queries are rows of one matrix, so that the keys need not be repeated for each."""
        sizes = b.node("Concat", b.constant([0, heads, -1]), b.node("Shape", x, start=3), axis=0)
        return b.node("Reshape", x, sizes)

    scores = regrouped(_scores(b, regrouped(query, kv_num_heads), key, scale), num_heads)
    scores = scaled(b, b.node("Tanh", scaled(b, scores, 1 / softcap)), softcap) if softcap else scores
    scores = b.node("Add", scores, score_bias) if score_bias else scores
    mask = b.node("CausalMask", b.node("Shape", scores), starts, window=local_window_size)
    scores = b.node("Add", scores, b.node("CastLike", mask, scores))
    result = regrouped(b.node("MatMul", regrouped(b.node("Softmax", scores), kv_num_heads), value), num_heads)
    if sinks or smooth_softmax:  # One more score, with no value to it, takes its share from all the others.
        lead = b.node("ReduceLogSumExp", scores, b.constant([-1]))
        lead = b.node("Sub", lead, b.node("Reshape", sinks, b.constant([-1, 1, 1]))) if sinks else lead
        result = b.node("Mul", result, b.node("Sigmoid", lead))
    return [_heads_joined(b, result), key, value]
