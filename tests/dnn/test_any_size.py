"""After a Net's first call no size compiles, and all sizes and threads share its weights and its code."""

import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import parser

import dnn
from halidepy.runtime.jit import executable
from tests.dnn.onnx_models import normal
from tests.dnn.sketch import Sketch, counting_compilations

GRAPHS = {
    "a decoder's cache": (
        """(float[1, n, 8] x, float[1, past, 8] cache) => (float[1, n, 8] y, float[1, all, 8] keys) {
            keys = Concat<axis = 1>(cache, x)
            turned = Transpose<perm = [0, 2, 1]>(keys)
            scores = MatMul(x, turned)
            shares = Softmax(scores)
            y = MatMul(shares, keys) }""",
        [{"x": (1, n, 8), "cache": (1, past, 8)} for n, past in [(5, 0), (1, 5), (1, 6), (3, 40), (1, 0), (20, 1)]],
    ),
    "layers after NonZero": (
        """(float[n] x) => (float[m] y) <float least = {1.0}, int64[1] flat = {-1}> {
            is_large = Greater(x, least)
            found = NonZero(is_large)
            positions = Reshape(found, flat)
            chosen = Gather(x, positions)
            y = Softmax(chosen) }""",
        [{"x": (n,)} for n in (2, 30, 1, 300, 7)],
    ),
    "layers after NonMaxSuppression": (
        """(float[1, n, 4] boxes, float[1, 1, n] scores) => (float[1, m, 4] y)
            <int64 most = {50}, float overlap = {0.3}, float least = {0.5}, int64 last = {2}> {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            positions = Gather<axis = 1>(kept, last)
            chosen = Gather<axis = 1>(boxes, positions)
            y = Sigmoid(chosen) }""",
        [{"boxes": (1, n, 4), "scores": (1, 1, n)} for n in (9, 1, 60, 2, 17)],
    ),
    "both branches of If": (
        """(float[n, 4] x) => (float[n, 4] y) <int64 few = {12}> {
            size = Size(x)
            is_small = Less(size, few)
            y = If(is_small) <then_branch = small () => (float[n, 4] a) { a = Softmax<axis = 0>(x) },
                              else_branch = large () => (float[n, 4] b) { b = Tanh(x) }> }""",
        [{"x": (n, 4)} for n in (2, 9, 1, 33)],
    ),
    "a Loop whose state grows": (
        """(float[n] x) => (float[m] y) <bool going = {1}> {
            trips = Size(x)
            y = Loop(trips, going, x) <body = step (int64 i, bool on, float[k] before) => (bool still, float[l] after) {
                still = Identity(on)
                squashed = Tanh(before)
                after = Concat<axis = 0>(squashed, x) }> }""",
        [{"x": (n,)} for n in (1, 4, 7, 2)],
    ),
    "Scan": (
        """(float[w] start, float[n, w] x) => (float[w] total, float[n, w] y) {
            total, y = Scan(start, x) <num_scan_inputs = 1,
                body = step (float[w] before, float[w] row) => (float[w] after, float[w] shares) {
                    after = Add(before, row)
                    shares = Softmax(after) }> }""",
        [{"start": (w,), "x": (n, w)} for n, w in [(3, 5), (1, 1), (6, 37)]],
    ),
    "a Resize to another input's size": (
        """(float[n, 2, h, w] x, float[n, 2, H, W] like) => (float[n, 2, H, W] y) {
            sizes = Shape(like)
            large = Resize<mode = "linear">(x, "", "", sizes)
            y = Add(large, like) }""",
        [{"x": (n, 2, h, 4), "like": (n, 2, 6, w)} for n, h, w in [(1, 6, 4), (2, 3, 9), (1, 1, 31), (3, 13, 1)]],
    ),
}


def load(text, backend=dnn.DNN_BACKEND_HALIDE):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {text}')
    net = dnn.readNetFromONNX(model.SerializeToString())
    net.setPreferableBackend(backend)
    return net


@pytest.mark.parametrize(("text", "shapes"), GRAPHS.values(), ids=GRAPHS)
def test_only_the_first_call_compiles(text, shapes, monkeypatch):
    net, reference = load(text), load(text, dnn.DNN_BACKEND_REFERENCE)
    for number, each in enumerate(shapes):
        inputs = {name: normal(*shape, seed=number + len(shape)) for name, shape in each.items()}
        with counting_compilations() as compiled:
            results = net.run(inputs)
        assert bool(compiled) == (number == 0), each
        monkeypatch.setattr(executable, "_compile", None)
        for name, expected in reference.run(inputs).items():
            np.testing.assert_allclose(results[name], expected, atol=1e-5, strict=True)


