"""Work and memory grow no faster than the network, and stay bounded however long a program runs."""

import gc
import os
import random
import sys
import tracemalloc
import weakref
from contextlib import contextmanager

import numpy as np
import pytest

import dnn
from dnn.backends import runner
from dnn.backends.compiled.executable import CompiledTrace
from dnn.backends.runner import Options
from dnn.kernels.plain import MOST_OUTPUTS, MOST_PARTS
from tests.dnn.sketch import Sketch

SOURCE = os.path.dirname(dnn.__file__) + os.sep


@contextmanager
def at_each_line(action):
    """Call `action` before each line of dnn that this thread runs."""

    def trace(frame, event, _):
        if event == "line":
            action()
        return trace if frame.f_code.co_filename.startswith(SOURCE) else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def lines_run(function, *arguments):
    lines = []
    with at_each_line(lambda: lines.append(None)):
        function(*arguments)
    return len(lines)


def net_of(sketch):
    net = dnn.Net(sketch.graph())
    net.setInput(sketch.inputs["x0"])
    return net


def compiled_traces(sketch):
    graph = sketch.graph()
    return [CompiledTrace(trace, Options()) for trace in runner.traces(graph, graph.outputs, sketch.inputs)]


def chain(g, x, count):
    for _ in range(count):
        x = g("Relu", x)


def heads(g, x, count):
    return [g("Relu", x) for _ in range(count)]


def wide_concatenation(g, x, count):
    g("Concat", *heads(g, x, count), axis=3)


def nested_concatenations(g, x, count):
    whole = x
    for part in heads(g, x, count // 2):
        whole = g("Concat", whole, part, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("build", [chain, heads, wide_concatenation, nested_concatenations])
def test_planning_and_looking_take_work_in_proportion_to_the_layers(build):
    def plan(g):
        (compiled,) = compiled_traces(g)
        assert len({call.key for call in compiled.program.actions}) <= 5

    def look(net):
        net.dump()
        for name in net.getLayerNames():
            net.getFLOPS(net.getLayerId(net.getLayer(name).name), (1, 2, 2, 4))

    def work(count):
        g = Sketch()
        build(g, g.input(1, 2, 2, 4), count)
        return np.array([lines_run(plan, g), lines_run(look, net_of(g))])

    assert (work(200) < 13 * work(20)).all()


def test_wiring_takes_work_in_proportion_to_the_layers():
    def build(count):
        net = dnn.Net()
        for number in range(count):
            net.getLayer(net.addLayerToPrev(f"scale{number}", "Scale")).blobs = [[2.0]]

    assert lines_run(build, 200) < 11 * lines_run(build, 20)


def test_a_wide_concatenation_and_a_wide_split_are_several_small_kernels():
    g = Sketch()
    first, second = g.input(2, 1, 4), g.input(2, 2, 4)
    joined = g("Concat", *[first, second, second] * 12, axis=1)
    with g.builder.layer("split", "Split"):
        pieces = g.builder.node_with_outputs("Split", [joined], 10, {"axis": 1})
    for kernel in g.calls(*pieces):
        assert len(kernel.inputs) <= MOST_PARTS and len(kernel.outputs) <= MOST_OUTPUTS
    whole = np.concatenate([g.inputs[name] for name in [first, second, second] * 12], 1)
    results = runner.Runner(g.graph(*pieces), Options()).run(pieces, g.inputs)
    np.testing.assert_array_equal(results, np.split(whole, 10, 1))


@pytest.mark.slow
def test_a_wide_concatenation_of_blocked_images():
    g = Sketch()
    x = g.input(2, 3, 1, 2)
    first, second = g.conv(x, 3, 16), g.conv(x, 3, 16)
    g.check(g("Concat", *[first, second, second] * 11, g.conv(x, 3, 5), axis=1))


def small_network(side=4):
    g = Sketch()
    g("Softmax", g("Flatten", g("GlobalAveragePool", g("Relu", g.conv(g.input(1, 3, side, side), 3, 16)))))
    return g


def test_a_new_size_takes_little_python_and_the_arena_grows_only_with_the_image():
    net, lines, nbytes = net_of(small_network()), [], []
    net.forward()
    for side in 100, 1000:
        net.setInput(np.ones((1, 3, side, side), np.float32))
        lines.append(lines_run(net.forward))
        nbytes.append(len(net._runner._idle[0].arenas.memories[0]))
    assert lines[0] == lines[1] < 400 and nbytes[1] <= 100 * nbytes[0]


def test_a_dropped_net_frees_its_memory_without_the_collector():
    gc.disable()
    try:
        net = net_of(small_network())
        net.forward()
        stored = [each.stored for call in net._runner.last_traces()[0].program.actions for each in call.inputs]
        packed = [each for each in stored if isinstance(each, np.ndarray)]
        arena = net._runner._idle[0].arenas.memories[0]
        held = [weakref.ref(each) for each in (arena, *packed, *net._graph.constants.values())]
        del net, stored, packed, arena
        assert len(held) >= 5 and [each() is None for each in held] == [True] * len(held)
    finally:
        gc.enable()


def test_many_shapes_keep_only_the_last_few():
    g = Sketch()
    g("Relu", g("Reshape", g.input(1), g.constant([-1])))
    net, size = net_of(g), 2**4 * 3**3 * 5 * 7
    shapes = [(a, b, size // a // b) for a in range(1, 40) for b in range(1, 40) if size % (a * b) == 0]

    def bytes_held_after(shapes):
        for shape in shapes:
            net.setInput(np.ones(shape, np.float32))
            assert net.forward().sum() == size
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    bytes_held_after(shapes[:1])
    tracemalloc.start()
    try:
        early, late = bytes_held_after(shapes[: 2 * runner.MAX_SIZES]), bytes_held_after(shapes)
    finally:
        tracemalloc.stop()
    assert len(shapes) >= 200 and late < 1.2 * early


@pytest.mark.parametrize("trials", [8, pytest.param(120, marks=pytest.mark.slow)])
def test_an_interrupted_first_forward_leaves_the_net_usable(trials):
    g = small_network()
    expected = net_of(g).forward()
    total = lines_run(net_of(g).forward)
    for moment in random.Random(0).sample(range(total), trials):
        net, remaining = net_of(g), iter(range(moment, -1, -1))

        def interrupt(remaining=remaining):
            if not next(remaining):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt), at_each_line(interrupt):
            net.forward()
        np.testing.assert_array_equal(net.forward(), expected)
