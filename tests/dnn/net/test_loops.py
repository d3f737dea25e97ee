import re

import numpy as np
import pytest

import dnn
from halidepy import viz
from tests.dnn.sketch import Sketch
from tests.halidepy.viz.pictures import AWKWARD_NAMES, lines_in, needs_dot, rendered


def two_convolutions(name="first"):
    net = dnn.Net()
    for layer, inputs in (name, 16), ("second", 32):
        net.addLayerToPrev(layer, "Convolution", params={"kernel_size": 3, "num_output": 32, "bias_term": False})
        net.getLayer(layer).blobs = [np.ones((32, inputs, 3, 3), np.float32)]
    net.enableWinograd(False)
    net.setInput(np.ones((1, 16, 12, 12), np.float32))
    return net


def test_the_drawing_has_every_kernel_of_a_layer_in_order():
    net = two_convolutions()
    for layer in "first", "second":
        text = [re.sub(r"\$\d+", "", line.strip(" :")) for line in net.getLoopNest(layer).splitlines()]
        drawn = [re.sub(r"\$\d+", "", line) for line in lines_in(net.drawLoopNest(layer))]
        assert [line for line in drawn if line.startswith("produce")] == [e for e in text if e.startswith("produce")]
    assert len(net.getPipeline("second").outputs()) + len(net.getPipeline("first").outputs()) > 2
    assert "sums[lane, x, y, n, block]" in lines_in(viz.pipeline(net.getPipeline("second")))


@needs_dot
@pytest.mark.parametrize("name", AWKWARD_NAMES[:3])
def test_a_layers_name_stays_text(name):
    net = two_convolutions(name)
    assert name in rendered(net.drawLoopNest(name))[1]
    assert name not in (page := net._repr_html_()) or not set(name) & set("<&")
    assert "2 layers and 13,824 weights" in page and "<img" in page


def test_jupyter_shows_a_net_that_is_half_built_or_has_no_dot(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    net = two_convolutions()
    net.addLayer("loose", "ReLU")
    net.setInput(np.ones((1, 3, 12, 12), np.float32))
    assert "<td>loose</td><td>ReLU</td>" in (page := net._repr_html_()) and "Install Graphviz" in page
    assert "0 layers" in dnn.Net()._repr_html_()


def test_shapes_are_those_set_or_declared():
    g = Sketch()
    g("Flatten", g("Relu", g.input(1, 64)))
    net = dnn.Net(g.graph())
    with pytest.raises(dnn.error, match="call setInput or setInputShape"):
        net.getLoopNest("Relu0")
    net.setInputShape("x0", (1, 64))
    assert "vectorized" in net.getLoopNest(1)
    net.setInput(np.zeros((1000, 1000), np.float32))
    assert "parallel" in net.drawLoopNest("Relu0").source
    for layer, cause in ("Flatten1", "it has no loops"), ("other", "there is no layer"):
        with pytest.raises(dnn.error, match=cause):
            net.getLoopNest(layer)


def test_each_buffer_and_func_of_a_kernel_has_a_name_of_its_own():
    g = Sketch()
    x = g.input(1, 2, 4, 8)
    name = g("Add", g("GridSample", x, g("Relu", g.input(1, 3, 16, 2))), g.weights(16))
    net = dnn.Net(g.graph())
    for input_name, array in g.inputs.items():
        net.setInput(array, input_name)
    drawn = viz.pipeline(net.getPipeline(name)).source
    assert {"input", "input_2", "weights", "read_input", "read_input_2"} <= set(re.findall(r"\w+", drawn))


def test_a_layer_whose_shape_depends_on_data():
    g = Sketch()
    name = g("Neg", g("NonZero", g.input(9)))
    net = dnn.Net(g.graph())
    net.setInput(g.inputs["x0"])
    assert net.getLoopNest(name).startswith("produce ")
