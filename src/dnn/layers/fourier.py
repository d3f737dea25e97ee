"""The fast Fourier transform, for any length.

Its tensors are (part, time, column): the real part and perhaps the imaginary one, of one signal in each column. The
columns are innermost, so that a vector holds several signals and all its lanes turn by the same angle.
"""

from __future__ import annotations

import math

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.layers.indexing import clamped, read_or, reshaped
from dnn.layers.tensor import ExprLike, Index, Tensor, compute, tabulated, total
from dnn.sizes import derived, is_open

LARGEST_RADIX = 8
"""Small factors are joined up to this. A larger radix takes more arithmetic, and a smaller one more passes."""
LONGEST_SUM = 64
"""Up to this length or prime factor, a plain sum costs less than Bluestein's two transforms."""


def fourier_transform(x: Tensor) -> Tensor:
    length = x.shape[1]
    # Factors would tie the code to one length. Bluestein's way needs new code only when the length has doubled.
    if is_open(length):
        return _in_rounds(x, [length]) if length <= LONGEST_SUM else _by_convolution(x)
    radices = _radices(int(length))
    return _in_rounds(x, radices) if max(radices) <= LONGEST_SUM else _by_convolution(x)


def _radices(length: int) -> list[int]:
    """Factors whose product is the length. Only the last can be over `LONGEST_SUM`."""
    radices = []
    for radix in (*range(LARGEST_RADIX, 1, -1), *range(LARGEST_RADIX + 1, LONGEST_SUM + 1)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices if radices and length == 1 else [*radices, length]


def _as_matrices(factors: Array) -> Array:
    """`[to, from, n]` multiplies a complex number by the nth factor."""
    return np.array([[factors.real, -factors.imag], [factors.imag, factors.real]])


def _roots_of_unity(count: int) -> Array:
    return _as_matrices(np.exp(-2j * np.pi * np.arange(count) / count))


def _in_rounds(x: Tensor, radices: list[int]) -> Tensor:
    """Stockham's form of Cooley and Tukey's algorithm, which needs no reordering at the end.

    Between rounds, a signal is the short transforms of its interleaved subsequences, side by side as columns. At first
    each sample is a subsequence. Each round joins `radix` of them into one, until one is left.
    """
    parts, length, signals = x.shape
    x = reshaped(x, (parts, 1, length * signals))
    x.stored = True
    for done, radix in enumerate(radices):
        x = _joined(x, radix, signals * math.prod(radices[done + 1 :]))
    return x


def _joined(x: Tensor, radix: int, columns: int) -> Tensor:
    parts, short, _ = x.shape
    length = short * radix
    roots = tabulated(_roots_of_unity, [length], (2, 2, length), x.dtype)

    def term(i: Index, r: Index) -> ExprLike:
        (to, frequency, column), (which, part) = i, r
        turn = clamped(hl.i64(frequency) * which % length, length)
        return x[part, frequency % short, which * columns + column] * roots[to, part, turn]

    return total((2, length, columns), x.dtype, (radix, parts), term, "joined", cost=2)


def _chirp(length: int) -> Array:
    return np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)


def _chirp_matrices(length: int) -> Array:
    return _as_matrices(_chirp(length))


def _filter_matrices(length: int, padded: int) -> Array:
    """The spectrum of the conjugate chirp, from 1 - length to length - 1, with the inverse transform's scale."""
    taps = np.zeros(padded, complex)
    taps[:length] = taps[-np.arange(length)] = _chirp(length).conj()
    return _as_matrices(np.fft.fft(taps) / padded)


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _by_convolution(x: Tensor) -> Tensor:
    """Bluestein's algorithm. Since 2nk = n² + k² - (k - n)², the transform is a convolution between two chirps.

    A convolution may be padded to a length with small factors, and is then a product between two transforms.
    """
    _, length, signals = x.shape
    padded = int(derived(_power_of_two_from, 2 * length - 1))
    chirp = tabulated(_chirp_matrices, [length], (2, 2, length), x.dtype)
    spectrum = tabulated(_filter_matrices, [length, padded], (2, 2, padded), x.dtype)

    spread = _times(x, chirp)
    extended = compute((2, padded, signals), x.dtype, lambda i: read_or(spread, i, [1], 0), "padded")
    twice = _in_rounds(_times(_in_rounds(extended, _radices(padded)), spectrum), _radices(padded))
    # Transforming twice gives a signal back in reverse.
    return _times(compute(spread.shape, x.dtype, lambda i: twice[i[0], -i[1] % padded, i[2]], "convolved"), chirp)


def _times(x: Tensor, factors: Tensor) -> Tensor:
    def term(i: Index, r: Index) -> ExprLike:
        return x[r[0], i[1], i[2]] * factors[i[0], r[0], i[1]]

    return total((2, *x.shape[1:]), x.dtype, x.shape[:1], term, "turned", cost=2)
