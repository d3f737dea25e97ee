"""What JPEG does to a picture: its transform and quantisation, and their inverses, in fixed point.

Colours become luma and two chromas, and the chromas are halved in each direction. Each block of 8 x 8 goes through the
discrete cosine transform, and each coefficient is rounded to a step that grows with its frequency. Only the lossless
coding of those numbers is left out. See Wallace, "The JPEG still picture compression standard" (1991).

The schedule takes 16 rows at a time through every stage. One vector holds a row of a block.
"""

import math

import numpy as np

import halidepy as hl

SIZE = 2560, 1920
COARSENESS = 12

x, y, c, u, v, bx, by, xi, yi = map(hl.Var, ["x", "y", "c", "u", "v", "bx", "by", "xi", "yi"])
COSINES = np.array(
    [[math.sqrt((2 if f else 1) / 8) * math.cos(math.pi * f * (at + 0.5) / 8) for at in range(8)] for f in range(8)]
)
WEIGHTS = np.round(COSINES * 4096).astype(np.int16)
"""By frequency and position, with 12 bits of fraction."""


def narrowed(terms, bits):
    return hl.i16((sum(terms) + (1 << bits - 1)) >> bits)


def transformed(block, weights, name, bits):
    """Down each column, with the weights as constants, and then along each row, with a vector of them."""
    table, down, across = hl.Buffer(np.ascontiguousarray(weights.T)), hl.Func(f"{name}_down"), hl.Func(name)
    rows = [narrowed((int(weight) * hl.i32(block(u, i)) for i, weight in enumerate(row)), 10) for row in weights]
    down[u, v, bx, by] = hl.mux(v, rows)
    across[u, v, bx, by] = narrowed((hl.i32(table[u, i]) * down[i, v, bx, by] for i in range(8)), bits)
    down.compute_at(across, bx).bound(u, 0, 8).bound(v, 0, 8).vectorize(u).unroll(v)
    across.bound(u, 0, 8).bound(v, 0, 8).vectorize(u)
    return across


def round_trip(plane, steps, name):
    """Returns what is left of the plane at (x, y), and the two Funcs of blocks that it comes from."""
    spectrum = transformed(lambda i, j: plane[8 * bx + i, 8 * by + j], WEIGHTS, f"{name}_spectrum", 14)
    kept = hl.Func(f"{name}_kept")
    level = (hl.i32(spectrum[u, v, bx, by]) * steps[u, v][1] + (1 << 15)) >> 16
    kept[u, v, bx, by] = hl.i16(level) * steps[u, v][0]
    restored = transformed(lambda i, j: kept[i, j, bx, by], WEIGHTS.T, f"{name}_restored", 14)
    spectrum.compute_at(restored, bx)
    kept.compute_at(restored, bx).vectorize(u, 8)
    return lambda x, y: restored[x % 8, y % 8, x / 8, y / 8], restored


def build():
    image = hl.ImageParam(hl.UInt(8), 3, "image")
    luma, blue, red, steps, decoded = map(hl.Func, ["luma", "blue", "red", "steps", "decoded"])
    edge = hl.BoundaryConditions.repeat_edge(image)

    def mixed(weights, x, y):
        return sum(weight * hl.i32(edge[x, y, k]) for k, weight in enumerate(weights))

    luma[x, y] = narrowed([mixed([77, 150, 29], x, y)], 8) - 128
    for chroma, weights in (blue, [-43, -85, 128]), (red, [128, -107, -21]):
        chroma[x, y] = narrowed((mixed(weights, 2 * x + i, 2 * y + j) for j in (0, 1) for i in (0, 1)), 10)
    step = COARSENESS * (2 + u + v)
    steps[u, v] = hl.i16(step), 65536 / step
    readers, blocks = zip(*(round_trip(plane, steps, plane.name()) for plane in (luma, blue, red)))
    grey, cb, cr = hl.i32(readers[0](x, y)) + 128, *(hl.i32(read(x / 2, y / 2)) for read in readers[1:])
    shifts = [359 * cr, -88 * cb - 183 * cr, 454 * cb]
    decoded[x, y, c] = hl.u8(hl.clamp(grey + ((hl.mux(c, shifts) + 128) >> 8), 0, 255))

    for dimension in 0, 1:
        decoded.output_buffer().dim(dimension).set_min(0)
    decoded.bound(c, 0, 3).tile(x, y, xi, yi, 16, 16, hl.TailStrategy.GuardWithIf).reorder(xi, c, yi, x, y)
    decoded.vectorize(xi, 8).unroll(xi).unroll(c).parallel(y)
    steps.compute_root()
    for plane, restored in zip((luma, blue, red), blocks):
        plane.compute_at(decoded, y).vectorize(x, 16)
        restored.compute_at(decoded, y)
    return decoded, [image]


def sample(photo):
    image = np.ascontiguousarray(np.moveaxis(photo, 2, 0))
    return [image], np.empty_like(image)


def pictures(inputs, output):
    return np.moveaxis(inputs[0], 0, 2) / 255, np.moveaxis(output, 0, 2) / 255
