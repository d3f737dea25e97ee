"""TFLite's recurrent layers, loops and branches, beside their formulas in NumPy."""

import contextlib

import numpy as np
import pytest

import dnn
from dnn.importers import tflite
from tests.dnn import opencv4
from tests.dnn.importers.generated import noise, shared
from tests.dnn.importers.openvino_peer import interpreted
from tests.dnn.importers.tflite.writer import Model, ints

TRUE, FALSE, TANH = np.int8(1), np.int8(0), np.int8(4)
X = noise(2, 5, 3)


def assert_gives(file, x, *expected):
    for ours, theirs in zip(interpreted(dnn.readNetFromTFLite(file), x), expected, strict=True):
        opencv4.assert_close(ours, theirs)


def lstm_weights(seed, coupled=False, peepholes=False, projected=False, normalised=False):
    """In the order of the operator's inputs, without the states. There are 4 cells."""
    rng = np.random.default_rng(seed)

    def each_gate(*shape, count=4, present=True):
        return [rng.standard_normal(shape, "f4") if present and (n or not coupled) else None for n in range(count)]

    projection = [rng.standard_normal(shape, "f4") if projected else None for shape in [(2, 4), 2]]
    matrices = [*each_gate(4, 3), *each_gate(4, 2 if projected else 4)]
    vectors = [*each_gate(4, count=3, present=peepholes), *each_gate(4)]
    return [*matrices, *vectors, *projection, *each_gate(4, present=normalised)]


def lstm_in_numpy(x, weights, cell_clip=np.inf, projection_clip=np.inf):
    hidden, memory, results = np.zeros((len(x), weights[5].shape[1])), np.zeros((len(x), 4)), []

    def gate(n, row, peephole=None):
        total = row @ weights[n].T + hidden @ weights[4 + n].T + (0 if peephole is None else peephole * memory)
        if weights[17 + n] is not None:
            total = (total - total.mean(1, keepdims=True)) / total.std(1, keepdims=True) * weights[17 + n]
        return np.tanh(total + weights[11 + n]) if n == 2 else 1 / (1 + np.exp(-total - weights[11 + n]))

    for row in x.swapaxes(0, 1):
        keep = gate(1, row, weights[9])
        admit = 1 - keep if weights[0] is None else gate(0, row, weights[8])
        memory = np.clip(keep * memory + admit * gate(2, row), -cell_clip, cell_clip)
        hidden = gate(3, row, weights[10]) * np.tanh(memory)
        if weights[15] is not None:
            hidden = np.clip(hidden @ weights[15].T + weights[16], -projection_clip, projection_clip)
        results.append(hidden)
    return np.stack(results, 1).astype("f4")


def optional(inputs):
    return [-1 if each is None else each for each in inputs]


def lstm(weights, shape=X.shape, options=None):
    m, width = Model(), weights[5].shape[1]
    inputs = [m.input(*shape), *weights[:17], m.variable(2, width), m.variable(2, 4), *weights[17:]]
    return m, m.add(44, optional(inputs), (*shape[:2], width), (71, {0: TANH} | (options or {})))


@pytest.mark.parametrize("form", ["", "coupled peepholes", "peepholes projected", "normalised"])
def test_lstm(form):
    weights = lstm_weights(0, **dict.fromkeys(form.split(), True))
    m, y = lstm(weights, options={1: 0.6, 2: 0.9})
    assert_gives(m.finish(y), X, lstm_in_numpy(X, weights, 0.6, 0.9))


def test_lstm_with_time_first():
    m, y = lstm(lstm_weights(0), (5, 2, 3), {3: TRUE})
    assert_gives(m.finish(y), X.swapaxes(0, 1), lstm_in_numpy(X, lstm_weights(0)).swapaxes(0, 1))


