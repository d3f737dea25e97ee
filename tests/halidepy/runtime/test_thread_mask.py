"""Work that goes to another thread keeps to the caller's `numba.set_num_threads`."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import dnn
import halidepy as hl
from tests import processes


@pytest.fixture
def one_thread():
    if (before := numba.get_num_threads()) == 1:
        pytest.skip("numba has only one thread here")
    numba.set_num_threads(1)
    yield
    numba.set_num_threads(before)


class ThreadCount:
    def __init__(self, params, blobs):
        pass

    def getMemoryShapes(self, shapes):
        return shapes

    def forward(self, arrays):
        return [np.full_like(arrays[0], numba.get_num_threads())]


@pytest.fixture
def net():
    dnn.registerLayer("ThreadCount", ThreadCount)
    net = dnn.Net()
    net.addLayerToPrev("count", "ThreadCount")
    dnn.unregisterLayer("ThreadCount")
    return net


def test_the_mask_lasts_for_the_call_alone(one_thread):
    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(hl.with_thread_mask(numba.get_num_threads)).result() == 1
        assert isinstance(worker.submit(hl.with_thread_mask(int), "no number").exception(), ValueError)
        assert worker.submit(numba.get_num_threads).result() > 1


def test_forward_async(one_thread, net):
    net.setInput(np.zeros((1, 1)))
    assert net.forwardAsync().get().tolist() == [[1]]


def test_a_net_over_dask(one_thread, net):
    blobs = pytest.importorskip("dask.array").zeros((3, 1), chunks=1)
    from dnn.dask import forward

    assert forward(net, blobs).compute(scheduler="threads").tolist() == [[1]] * 3


def test_a_pipeline_over_dask(one_thread):
    pytest.importorskip("dask.array")
    from halidepy.dask import realize

    f = hl.Func()
    f.define_extern(lambda out: out.fill(numba.get_num_threads()), [], hl.Int(32), 1)
    x = hl.Var()
    assert realize(hl.lambda_func(x, f[x]), shape=[4], chunks=2).compute(scheduler="threads").tolist() == [1] * 4


def test_looking_for_a_mask_neither_imports_numba_nor_starts_its_pool():
    processes.run("""
        assert hl.with_thread_mask(len) is len and "numba" not in sys.modules
        import numba
        assert hl.with_thread_mask(len) is len and not numba.np.ufunc.parallel._is_initialized
        numba.get_num_threads()
        assert hl.with_thread_mask(len) is len
    """)
