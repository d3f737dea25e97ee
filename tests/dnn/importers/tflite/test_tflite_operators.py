"""TFLite's operators that OpenCV lacks, beside NumPy, and inputs given in the file's own layout."""

import pickle

import numpy as np
import pytest

import dnn
from tests.dnn import opencv4
from tests.dnn.importers.generated import noise
from tests.dnn.importers.openvino_peer import interpreted, nchw
from tests.dnn.importers.tflite.writer import Model, ints

X = noise(3, 4, 6)
VALID = RELU = np.int8(1)


def scalar(number, dtype="f4"):
    return np.array(number, dtype)


def spectrum(m, x, height, part):
    complex_ = m.add(131, [x, ints(height, 8)], (3, height, 5), dtype="complex64")
    return m.add(part, [m.add(22, [complex_, ints(3, -1)], (3, 5 * height), dtype="complex64")], (3, 5 * height))


def one_hot(m, x):
    return m.add(85, [m.add(53, [x], X.shape, dtype="int32"), scalar(2, "i4"), scalar(5), scalar(-1)], (), (61, {0: 1}))


def updated():
    result = X.copy()
    result[:2, 1:3, 4:] = noise(2, 2, 2)
    return result


def positive(m, x):
    return m.add(109, [m.add(61, [x, scalar(0)], X.shape, dtype="bool")], (-1, 3), dtype="int64")


CASES = {
    "gather_nd": (lambda m, x: m.add(107, [x, ints([2, 1], [0, 3])], (2, 6)), X[[2, 0], [1, 3]]),
    "where": (lambda m, x: m.add(107, [x, positive(m, x)], (-1,)), X[X > 0]),
    "gather by batch": (
        lambda m, x: m.add(36, [x, ints([3], [0], [1])], (3, 1, 6), (23, {0: 1, 1: 1})),
        X[[0, 1, 2], [3, 0, 1], None],
    ),
    "scatter_nd": (
        lambda m, x: m.add(122, [ints([2], [0], [2]), x, ints(3, 4, 6)], X.shape),
        np.stack([X[1], 0 * X[1], X[0] + X[2]]),
    ),
    "one_hot": (one_hot, nchw(np.stack([np.where(X.astype(int) == n, 5, -1) for n in (0, 1)], 1))),
    "reverse_sequence": (
        lambda m, x: m.add(112, [x, ints(4, 1, 2)], X.shape, (87, {0: 1})),
        np.stack([X[0, ::-1], X[1], X[2, [1, 0, 2, 3]]]),
    ),
    "matrix_diag": (lambda m, x: m.add(113, [x], (3, 4, 6, 6)), nchw(X[..., None] * np.eye(6))),
    "broadcast_args": (
        lambda m, x: m.add(
            145, [m.add(77, [x], (3,), (55, {0: np.int8(2)}), dtype="int32"), ints(2, 1, 1, 6)], (4,), dtype="int32"
        ),
        [2, 3, 4, 6],
    ),
    "update slice": (lambda m, x: m.add(151, [x, noise(2, 2, 2), ints(-1, 1, 9)], X.shape), updated()),
    "atan2": (
        lambda m, x: m.add(156, [m.add(116, [x], X.shape), X[::-1].round()], X.shape),
        np.arctan2(X.round(), X[::-1].round()),
    ),
    "magnitudes": (lambda m, x: spectrum(m, x, 1, 135), np.abs(np.fft.rfft(X[:, 0], 8))),
    "real parts": (lambda m, x: spectrum(m, x, 4, 134), np.fft.rfft2(X, (4, 8)).real.reshape(3, -1)),
    "imaginary parts": (lambda m, x: spectrum(m, x, 2, 133), np.fft.rfft2(X, (2, 8)).imag.reshape(3, -1)),
}


@pytest.mark.parametrize("case", CASES)
def test_operator_agrees_with_numpy(case):
    m, (build, expected) = Model(), CASES[case]
    (ours,) = interpreted(dnn.readNetFromTFLite(m.finish(build(m, m.input(*X.shape)))), X)
    opencv4.assert_close(ours.astype(float), np.array(expected, float))