@pytest.mark.slow
def test_a_compiled_lstm_starts_afresh_in_every_run_of_any_size():
    m, y = lstm(lstm_weights(0))
    net = dnn.readNetFromTFLite(m.finish(y))
    for x in X, X, noise(3, 7, 3):
        net.setInput(x)
        opencv4.assert_close(net.forward(), lstm_in_numpy(x, lstm_weights(0)))


@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_lstm(merged):
    m, ahead, back = Model(), lstm_weights(0), lstm_weights(1, peepholes=True)
    inputs = [m.input(*X.shape), *ahead[:17], *back[:17], *(m.variable(2, 4) for _ in range(4)), *[None] * 9]
    options = 69, {0: TANH, 3: np.int8(merged), 4: FALSE}
    y = m.add(52, optional(inputs), (2, 5, 8 if merged else 4), options, results=1 if merged else 2)
    expected = [lstm_in_numpy(X, ahead), lstm_in_numpy(X[:, ::-1], back)[:, ::-1]]
    assert_gives(m.finish(*np.ravel(y)), X, *([np.concatenate(expected, 2)] if merged else expected))


def test_rnn():
    m, of_input, of_state, bias = Model(), noise(4, 3), noise(4, 4), noise(4)
    y = m.add(35, [m.input(*X.shape), of_input, of_state, bias, m.variable(2, 4)], (2, 5, 4), (31, {1: TANH}))
    states = [np.zeros((2, 4), "f4")]
    for row in X.swapaxes(0, 1):
        states.append(np.tanh(row @ of_input.T + states[-1] @ of_state.T + bias))
    assert_gives(m.finish(y), X, np.stack(states[1:], 1))


def test_other_readers_of_a_state_see_zeros_before_its_layer_and_the_last_state_after():
    m, weights = Model(), lstm_weights(0)
    state = m.variable(2, 4)
    before = m.add(47, [state], (2, 4))
    m.add(44, optional([m.input(*X.shape), *weights[:17], state, m.variable(2, 4)]), (2, 5, 4), (71, {0: TANH}))
    y = m.add(0, [before, state], (2, 4), (11, {}))
    assert_gives(m.finish(y), X, 1 + lstm_in_numpy(X, weights)[:, -1])


