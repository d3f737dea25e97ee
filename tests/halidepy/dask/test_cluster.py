"""Pipelines and networks on worker processes, which listen on loopback alone."""

import os
import signal

import numpy as np
import pytest

import dnn
import halidepy as hl
from tests.dnn.onnx_models import forward, load, one_node

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

import dnn.dask  # noqa: E402
import halidepy.dask as hd  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Increasing number of chunks")]

WORKERS, MEMORY_LIMIT, PATIENCE = 2, 512 * 2**20, 300


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {
        "temporary-directory": str(tmp_path_factory.mktemp("workers")),
        "distributed.comm.timeouts.connect": "60s",
        "distributed.deploy.lost-worker-timeout": f"{PATIENCE}s",  # or a slow restart is abandoned
        "distributed.scheduler.allowed-failures": 10,
        "distributed.worker.profile.enabled": False,
    }
    options = {
        "n_workers": WORKERS,
        "threads_per_worker": 2,
        "memory_limit": MEMORY_LIMIT,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        dask.config.set(settings),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, timeout=PATIENCE, set_as_default=False) as client,
    ):
        yield client


def result_of(client, array):
    return client.compute(array).result(PATIENCE)


def killing_a_worker(array, block, marker):
    """The same array, but the worker that first makes this block of it dies without warning."""

    def perhaps_die(chunk, block_id):
        if block_id == block and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return chunk

    return array.map_blocks(perhaps_die, meta=array._meta)


def assert_a_worker_was_replaced(client, marker):
    client.wait_for_workers(WORKERS, PATIENCE)
    assert int(marker.read_text()) not in client.run(os.getpid).values()


def test_an_image_larger_than_all_the_workers_memory_survives_the_loss_of_one(client, tmp_path):
    @hl.jit
    def stencil(image):
        x, y = hl.vars("x y")
        edged = hl.BoundaryConditions.mirror_image(image)
        return hl.lambda_func(x, y, edged[x - 2, y + 1] + edged[x + 1, y - 3] * 3).vectorize(x, 16)

    def outer_sum(column, row):
        return da.from_array(column, 1500)[:, None] + da.from_array(row, 1500)

    # Each pixel is a number for its row plus one for its column, so a linear filter can be checked on those alone.
    column, row = np.random.default_rng(0).integers(0, 2**32, (2, 16_500), np.uint32)
    tall, wide = np.pad(column, 3, "symmetric"), np.pad(row, 3, "symmetric")
    expected = outer_sum(tall[4:-2] + tall[:-6] * 3, wide[1:-5] + wide[4:-2] * 3)
    image = killing_a_worker(outer_sum(column, row), (5, 5), tmp_path / "killed")
    assert image.nbytes > WORKERS * MEMORY_LIMIT
    assert result_of(client, (hd.lazy(stencil)(image) == expected).all())
    assert_a_worker_was_replaced(client, tmp_path / "killed")


def test_a_fault_in_a_worker_reaches_the_client_as_it_was_raised(client):
    x, signal_ = hl.Var("x"), hl.ImageParam(hl.Int(32), 1)
    f = hl.lambda_func(x, hl.require(signal_[x] != 70, signal_[x], "bad sample at", x))
    with pytest.raises(hl.HalideError, match=r"test_cluster\.py.*bad sample at 70"):
        result_of(client, hd.realize(f, {signal_: da.arange(100, dtype=np.int32, chunks=30)}))


def test_a_net_is_compiled_once_in_each_worker_and_survives_the_loss_of_one(client, tmp_path):
    rng = np.random.default_rng(0)
    small = rng.random((7, 3, 256, 256), np.float32)
    model = one_node("Conv", small, rng.random((2, 3, 32, 32), np.float32), strides=[32, 32])
    net = load(model, dnn.DNN_BACKEND_HALIDE)
    (expected,) = forward(net, {"x": small})
    net = load(model, dnn.DNN_BACKEND_HALIDE)

    def samples(numbers):
        return np.random.default_rng(0).random((7, 3, 256, 256), np.float32)[numbers % 7]

    numbers = da.arange(1403, chunks=20)
    blobs = numbers.map_blocks(samples, chunks=(*numbers.chunks, 3, 256, 256), new_axis=[1, 2, 3], meta=small[:0])
    assert blobs.nbytes > WORKERS * MEMORY_LIMIT
    result = dnn.dask.forward(net, killing_a_worker(blobs, (30, 0, 0, 0), tmp_path / "killed"), batch_size=4)
    np.testing.assert_allclose(result_of(client, result), expected[np.arange(1403) % 7], rtol=1e-4)
    assert_a_worker_was_replaced(client, tmp_path / "killed")

    def plans_of_each_net():
        import gc

        import dnn.dask

        jobs = [each for each in gc.get_objects() if type(each) is dnn.dask._Job]
        return [sum(len(root.plans) for root in job.net._runner._roots.values()) for job in jobs]

    plans = list(client.run(plans_of_each_net).values())
    assert [1] in plans and all(each in ([], [1]) for each in plans)
