"""Work and memory grow no faster than the job."""

import gc
import sys
import tracemalloc
import weakref

import numba
import numpy as np
import pytest

import halidepy as hl
from halidepy.ir import expr
from halidepy.lru import LruCache
from halidepy.runtime.jit import executable
from tests.processes import run

x, y, xi, yi = hl.vars("x y xi yi")


def edged(size=40):
    return hl.BoundaryConditions.repeat_edge(hl.Buffer(np.ones((size, size), np.float32)))


def chain(count, schedule, size=40):
    stages = [edged(size)]
    for _ in range(count):
        stages.append(hl.Func())
        stages[-1][x, y] = (stages[-2][x - 1, y] + stages[-2][x, y + 1]) * 0.5
    stages[-1].tile(x, y, xi, yi, 64, 64).parallel(y)
    for stage in stages[1:-1]:
        schedule(stage, stages[-1])
    return stages[-1]


def updates(count):
    source, func = edged(), hl.Func()
    func[x, y] = 1.0
    for offset in range(count):
        func[x, y] = (func[x, y] + source[x + offset, y]) * 0.5
    return func


def fan_in(count):
    source, parts, total = edged(), [hl.Func() for _ in range(count)], hl.Func()
    for offset, part in enumerate(parts):
        part[x, y] = source[x + offset, y]
        part.compute_root()
    total[x, y] = sum((part[x, y] for part in parts), hl.f32(0)) / count
    return total


def inlined(count):
    func = edged()
    for _ in range(20 * count):
        previous, func = func, hl.Func()
        func[x, y] = hl.max(previous[x, y] * previous[x, y], 0.5)
    return func


SHAPES = {
    "root": lambda count: chain(count, lambda stage, out: stage.compute_root().vectorize(x, 8)),
    "tiled": lambda count: chain(count, lambda stage, out: stage.compute_at(out, x)),
    "sliding": lambda count: chain(count, lambda stage, out: stage.store_at(out, x).compute_at(out, yi)),
    "updates": updates,
    "fan-in": fan_in,
    "inlined": inlined,
}


def calls_to_realize(func):
    """A measure of the compiler's work that, unlike time, is the same on every machine."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        result = func.realize([9, 9])
    finally:
        sys.setprofile(None)
    assert result.all_equal(1)
    return calls


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("few, many", [(3, 9), pytest.param(10, 100, marks=pytest.mark.slow)])
def test_compiling_more_stages(shape, few, many, monkeypatch, tmp_path):
    monkeypatch.setenv("HALIDEPY_CACHE_DIR", str(tmp_path))
    SHAPES[shape](2).realize([9, 9])  # loads the compiler
    small, large = (calls_to_realize(SHAPES[shape](count)) / (count - 1) for count in (few, many))
    assert large < 1.3 * small


def test_a_nest_that_is_too_deep_is_refused():
    stages = [edged()]
    for _ in range(300):
        stages.append(hl.Func())
        stages[-1][x, y] = stages[-2][x, y]
        stages[-2].compute_at(stages[-1], y)
    with pytest.raises(hl.HalideError, match="Break a long chain of compute_at"):
        stages[-1].realize([4, 4])


@pytest.mark.parametrize("inner", ["unroll", "vectorize"])
def test_too_many_unrolled_copies_are_refused(inner):
    z, func = hl.Var("z"), hl.Func("cube")
    func[x, y, z] = x + y + z
    func.bound(x, 0, 100).bound(y, 0, 100).bound(z, 0, 100).vectorize(x).unroll(z)
    getattr(func, inner)(y)
    with pytest.raises(hl.HalideError, match="loop z of cube and those inside it would make 10,000 copies"):
        func.compile_jit()


def test_a_larger_image_takes_no_more_memory_between_tiled_stages():
    def peak(size):
        func, out = chain(4, lambda stage, out: stage.compute_at(out, x), size), hl.Buffer(hl.Float(32), [size, size])
        func.realize(out)
        hl.release_scratch()
        tracemalloc.start()
        try:
            func.realize(out)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2560) < 256 * 256 * 4 * numba.get_num_threads()


@pytest.mark.slow
def test_a_pipeline_that_is_dropped_leaves_nothing(monkeypatch):
    monkeypatch.setattr(executable, "_recent", LruCache(2))
    libraries, nodes = weakref.WeakSet(), []
    for number in range(12):
        func, gain = hl.Func(), 7919.25 + number  # a constant that no other test has left in the table of nodes
        func[x, y] = edged()[x, y] * gain
        assert func.vectorize(x, 4).realize([5, 5]).all_equal(gain)
        libraries.update(code.library for code in executable._recent.entries.values())
        if number in (3, 11):
            gc.collect()
            nodes.append(len(expr._nodes))
    assert len(libraries) == 2 and nodes[1] <= nodes[0]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's unit")
def test_a_thousand_different_pipelines_in_one_process():
    run("""
        import resource
        x, peaks = hl.Var(), []
        for number in range(1000):
            f, g = hl.Func(), hl.Func()
            f[x] = x * number
            g[x] = f[x] + f[x + 1]
            f.compute_root()
            assert g.realize([9])[8] == 17 * number
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        print(peaks[::100])
        assert peaks[-1] - peaks[300] < 8 << 10
        """)
