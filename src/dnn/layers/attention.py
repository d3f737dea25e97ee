"""The steps of ONNX Runtime's fused operators that depend on a tensor's rank, which an importer does not know."""

from __future__ import annotations

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.layers.indexing import (
    clamped,
    common_dtype,
    expect_integers,
    expect_rank,
    expect_scalar,
    expect_shape,
    read_or,
    replaced,
    reshaped,
    transposed,
    within,
)
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, compute
from dnn.sizes import maximum, minimum

_UNSEEN = -np.finfo(np.float32).max.item()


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

    def element(i: Index) -> ExprLike:
        (n, _, query, key), value = i, hl.f32(0)
        if mask is not None:
            is_seen = key < mask[n] if mask.rank == 1 else mask[(n, key) if mask.rank == 2 else (n, query, key)] > 0
            value = hl.select(is_seen, value, hl.f32(fill))
        return hl.select(key <= query + (total - length), value, _UNSEEN) if causal else value

    return compute((batch, 1, length, total), np.float32, element, "mask")


@operator("RotatePairs")
def rotate_pairs(
    x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: int, heads: int = 0, turned: int = 0
) -> Tensor:
    """Turn pairs of each head's first elements by the angles of their token's position.

    `x` is (batch, length, heads * width) or (batch, heads, length, width). `positions` has each token's, or only the
    first's. Unless told otherwise, a head is as wide, and as much of it is turned, as the tables allow.
    """
    expect_rank(x, 3, 4)
    expect_rank(cosines, 2)
    expect_shape(sines, *cosines.shape)
    expect_integers(positions)
    (batch, *_, length, columns), (rows, angles) = x.shape, cosines.shape
    half = turned // 2 or angles
    width = columns if x.rank == 4 else columns // heads if heads else 2 * half
    fits = 0 < half <= angles and 2 * half <= width and columns % width == 0
    expect(fits, f"the tables {cosines.shape} do not suit the heads of {x.shape}")
    fits = positions.shape == (batch, length) if positions.rank > 1 else positions.size in (batch, 1)
    expect(fits, f"the positions {positions.shape} do not suit {x.shape}")

    def row(i: Index) -> ExprLike:
        at = positions[i] if positions.rank == 2 else positions[[i[0] % positions.size] * positions.rank] + i[1]
        return hl.require(
            within(at, rows), clamped(at, rows), "the position", at, "is outside a table of", rows, "rows"
        )

    checked = compute((batch, length), np.int32, row, "row", stored=True)
    if x.rank == 3:  # With an axis for the heads, no element needs a division.
        source, token = reshaped(x, (batch, length, columns // width, width)), 1
    else:
        source, token = x, 2

    def element(i: Index) -> ExprLike:
        own, distance = i[3], 1 if interleaved else half
        is_first = own % 2 == 0 if interleaved else own < half
        angle = clamped(checked[i[0], i[token]], rows), clamped(own // 2 if interleaved else own % half, half)
        after, before = (source[replaced(i, 3, clamped(own + step, width))] for step in (distance, -distance))
        rotated = source[i] * cosines[angle] + hl.select(is_first, -after, before) * sines[angle]
        return hl.select(own < 2 * half, rotated, source[i])

    return reshaped(compute(source.shape, x.dtype, element, "rotated", cost=3), x.shape)


@operator("FirstPositions")
def first_positions(queries: Tensor, last_keys: Tensor) -> Tensor:
    """Where each sequence's new tokens start, given the shape of the queries."""
    batch, _, length, _ = queries.ints()
    expect_integers(last_keys)
    last = reshaped(last_keys, [batch])
    return compute([batch], np.int32, lambda i: hl.max(hl.i32(last[i]) + 1 - length, 0), "first")


@operator("WriteToCache")
def write_to_cache(new: Tensor, starts: Tensor, total: Tensor, past: Tensor | None = None) -> Tensor:
    """Each sequence's past up to its start, then its new rows, then zeros. The cache grows to `total` if it must."""
    expect_scalar(total)
    length, size = new.shape[2], total.ints()[0]
    if past is not None:
        expect_rank(past, 4)
        expect_shape(past, *replaced(new.shape, 2, past.shape[2]))
        size = maximum(size, past.shape[2])
    most = minimum(size - length, 0 if past is None else past.shape[2])

    def check(i: Index) -> ExprLike:
        return hl.require(starts[i] <= most, starts[i], "the cache has no", starts[i], "rows to put the new ones after")

    checked = compute(starts.shape, np.int32, check, "start", stored=True)

    def element(i: Index) -> ExprLike:
        start = checked[i[0]]
        written = read_or(new, replaced(i, 2, i[2] - start), [2], 0)
        return written if past is None else hl.select(i[2] < start, read_or(past, i, [2], 0), written)

    return compute(replaced(new.shape, 2, size), common_dtype(new, past), element, "cache")


@operator("CausalMask")
def causal_mask(scores: Tensor, starts: Tensor, *, window: int = -1) -> Tensor:
    """What to add to scores of this shape so that a query sees no later key, nor more than `window` keys."""

    def element(i: Index) -> ExprLike:
        age = starts[i[0]] + i[2] - i[3]
        return hl.select(within(age, window) if window > 0 else age >= 0, hl.f32(0), _UNSEEN)

    return compute(replaced(scores.ints(), 1, 1), np.float32, element, "mask")
