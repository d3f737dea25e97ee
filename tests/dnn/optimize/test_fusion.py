from dnn.optimize.fusion import group_steps
from tests.dnn.sketch import Sketch


def groups(sketch, *wanted, fuse=True):
    trace = sketch.trace(*wanted)
    with trace.scope:
        return [[step.node.op for step in group] for group in group_steps(trace, fuse)]


def swish_after_convolution():
    sketch = Sketch()
    conv = sketch.conv(sketch.input(1, 4, 5, 5), 4, 4)
    gate = sketch("Sigmoid", conv)
    return sketch, conv, gate, sketch("Mul", conv, gate)


def test_a_diamond_of_elementwise_steps_joins_its_producer():
    sketch, _, _, result = swish_after_convolution()
    assert groups(sketch, result) == [["Conv", "Sigmoid", "Mul"]]
    assert groups(sketch, result, fuse=False) == [["Conv"], ["Sigmoid"], ["Mul"]]


def test_a_tensor_that_is_asked_for_is_never_hidden():
    sketch, conv, gate, result = swish_after_convolution()
    assert groups(sketch, conv, result) == [["Conv"], ["Sigmoid", "Mul"]]
    assert groups(sketch, gate, result) == [["Conv"], ["Sigmoid"], ["Mul"]]
    sketch.check(conv, result)


def test_a_residual_block_waits_for_its_shortcut():
    sketch = Sketch()
    x = sketch.input(1, 4, 5, 5)
    main, shortcut = sketch.conv(x, 4, 4), sketch("MaxPool", x, kernel_shape=[1, 1])
    result = sketch("Relu", sketch("Add", main, shortcut))
    assert groups(sketch, result) == [["MaxPool"], ["Conv", "Add", "Relu"]]


def test_a_step_that_broadcasts_its_producer_stays_apart():
    sketch = Sketch()
    x = sketch.input(1, 4, 5, 5)
    result = sketch("Mul", x, sketch("Sigmoid", sketch("GlobalAveragePool", x)))
    assert groups(sketch, result) == [["GlobalAveragePool", "Sigmoid"], ["Mul"]]


def test_elementwise_branches_that_meet_are_one_kernel():
    sketch = Sketch()
    a, b, c = (sketch.input(2, 20) for _ in range(3))
    kept = sketch("Mul", sketch("Sigmoid", a), c)
    y = sketch("Add", kept, sketch("Mul", sketch("Sigmoid", b), sketch("Tanh", c)))
    assert len(sketch.calls(y)) == 1 and len(sketch.calls(y, kept)) == 2
    sketch.check(y, kept)
