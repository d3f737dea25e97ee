"""Pyramid interpolation: fill the holes in a picture smoothly from the pixels around them.

The picture has an alpha channel that is 0 in the holes. It is halved again and again with its colours multiplied by
alpha, until the holes close. On the way back up, each level takes from the one below as much as it lacks. This is
the push-pull of Gortler et al., "The Lumigraph" (1996).

The schedule stores the small levels, and slides the large ones down strips of the output.
"""

import numpy as np

import halidepy as hl

SIZE = 2560, 1536
LEVELS = 10

x, y, c, strip = map(hl.Var, ["x", "y", "c", "strip"])


def build():
    image = hl.ImageParam(hl.Float(32), 3, "image")
    edge, lanes = hl.BoundaryConditions.repeat_edge(image), hl.get_host_target().natural_vector_size(hl.Float(32))
    down, up = ([hl.Func(f"{name}_{level}") for level in range(LEVELS)] for name in ("down", "up"))
    rows, result = [hl.Func(f"rows_{level}") for level in range(LEVELS)], hl.Func("result")

    down[0][x, y, c] = hl.select(c < 3, edge[x, y, c], 1.0) * edge[x, y, 3]
    for level in range(1, LEVELS):
        # Without a limit, the smallest level's reach would make every level hundreds of pixels too large.
        sizes = [(0, (size >> level - 1) + 1) for size in (image.width(), image.height())]
        fine = hl.BoundaryConditions.repeat_edge(down[level - 1], sizes) if level > 3 else down[level - 1]
        rows[level][x, y, c] = (fine[x, 2 * y - 1, c] + 2 * fine[x, 2 * y, c] + fine[x, 2 * y + 1, c]) / 4
        row = rows[level]
        down[level][x, y, c] = (row[2 * x - 1, y, c] + 2 * row[2 * x, y, c] + row[2 * x + 1, y, c]) / 4
    up[-1] = down[-1]
    for level in reversed(range(LEVELS - 1)):
        coarse = sum(up[level + 1][(x + i) / 2, (y + j) / 2, c] for j in (0, 1) for i in (0, 1)) / 4
        up[level][x, y, c] = down[level][x, y, c] + (1 - down[level][x, y, 3]) * coarse
    result[x, y, c] = up[0][x, y, c] / hl.max(up[0][x, y, 3], 1e-20)

    result.bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, lanes).split(y, strip, y, 32).parallel(strip)
    for level in range(1, LEVELS):
        down[level].compute_root().bound(c, 0, 4).reorder(x, c, y).vectorize(x, lanes).parallel(y, 8)
        rows[level].compute_at(down[level], y).reorder(c, x).unroll(c).vectorize(x, lanes)
    for level in range(1, LEVELS - 1):
        up[level].bound(c, 0, 4).reorder(c, x, y).unroll(c).vectorize(x, lanes)
        if level < 3:
            up[level].store_at(result, strip).compute_at(result, y)
        else:
            up[level].compute_root()
    return result, [image]


def sample(photo):
    """Two thirds of the picture is lost, in squares."""
    height, width = photo.shape[:2]
    is_kept = np.random.default_rng(0).random((height // 8 + 1, width // 8 + 1)) < 1 / 3
    alpha = is_kept.repeat(8, 0).repeat(8, 1)[:height, :width]
    image = np.stack([*(np.moveaxis(photo, 2, 0) / 255 * alpha), alpha]).astype(np.float32, order="C")
    return [image], np.empty((3, height, width), np.float32)


def pictures(inputs, output):
    return np.moveaxis(inputs[0][:3], 0, 2), np.moveaxis(output, 0, 2)
