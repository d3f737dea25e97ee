"""The steps of ONNX Runtime's fused operators that depend on a tensor's rank, which an importer does not know."""

from __future__ import annotations

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.layers.indexing import expect_integers, expect_rank, expect_shape, reshaped, transposed
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import Index, Tensor, Value, compute


@operator("TransposeMatrices", Kind.MOVEMENT)
def transpose_matrices(x: Tensor, *, rows_first: int = 0, swapped: int = 0) -> Tensor:
    """Move the first axis to the rows' place, and then swap the rows and the columns. A vector stays as it is."""
    order = list(range(x.rank))
    if rows_first and x.rank > 2:
        order = [*order[1:-1], 0, order[-1]]
    return transposed(x, [*order[:-2], *order[-2:][::-1]] if swapped else order)


@operator("SplitHeads", Kind.MOVEMENT)
def split_heads(x: Tensor, *, heads: int) -> Tensor:
    """From (batch, length, heads * width) to (batch, heads, length, width), unless it has four axes already."""
    if x.rank == 4:
        return transposed(x, range(4))
    expect_rank(x, 3)
    expect(heads > 0 and x.shape[2] % heads == 0, f"{x.shape} does not hold {heads} heads")
    return transposed(reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3])


@operator("AddProjectionBias")
def add_projection_bias(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> list[Tensor]:
    """The bias holds the three parts' end to end. Keys and values that are split into heads have had theirs."""
    expect_rank(query, 3)
    expect_rank(bias, 1)

    def biased(x: Tensor, start: int) -> Tensor:
        if x.rank != 3:
            return transposed(x, range(x.rank))
        expect(start + x.shape[2] <= bias.shape[0], f"the bias {bias.shape} is too short for {x.shape}")
        return compute(x.shape, x.dtype, lambda i: x[i] + bias[start + i[2]], "biased")

    return [biased(x, position * query.shape[2]) for position, x in enumerate((query, key, value))]


@operator("AttentionMask")
def attention_mask(queries: Tensor, keys: Tensor, mask: Tensor | None = None, *, causal: int, fill: float) -> Tensor:
    """What to add to the scores, given the shapes of the queries and of the keys.

    The mask has each sequence's length, or a 0 or a 1 for each key, or one for each query and key.
    """
    (batch, _, length, _), total = queries.ints(), keys.ints()[2]
    if mask is not None:
        expect_integers(mask)
        expect(1 <= mask.rank <= 3, f"a mask has one to three axes, but its shape is {mask.shape}")
        expect_shape(mask, *[(batch,), (batch, total), (batch, length, total)][mask.rank - 1])

    def element(i: Index) -> Value:
        (n, _, query, key), value = i, hl.f32(0)
        if mask is not None:
            is_seen = key < mask[n] if mask.rank == 1 else mask[(n, key) if mask.rank == 2 else (n, query, key)] > 0
            value = hl.select(is_seen, value, hl.f32(fill))
        return hl.select(key <= query + (total - length), value, -np.finfo(np.float32).max.item()) if causal else value

    return compute((batch, 1, length, total), np.float32, element, "mask")