@pytest.mark.slow
def test_keras_quantised_lstm_reads_digits():
    one, seven = np.zeros((2, 1, 28, 28), np.uint8)
    one[0, 4:24, 13:16] = seven[0, 7:10, 7:21] = 255
    for row in range(10, 25):
        seven[0, row, 23 - row // 2 : 26 - row // 2] = 255
    net = dnn.readNet(shared("tflite/keras_lstm_mnist_ptq.tflite"))
    net.setInput(np.concatenate([one, seven]))
    assert net.forward().argmax(axis=1).tolist() == [1, 7]


def scalar(number):
    return np.array(number, np.int32)


def running_sums(start, limit, rereads=False):
    """Keras's loop, over a counter, the results so far, a state and the sequence. It may also read those results."""

    def variables(m):
        return m.input(dtype="int32"), m.input(5, 3), m.input(3), m.input(5, 3)

    def condition(m):
        return [m.add(58, [variables(m)[0], scalar(limit)], (), dtype="bool")]

    def body(m):
        def vector(first, rest):
            return m.add(
                2, [m.add(22, [first, ints(1)], (1,), dtype="int32"), ints(rest)], (2,), (10, {}), dtype="int32"
            )

        time, sums, state, rows = variables(m)
        state = m.add(0, [state, m.add(36, [sums if rereads else rows, time], (3,), (23, {}))], (3,), (11, {}))
        later = m.add(0, [time, scalar(1)], (), (11, {}), dtype="int32")
        before = m.add(65, [sums, ints(0, 0), vector(time, -1)], (-1, -1))
        after = m.add(65, [sums, vector(later, 0), ints(-1, -1)], (-1, 3))
        return later, m.add(2, [before, m.add(22, [state, ints(1, 3)], (1, 3)), after], (5, 3), (10, {})), state, rows

    m = Model()
    options = 93, {0: m.subgraph(condition), 1: m.subgraph(body)}
    results = m.add(119, [scalar(start), X[1], np.zeros(3, "f4"), m.input(5, 3)], (5, 3), options, results=4)
    m.tensors[results[0]] |= {0: ints(), 1: np.int8(2)}
    m.tensors[results[2]][0] = ints(3)
    return m.finish(m.add(0, [results[1], results[2]], (5, 3), (11, {})))


@pytest.mark.parametrize(("start", "limit", "rereads"), [(0, 5, False), (1, 3, False), (2, 1, False), (1, 4, True)])
def test_a_loop_that_counts(start, limit, rereads):
    rows, expected = X[int(rereads), start:limit], X[1].copy()
    expected[start:limit] = rows.cumsum(0)
    assert_gives(running_sums(start, limit, rereads), X[0], expected + rows.sum(0))


def test_keras_loop_becomes_a_scan_whose_shapes_do_not_change():
    (scan,) = (node for _, node in tflite.read(running_sums(0, 5)).nodes() if node.op == "Scan")
    assert not {"Slice", "Concat"} & {node.op for _, node in scan.attributes["body"].nodes()}


def total_is_below(m, x, limit):
    total = m.add(74, [x, ints(0, 1, 2)], (), (27, {}))
    return m.add(58, [total, np.array(limit, "f4")], (), dtype="bool")


def doubled(m):
    return [m.add(18, [m.input(*X.shape), np.array(2, "f4")], X.shape, (21, {}))]


@pytest.mark.parametrize(("value", "expected"), [(1, 4), (5, 5)])
def test_a_loop_that_tests_its_data(value, expected):
    m = Model()
    options = 93, {0: m.subgraph(lambda m: [total_is_below(m, m.input(*X.shape), 100)]), 1: m.subgraph(doubled)}
    file = m.finish(m.add(119, [m.input(*X.shape)], X.shape, options))
    assert_gives(file, np.full_like(X, value), np.full_like(X, expected))


@pytest.mark.parametrize(("value", "expected"), [(1, 2), (5, -5)])
def test_a_branch(value, expected):
    m = Model()
    options = 92, {0: m.subgraph(doubled), 1: m.subgraph(lambda m: [m.add(59, [m.input(*X.shape)], X.shape)])}
    x = m.input(*X.shape)
    file = m.finish(m.add(118, [total_is_below(m, x, 100), x], X.shape, options))
    assert_gives(file, np.full_like(X, value), np.full_like(X, expected))


def branch_to(m, number):
    return m.add(118, [np.array(True), m.input(*X.shape)], X.shape, (92, {0: number, 1: number}))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: branch_to(m, 0), "nest"),
        (lambda m: branch_to(m, 7), "no subgraph 7"),
        (lambda m: branch_to(m, m.subgraph(lambda m: [m.input(1), m.input(1)])), "2 inputs and 2 outputs"),
        (lambda m: branch_to(m, m.subgraph(lambda m: [m.add("Warp", [m.input(1)], ())])), "unsupported.*Warp"),
        (lambda m: m.add(44, [m.input(*X.shape), noise(4, 3)], (), (71, {})), "each gate needs"),
    ],
)
def test_refusals(build, message):
    m = Model()
    with pytest.raises(dnn.error, match=message):
        dnn.readNetFromTFLite(m.finish(build(m)))


@pytest.mark.slow
def test_a_damaged_loop_or_lstm_raises_only_our_error():
    (m, y), rng = lstm(lstm_weights(0)), np.random.default_rng(0)
    for whole in running_sums(0, 5), m.finish(y):
        for place in range(0, len(whole), 4):
            with contextlib.suppress(dnn.error):
                dnn.readNetFromTFLite(whole[:place] + bytes([rng.integers(12)]) + whole[place + 1 :])
