"""Bilateral guided upsampling: run a costly filter on a small copy, and carry its effect over to the full picture.

Within each cell of a grid over position and brightness, the filter is taken to be an affine map of colour, which is
fitted to the small pair by least squares. Each full-size pixel then interpolates the maps around it and applies the
result. See Chen, Adams, Wadhwa and Hasinoff, "Bilateral guided upsampling" (2016).

Nearly all the time goes into that last step, so the schedule interpolates between rows of the grid once for each row.
"""

import numpy as np

import halidepy as hl

SIZE = 2560, 1536
SHRINK, CELL, BINS = 8, 8, 8
"""The small pair has one pixel for 8 x 8, and the grid has one cell for 8 x 8 of those."""
PULL = 0.1
"""Towards the identity, which settles cells that few pixels fall in."""

x, y, z, c, k, xi, yi = map(hl.Var, ["x", "y", "z", "c", "k", "xi", "yi"])
PAIRS = [(i, j) for i in range(4) for j in range(i + 1)]


def brightness(image, *at):
    return hl.clamp(0.25 * image[(*at, 0)] + 0.5 * image[(*at, 1)] + 0.25 * image[(*at, 2)], 0.0, 1.0) * BINS


def solved(matrix, sides):
    """Gaussian elimination. The matrix is positive definite, so it needs no pivoting."""
    rows = [[*row, *side] for row, side in zip(matrix, sides)]
    for i in range(len(rows)):
        scale = 1 / rows[i][i]
        rows[i] = [each * scale for each in rows[i]]
        rows = [row if j == i else [a - row[i] * b for a, b in zip(row, rows[i])] for j, row in enumerate(rows)]
    return [row[len(rows) :] for row in rows]


def build():
    picture, before, after = (hl.ImageParam(hl.Float(32), 3, name) for name in ("picture", "before", "after"))
    names = ["moments", "blurred_z", "blurred_y", "blurred", "maps", "row_of_maps", "map_here", "result"]
    moments, blurred_z, blurred_y, blurred, maps, row_of_maps, map_here, result = map(hl.Func, names)

    r = hl.RDom([(-CELL // 2, CELL)] * 2, "r")
    at, (source, target) = (CELL * x + r.x, CELL * y + r.y), map(hl.BoundaryConditions.repeat_edge, (before, after))
    colour = [*(source[(*at, i)] for i in range(3)), hl.f32(1)]
    products = [colour[i] * colour[j] for i, j in PAIRS] + [
        target[(*at, i)] * each for i in range(3) for each in colour
    ]
    moments[x, y, z, k] = 0.0
    moments[x, y, hl.i32(hl.round(brightness(source, *at))), k] += hl.mux(k, products)

    taps = {d: 1 / (1 + abs(d)) ** 3 for d in range(-2, 3)}
    blurred_z[x, y, z, k] = sum(weight * moments[x, y, z + d, k] for d, weight in taps.items())
    blurred_y[x, y, z, k] = sum(weight * blurred_z[x, y + d, z, k] for d, weight in taps.items())
    blurred[x, y, z, k] = sum(weight * blurred_y[x + d, y, z, k] for d, weight in taps.items())

    def moment(number, is_pulled):
        return blurred[x, y, z, number] + (PULL if is_pulled else 0.0)

    matrix = [[moment(PAIRS.index((max(i, j), min(i, j))), i == j) for j in range(4)] for i in range(4)]
    fit = solved(matrix, [[moment(len(PAIRS) + 4 * j + i, i == j) for j in range(3)] for i in range(4)])
    maps[x, y, z, k] = hl.mux(k, [fit[i][j] for j in range(3) for i in range(4)])

    side, depth = SHRINK * CELL, brightness(picture, x, y)
    row_of_maps[x, y, z, k] = hl.lerp(maps[x, y / side, z, k], maps[x, y / side + 1, z, k], hl.f32(y % side) / side)
    bin_, across = hl.i32(depth), hl.f32(x % side) / side
    near, far = (
        hl.lerp(row_of_maps[x / side, y, bin_ + d, k], row_of_maps[x / side + 1, y, bin_ + d, k], across)
        for d in (0, 1)
    )
    map_here[x, y, k] = hl.lerp(near, far, depth - bin_)
    mapped = sum(map_here[x, y, 4 * c + i] * picture[x, y, i] for i in range(3)) + map_here[x, y, 4 * c + 3]
    result[x, y, c] = hl.clamp(mapped, 0.0, 1.0)

    lanes = hl.get_host_target().natural_vector_size(hl.Float(32))
    blurred_z.compute_root().reorder(k, z, x, y).parallel(y).vectorize(x, lanes)
    moments.compute_at(blurred_z, y).bound(k, 0, len(products)).vectorize(x, lanes)
    moments.update().reorder(k, r.x, r.y, x, y).unroll(k)
    maps.compute_root().bound(k, 0, 12).reorder(k, x, y, z).unroll(k).vectorize(x, lanes).parallel(z)
    blurred_y.compute_at(maps, y).vectorize(x, lanes)
    blurred.compute_at(maps, x).vectorize(x, lanes)
    result.bound(c, 0, 3).split(x, x, xi, lanes).reorder(xi, c, x, y).vectorize(xi).unroll(c).parallel(y, 16)
    row_of_maps.compute_at(result, y).reorder_storage(k, z, x, y).reorder(k, z, x).vectorize(k, 4).unroll(k)
    map_here.compute_at(result, x).reorder_storage(k, x, y).reorder(k, x).vectorize(k, 4).unroll(k)
    return result, [picture, before, after]


def sample(photo):
    """The filter warms the picture from left to right, and adds contrast."""
    picture = np.moveaxis(photo, 2, 0).astype(np.float32, order="C") / 255
    before = picture[:, SHRINK // 2 :: SHRINK, SHRINK // 2 :: SHRINK].copy()
    warmth = np.multiply.outer([0.3, 0, -0.4], np.linspace(0, 1, before.shape[2]))[:, np.newaxis]
    after = before**2 * (3 - 2 * before) * (1 + warmth)
    return [picture, before, after.astype(np.float32)], np.empty_like(picture)


def pictures(inputs, output):
    return np.moveaxis(inputs[0], 0, 2), np.moveaxis(output, 0, 2)