def convolutions():
    g = Sketch()
    g("Relu", g.conv(g("Conv", g.input(1, 3, 8, 8), g.weights(20, 3, 3, 3)), 20, 20))
    return dnn.Net(g.graph())


def result_of(net, image):
    (result,) = net.run({"x0": image}).values()
    return result


def test_threads_run_at_once_at_sizes_of_their_own_and_compile_once():
    images = [normal(1 + number % 2, 3, 3 + number, 90 - number, seed=number) for number in range(64)]
    alone, shared = convolutions(), convolutions()
    expected = [result_of(alone, image) for image in images]
    with counting_compilations() as compiled, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(result_of, [shared] * len(images), images))
    assert len(compiled) == 1
    for result, wanted in zip(results, expected):
        np.testing.assert_allclose(result, wanted, atol=1e-4)


def test_a_size_that_does_not_fit_is_refused_and_the_net_goes_on():
    net, image = convolutions(), normal(1, 3, 9, 9)
    expected = result_of(net, image)
    for shape, cause in ((1, 3, 2, 9), "does not fit in an input of size"), ((1, 4, 9, 9), "it takes 3 channels"):
        with pytest.raises(dnn.error, match=f"layer 'Conv0'.*{cause}"):
            result_of(net, normal(*shape))
    with counting_compilations() as compiled:
        np.testing.assert_array_equal(result_of(net, image), expected)
    assert not compiled


def test_memory_is_reused_only_once_its_array_and_every_view_of_it_are_dropped():
    net, images = convolutions(), [normal(1, 3, 70, 70, seed=seed) for seed in range(4)]
    expected = [result_of(net, image).copy() for image in images]
    kept = [result_of(net, image)[0, 5:] for image in images]
    for view, wanted in zip(kept, expected):
        np.testing.assert_array_equal(view, wanted[0, 5:])
    del kept, view
    assert len({result_of(net, image).ctypes.data for image in images}) == 1

    net.setInput(images[0])
    with net._runner._lock:  # It has yet to compile for this output, so it waits.
        pending = net.forwardAsync("Conv0")
        for image in images[1:]:
            net.setInput(image)
    np.testing.assert_array_equal(pending.get(), net.run({"x0": images[0]}, ["Conv0"])["Conv0"])


def test_packed_weights_replace_the_originals_which_can_still_be_had():
    g = Sketch()
    name = g("MatMul", g.input(3, 40), weights := g.weights(40, 50))
    net = dnn.Net(g.graph())
    original = weakref.ref(net._graph.constants[weights])
    expected = original().copy()
    result = net.run(g.inputs)[name]
    assert original() is None
    np.testing.assert_array_equal(net.getParam(name), expected, strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net)).run(g.inputs)[name], result)


@pytest.mark.slow
def test_memory_stays_flat_over_a_thousand_sizes():
    net, held = convolutions(), []
    result_of(net, normal(1, 3, 42, 42))
    tracemalloc.start()
    try:
        for number in range(1000):
            result_of(net, np.ones((1, 3, 3 + number // 40, 3 + number % 40), np.float32))
            if number in (99, 999):
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] < held[0] + 2**20


@pytest.mark.slow
def test_a_deeper_network_of_one_family_finds_its_kernels_compiled(monkeypatch):
    def run(repeats):
        g = Sketch(declares=True)
        y, channels = g.conv(g.input(1, 3, 56, 56), 3, 32, 3), 32
        for _ in range(2):
            y, channels = g.conv(y, channels, 2 * channels, 3, strides=[2, 2]), 2 * channels
            for _ in range(repeats):
                y = g("Relu", g("Add", g.conv(g("Relu", g.conv(y, channels, channels, 3)), channels, channels), y))
        net = dnn.Net(g.graph())
        net.run(g.inputs)
        return net

    _ = run(1)
    compiled, compile_ = [], executable._compile
    monkeypatch.setattr(executable, "_compile", lambda *args: compiled.append(args) or compile_(*args))
    run(3)
    assert len(compiled) <= 1
