"""Depth of field from a stereo pair: find each pixel's depth, and blur it by its distance from the plane of focus.

The cost of each disparity is the difference between the two views. Where the costs tell little, as on a blank wall,
they are filled in from a pyramid that is weighted by confidence. Each pixel takes its cheapest disparity. It then
averages samples over a lens's aperture, keeping those whose own blur reaches it. The pyramid is the push-pull of
Gortler et al., "The Lumigraph" (1996).

The schedule stores each level of the pyramid, and gathers the samples for a vector of pixels at a time.
"""

import math

import numpy as np

import halidepy as hl

SIZE = 768, 512
SLICES, FOCUS, LEVELS, SAMPLES = 32, 24, 6, 32
BLUR_PER_SLICE = 0.5
WIDEST = int(max(FOCUS, SLICES - FOCUS) * BLUR_PER_SLICE)
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))

x, y, z, c, strip = map(hl.Var, ["x", "y", "z", "c", "strip"])


def halved(fine, name):
    rows, coarse = hl.Func(f"{name}_rows"), hl.Func(name)
    rows[x, y, z, c] = sum(weight * fine[x, 2 * y + d, z, c] for d, weight in enumerate([1, 3, 3, 1], -1)) / 8
    coarse[x, y, z, c] = sum(weight * rows[2 * x + d, y, z, c] for d, weight in enumerate([1, 3, 3, 1], -1)) / 8
    return rows, coarse


def doubled(coarse):
    wide = hl.Func()
    wide[x, y, z, c] = 0.25 * coarse[x / 2 - 1 + 2 * (x % 2), y, z, c] + 0.75 * coarse[x / 2, y, z, c]
    return 0.25 * wide[x, y / 2 - 1 + 2 * (y % 2), z, c] + 0.75 * wide[x, y / 2, z, c]


def build():
    views = [hl.ImageParam(hl.UInt(8), 3, name) for name in ("left", "right")]
    left, right = map(hl.BoundaryConditions.repeat_edge, views)
    names = ["cost", "confidence", "weighted", "depth", "radius", "colour", "aperture", "sums", "blurred"]
    cost, confidence, weighted, depth, radius, colour, aperture, sums, blurred = map(hl.Func, names)
    lanes, slice_ = hl.get_host_target().natural_vector_size(hl.Float(32)), hl.RDom([(0, SLICES)], "slice")

    cost[x, y, z] = sum(hl.f32(hl.absd(left[x, y, k], right[x + z, y, k])) ** 2 for k in range(3))
    confidence[x, y] = hl.sum(cost[x, y, slice_] ** 2) / SLICES - (hl.sum(cost[x, y, slice_]) / SLICES) ** 2 + 1
    weighted[x, y, z, c] = hl.select(c == 0, cost[x, y, z], 1.0) * hl.sqrt(hl.abs(confidence[x, y]))
    pyramid, sizes = [weighted], [views[0].width(), views[0].height()]
    for level in range(1, LEVELS):
        sizes = [(size + 1) / 2 for size in sizes]
        rows, coarse = halved(pyramid[-1], f"down_{level}")
        pyramid.append(hl.BoundaryConditions.repeat_edge(coarse, [(0, size) for size in sizes]))
        coarse.compute_root().bound(c, 0, 2).reorder(c, x, y, z).unroll(c).vectorize(x, lanes).parallel(z)
        rows.compute_at(coarse, y).reorder(c, x).unroll(c).vectorize(x, lanes)
    filled = pyramid.pop()
    for level in reversed(range(LEVELS - 1)):
        coarser, filled = filled, hl.Func(f"up_{level}")
        filled[x, y, z, c] = hl.lerp(doubled(coarser), pyramid[level][x, y, z, c], 0.5 if level else 0.05)
        if level:
            filled.compute_root().bound(c, 0, 2).reorder(c, x, y, z).unroll(c).vectorize(x, lanes).parallel(z)
    depth[x, y] = hl.argmin(filled[x, y, slice_, 0] / filled[x, y, slice_, 1])[0]
    radius[x, y] = hl.abs(hl.f32(depth[x, y] - FOCUS)) * BLUR_PER_SLICE

    # A sunflower's spiral covers a disc evenly.
    spread, angle = hl.sqrt((hl.f32(z) + 0.5) / SAMPLES), GOLDEN_ANGLE * z
    aperture[z] = spread * hl.cos(angle), spread * hl.sin(angle)
    sample_ = hl.RDom([(0, SAMPLES)], "sample")
    dx, dy = (hl.clamp(hl.i32(aperture[sample_][i] * radius[x, y]), -WIDEST, WIDEST) for i in (0, 1))
    reaches = hl.f32(dx * dx + dy * dy) <= radius[x + dx, y + dy] ** 2
    colour[x, y, c] = hl.select(c < 3, hl.f32(left[x, y, hl.min(c, 2)]), 1.0)
    sums[x, y, c] = colour[x, y, c]
    sums[x, y, c] += hl.select(reaches, colour[x + dx, y + dy, c], 0.0)
    blurred[x, y, c] = sums[x, y, c] / sums[x, y, 3]

    cost.compute_root().reorder(x, z, y).vectorize(x, 2 * lanes).parallel(y, 8)
    confidence.compute_root().vectorize(x, lanes).parallel(y, 8)
    radius.compute_root().vectorize(x, lanes).parallel(y, 8)
    aperture.compute_root()
    colour.compute_root().bound(c, 0, 4).reorder(c, x, y).unroll(c).vectorize(x, lanes).parallel(y, 8)
    blurred.bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, lanes).parallel(y, 8)
    sums.compute_at(blurred, x).bound(c, 0, 4).vectorize(x, lanes).unroll(c)
    sums.update().reorder(c, x, sample_).vectorize(x, lanes).unroll(c)
    return blurred, views


def sample(photo):
    """The scene slopes away towards the top, so each row of the right view is shifted by its own amount."""
    left = np.ascontiguousarray(np.moveaxis(photo, 2, 0))
    shifts = np.linspace(0, SLICES - 1, left.shape[1]).astype(int)
    right = np.stack([np.roll(left[:, row], shift, 1) for row, shift in enumerate(shifts)], 1)
    return [left, right], np.empty(left.shape, np.float32)


def pictures(inputs, output):
    return np.moveaxis(inputs[0], 0, 2) / 255, np.moveaxis(output, 0, 2) / 255
