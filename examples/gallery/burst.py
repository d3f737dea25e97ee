"""Burst photography: align several noisy frames tile by tile, and merge them into one clean frame.

Each tile of the first frame is looked for in the others, from the coarsest level of a pyramid to the finest. The
matches are averaged, each weighted by how well it fits, and overlapping tiles are blended under a raised cosine. The
method follows Hasinoff et al., "Burst photography for high dynamic range and low-light imaging" (2016).

The offsets come from data, but all the lanes of a vector share one, so the loads are still dense.
"""

import math

import numpy as np

import halidepy as hl

SIZE = 2048, 1536
FRAMES = 4
TILE, REACH, LEVELS, SHRINK = 16, 4, 3, 4
HALF = TILE // 2

x, y, n, tx, ty, u, v, xi, yi = map(hl.Var, ["x", "y", "n", "tx", "ty", "u", "v", "xi", "yi"])


def shrunk(fine, level, lanes):
    columns, coarse = hl.Func(f"columns_{level}"), hl.Func(f"level_{level}")
    columns[x, y, n] = hl.u16(sum(hl.u32(fine[x, SHRINK * y + k, n]) for k in range(SHRINK)) / SHRINK)
    coarse[x, y, n] = hl.u16(sum(hl.u32(columns[SHRINK * x + k, y, n]) for k in range(SHRINK)) / SHRINK)
    coarse.compute_root().parallel(y, 8).vectorize(x, lanes)
    columns.compute_at(coarse, y).vectorize(x, lanes)
    return coarse


def aligned(image, coarser, level):
    """For each tile and frame, the offset at which it best matches the first frame's."""
    distance, offsets = hl.Func(f"distance_{level}"), hl.Func(f"offsets_{level}")
    pixel, search = hl.RDom([(0, TILE), (0, TILE)], "pixel"), hl.RDom([(-REACH, 2 * REACH)] * 2, "search")
    farthest = REACH * SHRINK ** (LEVELS - 1 - level)
    guess = [0, 0]
    if coarser is not None:
        guess = [
            hl.clamp(SHRINK * hl.i32(coarser[tx / SHRINK, ty / SHRINK, n][i]), -farthest, farthest) for i in (0, 1)
        ]
    px, py = HALF * tx + pixel.x, HALF * ty + pixel.y
    distance[u, v, tx, ty, n] = hl.u32(0)
    distance[u, v, tx, ty, n] += hl.u32(hl.absd(image[px, py, 0], image[px + guess[0] + u, py + guess[1] + v, n]))
    best = hl.argmin(distance[search.x, search.y, tx, ty, n])
    offsets[tx, ty, n] = hl.i16(guess[0] + best[0]), hl.i16(guess[1] + best[1]), best[2]

    offsets.compute_root().parallel(ty)
    distance.compute_at(offsets, tx).vectorize(u, 2 * REACH)
    distance.update().reorder(u, v, pixel.x, pixel.y).vectorize(u, 2 * REACH).unroll(v)
    return offsets


def build():
    frames = hl.ImageParam(hl.UInt(16), 3, "frames")
    padded, weights, tiles, window, merged = map(hl.Func, ["padded", "weights", "tiles", "window", "merged"])
    lanes = hl.get_host_target().natural_vector_size(hl.UInt(16))
    padded[x, y, n] = hl.BoundaryConditions.mirror_interior(frames, [(0, frames.width()), (0, frames.height())])[
        x, y, n
    ]
    pyramid = [padded]
    for level in range(1, LEVELS):
        pyramid.append(shrunk(pyramid[-1], level, lanes))
    offsets = None
    for level in reversed(range(LEVELS)):
        offsets = aligned(pyramid[level], offsets, level)

    farthest, other = REACH * (SHRINK ** (LEVELS - 1) + 1), hl.RDom([(1, FRAMES - 1)], "other")
    weights[tx, ty, n] = hl.clamp(1.5 - hl.f32(offsets[tx, ty, n][2]) / (TILE * TILE * 1200), 0.0, 1.0)
    dx, dy = (hl.clamp(hl.i32(offsets[tx, ty, other][i]), -farthest, farthest) for i in (0, 1))
    tiles[u, v, tx, ty] = hl.f32(padded[HALF * tx + u, HALF * ty + v, 0])
    tiles[u, v, tx, ty] += weights[tx, ty, other] * padded[HALF * tx + u + dx, HALF * ty + v + dy, other]
    share = hl.Func("share")
    share[tx, ty] = 1 / (1 + hl.sum(weights[tx, ty, other]))
    window[u] = 0.5 - 0.5 * hl.cos(2 * math.pi * (u + 0.5) / TILE)

    def from_tile(i, j):
        at_x, at_y, tile = x % HALF + i * HALF, y % HALF + j * HALF, (x / HALF - i, y / HALF - j)
        return window[at_x] * window[at_y] * share[tile] * tiles[(at_x, at_y, *tile)]

    merged[x, y] = hl.u16(sum(from_tile(i, j) for j in (0, 1) for i in (0, 1)) + 0.5)

    for dimension in 0, 1:
        merged.output_buffer().dim(dimension).set_min(0)
    padded.compute_root().parallel(y, 32).vectorize(x, lanes)
    window.compute_root()
    weights.compute_root().vectorize(tx, 8)
    share.compute_root().vectorize(tx, 8)
    strip = hl.Var("strip")
    merged.tile(x, y, xi, yi, HALF, HALF, hl.TailStrategy.GuardWithIf).vectorize(xi)
    merged.split(y, strip, y, 16).parallel(strip)
    tiles.store_at(merged, strip).compute_at(merged, y).vectorize(u, 8)
    tiles.update().reorder(u, v, other, tx).vectorize(u, 8)
    return merged, [frames]


def sample(photo):
    """A shaking hand, and little light."""
    rng, light = np.random.default_rng(0), photo.mean(2) * 64
    shakes = [(0, 0), *rng.integers(-9, 10, (FRAMES - 1, 2))]
    frames = np.stack([np.roll(light, shake, (0, 1)) for shake in shakes])
    frames += 700 * rng.standard_normal(frames.shape, np.float32)
    return [frames.clip(0, 16383).astype(np.uint16)], np.empty(light.shape, np.uint16)


def pictures(inputs, output):
    return inputs[0][0] / 16383, output / 16383
