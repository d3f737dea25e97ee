"""A Scan whose body keeps its shapes runs from its first turn to its last in one native call."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import parser

import dnn
from dnn.backends.runner import Options, Runner
from dnn.importers.onnx import read_onnx
from dnn.kernels.algorithm import HostCall
from tests.dnn.onnx_models import normal, one_node
from tests.dnn.sketch import compiling, counting_compilations, machines

LAYERS = [
    "{y} = Identity({a})",
    "{y} = Tanh({a})",
    "{y} = Sub({a}, {b})",
    "{y} = MatMul({a}, weights)",
    "{y} = Softmax({a})",
    "{y}_both = Concat<axis = 0>({a}, {b}) {y}_first, {y} = Split<num_outputs = 2>({y}_both)",
    "{y}_both = Concat<axis = 1>({a}, {b}) {y}, {y}_second = Split<axis = 1, num_outputs = 2>({y}_both)",
    "{y}_shape = Shape({b}) {y} = Reshape({a}, {y}_shape)",
]
"""Each gives a matrix of the shape of those that it reads."""


def graph_of(text):
    header = '<ir_version: 9, opset_import: ["" : 19]>'
    return read_onnx(parser.parse_model(f"{header} graph {text}").SerializeToString())


def runs_on_the_host(runner):
    return any(isinstance(each, HostCall) for compiled in runner.last_traces() for each in compiled.program.actions)


def check(runner, inputs):
    wanted = runner.graph.outputs
    expected = Runner(runner.graph, Options(interpret=True)).run(wanted, inputs)
    for result, own in zip(runner.run(wanted, inputs), expected, strict=True):
        np.testing.assert_allclose(result, own, rtol=1e-4, atol=1e-4, strict=True)


@st.composite
def scans(draw):
    """Two states and two results, each of which may be any tensor of the body, even one of its inputs."""
    names, lines = ["first", "second", "row", "outer"], []
    for number in range(draw(st.integers(0, 4))):
        a, b = (draw(st.sampled_from(names[::-1])) for _ in range(2))
        lines.append(draw(st.sampled_from(LAYERS)).format(y=f"t{number}", a=a, b=b))
        names.append(f"t{number}")
    lines += [f"out{number} = Identity({draw(st.sampled_from(names))})" for number in range(4)]
    axis, *axes = (draw(st.integers(-3, 2)) for _ in range(3))
    backwards, *directions = (draw(st.integers(0, 1)) for _ in range(3))
    weights = ", ".join(f"{value:.2f}" for value in normal(25) / 3)
    return (
        axis,
        f"""(float[n, 5] start, float[] x) => (float[] a, float[] b, float[] c, float[] d)
        <float[5, 5] weights = {{{weights}}}> {{
        outer = Neg(start)
        last, b, c, d = Scan(start, outer, x) <num_scan_inputs = 1, scan_input_axes = [{axis}],
            scan_input_directions = [{backwards}], scan_output_axes = {axes}, scan_output_directions = {directions},
            body = turn (float[] first, float[] second, float[] row)
                => (float[] out0, float[] out1, float[] out2, float[] out3) {{ {" ".join(lines)} }}>
        a = Add(last, outer) }}""",
    )


@pytest.mark.slow
@compiling(0.3)
@given(scans(), st.lists(st.tuples(st.integers(0, 6), st.integers(1, 9)), min_size=3, max_size=3), machines)
def test_random_bodies_agree_with_the_reference_at_any_length(scan, sizes, machine):
    axis, text = scan
    runner = Runner(graph_of(text), Options(machine=machine, check_bounds=True))
    with counting_compilations() as compiled:
        for length, rows in sizes:
            sequence = np.moveaxis(normal(length, rows, 5, seed=1), 0, axis).copy()
            check(runner, {"start": normal(rows, 5), "x": sequence})
    assert len(compiled) == 1 and not runs_on_the_host(runner)


@pytest.mark.slow
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_need_no_python(op, gates):
    x, weights = normal(7, 2, 3), (normal(2, gates * 20, size) / 4 for size in (3, 20))
    model = one_node(op, x, *weights, direction="bidirectional", hidden_size=20)
    runner = Runner(read_onnx(model.SerializeToString()), Options())
    for each in x, normal(1, 5, 3):
        check(runner, {"x": each})
    assert not runs_on_the_host(runner)


def scan_of(body):
    return graph_of(f"""(float[] start, int64[n] x) => (float[] y) {{
        y = Scan(start, x) <num_scan_inputs = 1,
            body = turn (float[] before, int64 at) => (float[] after) {{ {body} }}> }}""")


@pytest.mark.parametrize(
    "body",
    ["after = Concat<axis = 0>(before, before)", "values, order = Unique(before) after = Neg(values)"],
    ids=["a state that grows", "host code"],
)
def test_other_bodies_are_left_to_the_host(body):
    runner = Runner(scan_of(body), Options())
    check(runner, {"start": normal(3), "x": np.arange(3)})
    assert runs_on_the_host(runner)


def test_a_fault_in_a_later_turn_is_reported_and_the_next_run_starts_afresh():
    runner = Runner(scan_of("chosen = Gather(before, at) after = Add(before, chosen)"), Options())
    with pytest.raises(dnn.error, match="the index 3 is outside an axis of size 3"):
        runner.run(["y"], {"start": normal(3), "x": np.arange(9)})
    check(runner, {"start": normal(3), "x": np.arange(3)})


@pytest.mark.parametrize(
    ("condition", "going", "is_native"),
    [("", "Not(on)", True), ("yes", "Identity(on)", True), ("yes", "Less(turn, two)", False)],
)
def test_a_loop_is_native_if_its_turns_can_be_counted(condition, going, is_native):
    graph = graph_of(f"""(int64 count, float[n, 3] x) => (float[] total, float[] rows)
        <bool yes = {{1}}, int64 two = {{2}}> {{
        start = ReduceMax<keepdims = 0>(x)
        total, rows = Loop(count, {condition}, start)
        <body = turn (int64 turn, bool on, float sum) => (bool going, float next, float[] row) {{
            going = {going}  taken = Gather(x, turn)  row = Mul(taken, sum)  next = ReduceMean<keepdims = 0>(row)
        }}> }}""")
    runner = Runner(graph, Options(check_bounds=True))
    check(runner, {"count": np.array(4), "x": normal(5, 3)})
    with counting_compilations() as compiled:
        check(runner, {"count": np.array(7), "x": normal(9, 3)})
    assert not compiled and runs_on_the_host(runner) != is_native
    check(runner, {"count": np.array(0), "x": normal(9, 3)})
