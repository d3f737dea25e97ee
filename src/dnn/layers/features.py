"""Layers that prepare features for classical models, as scikit-learn's exporter writes them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

import halidepy as hl
from dnn import limits
from dnn.errors import expect
from dnn.layers.gather import gather
from dnn.layers.indexing import all_of, clamped, expect_image, expect_integers, expect_rank, one_of, reshaped
from dnn.layers.pointwise import elementwise
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, cast, compute, constant, total
from dnn.sizes import minimum


@operator("ai.onnx.ml.Binarizer", Kind.ELEMENTWISE)
def binarize(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return elementwise(lambda a: cast(x.working, a > threshold), x)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(x: Tensor, indices: Tensor) -> Tensor:
    expect_image(x, 1)
    return gather(x if x.rank > 1 else reshaped(x, (1, x.size)), reshaped(indices, [indices.size]), axis=-1)


def _ngrams(pool: Sequence[int], starts: Sequence[int]) -> list[Sequence[int]]:
    """The pool has all the 1-grams, then all the 2-grams, and so on. `starts` says where each kind begins."""
    ngrams = []
    for size, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        expect(0 <= start <= end and (end - start) % size == 0, f"ngram_counts={list(starts)} does not fit the pool")
        ngrams += [pool[at : at + size] for at in range(start, end, size)]
    return ngrams


@operator("TfIdfVectorizer")
def count_ngrams(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Tensor:
    """How often each n-gram occurs in each row, with up to `max_skip_count` tokens between each two of its own."""
    one_of(("TF", "IDF", "TFIDF"), "mode", mode)
    expect_integers(x)
    expect_rank(x, 1, 2)
    ngrams, length = _ngrams(pool_int64s, ngram_counts), x.shape[-1]
    fits = 0 < len(ngrams) == len(set(ngram_indexes)) == len(ngram_indexes) and len(weights) in (0, len(ngrams))
    expect(fits and min(ngram_indexes) >= 0, f"{len(ngrams)} n-grams each need an index of their own, and a weight")

    # By the output's columns. An n-gram of size 0 is not counted.
    shape = limits.check_growth((max(ngram_indexes) + 1, max(map(len, ngrams))), len(pool_int64s), "the n-grams")
    tokens, sizes = np.zeros(shape, np.int64), np.zeros(shape[0], np.int32)
    for column, ngram in zip(ngram_indexes, ngrams):
        if min_gram_length <= len(ngram) <= max_gram_length:
            tokens[column, : len(ngram)], sizes[column] = ngram, len(ngram)
    gains = np.ones(shape[0], np.float32)
    gains[list(ngram_indexes)] = weights or 1
    token, size, gain = constant(tokens), constant(sizes), constant(gains)

    def occurs(i: Index, r: Index) -> ExprLike:
        (*row, column), (skip, start) = i, r
        found = [hl.i64(x[(*row, clamped(start + n * (skip + 1), length))]) for n in range(shape[1])]
        matches = all_of((size[column] <= n) | (each == token[column, n]) for n, each in enumerate(found))
        is_counted = size[column] > hl.min(skip, 1)  # A 1-gram is the same at every skip.
        return hl.f32(matches & is_counted & (start + (size[column] - 1) * (skip + 1) < length))

    counts = total((*x.shape[:-1], shape[0]), np.float32, (minimum(max_skip_count, length) + 1, length), occurs)

    def element(i: Index) -> ExprLike:
        return counts[i] if mode == "TF" else gain[i[-1]] * (hl.min(counts[i], 1) if mode == "IDF" else counts[i])

    return compute(counts.shape, np.float32, element, "frequencies")
