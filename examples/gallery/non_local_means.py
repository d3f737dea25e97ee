"""Non-local means: each pixel becomes an average of those nearby whose surroundings look like its own.

For each offset in a search window, the squared difference between the picture and its shifted copy is summed over a
patch, by rows and then by columns, and turned into a weight. See Buades, Coll and Morel, "A non-local algorithm for
image denoising" (2005).

The schedule finishes one tile at a time, and for each offset works out that tile's differences afresh.
"""

import numpy as np

import halidepy as hl

SIZE = 1536, 1024
PATCH, SEARCH, STRENGTH = 7, 7, 0.14

x, y, c, dx, dy, xi, yi = map(hl.Var, ["x", "y", "c", "dx", "dy", "xi", "yi"])


def build():
    noisy = hl.ImageParam(hl.Float(32), 3, "noisy")
    names = ["padded", "difference", "down", "distance", "sums", "denoised"]
    padded, difference, down, distance, sums, denoised = map(hl.Func, names)
    patch, search = hl.RDom([(-(PATCH // 2), PATCH)], "patch"), hl.RDom([(-(SEARCH // 2), SEARCH)] * 2, "search")

    padded[x, y, c] = hl.BoundaryConditions.repeat_edge(noisy)[x, y, c]
    difference[x, y, dx, dy] = sum((padded[x, y, k] - padded[x + dx, y + dy, k]) ** 2 for k in range(3))
    down[x, y, dx, dy] = hl.sum(difference[x, y + patch, dx, dy])
    distance[x, y, dx, dy] = hl.sum(down[x + patch, y, dx, dy])
    weight = hl.fast_exp(distance[x, y, search.x, search.y] * (-1 / (STRENGTH * PATCH) ** 2))
    # A fourth channel of ones adds up the weights.
    sums[x, y, c] = 0.0
    sums[x, y, c] += weight * hl.select(c < 3, padded[x + search.x, y + search.y, hl.min(c, 2)], 1.0)
    denoised[x, y, c] = sums[x, y, c] / sums[x, y, 3]

    lanes = hl.get_host_target().natural_vector_size(hl.Float(32))
    denoised.bound(c, 0, 3).reorder(c, x, y).tile(x, y, xi, yi, 64, 32).parallel(y).vectorize(xi, lanes).unroll(c)
    padded.compute_at(denoised, x).vectorize(x, lanes)
    sums.compute_at(denoised, x).bound(c, 0, 4).reorder(c, x, y).unroll(c).vectorize(x, lanes)
    sums.update().reorder(c, x, y, search.x, search.y).unroll(c).vectorize(x, lanes)
    difference.compute_at(sums, search.x).vectorize(x, lanes)
    down.compute_at(sums, y).vectorize(x, lanes)
    distance.compute_at(sums, x).vectorize(x, lanes)
    return denoised, [noisy]


def sample(photo):
    clean = np.moveaxis(photo, 2, 0).astype(np.float32, order="C") / 255
    return [clean + 0.08 * np.random.default_rng(0).standard_normal(clean.shape, np.float32)], np.empty_like(clean)


def pictures(inputs, output):
    return np.moveaxis(inputs[0], 0, 2), np.moveaxis(output, 0, 2)
