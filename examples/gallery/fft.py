"""The fast Fourier transform of a picture: down the columns, and then along the rows.

Each pass joins four transforms into one that is four times as long, after Cooley and Tukey (1965). It is in Stockham's
form, which writes to a new array and so needs no bit reversal. A complex number is a Tuple, behind a small class.

The schedule takes a vector of columns through every pass while they are in the cache. The rows are transposed, so
that they can go the same way.
"""

import math

import numpy as np

import halidepy as hl

SIZE = 1024, 1024

x, y, c, q, k, s, xi, yi = map(hl.Var, ["x", "y", "c", "q", "k", "s", "xi", "yi"])


class Complex:
    """It has a length and elements, so it can be assigned to a Func."""

    def __init__(self, real, imaginary):
        self.real, self.imaginary = hl.f32(real), hl.f32(imaginary)

    def __len__(self):
        return 2

    def __getitem__(self, part):
        return (self.real, self.imaginary)[part]

    def __add__(self, other):
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other):
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other):
        real = self.real * other.real - self.imaginary * other.imaginary
        return Complex(real, self.real * other.imaginary + self.imaginary * other.real)


def read(func, *at):
    return Complex(func[at][0], func[at][1])


def down_the_columns(element, length, name):
    """`element(x, y)` gives the input. Returns the like for the transform, and the Funcs of its passes."""
    turns, angle = hl.Func(f"{name}_turns"), hl.f32(k) * (-2 * math.pi / length)
    turns[k] = hl.cos(angle), hl.sin(angle)
    turns.compute_root()

    def transform(x, frequency, start):
        """Of every so many elements from the start. At first each has a length of 1."""
        return element(x, start)

    passes, done = [], 1
    while done < length:
        apart, joined = length // done // 4, hl.Func(f"{name}_{4 * done}")
        parts = [transform(x, k, s + p * apart) for p in range(4)]
        a, b, c, d = (part * read(turns, p * k * apart) if p and done > 1 else part for p, part in enumerate(parts))
        even, odd, turned = a + c, a - c, Complex((b - d).imaginary, (d - b).real)
        quarters = [even + (b + d), odd + turned, even - (b + d), odd - turned]
        joined[x, q, k, s] = Complex(*(hl.mux(q, [each[part] for each in quarters]) for part in (0, 1)))
        joined.bound(q, 0, 4).bound(k, 0, done).bound(s, 0, apart)

        def transform(x, frequency, start, joined=joined, done=done):
            return read(joined, x, frequency / done, frequency % done, start)

        passes.append(joined)
        done *= 4
    return lambda x, y: transform(x, y, 0), passes


def build(length=SIZE[0]):
    """The picture is square, and its side is a power of 4."""
    image = hl.ImageParam(hl.Float(32), 2, "image")
    halfway, spectrum = hl.Func("halfway"), hl.Func("spectrum")
    columns, first = down_the_columns(lambda x, y: Complex(image[x, y], 0), length, "columns")
    halfway[x, y] = columns(y, x)
    rows, second = down_the_columns(lambda x, y: read(halfway, x, y), length, "rows")
    spectrum[x, y, c] = hl.mux(c, list(rows(y, x)))

    lanes = hl.get_host_target().natural_vector_size(hl.Float(32))
    spectrum.bound(x, 0, length).bound(y, 0, length).bound(c, 0, 2).reorder(c, x, y).unroll(c)
    for transposed, passes in (halfway, first), (spectrum, second):
        transposed.compute_root().tile(x, y, xi, yi, lanes, lanes).vectorize(xi).unroll(yi).parallel(y)
        for each in passes:
            each.compute_at(transposed, y).reorder(x, q, k, s).vectorize(x, lanes).unroll(q)
    return spectrum, [image]


def sample(photo):
    image = photo.mean(2, dtype=np.float32) / 255
    return [image - image.mean()], np.empty((2, *image.shape), np.float32)


def pictures(inputs, output):
    return inputs[0] - inputs[0].min(), np.log1p(np.fft.fftshift(np.hypot(*output))) / 8
