"""Pipelines to store, and the means of changing a file's table without breaking its checksum."""

import numpy as np

import halidepy as hl
from halidepy.lang.storing.envelope import seal, unseal

x, y, xi, yi = hl.vars("x y xi yi")
SIZES = [16, 8]


def everything():
    """It has a row of each kind but `symbol`. version_1.hlpipe was written from it, and must never be written again."""
    gain, image = hl.Param(hl.Int(32), "gain", 3), hl.ImageParam(hl.UInt(8), 2, "image")
    gain.set_range(0, 100)
    gain.set_estimate(3)
    image.set(np.arange(8 * 17, dtype=np.uint8).reshape(8, 17))
    image.dim(0).set_min(0).set_stride(None).set_estimate(0, 17)
    table = hl.Buffer(np.array([0.5, -1.25, 2], np.float32), "table")
    table.set_min([-1])

    pair, other, total, out = hl.funcs("pair other total out")
    pair[x, y] = hl.i32(image[x, y]) + image[x + 1, y], table[x % 3 - 1] * 4.0
    other[x, y] = hl.print_when(gain > 50, x - y, "at {x}", x)
    r = hl.RDom([(0, 4)], "r")
    r.where(r.x != 2)
    total[x] = 0
    total[x] += pair[x, r.x][0]
    out[x, y] = hl.require(gain != 7, pair[x, y][0] * gain, "gain is", gain) + hl.i32(pair[x, y][1]) + other[x, y]
    out[x, y] += total[x]

    image.in_().compute_root()
    pair.compute_root().reorder_storage(y, x).align_storage(y, 4).prefetch(image, y, y, 2)
    other.compute_root().compute_with(pair, y, [(y, hl.LoopAlignStrategy.AlignStart)])
    total.compute_root().memoize().bound(x, 0, 16).update().split(r.x, hl.RVar("ro"), hl.RVar("ri"), 2)
    total.in_(out).compute_at(out, y)
    out.tile(x, y, xi, yi, 4, 2, hl.TailStrategy.GuardWithIf).fuse(x, y, y).rename(yi, x).set_estimate(x, 0, 16)
    out.specialize(gain == 3).vectorize(xi)
    out.update().unroll(x, 2, hl.TailStrategy.GuardWithIf)
    pipeline = hl.Pipeline(out)
    pipeline.add_requirement(gain != 9, "nine is unlucky:", gain)
    return pipeline


def what_everything_gives(gain=3):
    pixels, (ys, xs) = np.arange(8 * 17).reshape(8, 17), np.mgrid[:8, :16]
    pairs = pixels[:, :-1] + pixels[:, 1:]
    return pairs * gain + np.array([2, -5, 8])[xs % 3] + xs - ys + pairs[[0, 1, 3]].sum(axis=0)


def with_extern(name="no_library_has_this"):
    source, stage = hl.funcs("source stage")
    source[x, y] = x + y
    stage.define_extern(name, [source, hl.Param(hl.Float(32), "scale", 2.0)], hl.Int(32), [x, y])
    return hl.Pipeline(stage)


def opened(data):
    """The table's lines, and the elements."""
    table, elements = unseal(data, "")
    return table.decode().splitlines(), bytes(elements)


def sealed(lines, elements=b""):
    return seal("".join(line + "\n" for line in lines).encode(), [elements])
