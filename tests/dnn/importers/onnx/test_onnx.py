import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import dnn
from dnn.importers.onnx import read_onnx
from dnn.trace import Tracer, folding
from tests.dnn.onnx_models import (
    BACKENDS,
    assert_same,
    forward,
    load,
    make_model,
    normal,
    one_node,
    run,
    run_onnxruntime,
)

MODELS = Path(__file__).parents[5] / "shared" / "models" / "onnx"
X = normal(2, 3)
WEIGHTS = normal(3, 40)


def node(op, inputs, outputs="y", **attributes):
    return helper.make_node(op, inputs.split(","), outputs.split(","), **attributes)


def body(nodes, inputs, outputs):
    """`inputs` and `outputs` map names to element types."""
    declared = [[helper.make_tensor_value_info(*item, None) for item in side.items()] for side in (inputs, outputs)]
    return helper.make_graph(nodes, "body", *declared)


def refusal(model, cause):
    with pytest.raises(dnn.error, match=cause):
        run(model, {"x": X})


@BACKENDS
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        pytest.param("ultraface_rfb320", [(1, 3, 240, 320)], marks=pytest.mark.slow),
        pytest.param("yunet_n_320_320", [(1, 3, 320, 320)], marks=pytest.mark.slow),
        pytest.param("yunet_n_dynamic", [(1, 3, 64, 96), (2, 3, 32, 32)], marks=pytest.mark.slow),
    ],
)
def test_trained_detectors_agree_with_onnx_runtime(name, shapes, backend):
    path = MODELS / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    graph, net = read_onnx(path), dnn.readNet(str(path))
    net.setPreferableBackend(backend)
    for shape in shapes:
        inputs = {graph.inputs[0].name: abs(normal(*shape)) * (1 if "ultraface" in name else 100)}
        assert_same(forward(net, inputs, graph.outputs), run_onnxruntime(path, inputs))


@pytest.mark.slow
def test_minilm_agrees_with_onnx_runtime_at_several_batch_sizes_and_lengths():
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as problem:
        pytest.skip(f"the model cannot be downloaded: {problem}")
    net, random = dnn.readNet(path), np.random.default_rng(0)
    for batch, length in [(1, 7), (3, 20), (2, 1)]:
        inputs = {
            "input_ids": random.integers(0, 30522, (batch, length)),
            "attention_mask": (np.arange(length) <= random.integers(0, length, (batch, 1))).astype(np.int64),
            "token_type_ids": random.integers(0, 2, (batch, length)),
        }
        assert_same(forward(net, inputs, ["last_hidden_state"]), run_onnxruntime(path, inputs))


def test_layers_have_opencvs_names_types_and_blobs():
    nodes = [node("MatMul", "x,w", "product", name="dense"), node("Relu", "product")]
    graph = pickle.loads(
        pickle.dumps(read_onnx(make_model(nodes, {"x": X}, constants={"w": WEIGHTS}).SerializeToString()))
    )
    assert [(layer.name, layer.type, layer.blobs) for layer in graph.layers] == [
        ("onnx_node!dense", "MatMul", ["w"]),
        ("onnx_node_output_0!y", "ReLU", []),
        ("y", "Identity", []),
    ]


def test_nodes_may_come_in_any_order():
    model = make_model([node("Neg", "positive"), node("Relu", "x", "positive")], {"x": X})
    assert_same(run(model, {"x": X}), [-np.maximum(X, 0)])


