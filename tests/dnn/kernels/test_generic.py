"""The generic schedule on each kind of stage: none, reductions, stored helpers, scans and scatters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnn.backends.runner import Options, Runner
from tests.dnn.sketch import Sketch, compiling, machines

LAYERS = {
    "softmax": lambda sketch, x, axis: sketch("Softmax", x, axis=axis),
    "sum": lambda sketch, x, axis: sketch("ReduceSum", x, sketch.constant([axis]), keepdims=0),
    "maximum": lambda sketch, x, axis: sketch("ReduceMax", x, sketch.constant([axis])),
    "everything": lambda sketch, x, _: sketch("ReduceMean", x, keepdims=0),
    "argmax": lambda sketch, x, axis: sketch("ArgMax", x, axis=axis),
    "scan": lambda sketch, x, axis: sketch("CumSum", x, sketch.constant(axis)),
    "transpose": lambda sketch, x, _: sketch("Tanh", sketch("Transpose", x)),
    "gather": lambda sketch, x, axis: sketch("Gather", x, sketch.input(value=[0, -1, 0]), axis=axis),
}
shapes = st.lists(st.sampled_from([1, 2, 3, 5, 16, 37]), min_size=1, max_size=3)


@pytest.mark.parametrize("layer", LAYERS)
@compiling(0.02)
@given(shapes, st.integers(0, 2), machines)
def test_agrees_with_the_interpreter(layer, shape, axis, machine):
    sketch = Sketch()
    sketch.check(LAYERS[layer](sketch, sketch.input(*shape), axis % len(shape)), machine=machine)


@pytest.mark.parametrize("shape", [(3, 301, 197), (50_001, 2), (2, 100_003)])
def test_large_tensors_run_in_parallel(shape):
    sketch = Sketch()
    x = sketch.input(*shape)
    y = sketch("Softmax", x, axis=-2)
    assert "parallel" in sketch.calls(y)[0].build().pipeline.compile_to_lowered_stmt()
    powers = np.exp(sketch.inputs[x].astype(float))
    (result,) = Runner(sketch.graph(y), Options()).run([y], sketch.inputs)
    np.testing.assert_allclose(result, powers / powers.sum(-2, keepdims=True), rtol=1e-3)


def test_a_scatter_keeps_its_order():
    sketch = Sketch()
    indices = sketch.input(value=np.arange(40) % 3)
    sketch.check(sketch("ScatterElements", sketch.input(20), indices, sketch.input(40), reduction="add"))
