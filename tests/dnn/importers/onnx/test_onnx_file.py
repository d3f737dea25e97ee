"""Large tensors go from the file straight into arrays, and the model reads just as if protobuf had parsed it all."""

import io
import os
import random
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import dnn
from dnn.importers.onnx import file as onnx_file
from dnn.importers.onnx import read_onnx
from tests import processes
from tests.dnn.fuzz import mutations
from tests.dnn.onnx_models import make_model, normal

PLACES = ["initializer", "float_data", "constant", "branch", "function"]
LARGE = normal(onnx_file.LARGE_BYTES // 8, 3)


def model_with(weights, place):
    """Its output is the sum of the weights."""
    names = [f"w{number}" for number in range(len(weights))]
    tensors = [numpy_helper.from_array(*pair) for pair in zip(weights, names)]
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in tensors]
    total = helper.make_node("Sum", names, ["y"])
    if place == "constant":
        return make_model([*constants, total], {})
    if place == "function":
        function = helper.make_function("local", "F", [], ["y"], [*constants, total], [helper.make_opsetid("", 21)])
        return make_model([helper.make_node("F", [], ["y"], domain="local")], {}, functions=[function])
    if place == "branch":
        result = [onnx.ValueInfoProto(name="y")]
        branches = {
            "then_branch": helper.make_graph([total], "then", [], result, tensors),
            "else_branch": helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "else", [], result),
        }
        return make_model([helper.make_node("If", ["x"], ["z"], **branches)], {"x": np.array(True)}, ["z"])
    if place == "float_data":
        tensors = [helper.make_tensor(name, TensorProto.FLOAT, w.shape, w) for w, name in zip(weights, names)]
    model = make_model([total], {})
    model.graph.initializer.extend(tensors)
    return model


def constants_of(graph):
    bodies = [node.attributes["then_branch"] for _, node in graph.nodes() if node.op == "If"]
    return [array for each in (graph, *bodies) for array in each.constants.values()]


def outcome(data):
    try:
        return [(array.dtype, array.shape, array.tobytes()) for array in constants_of(read_onnx(data))]
    except dnn.error:
        return "refused"


@pytest.mark.parametrize("place", PLACES)
def test_each_large_tensor_owns_its_memory_and_outlives_the_file(tmp_path, place):
    path = tmp_path / "model.onnx"
    onnx.save(model_with([LARGE, -LARGE], place), path)
    arrays = constants_of(read_onnx(path))
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(arrays, [LARGE, -LARGE])
    assert all(array.flags.owndata for array in arrays)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="it needs Linux's record of peak memory")
@pytest.mark.parametrize("place", ["initializer", "branch", "external", "buffer"])
def test_reading_holds_one_copy_of_the_weights(tmp_path, place):
    path, weights = tmp_path / "model.onnx", [np.ones(2**22, np.float32)] * 4
    onnx.save(model_with(weights, place), path, save_as_external_data=place == "external")
    script = f"""
        import re, dnn, dnn.importers.onnx
        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        source = np.fromfile({str(path)!r}, np.uint8) if {place == "buffer"} else {str(path)!r}
        before = peak()
        net = dnn.readNetFromONNX(source)
        print(peak() - before)
    """
    assert int(processes.run(script)[0]) < 1.25 * sum(array.nbytes for array in weights)


@pytest.mark.parametrize("place", PLACES)
def test_a_damaged_file_reads_as_it_does_when_protobuf_parses_it_all(place, monkeypatch):
    whole, rng = model_with([normal(2, 3), normal(3)], place).SerializeToString(), random.Random(0)
    files = [*(whole[:length] for length in range(len(whole))), *(mutations.raw(rng, whole) for _ in range(500))]
    expected = list(map(outcome, files))
    monkeypatch.setattr(onnx_file, "LARGE_BYTES", 1)
    assert list(map(outcome, files)) == expected


@pytest.mark.parametrize("place", ["initializer", "float_data"])
@pytest.mark.parametrize("change", [{"dims": [2]}, {"data_type": TensorProto.DOUBLE}, {"segment": {"begin": 0}}])
def test_large_data_must_fit_its_tensor(place, change):
    model = model_with([LARGE], place)
    model.graph.initializer[0].MergeFrom(TensorProto(**change))
    with pytest.raises(dnn.error, match="'w0' does not fit its shape"):
        read_onnx(model.SerializeToString())


def test_float_data_may_come_in_pieces():
    first, second = TensorProto(name="y", data_type=TensorProto.FLOAT, dims=[2, LARGE.size]), TensorProto()
    first.float_data.extend(LARGE.ravel())
    second.float_data.extend(-LARGE.ravel())
    data = first.SerializeToString() + second.SerializeToString()
    for number in (onnx.GraphProto.INITIALIZER_FIELD_NUMBER, onnx.ModelProto.GRAPH_FIELD_NUMBER):
        data = onnx_file._encoded(number, data)
    graph = read_onnx(make_model([], {}).SerializeToString() + data)
    np.testing.assert_array_equal(graph.constants["y"], [LARGE.ravel(), -LARGE.ravel()])


def test_large_messages_nested_without_end_are_refused():
    data = onnx.GraphProto(doc_string=" " * onnx_file.LARGE_BYTES).SerializeToString()
    inward = (
        onnx.GraphProto.NODE_FIELD_NUMBER,
        onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER,
        onnx.AttributeProto.G_FIELD_NUMBER,
    )
    for number in reversed([onnx.ModelProto.GRAPH_FIELD_NUMBER, *inward * 1000]):
        data = onnx_file._encoded(number, data)
    with pytest.raises(dnn.error, match="not an ONNX model"):
        read_onnx(data)


def test_a_file_that_shrinks_while_it_is_read_is_refused():
    data = model_with([LARGE], "initializer").SerializeToString()
    stream = io.BytesIO(data)
    file = onnx_file.OnnxFile(stream, len(data))
    place = file.place_of(file.parse().graph.initializer[0].raw_data)
    stream.truncate(place.stop - 1)
    with pytest.raises(dnn.error, match="cut short"):
        file.read_into(np.empty_like(LARGE), place)


@pytest.mark.parametrize("wrap", [bytearray, memoryview, lambda data: np.frombuffer(data, np.uint8).repeat(2)[::2]])
def test_any_buffer_will_do(wrap):
    source = wrap(model_with([LARGE], "initializer").SerializeToString())
    np.testing.assert_array_equal(read_onnx(source).constants["w0"], LARGE)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
def test_a_model_may_come_through_a_pipe(tmp_path):
    path, data = tmp_path / "model.onnx", model_with([LARGE], "initializer").SerializeToString()
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
    np.testing.assert_array_equal(read_onnx(path).constants["w0"], LARGE)
