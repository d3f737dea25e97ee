"""The maximum over a large disc around each pixel, which is dilation in mathematical morphology.

A disc is a row of columns. The maximum down a column of any height is that of two overlapping runs whose length is a
power of two, and those come from a table that is built by doubling: the sparse table of Bender and Farach-Colton,
"The LCA problem revisited" (2000). So a pixel costs one step for each column of the disc, and not for each point.

The schedule builds the table for one tall tile at a time, and the columns for one row.
"""

import numpy as np

import halidepy as hl

SIZE = 2560, 1536
RADIUS = 26
DOUBLINGS = (2 * RADIUS + 1).bit_length()

x, y, c, t, xi = map(hl.Var, ["x", "y", "c", "t", "xi"])


def build():
    image = hl.ImageParam(hl.Float(32), 3, "image")
    runs, power, columns, heights, dilated = map(hl.Func, ["runs", "power", "columns", "heights", "dilated"])

    # runs[x, y, t] is the maximum of 2**t pixels, from y down.
    r = hl.RDom([(-RADIUS, image.height() + RADIUS), (1, DOUBLINGS - 1)], "r")
    runs[x, y, c, t] = hl.BoundaryConditions.repeat_edge(image)[x, y, c]
    below = r.x + hl.clamp(1 << (r.y - 1), 0, RADIUS)
    runs[x, r.x, c, r.y] = hl.max(runs[x, r.x, c, r.y - 1], runs[x, below, c, r.y - 1])

    # columns[x, y, t] is the maximum from y - t to y + t.
    power[t] = 31 - hl.count_leading_zeros(2 * t + 1)
    doublings = hl.clamp(power[t], 0, DOUBLINGS - 1)
    last_run = y + hl.clamp(t + 1 - (1 << doublings), -RADIUS, 0)
    columns[x, y, c, t] = hl.max(runs[x, y - t, c, doublings], runs[x, last_run, c, doublings])

    dx = hl.RDom([(-RADIUS, 2 * RADIUS + 1)], "dx")
    heights[x] = hl.i32(hl.sqrt(hl.f32(RADIUS * RADIUS + RADIUS - x * x)))
    dilated[x, y, c] = hl.maximum(columns[x + dx, y, c, hl.clamp(heights[dx], 0, RADIUS)])

    lanes, tile = hl.get_host_target().natural_vector_size(hl.Float(32)), hl.Var("tile")
    dilated.split(x, x, xi, 256).reorder(xi, y, x, c).fuse(x, c, tile).parallel(tile).vectorize(xi, 4 * lanes)
    runs.compute_at(dilated, tile).vectorize(x, lanes)
    runs.update().reorder(x, r.x, r.y).vectorize(x, lanes)
    columns.compute_at(dilated, y).vectorize(x, lanes)
    power.compute_root()
    heights.compute_root()
    return dilated, [image]


def sample(photo):
    image = np.moveaxis(photo, 2, 0).astype(np.float32, order="C") / 255
    return [image], np.empty_like(image)


def pictures(inputs, output):
    return np.moveaxis(inputs[0], 0, 2), np.moveaxis(output, 0, 2)