def test_a_sparse_initializer_is_made_dense():
    model = make_model([node("Add", "x,w")], {"x": X})
    values, indices = (
        helper.make_tensor("w", TensorProto.FLOAT, [1], [5]),
        helper.make_tensor("", TensorProto.INT64, [1], [2]),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    assert_same(run(model, {"x": X}), [X + np.float32([0, 0, 5])])


def function(name, nodes, **options):
    return helper.make_function("local", name, ["a"], ["b"], nodes, [helper.make_opsetid("", 21)], **options)


def test_the_models_own_functions_are_expanded_with_their_attributes():
    leaky = node("LeakyRelu", "a", "t")
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope"))
    inner = function("Inner", [leaky, node("Neg", "t", "b")], attribute_protos=[helper.make_attribute("slope", 0.5)])
    calls = [node("Inner", "x", "t", domain="local"), node("Inner", "t", domain="local", slope=0.25)]
    assert_same(run(make_model(calls, {"x": X}, functions=[inner]), {"x": X}), [np.where(X < 0, X / 2, X / 4)])


def test_a_function_that_calls_itself_is_refused():
    endless = function("Endless", [node("Endless", "a", "b", domain="local")])
    refusal(make_model([node("Endless", "x", domain="local")], {"x": X}, functions=[endless]), "nested too deeply")


@BACKENDS
def test_a_loop_with_a_branch_inside_reads_outer_tensors(backend):
    real, flag = TensorProto.FLOAT, TensorProto.BOOL
    branches = {
        "then_branch": body([node("Add", "sum,x", "more")], {}, {"more": real}),
        "else_branch": body([node("Mul", "sum,two", "twice")], {}, {"twice": real}),
    }
    steps = [
        node("Less", "i,one", "first"),
        node("If", "first", "next", **branches),
        node("Identity", "go", "again"),
        node("Neg", "next", "row"),
    ]
    step = body(steps, {"i": TensorProto.INT64, "go": flag, "sum": real}, {"again": flag, "next": real, "row": real})
    inputs, constants = {"x": X, "n": np.array(3)}, {"one": 1, "two": np.float32(2)}
    model = make_model([node("Loop", "n,,x", "y,rows", body=step)], inputs, ["y", "rows"], constants)
    assert_same(run(model, inputs, backend), [X * 8, -np.stack([X * 2, X * 4, X * 8])])


@BACKENDS
def test_layers_continue_after_a_size_that_depends_on_data(backend):
    nodes = [node("NonZero", "x", "where"), node("Shape", "where", "shape"), node("Expand", "one,shape")]
    net = load(make_model(nodes, {"x": X}, constants={"one": 1}), backend)
    for count in (2, 0, 5, 2):
        x = (np.arange(6) < count).astype(np.float32).reshape(2, 3)
        assert_same(forward(net, {"x": x}), [np.ones((2, count), np.int64)])


def save_with_external_data(folder, location="weights.bin"):
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(
        one_node("MatMul", X, WEIGHTS), path, save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_from_beside_the_model(tmp_path):
    net = dnn.readNet(str(save_with_external_data(tmp_path / "modèle à moi")))
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    assert_same(forward(net, {"x": X}), [X @ WEIGHTS])


@pytest.mark.parametrize("location", ["../outside.bin", "{root}/outside.bin", "link.bin"])
def test_external_data_outside_the_models_folder_is_refused(tmp_path, location):
    WEIGHTS.tofile(tmp_path / "outside.bin")
    path = save_with_external_data(tmp_path / "model", location.format(root=tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(dnn.error, match="outside the model's folder"):
        read_onnx(path)


def replace_by_link(path, target):
    """Move a file, and leave a relative link to it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


def save_in_hub_cache(cache, shared=(), location="weights.bin"):
    """As huggingface_hub lays it out. The files named in `shared` are in the store that all repositories share."""
    repository = cache / "models--some--net"
    (repository / "snapshots/main").mkdir(parents=True)
    path = save_with_external_data(repository / "snapshots/main/onnx", location)
    for name, digest in [("model.onnx", "aa11"), ("weights.bin", "bb22")]:
        replace_by_link(path.parent / name, repository / "blobs" / digest)
        if name in shared:
            replace_by_link(repository / "blobs" / digest, cache / "blobs" / digest[:2] / digest)
            (cache / "blobs/.huggingface-shared-blobs").write_text("1")
    return path


@pytest.mark.parametrize("shared", [(), ("weights.bin",), ("model.onnx", "weights.bin")])
def test_external_data_is_read_through_a_cache_of_links(tmp_path, shared):
    net = dnn.readNet(save_in_hub_cache(tmp_path, shared))
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    assert_same(forward(net, {"x": X}), [X @ WEIGHTS])


@pytest.mark.parametrize("location", ["link.bin", "../../../../token", "../../../../blobs/bb/bb22"])
def test_a_cache_of_links_opens_no_way_to_other_files(tmp_path, location):
    path = save_in_hub_cache(tmp_path, ["weights.bin"], location)
    WEIGHTS.tofile(tmp_path / "token")
    (path.resolve().parent / "cc33").symlink_to(tmp_path / "token")
    (path.parent / "link.bin").symlink_to(path.resolve().parent / "cc33")
    with pytest.raises(dnn.error, match="outside the model's folder"):
        read_onnx(path)


def test_external_data_that_is_short_missing_or_out_of_reach_is_named(tmp_path):
    path = save_with_external_data(tmp_path / "model")
    with pytest.raises(dnn.error, match="read the model from its path"):
        read_onnx(path.read_bytes())
    (path.parent / "weights.bin").write_bytes(b"1234")
    with pytest.raises(dnn.error, match=r"model\.onnx: .*weights\.bin.*truncated"):
        read_onnx(path)
    (path.parent / "weights.bin").unlink()
    with pytest.raises(dnn.error, match=r"weights\.bin.*No such file"):
        read_onnx(path)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model_is_named_with_the_cause(tmp_path, contents, cause):
    path = tmp_path / "model.onnx"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(dnn.error, match=rf"model\.onnx: .*{cause}"):
        read_onnx(path)


def test_every_truncation_is_refused():
    data = one_node("MatMul", X, normal(3, 2)).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(dnn.error):
            read_onnx(data[:length])


def test_a_damaged_name_is_refused():
    with pytest.raises(dnn.error, match="not UTF-8"):
        read_onnx(one_node("Relu", X).SerializeToString().replace(b"Relu", b"R\xfflu"))


def test_all_unsupported_operators_are_listed_at_once():
    nodes = [node("Riddle", "x", "a"), node("Mystery", "a", "b", domain="com.example"), node("Riddle", "b")]
    refusal(
        make_model(nodes, {"x": X}), r"unsupported operators: ai\.onnx\.Riddle \(.* and 1 more\), com\.example\.Mystery"
    )


def test_an_attribute_is_refused_unless_it_is_implemented():
    refusal(one_node("Relu", X, slope=1.0), "Relu has no attribute 'slope'")
    refusal(one_node("Softmax", X, axis="last"), "'axis' must be INT")
    refusal(one_node("TfIdfVectorizer", X, pool_strings=["a"]), "the attribute 'pool_strings'")
    refusal(one_node("Cast", X, to=TensorProto.BFLOAT16), "bfloat16")


@pytest.mark.parametrize("opset", [0, 1000])
def test_an_opset_out_of_range_is_refused(opset):
    refusal(one_node("Relu", X, opset=opset), f"opset {opset} is not between 1 and")


def test_a_cycle_and_a_loose_end_are_refused():
    refusal(make_model([node("Add", "x,y", "a"), node("Relu", "a")], {"x": X}), "cycle")
    refusal(make_model([node("Add", "x,ghost")], {"x": X}), "'ghost', which nothing produces")


@pytest.mark.parametrize(
    ("dims", "cause"), [([10**6, 10**6], "too large"), ([3, 41], "does not fit"), ([-3], "negative")]
)
def test_a_tensors_declared_shape_is_checked(dims, cause):
    model = one_node("MatMul", X, WEIGHTS)
    model.graph.initializer[0].dims[:] = dims
    refusal(model, f"'c0'.*{cause}")


def test_a_few_bytes_cannot_ask_for_gigabytes():
    model = make_model([node("Add", "x,w")], {"x": X})
    values, indices = (onnx.numpy_helper.from_array(np.ones(1, dtype), "w") for dtype in (np.float32, np.int64))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**30]))
    refusal(model, "'w' of shape .* is made from only 1 values")


@BACKENDS
def test_a_constant_far_larger_than_its_inputs_is_left_for_the_run(backend, monkeypatch):
    monkeypatch.setattr(folding, "MAX_FOLDED_GROWTH", 3)
    nodes = [node("Expand", "one,shape", "ones"), node("MatMul", "x,ones")]
    model = make_model(nodes, {"x": X}, constants={"one": np.float32(1), "shape": [3, 4]})
    trace = Tracer(read_onnx(model.SerializeToString()), ["y"]).trace({"x": X})
    assert [step.node.op for step in trace.steps] == ["Expand", "MatMul"]
    assert_same(run(model, {"x": X}, backend), [X @ np.ones((3, 4), np.float32)])
