import pickle
import re

import numpy as np
import pytest

import dnn
from tests.dnn.importers.generated import caffe_weights, caffemodel, noise, shared
from tests.dnn.sketch import Sketch


@pytest.fixture
def net():
    g = Sketch()
    image = g("LRN", g("Relu", g.conv(g.input(2, 5, 9, 11), 5, 6, 3)), size=3)
    g("Softmax", g("Gemm", g("Flatten", g("MaxPool", image, kernel_shape=[3, 3])), g.weights(378, 7), alpha=0.1))
    net = dnn.Net(g.graph())
    net.setInput(g.inputs["x0"])
    return net


@pytest.fixture
def file(tmp_path):
    def write(*lines, heading="scheduling:"):
        (tmp_path / "s.yml").write_text("\n  ".join([heading, *lines]), encoding="utf-8")
        return tmp_path / "s.yml"

    return write


def outline(net, layer):
    return [re.sub(r"\$\d+", "", line.strip()) for line in net.getLoopNest(layer).splitlines()]


def assert_like_the_reference(net, *names):
    results = net.forward(names)
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    for result, expected in zip(results, net.forward(names)):
        np.testing.assert_allclose(result, expected, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "entries",
    [
        ["Relu1: {}", "MaxPool3: {}", "Softmax6: {compute_root: 1}"],
        ["Relu1: {split: {c: 4, y: 2}, vectorize: {x: 3}, reorder: [xv, ci, yi, x], unroll: [ci, yi], parallel: co}"],
        ["Relu1: {vectorize: {c: 4}, parallel: n}", "Gemm5: {vectorize: {c: 16}, unroll: n}"],
        ["Relu1: {fuse: {src: [x, y, c], dst: t}, vectorize: {t: 8}, parallel: t}"],
        ["Relu1: {vectorize: {x: 4, y: 2}, reorder: [xv, yv, x]}"],
        ["Conv0: {split: {y: 100}}", "Relu1: {vectorize: {x: 8}}"],
        ["Conv0_constant_exterior: {compute_root: 1, vectorize: {x: 8}, parallel: c}"],
        ["Relu1: {reorder: [y, x], split: {y: 2}, unroll: yi}", "Conv0_constant_exterior: {compute_at: {Relu1: yi}}"],
        ["LRN2: {vectorize: {x: 8}}", "LRN2_padded_sq: {store_at: {LRN2: n}, compute_at: {LRN2: c}}"],
        ["Gemm5: {split: {c: 4}, fuse: {src: [x, y, co], dst: b}, parallel: b, vectorize: {ci: 4}}"],
    ],
)
def test_directives_leave_the_results_alone(net, file, entries):
    net.setHalideScheduler(file(*entries))
    assert_like_the_reference(net, "MaxPool3", "Softmax6")


def test_a_file_takes_effect_after_a_forward_and_survives_pickling(net, file):
    expected, automatic = net.forward(), outline(net, "Relu1")
    path = file(
        "Relu1: {split: {c: 2}, vectorize: {x: 4}, reorder: [xv, ci, x, y], unroll: ci, parallel: co}",
        "Conv0_constant_exterior: {compute_at: {Relu1: co}}",
    )
    net.setHalideScheduler(path)
    path.unlink()
    net = pickle.loads(pickle.dumps(net))
    nest = outline(net, "Relu1")
    assert nest == outline(net, "Conv0")
    assert nest[2].startswith("parallel co") and nest[3] == "produce Conv0_constant_exterior:"
    end = nest.index("consume convolution:")
    assert nest[end - 4].startswith("for r.x")
    assert nest[end - 3 : end - 1] == ["unrolled ci_tile in [0, 1]:", "vectorized xv_tile in [0, 3]:"]
    np.testing.assert_allclose(net.forward(), expected, atol=1e-5)
    assert_like_the_reference(net, "Conv0", "Relu1")
    net.setHalideScheduler("")
    assert outline(net, "Relu1") == automatic


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("Relu1: {split: {x: 2}, parallel: x}", "no loop 'x' at this point, only xi, xo, y, c, n"),
        ("Relu1: {reorder: [x, x]}", "twice"),
        ("Relu1: {vectorize: {x: 9999}}", "9999 lanes"),
        ("Relu1: {vectorize: {c: 2}, parallel: y}", "inside a vectorized"),
        ("Relu1: {compute_at: {LRN2: y}}", "is for helpers"),
        ("Conv0_constant_exterior: {compute_at: {LRN2: y}}", "not a layer in the fused group of 'Conv0'"),
        ("Conv0_constant_exterior: {compute_at: {Relu1: yi}}", "no loop 'yi'"),
        ("Conv0_constant_exterior: {vectorize: {x: 4}}", "needs compute_at or compute_root"),
        ("LRN2_padded_sq: {store_at: {LRN2: n}, compute_at: {LRN2: y}}", "race"),
    ],
)
def test_a_bad_directive_names_its_line_and_changes_nothing(net, file, entry, cause):
    before = outline(net, "LRN2")
    with pytest.raises(dnn.error, match=rf"s\.yml: line 3: .*{cause}.* entry '{entry.partition(':')[0]}'"):
        net.setHalideScheduler(file("LRN2: {parallel: c}", entry))
    assert outline(net, "LRN2") == before


