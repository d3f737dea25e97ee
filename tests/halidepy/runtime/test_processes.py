"""Threads, forks, pickles and the disk cache. Those that need a process of their own run a script."""

import os
import pickle
import sys

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.jit import cache
from tests.processes import run


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_eight_threads_and_then_a_fork(layer):
    _, errors = run(
        """
        shared = blur()
        def work(index):
            own = blur(gain=index % 2 + 2)
            return all(is_right(shared, 100 + index * run) and is_right(own, gain=index % 2 + 2) for run in range(40))
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(work, range(8)))
        if (child := os.fork()) == 0:
            os._exit(0 if is_right(shared) and is_right(blur(gain=5), gain=5) else 1)
        assert os.waitpid(child, 0)[1] == 0 and is_right(shared)
        """,
        NUMBA_THREADING_LAYER=layer,
        NUMBA_NUM_THREADS="3",
    )
    assert layer != "omp" or errors.count("RuntimeWarning") == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux puts new pages")
def test_a_huge_array_does_not_come_between_code_and_its_constants():
    run(r"""
        import ctypes, mmap
        from halidepy.runtime.jit import llvm
        text = "define double @f(double %x) { %y = fmul double %x, 1.5 ret double %y }"
        code = llvm.Optimised(text, hl.get_host_target()).object_code()
        first = llvm.Library(code, ["f"], {})
        pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(20_000)]  # to fill every gap
        huge = mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, prot=0)
        pages += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(2_000)]  # and the one that aligning it left
        pages[19_999].close()  # One page is now free on this side of it, and the next is on the far side.
        library = llvm.Library(code, ["f"], {})
        assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.addresses["f"])(2) == 3
        """)


@pytest.mark.slow
def test_the_cache_skips_lowering_ignores_names_and_survives_damage(tmp_path):
    folder = str(tmp_path / "cache")
    run("assert is_right(blur())", HALIDEPY_CACHE_DIR=folder)
    run(
        """
        from halidepy.runtime.jit import executable
        executable.lower = None
        assert is_right(blur("renamed"))
        """,
        HALIDEPY_CACHE_DIR=folder,
    )
    first, second = sorted((tmp_path / "cache").iterdir())
    first.write_bytes(first.read_bytes()[:200])
    second.write_bytes(second.read_bytes()[:-9] + b"different")
    run("assert is_right(blur())", HALIDEPY_CACHE_DIR=folder)


def test_a_cache_that_cannot_be_written_is_only_a_miss(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HALIDEPY_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert hl.evaluate(hl.i32(123_456) + 1) == 123_457


def test_the_least_recently_used_entries_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv("HALIDEPY_CACHE_DIR", str(tmp_path))
    keys = [f"{number:x}1" for number in range(5)]
    for age, key in enumerate(keys):
        cache.write(key, bytes(100))
        os.utime(next(tmp_path.glob(key + ".*")), (age, age))
    cache.read(keys[0])
    monkeypatch.setattr(cache, "MOST_BYTES", 300)
    cache.trim()
    assert [key for key in keys if cache.read(key)] == [keys[0], keys[4]]


def test_programs_that_share_machine_code_keep_their_own_names_and_data():
    def doubler(name, values):
        x, f = hl.Var(), hl.Func()
        f[x] = hl.Buffer(np.array(values, np.int32), name)[x] * 2
        return f

    assert list(np.asarray(doubler("first", [1, 2]).realize([2]))) == [2, 4]
    assert list(np.asarray(doubler("second", [5, 6, 7]).realize([3]))) == [10, 12, 14]
    with pytest.raises(hl.HalideError, match="third is read"):
        doubler("third", [1]).realize([2])


def test_pickles_run_in_another_process(tmp_path):
    x, src, f = hl.Var("x"), hl.ImageParam(hl.Int(32), 1, "src"), hl.Func("f")
    f[x] = src[x] + 1
    src.set(hl.Buffer(np.arange(3, dtype=np.int32)))
    call = f.vectorize(x, 4).compile_to_callable([src])
    (tmp_path / "saved").write_bytes(pickle.dumps((f, hl.Pipeline(f), call)))
    run(f"""
        import pickle
        f, pipeline, call = pickle.loads(open({str(tmp_path / "saved")!r}, "rb").read())
        out = np.zeros(2, np.int32)
        call(np.array([7, 8], np.int32), out)
        assert list(out) == [8, 9]
        assert list(np.asarray(f.realize([3]))) == list(np.asarray(pipeline.realize([3]))) == [1, 2, 3]
        """)


def test_importing_loads_neither_llvm_nor_numba():
    run("assert not {'llvmlite', 'numba'} & set(sys.modules)")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's unit")
def test_line_buffers_keep_a_100_megapixel_image_to_its_input_and_output():
    run("""
        import resource
        x, y, strip, src = hl.Var(), hl.Var(), hl.Var(), hl.ImageParam(hl.Float(32), 2)
        stages = [hl.BoundaryConditions.repeat_edge(src)]
        for _ in range(4):
            stages.append(hl.Func())
            stages[-1][x, y] = stages[-2][x, y - 1] + stages[-2][x + 1, y + 1]
        for stage in stages[1:-1]:
            stage.store_root().compute_at(stages[-1], y).vectorize(x, 8)
        call = stages[-1].vectorize(x, 8).compile_to_callable([src])
        image, out = np.ones((10_000, 10_000), np.float32), np.ones((10_000, 10_000), np.float32)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        call(image, out)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 4096
        assert out.min() == out.max() == 16
        """)


@pytest.mark.slow
def test_an_image_of_more_than_2_to_the_31_bytes():
    x, y, src, f, g = hl.Var(), hl.Var(), hl.ImageParam(hl.UInt(8), 2), hl.Func(), hl.Func()
    f[x, y] = src[x, y] + hl.u8(y)
    g[x, y] = f[x, y] + f[x, hl.max(y - hl.i32(src[x, y] & 1), 0)]
    f.compute_root().vectorize(x, 32).parallel(y)
    image, out = np.zeros((33_000, 66_000), np.uint8), np.empty((33_000, 66_000), np.uint8)
    image[-1, -1] = 1
    g.vectorize(x, 32).parallel(y).compile_to_callable([src])(image, out)
    hl.release_scratch()
    np.testing.assert_array_equal(out[:, 0], (2 * np.arange(33_000)).astype(np.uint8))
    assert out[-1, -1] == (1 + 32_999 + 32_998) % 256


def test_a_machine_with_one_thread():
    run("assert is_right(blur()) and is_right(blur())", NUMBA_NUM_THREADS="1")
