"""numba's pool, in processes that also use it, resize it, fork or are short of stack."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.host.scratch import Scratch
from tests.processes import run

x, y = hl.vars("x y")
LAYERS = pytest.mark.parametrize("layer", ["omp", "workqueue"])
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="uses glibc or /proc")


@pytest.mark.slow
@LAYERS
def test_the_pool_keeps_its_size_when_numbas_configuration_is_lowered(layer):
    script = """
        import numba
        numba.config.NUMBA_NUM_THREADS = 2
        g = blur()
        assert all(is_right(g, 9000) for _ in range(20))
        for count in (1, 2, 8, 3):
            numba.set_num_threads(count)
            assert is_right(g, 9000) and numba.get_num_threads() == count
        """
    run(script, NUMBA_NUM_THREADS="8", NUMBA_THREADING_LAYER=layer)


@pytest.mark.slow
@LAYERS
def test_an_extern_stage_may_use_prange(layer):
    script = """
        import numba
        @numba.njit(parallel=True)
        def double(a, out):
            for i in numba.prange(len(a)):
                out[i] = 2 * a[i]
        for is_inside in (False, True):
            x, y, strip, f, e, g = *hl.vars("x y strip"), *hl.funcs("f e g")
            f[x, y] = x + y
            e.define_extern(double, [f], hl.Int(32), [x, y])
            g[x, y] = e[x, y] + 1
            f.compute_root().parallel(y)
            g.split(y, strip, y, 8).parallel(strip)
            if is_inside:
                e.compute_at(g, strip)
            with warnings.catch_warnings(record=True) as caught:
                assert all(g.realize([64, 64])[3, 44] == 95 for _ in range(5))
            assert len(caught) == (is_inside and numba.threading_layer() == "workqueue")
        """
    run(script, NUMBA_NUM_THREADS="3", NUMBA_THREADING_LAYER=layer)


@pytest.mark.slow
@ON_LINUX
def test_stack_allocations_fit_a_worker_with_512_kib():
    script = """
        import ctypes
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(512 << 10))
        assert libc.pthread_setattr_default_np(attributes) == 0
        for width in (7_000, 23_000, 31_000, 65_000):
            x, y, z = hl.vars("x y z")
            stages = [hl.lambda_func(x, y, z, x)]
            for _ in range(4):
                stages.append(hl.lambda_func(x, y, z, stages[-1][x, y, z] + stages[-1][width - 1 - x, y, z] - x))
            table = hl.lambda_func(x, x * 3).compute_root().store_in(hl.MemoryType.Stack)
            out = hl.lambda_func(x, y, z, stages[-1][x, y, z] + table[x])
            out.bound(x, 0, width).parallel(z).parallel(y)
            for stage in stages:
                stage.compute_at(out, y).bound(x, 0, width).store_in(hl.MemoryType.Stack)
            assert np.array_equal(out.realize([width, 3, 4]), hl.interpret(out, [width, 3, 4]))
        """
    run(script, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="3")


@pytest.mark.slow
@ON_LINUX
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("imports_first", [True, False])
def test_a_child_of_another_user_of_openmp_runs_in_parallel(tmp_path, imports_first):
    source = "int work(void) { int n = 0;\n#pragma omp parallel num_threads(2) reduction(+:n)\nn++;\nreturn n; }"
    command = ["gcc", "-shared", "-fPIC", "-fopenmp", "-xc", "-", "-o", tmp_path / "other.so"]
    subprocess.run(command, input=source, text=True, check=True)
    script = f"""
import ctypes, os, signal{", halidepy" * imports_first}
assert ctypes.CDLL({str(tmp_path / "other.so")!r}).work() == 2
if os.fork():
    raise SystemExit(os.wait()[1] != 0)
signal.alarm(100)
import halidepy as hl
x, y = hl.vars("x y")
assert hl.lambda_func(x, y, x + y).parallel(y).realize([64, 64])[5, 60] == 65
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", script], check=True, env=environment)


def test_the_start_method_can_still_be_chosen():
    run("""
        import multiprocessing
        assert is_right(blur())
        multiprocessing.set_start_method("spawn")
        """)


@ON_LINUX
@LAYERS
def test_helpers_sleep_while_a_serial_stage_waits_and_wake_for_the_next_loop(layer):
    script = """
        import signal, threading, time
        def states():
            others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
            return {open(f"/proc/self/task/{each}/stat").read().rpartition(")")[2].split()[0] for each in others}
        class Slow:
            def write(self, text):  # a print calls this from within the pool, with the helpers waiting
                while states() != {"S"}:
                    time.sleep(0.01)
                writes.append(text)
            def flush(self):
                pass
        x, y, first, g, writes = *hl.vars("x y"), *hl.funcs("first g"), []
        first[()] = hl.print(hl.i32(7))
        g[x, y] = first[()] + x + y
        first.compute_root()
        signal.alarm(200)
        sys.stdout = Slow()
        assert g.parallel(y).realize([9, 99])[8, 98] == 113 and len(writes) == 1
        """
    run(script, NUMBA_NUM_THREADS="4", NUMBA_THREADING_LAYER=layer)


def job_of(f, size):
    f.realize(out := hl.Buffer(hl.Int(32), size))
    return f._compiled(None)._latest[0][1], out


@pytest.mark.parametrize("rest", [1, 20_000, 1 << 60])
def test_a_resting_job_runs_each_iteration_once(rest):
    """Its rest may end before a loop, within it or after it."""
    f = hl.Func("f")
    f[x, y] = 0
    f[x, y] += y + 1
    f.parallel(y).update().parallel(y)
    job, out = job_of(f, [300, 1000])
    for _ in range(20):
        job._account[2] = rest
        f.realize(out)
        assert (np.arange(1, 1001) == np.asarray(out).T).all()
    assert rest < 1 << 60 or 1 << 59 < job._account[2] < rest or not job.wants_pool


def test_a_job_rests_when_its_helpers_cost_more_than_they_save():
    script = """
        g = blur()
        g.realize(out := hl.Buffer(hl.Int(32), [8, 2]))
        job = g._compiled(None)._latest[0][1]
        assert any(g.realize(out) or job._account[2] > 0 for _ in range(1000))
        """
    run(script, NUMBA_NUM_THREADS="8")


def test_ctrl_c_as_scratch_memory_grows_is_not_lost(monkeypatch):
    def grow_then_stop(*given):
        grow(*given)
        raise KeyboardInterrupt

    g, grow = hl.lambda_func(x, y, x + y).compute_root(), Scratch.grow
    out = hl.lambda_func(x, y, g[x, y] + 1)
    hl.release_scratch()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scratch, "grow", grow_then_stop)
        out.realize([100, 100])
    assert out.realize([100, 100])[1, 2] == 4