def test_suppression_fills_its_indices_up():
    m, boxes = Model(), np.array([[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3], [5, 5, 6, 6]], "f4")
    inputs = [boxes, m.input(4), scalar(3, "i4"), scalar(0.5), scalar(0.2)]
    net = dnn.readNetFromTFLite(m.finish(*m.add(120, inputs, (), results=2, dtype="int32")))
    assert [result.tolist() for result in interpreted(net, [0.5, 0.6, 0.9, 0.1])] == [[2, 1, 0], 2]


def test_complex_numbers_go_no_further_than_their_parts():
    m = Model()
    complex_ = m.add(131, [m.input(*X.shape), ints(4, 8)], (3, 4, 5), dtype="complex64")
    with pytest.raises(dnn.error, match=r"an output .* COMPLEX64"):
        dnn.readNetFromTFLite(m.finish(complex_))
    with pytest.raises(dnn.error, match="Neg on tensors of type COMPLEX64"):
        dnn.readNetFromTFLite(m.finish(m.add(59, [complex_], ())))


def test_l2_pool():
    m, x = Model(), noise(1, 4, 6, 2)
    y = m.add(12, [m.input(*x.shape)], (1, 2, 2, 2), (5, {0: VALID, 1: 3, 2: 2, 3: 3, 4: 2}))
    expected = np.sqrt((x**2).reshape(1, 2, 2, 2, 3, 2).mean(axis=(2, 4)))
    opencv4.assert_close(interpreted(dnn.readNetFromTFLite(m.finish(y)), nchw(x))[0], nchw(expected))


def test_convolutions_of_volumes():
    m, x, weights, bias, spread = Model(), noise(1, 5, 6, 7, 2), noise(2, 3, 2, 2, 4), noise(4), noise(1, 2, 3, 3, 4)
    options = 106, {0: VALID, 1: 1, 2: 3, 3: 2, 4: RELU, 5: 2}
    y = m.add(132, [m.input(*x.shape), weights, bias], (1, 3, 2, 2, 4), options)
    y = m.add(141, [ints(1, 3, 4, 6, 3), spread, y], (1, 3, 4, 6, 3), (106, {0: VALID, 1: 1, 2: 3, 3: 2}))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3, 2), (1, 2, 3))[:, :, ::2, ::3, :, ::2]
    middle = np.maximum(np.einsum("ndhwcijk,ijkco->ndhwo", windows, weights) + bias, 0)
    expected = np.einsum("ndhwc,ijkoc->ndihjwko", middle, spread).reshape(1, 3, 4, 6, 3)
    opencv4.assert_close(interpreted(dnn.readNetFromTFLite(m.finish(y)), nchw(x))[0], nchw(expected))


@pytest.mark.parametrize("shape", [(1, 2, 5, 2), (1, 3, 4, 5)])
def test_a_state_is_taken_in_the_files_shape_and_as_nchw(shape):
    m, state = Model(), noise(*shape)
    net = dnn.readNetFromTFLite(m.finish(m.add(22, [m.input(*shape), ints(-1)], (state.size,))))
    for each in net, pickle.loads(pickle.dumps(net)):
        for given in state, nchw(state):
            np.testing.assert_array_equal(interpreted(each, given)[0], state.ravel())
    np.testing.assert_array_equal(*net.run({"x": state}).values(), state.ravel())


def test_a_shape_that_makes_sense_as_nchw_is_still_taken_so():
    m, cube = Model(), noise(1, 3, 3, 3)
    net = dnn.readNetFromTFLite(m.finish(m.add(22, [m.input(*cube.shape), ints(-1)], (27,))))
    np.testing.assert_array_equal(interpreted(net, nchw(cube))[0], cube.ravel())

    m, other_size = Model(), noise(1, 4, 6, 4)
    net = dnn.readNetFromTFLite(m.finish(m.add(17, [m.input(1, 4, 6, 4)], (), (5, {1: 1, 2: 1, 3: 1, 4: 1}))))
    np.testing.assert_array_equal(interpreted(net, other_size)[0], other_size)


def test_a_network_that_ignores_layout_gives_back_the_shape_that_it_gets():
    m, x = Model(), noise(1, 3, 4, 5)
    net = dnn.readNetFromTFLite(m.finish(m.add(59, [m.input(*x.shape)], x.shape)))
    np.testing.assert_array_equal(interpreted(net, x)[0], -x)
