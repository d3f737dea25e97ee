"""Matrix products, and determinants."""

from __future__ import annotations

import functools
import re
from collections import Counter
from operator import mul
from typing import NamedTuple

import halidepy as hl
from dnn.errors import expect
from dnn.layers.indexing import (
    broadcast_index,
    broadcast_shape,
    clamped,
    common_dtype,
    converted,
    expect_broadcast,
    expect_floats,
    expect_image,
    expect_rank,
    transposed,
)
from dnn.layers.reductions import REDUCTIONS, position_of_best
from dnn.layers.registry import operator
from dnn.layers.tensor import ExprLike, Index, Tensor, compute, literal, total

LARGEST_DETERMINANT = 32  # Each row is another Func to compile.


def product(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul, in the working type: leading axes broadcast, and a vector's missing axis is left out."""
    common_dtype(a, b)
    expect_image(a, 1)
    expect_image(b, 1)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    depth = a.shape[-1]
    expect(depth == b.shape[-1 - len(columns)], f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])

    def term(i: Index, k: Index) -> ExprLike:
        outer, row, column = i[: len(batch)], i[len(batch) :][: len(rows)], i[len(batch) + len(rows) :]
        left = a[(*broadcast_index(outer, a.shape[:-2]), *row, *k)]
        return left * b[(*broadcast_index(outer, b.shape[:-2]), *k, *column)]

    return total((*batch, *rows, *columns), a.working, [depth], term, "product", cost=2)


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return converted(product(a, b), a.dtype)


def _swapped(x: Tensor) -> Tensor:
    """The last two axes exchanged, if there are two."""
    axes = list(range(x.rank))
    return transposed(x, [*axes[:-2], *reversed(axes[-2:])])


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    expect_rank(b, 2)
    dtype = common_dtype(a, b, c)
    sums = product(_swapped(a) if transA else a, _swapped(b) if transB else b)
    expect_broadcast(c, sums.shape)

    def scaled(value: ExprLike, factor: float) -> ExprLike:
        return value if factor == 1 else value * literal(factor, a.working if dtype.kind == "f" else float)

    def element(i: Index) -> ExprLike:
        return (
            scaled(sums[i], alpha) if c is None or not beta else scaled(sums[i], alpha) + scaled(c.broadcast(i), beta)
        )

    return compute(sums.shape, dtype, element, "gemm", cost=1)


def _eliminated(x: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
    """One step of Gaussian elimination: the matrices less a row and a column, and the product times the pivot."""
    size, batch = x.shape[-1], x.shape[:-2]
    magnitudes = compute((*batch, size), x.dtype, lambda i: hl.abs(x[(*i, 0)]), "magnitudes")
    best = position_of_best(magnitudes, len(batch), REDUCTIONS["Max"])

    def exchanged(outer: Index, row: ExprLike, column: ExprLike) -> ExprLike:
        """With the row that leads with the largest magnitude first."""
        top = best[(*outer, 0)]
        return x[(*outer, clamped(hl.select(row == 0, top, row == top, 0, row), size), column)]

    def remainder(i: Index) -> ExprLike:
        outer, row, column = i[:-2], i[-2] + 1, i[-1] + 1
        pivot = exchanged(outer, 0, 0)
        factor = hl.select(pivot == 0, pivot, exchanged(outer, row, 0) / pivot)
        return exchanged(outer, row, column) - factor * exchanged(outer, 0, column)

    def multiplied(i: Index) -> ExprLike:
        return exchanged(i, 0, 0) * hl.select(best[(*i, 0)] == 0, product[i], -product[i])

    return (
        compute((*batch, size - 1, size - 1), x.dtype, remainder, "remainder", stored=True, cost=3),
        compute(batch, x.dtype, multiplied, "pivots", stored=True, cost=1),
    )


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    expect_floats(x)
    expect(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"{x.shape} is not the shape of square matrices")
    expect(x.shape[-1] <= LARGEST_DETERMINANT, f"matrices of over {LARGEST_DETERMINANT} rows are not supported")
    rest, product = converted(x, x.working), compute(x.shape[:-2], x.working, lambda _: 1)
    for _ in range(int(x.shape[-1])):
        rest, product = _eliminated(rest, product)
    return converted(product, x.dtype)


def _labels(subscripts: str, ellipsis_rank: int) -> list[str]:
    """One label for each axis. Those of an ellipsis are numbered from its end, so that they broadcast."""
    head, ellipsis, tail = subscripts.partition("...")
    return [*head, *(f".{n}" for n in reversed(range(ellipsis_rank if ellipsis else 0))), *tail]


class Contraction(NamedTuple):
    """The geometry of an Einsum: a label for each axis of each operand, and for each of the result's."""

    operands: list[list[str]]
    kept: list[str]


@operator("Einsum")
def einsum(first: Tensor, *rest: Tensor, equation: str) -> Tensor:
    operands = [first, *rest]
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    refusal = f"the equation '{equation}' does not fit {' and '.join(str(x.shape) for x in operands)}"
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", term) for term in [*terms, right])
    expect(well_formed and len(terms) == len(operands), refusal)
    labels = [_labels(term, x.rank - len(term) + 3) for term, x in zip(terms, operands)]
    sizes: dict[str, int] = {}
    for own, x in zip(labels, operands):
        expect(len(own) == x.rank, refusal)
        for label, size in zip(own, x.shape):
            (sizes[label],) = broadcast_shape([size], [sizes.get(label, 1)])
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    kept = _labels(right, sum(label.startswith(".") for label in sizes))
    expect(set(kept) <= set(sizes) and len(set(kept)) == len(kept), refusal)
    summed = [label for label in sizes if label not in kept]

    def term(i: Index, r: Index) -> ExprLike:
        at = dict(zip([*kept, *summed], [*i, *r]))
        return functools.reduce(mul, [x.broadcast([at[label] for label in own]) for own, x in zip(labels, operands)])

    shape, extents = [sizes[label] for label in kept], [sizes[label] for label in summed]
    sums = total(shape, first.working, extents, term, "einsum", cost=len(operands))
    result = converted(sums, common_dtype(*operands))
    result.geometry = Contraction(labels, kept)
    return result
