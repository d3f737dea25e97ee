"""Optical flow: how far each pixel has moved from one frame to the next.

At each level of a pyramid, from the coarsest, the second frame is warped by the flow so far. What motion is left is
small, and within a window it is the least-squares solution of two equations in the picture's gradients. See Lucas and
Kanade, "An iterative image registration technique" (1981).

The schedule stores each level's flow, and slides the five sums that make it down strips of rows.
"""

import numpy as np

import halidepy as hl

SIZE = 1920, 1080
LEVELS, WINDOW, FARTHEST = 4, 7, 16
DAMPING = 1e-3
"""Keeps the flow still where the picture has no texture."""

x, y, c, strip = map(hl.Var, ["x", "y", "c", "strip"])
BINOMIAL = {-2: 1 / 16, -1: 4 / 16, 0: 6 / 16, 1: 4 / 16, 2: 1 / 16}


def pyramid_of(frame, lanes):
    levels, sizes = [hl.BoundaryConditions.repeat_edge(frame)], [frame.width(), frame.height()]
    for level in range(1, LEVELS):
        rows, coarse = hl.Func(f"{frame.name()}_rows_{level}"), hl.Func(f"{frame.name()}_{level}")
        rows[x, y] = sum(weight * levels[-1][x, 2 * y + d] for d, weight in BINOMIAL.items())
        coarse[x, y] = sum(weight * rows[2 * x + d, y] for d, weight in BINOMIAL.items())
        coarse.compute_root().vectorize(x, lanes).parallel(y, 16)
        rows.compute_at(coarse, y).vectorize(x, lanes)
        sizes = [(size + 1) / 2 for size in sizes]
        levels.append(hl.BoundaryConditions.repeat_edge(coarse, [(0, size) for size in sizes]))
    return levels


def warped(frame, u, v):
    left, top = hl.i32(hl.floor(u)), hl.i32(hl.floor(v))
    rows = (hl.lerp(frame[x + left, y + top + d], frame[x + left + 1, y + top + d], u - left) for d in (0, 1))
    return hl.lerp(*rows, v - top)


def refined(first, second, coarser, level, lanes):
    products, down, flow = (hl.Func(f"{name}_{level}") for name in ("products", "down", "flow"))
    u, v = (hl.clamp(2 * coarser[x / 2, y / 2, i], -FARTHEST, FARTHEST) for i in (0, 1))
    along, across = (first[x + 1, y] - first[x - 1, y]) / 2, (first[x, y + 1] - first[x, y - 1]) / 2
    # Each pixel of the window was warped by its own guess, so the equations are for the whole flow.
    change = first[x, y] - warped(second, u, v) + along * u + across * v
    products[x, y] = along * along, along * across, across * across, along * change, across * change
    taps = range(-(WINDOW // 2), WINDOW // 2 + 1)
    down[x, y] = tuple(sum(products[x, y + d][i] for d in taps) for i in range(5))
    xx, xy, yy, xt, yt = (sum(down[x + d, y][i] for d in taps) for i in range(5))
    xx, yy, xt, yt = xx + DAMPING, yy + DAMPING, xt + DAMPING * u, yt + DAMPING * v
    flow[x, y, c] = hl.mux(c, [yy * xt - xy * yt, xx * yt - xy * xt]) / (xx * yy - xy * xy)

    flow.compute_root().bound(c, 0, 2).reorder(c, x, y).unroll(c).vectorize(x, lanes)
    flow.split(y, strip, y, 64 >> level).parallel(strip)
    products.store_at(flow, strip).compute_at(flow, y).vectorize(x, lanes)
    down.compute_at(flow, y).vectorize(x, lanes)
    return flow


def build():
    frames = [hl.ImageParam(hl.Float(32), 2, name) for name in ("first", "second")]
    lanes = hl.get_host_target().natural_vector_size(hl.Float(32))
    first, second = (pyramid_of(frame, lanes) for frame in frames)
    flow = hl.Func("still")
    flow[x, y, c] = 0.0
    for level in reversed(range(LEVELS)):
        flow = refined(first[level], second[level], flow, level, lanes)
    return flow, frames


def sample(photo):
    """The middle of the picture moves down and to the right, and the rest to the left."""
    first = photo.mean(2, dtype=np.float32) / 255
    rows, columns = np.indices(first.shape) - np.reshape(first.shape, (2, 1, 1)) // 2
    second = np.where(np.hypot(rows, columns) < len(first) / 3, np.roll(first, (3, 4), (0, 1)), np.roll(first, -3, 1))
    return [first, second], np.empty((2, *first.shape), np.float32)


def pictures(inputs, output):
    return inputs[0], 0.5 + np.stack([output[0], output[1], -output[0]], 2) / 10
