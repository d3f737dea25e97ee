import numpy as np
import pytest
from onnx import helper

from dnn.errors import error
from dnn.importers.onnx import read_onnx
from dnn.layers import TensorType
from dnn.sizes import Replay
from dnn.trace import Tracer
from tests.dnn.onnx_models import make_model, normal

X = normal(2, 3, 4)


def tracer(lines, inputs, any_size=False, **constants):
    """Each line is "output Operator input...". The last output is the one wanted."""
    nodes = [helper.make_node(op, operands, [output]) for output, op, *operands in map(str.split, lines)]
    wanted = list(nodes[-1].output)
    return Tracer(read_onnx(make_model(nodes, inputs, wanted, constants).SerializeToString()), wanted, any_size)


def operators(trace):
    return [step.node.op for step in trace.steps]


def test_shape_arithmetic_and_unwanted_nodes_leave_no_step():
    lines = ["s Shape x", "unwanted Relu x", "t Gather s order", "y Reshape x t"]
    trace = tracer(lines, {"x": X}, order=[2, 0, 1]).trace({"x": TensorType.of(X)})
    assert (operators(trace), trace.types["y"].shape) == (["Reshape"], (4, 2, 3))
    assert trace.complete


def shape_at(trace, inputs):
    """That of "y", or None if the trace does not serve these inputs."""
    with trace.scope:
        replay = Replay(trace.scope, trace.types["y"].shape)
    symbols = trace.symbols.read(inputs)
    return symbols and replay(symbols)


def test_shape_arithmetic_is_replayed_for_another_size():
    lines = ["s Shape x", "t Gather s order", "y Reshape x t"]
    trace = tracer(lines, {"x": X}, any_size=True, order=[2, 0, 1]).trace({"x": X})
    assert (operators(trace), shape_at(trace, {"x": normal(7, 1, 5)})) == (["Reshape"], [5, 7, 1])
    assert shape_at(trace, {"x": X[0]}) is None and shape_at(trace, {"x": X.astype(np.float64)}) is None


def test_an_input_that_decides_a_shape_is_a_symbol_and_the_rule_that_it_must_keep_is_a_guard():
    inputs = {"x": X, "shape": np.array([6, 4])}
    trace = tracer(["y Reshape x shape"], inputs, any_size=True).trace(inputs)
    assert shape_at(trace, {"x": X[:1], "shape": np.array([2, 6])}) == [2, 6]
    assert shape_at(trace, {**inputs, "x": X[:1]}) is None


def test_a_shape_that_a_step_computes_ends_the_trace():
    inputs = {"x": X, "shape": np.array([-6, -4])}
    tracing = tracer(["positive Neg shape", "y Reshape x positive"], inputs)
    first = tracing.trace(inputs)
    assert (operators(first), first.outputs, first.complete) == (["Neg"], ["positive"], False)
    rest = tracing.trace({**inputs, "positive": np.array([6, 4])}, after=first)
    assert (operators(rest), rest.types["y"].shape, rest.complete) == (["Reshape"], (6, 4), True)


def test_folded_weights_are_shared_between_traces():
    tracing = tracer(["t Transpose w", "y MatMul x t"], {"x": X}, w=normal(5, 4))
    assert tracing.trace({"x": X}).constants["t"] is tracing.trace({"x": X[:1]}).constants["t"]


def test_a_convolution_counts_flops_as_opencv_does():
    (step,) = tracer(["y Conv x w"], {"x": X}, w=normal(5, 3, 2)).trace({"x": X}).steps
    assert step.flops == 2 * 5 * 3 * (2 * 3 * 2 + 1)


def test_an_input_that_is_not_set_is_named():
    with pytest.raises(error, match="the input 'x' has not been set"):
        tracer(["y Relu x"], {"x": X}).trace({})
