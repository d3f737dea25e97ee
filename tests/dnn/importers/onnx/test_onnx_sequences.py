"""Sequences and optionals, against ONNX Runtime. The models are in ONNX's text form."""

import numpy as np
import onnx.parser
import pytest

import dnn
from dnn.importers.onnx import read_onnx
from dnn.layers import Kind
from dnn.trace import Tracer
from tests.dnn.onnx_models import assert_same, forward, load, normal, run, run_onnxruntime

CONSTANTS = "int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}, int64[2] parts = {1, 3}"


def parsed(nodes, outputs="float[] y"):
    """Its inputs are a matrix `x` and a number `n`."""
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    return onnx.parser.parse_model(f"{header} g (float[R, C] x, int64 n) => ({outputs}) <{CONSTANTS}> {{ {nodes} }}")


def given(rows=5, n=1):
    return {"x": normal(rows, 4), "n": np.array(n)}


DISSOLVED = {
    "edits": """a = Neg(x)  b = Abs(x)  e = SequenceEmpty()  s = SequenceInsert(e, x)  t = SequenceInsert(s, a, zero)
        u = SequenceInsert(t, b, last)  v = SequenceErase(u, zero)  y = ConcatFromSequence <axis = -1> (v)""",
    "stack": "a = Neg(x)  s = SequenceConstruct(x, a)  y = ConcatFromSequence <axis = -1, new_axis = 1> (s)",
    "listed parts": "s = SplitToSequence <axis = 1> (x, parts)  t = SequenceErase(s)  y = SequenceAt(t, last)",
    "equal parts": "s = SplitToSequence(x, two)  y = SequenceAt(s, last)",
    "unbind": "s = SplitToSequence <keepdims = 0> (x, one)  y = SequenceAt(s, two)",
    "part by data": "s = SplitToSequence <axis = -1, keepdims = 0> (x)  y = SequenceAt(s, n)",
    "length": "s = SplitToSequence(x, two)  k = SequenceLength(s)  y = Cast <to = 1> (k)",
    "counted loop": """e = SequenceEmpty()  t, z = Loop <body = b (int64 i, bool go, seq(float[]) old, float[] a)
            => (bool on, seq(float[]) new, float[] c) <float half = {0.5}> {
            on = Identity(go)  c = Mul(a, half)  new = SequenceInsert(old, c, i) }> (two, , e, x)
        u = SequenceInsert(t, z)  y = ConcatFromSequence <axis = 0> (u)""",
    "optional": "o = Optional(x)  y = OptionalGetElement(o)",
    "map": """s = SplitToSequence <axis = 1> (x, parts)
        t = SequenceMap <body = b (float[] a, int64 k) => (float[] c) { f = Cast <to = 1> (k)  c = Add(a, f) }> (s, n)
        y = ConcatFromSequence <axis = 1> (t)""",
}
BUILT = {
    "position by data": """a = Concat <axis = 0> (x, x)  s = SequenceConstruct(x, a, x)  t = SequenceErase(s, n)
        u = SequenceInsert(t, a, n)  y = SequenceAt(u, n)""",
    "split and stack": "s = SplitToSequence <keepdims = 0> (x)  y = ConcatFromSequence <axis = 1, new_axis = 1> (s)",
    "loop": """s = SequenceConstruct(x)
        t = Loop <body = b (int64 i, bool go, seq(float[]) old) => (bool on, seq(float[]) new) {
            on = Identity(go)  a = SequenceAt(old, i)  c = Add(a, x)  new = SequenceInsert(old, c) }> (n, , s)
        y = ConcatFromSequence <axis = 0> (t)""",
    "if": """c = Equal(n, one)  t = If <then_branch = a () => (seq(float[]) p) { p = SequenceConstruct(x, x) },
            else_branch = b () => (seq(float[]) q) { q = SplitToSequence(x, two) }> (c)
        y = SequenceAt(t, last)""",
    "map": """s = SplitToSequence(x, two)
        t = SequenceMap <body = b (float[] a) => (float[] c) { c = Softmax <axis = 0> (a) }> (s)
        y = ConcatFromSequence <axis = 0> (t)""",
    "optional": """c = Equal(n, one)  o = If <then_branch = a () => (optional(float[]) p) { p = Optional(x) },
            else_branch = b () => (optional(float[]) q) { q = Optional <type = float[]> () }> (c)
        has = OptionalHasElement(o)  y = If <then_branch = d () => (float[] r) { r = OptionalGetElement(o) },
            else_branch = e () => (float[] s) { s = Neg(x) }> (has)""",
}


@pytest.mark.parametrize(
    "backend",
    [dnn.DNN_BACKEND_REFERENCE, pytest.param(dnn.DNN_BACKEND_HALIDE, marks=pytest.mark.slow)],
    ids=["reference", "compiled"],
)
@pytest.mark.parametrize("nodes", [*DISSOLVED.values(), *BUILT.values()], ids=[*DISSOLVED, *BUILT])
def test_agrees_with_onnx_runtime_as_sizes_and_positions_change(nodes, backend):
    model = parsed(nodes)
    net = load(model, backend)
    for inputs in given(), given(4, 2), given(7, 0):
        assert_same(forward(net, inputs), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("nodes", DISSOLVED.values(), ids=DISSOLVED)
def test_a_sequence_that_the_importer_can_follow_leaves_no_host_code(nodes):
    model = parsed(nodes)
    trace = Tracer(read_onnx(model.SerializeToString()), ["y"], any_size=True).trace(given())
    assert trace.complete
    assert Kind.HOST not in [step.kind for step in trace.steps]
    net = load(model)
    forward(net, given())
    ids, _, _ = net.getLayersShapes([(5, 4), ()])
    assert len(ids) == len(net.getLayerNames()) + 1
    assert "onnx_node_output_0!y" in net.dump()


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("s = SequenceConstruct(x)  y = SequenceAt(s, two)", "a sequence of 1 tensors has no position 2"),
        ("s = SplitToSequence(x, zero)  y = SequenceAt(s, zero)", "cannot split an axis of size 5"),
        ("s = SequenceEmpty()  y = ConcatFromSequence <axis = 0> (s)", "an empty sequence"),
        ("s = SplitToSequence(x, two)  y = ConcatFromSequence <axis = 1> (s)", r"cannot concatenate \(2, 4\) and"),
        ("y = SequenceAt(x, zero)", "a sequence is needed"),
        ("y = SequenceConstruct(x)", "'y' is a sequence"),
        ("o = Optional <type = float[]> ()  y = OptionalGetElement(o)", "the optional is empty"),
    ],
)
def test_what_cannot_work_is_refused(nodes, cause):
    with pytest.raises(dnn.error, match=cause):
        run(parsed(nodes), given())


def test_a_seeded_layer_in_a_map_draws_anew_for_each_item():
    model = parsed("""s = SequenceConstruct(x, x)
        t = SequenceMap <body = b (float[] a) => (float[] c) { c = RandomUniformLike <seed = 1.0> (a) }> (s)
        y = ConcatFromSequence <axis = 0> (t)""")
    assert len(np.unique(run(model, given())[0])) == 40
