"""`memoize` beside other directives, and over several calls."""

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.host import memo

x, y = hl.vars("x y")


@pytest.mark.parametrize("level", [hl.Var.outermost(), y], ids=["outermost", "rows"])
def test_a_producer_does_not_slide_across_iterations_that_were_recalled(level):
    p, m, out, image = *hl.funcs("p m out"), hl.ImageParam(hl.Int(32), 2)
    p[x, y] = image[x, y] * 2
    m[x, y] = p[x, y] + p[x, y + 1] + p[x, y + 2]
    out[x, y] = m[x, y]
    m.compute_at(out, y).memoize()
    p.store_root().compute_at(m, level)
    a = np.arange(400, dtype=np.int32).reshape(20, 20)
    for values, rows in (a, 3), (-a, 9), (a, 9):
        image.set(hl.Buffer(values))
        np.testing.assert_array_equal(out.realize([8, rows]), 2 * sum(values[d : rows + d, :8] for d in range(3)))


def test_each_copy_of_an_unrolled_loop_recalls_into_its_own_storage():
    m, g, out = hl.funcs("m g out")
    m[x, y] = x + y
    g[x, y] = m[x, y]
    g[x, y] += m[x + 1, y]
    out[x, y] = g[x, y]
    g.compute_at(out.unroll(y, 2), x)
    m.compute_at(g, x).memoize()
    for _ in range(2):
        np.testing.assert_array_equal(out.realize([4, 4]), 2 * np.add.outer(range(4), range(4)) + 1)


def test_the_layout_of_its_storage_is_part_of_the_key():
    m, out, alignment = hl.Func("m"), hl.Func("out"), hl.Param(hl.Int(32), "alignment")
    m[x, y] = x + 10 * y
    out[x, y] = m[x, y]
    m.compute_root().align_storage(x, alignment).memoize()
    for each in (4, 8, 4):
        alignment.set(each)
        np.testing.assert_array_equal(out.realize([3, 3]), np.add.outer([0, 10, 20], range(3)))


@pytest.mark.parametrize("is_tiled", [False, True])
def test_what_was_made_past_the_end_of_a_rounded_up_stage_is_not_recalled(is_tiled):
    p, m, g, out = hl.funcs("p m g out")
    p[x] = x * 7 + 1
    m[x] = p[x] * 2
    g[x] = m[x] + 1
    out[x] = g[x]
    level = hl.LoopLevel(out.split(x, x, y, 3), x) if is_tiled else hl.LoopLevel.root()
    p.compute_at(level)
    g.compute_at(level).align_extent(x, 8)
    m.compute_at(g, x).memoize()
    for size in (3, 8, 13):
        np.testing.assert_array_equal(out.realize([size]), np.arange(size) * 14 + 3)


def test_an_input_is_hashed_once_for_each_call(monkeypatch):
    hashed, digest = [], memo._digest_of_inputs
    monkeypatch.setattr(memo, "_digest_of_inputs", lambda *given: hashed.append(1) or digest(*given))
    m, out, values = hl.Func("m"), hl.Func("out"), np.ones((50, 4), np.int32)
    m[x, y] = hl.Buffer(values)[x, y] * 2
    out[x, y] = m[x, y] + 1
    m.compute_at(out, y).memoize()
    assert (np.asarray(out.realize([4, 50])) == 3).all() and len(hashed) == 1
    values[...] = 2
    assert (np.asarray(out.realize([4, 50])) == 5).all() and len(hashed) == 2


def test_the_cache_drops_the_least_recently_used(monkeypatch):
    monkeypatch.setattr(memo, "MOST_BYTES", 20)
    cache, storage = memo.Cache(), np.zeros(8, np.uint8)
    blocks = [(storage.ctypes.data, 8)]
    for key in (1, 2, 1, 3):
        if not cache.recall(key, blocks):
            storage[...] = key
            cache.remember(key, blocks)
    assert not cache.recall(2, blocks) and cache.recall(1, blocks) and (storage == 1).all() and cache.bytes == 16
