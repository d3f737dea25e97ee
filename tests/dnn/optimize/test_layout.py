import pytest

from dnn.optimize.layout import longest_runs, merge_axes
from tests.dnn.sketch import AVX512, Sketch


def layers(sketch, *wanted):
    return [kernel.layer for kernel in sketch.calls(*wanted)]


@pytest.mark.slow
def test_a_classifier_converts_no_layout_until_its_image_is_one_pixel():
    sketch = Sketch()
    y = sketch("MaxPool", sketch.conv(sketch.input(1, 3, 12, 12), 3, 20, 3), kernel_shape=[2, 2])
    y = sketch("Flatten", sketch("GlobalAveragePool", sketch.conv(y, 20, 21)))
    y = sketch("Gemm", y, sketch.weights(21, 10))
    assert layers(sketch, y) == ["Conv0", "MaxPool1", "Conv2", "GlobalAveragePool3", *["Gemm5"] * 4]
    sketch.check(y, machine=AVX512)


@pytest.mark.parametrize(("batch", "first", "copies"), [(1, 16, 0), (2, 16, 0), (1, 5, 2)])
def test_concatenation_is_free_where_its_parts_are_whole_blocks(batch, first, copies):
    sketch = Sketch(declares=True)
    x = sketch.input(batch, 3, 4, 4)
    joined = sketch("Concat", sketch.conv(x, 3, first), sketch.conv(x, 3, 7), axis=1)
    y = sketch.conv(joined, first + 7, 2)
    assert layers(sketch, y).count(joined) == copies
    sketch.check(y, machine=AVX512)


def test_concatenation_copies_what_cannot_be_in_two_places():
    sketch = Sketch()
    x = sketch.input(1, 5)
    inner = sketch("Concat", x, sketch.weights(1, 3), x, axis=-1)
    sketch.check(sketch("Relu", sketch("Concat", inner, x, inner, axis=1)), inner, x)


def test_unused_lanes_cannot_spoil_a_result():
    sketch = Sketch()
    y = sketch.conv(sketch.input(1, 3, 4, 4), 3, 5)
    sketch.check(sketch.conv(sketch("Div", y, y), 5, 3, 3))


def test_merging_axes():
    assert merge_axes((1, 3, 4, 5), (2, 3, 4, 5), [1, 0, 3]) == (1, 1, 60)
    assert merge_axes((1, 3, 4, 5), (2, 3, 4, 5), [2, 2]) is None
    assert longest_runs((2, 3, 4, 5), [(2, 3, 4, 5), (1, 3, 1, 1)]) == [1, 1, 2]
    assert longest_runs((), [()]) == []