def test_unrolling_too_much_for_a_shape_names_its_line(net, file):
    net.setHalideScheduler(file("Relu1: {unroll: [x, y]}"))
    with pytest.raises(dnn.error, match=r"s\.yml: line 2: this makes 99 unrolled copies.* entry 'Relu1'"):
        net.forward()
    net.setHalideScheduler("")
    assert net.forward().shape == (2, 7)


@pytest.mark.parametrize(
    ("heading", "entry", "cause"),
    [
        ("scheduling:", "relu: {}", "line 2: 'relu' matches no layer"),
        ("scheduling:", "Flatten4: {}", "line 2: the layer 'Flatten4' has no loops"),
        ("halidepy: 1\nkernels:", "Relu1: {winograd: 1}", "line 3: 'Relu1' matches no layer that has a convolution"),
    ],
)
def test_idle_entries_warn(net, file, heading, entry, cause):
    with pytest.warns(UserWarning, match=cause):
        net.setHalideScheduler(file(entry, heading=heading))


@pytest.mark.slow
def test_equal_layers_take_their_own_choices_and_misfits_are_adapted(file):
    g = Sketch()
    x = g.input(1, 16, 8, 8)
    names = [g.conv(x, 16, 32, 3) for _ in range(3)] + [g.conv(x, 16, 32, 1), g("MatMul", x, g.weights(8, 40))]
    net = dnn.Net(g.graph(*names))
    net.setInput(g.inputs[x] / 4)
    choices = ["winograd: 1", "winograd: 0, tile: [1, 3]", "winograd: 0, tile: [99, 99]", "winograd: 1", "tile: [1, 5]"]
    net.setHalideScheduler(file(*map("{}: {{{}}}".format, names, choices), heading="halidepy: 1\nkernels:"))
    assert ["produce winograd:" in outline(net, name) for name in names] == [True, False, False, False, False]
    assert "unrolled xi in [0, 2]:" in outline(net, names[1])
    assert "unrolled row in [0, 4]:" in outline(net, names[4])
    assert_like_the_reference(net, *names)
    net.enableWinograd(False)
    assert "produce winograd:" not in outline(net, names[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("model", "scores", "layer", "loop"),
    [("alexnet", "fc8", "relu3", "parallel yo"), ("squeezenet_v1.1", "pool10", "relu_conv1", "parallel tile")],
)
def test_opencvs_files_change_the_loops_and_not_the_results(model, scores, layer, loop):
    prototxt, image = shared(f"caffe/{model}.prototxt").read_bytes(), noise(1, 3, 67, 67) / 8
    net = dnn.readNetFromCaffe(prototxt, caffemodel(caffe_weights(prototxt, image)))
    net.setInput(image)
    expected = net.forward([scores, "prob"])
    assert loop not in net.getLoopNest(layer)
    net.setHalideScheduler(shared(f"halide/halide_scheduler_{model.replace('.', '_')}.yml"))
    assert loop in net.getLoopNest(layer)
    for ours, theirs in zip(net.forward([scores, "prob"]), expected):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("shape", [(6,), (2, 6, 5), (2, 4, 2, 3, 5)])
def test_any_rank_and_any_kind_of_layer(file, shape):
    g = Sketch()
    x = g.input(*shape)
    clipped = g("Clip", g("Add", x, g.weights(shape[-1])), g.constant(np.float32(0)))
    names = [clipped, g("ReduceSum", x, keepdims=0), g("ArgMax", x, axis=-1), g("Concat", x, x, axis=0)]
    net = dnn.Net(g.graph(*names))
    net.setInput(g.inputs[x])
    net.setHalideScheduler(file(*(f"{name}: {{vectorize: {{x: 4}}, parallel: c}}" for name in names)))
    assert all("parallel c" in net.getLoopNest(name) for name in names)
    assert_like_the_reference(net, *names)
