"""What programs that were written for Halide rely on, and what they are told of a name that we lack."""

import numpy as np
import pytest

import halidepy as hl

x, y = hl.vars("x y")


@pytest.mark.parametrize(
    ("owner", "name", "remedy"),
    [
        (hl, "ExternFuncArgument", "as they are"),
        (hl.Func(), "hexagon", "gpu_tile"),
        (hl.lambda_func(x, x), "debug_to_file", "numpy.save"),
        (hl.Stage(hl.lambda_func(x, x)), "hexagon", "gpu_tile"),
        (hl.Buffer(hl.Bool(), [1]), "device_detach_native", "device_free"),
    ],
)
def test_a_name_that_is_left_out_says_what_to_use(owner, name, remedy):
    with pytest.raises(hl.HalideError, match=remedy):
        getattr(owner, name)
    assert not hasattr(owner, name)


def test_a_buffer_of_one_dimension_can_be_iterated():
    assert list(hl.lambda_func(x, x * x).realize([4])) == [0, 1, 4, 9]
    with pytest.raises(TypeError, match="2 dimensions"):
        _first, _second = hl.lambda_func(x, y, x).realize([2, 2])


def test_any_sequence_stands_for_a_tuple_or_an_index():
    class Pair:
        def __init__(self, *parts):
            self.parts = parts

        def __len__(self):
            return 2

        def __getitem__(self, position):
            return self.parts[position]

    f = hl.Func()
    f[Pair(x, y)] = hl.select(x < y, Pair(x, y), Pair(-y, -x))
    assert hl.evaluate(f[Pair(3, 2)]) == (-2, -3)


def test_an_extent_may_be_a_float_that_is_whole():
    assert hl.evaluate(hl.sum(hl.RDom([(0, 8 / 2)]).x)) == 6
    with pytest.raises(hl.HalideError):
        hl.RDom([(0, 7 / 2)])


def test_a_bounds_query_meets_the_constraints():
    image = hl.ImageParam(hl.UInt(8), 1)
    f = hl.lambda_func(x, image[x + 2])
    image.dim(0).set_min(0)
    output = f.output_buffer().dim(0)
    output.set_extent((output.extent() + 7) / 8 * 8)
    query = hl.Buffer.make_bounds_query(hl.UInt(8), [10])
    f.infer_input_bounds(query)
    assert query.width() == 16
    assert (image.get().dim(0).min(), image.get().width()) == (0, 18)


def test_a_buffer_with_no_memory_is_not_written():
    buffer = hl.Buffer(np.ones(3, np.int32))
    buffer.deallocate()
    with pytest.raises(hl.HalideError):
        hl.lambda_func(x, x).realize(buffer)
    buffer.allocate()
    hl.lambda_func(x, x).realize(buffer)
    assert list(buffer) == [0, 1, 2]


def test_realize_uses_the_target_that_was_compiled_for(capsys):
    f = hl.lambda_func(x, x)
    f.compile_jit(hl.get_jit_target_from_environment().with_feature(hl.TargetFeature.TraceStores))
    f.realize([3])
    assert capsys.readouterr().out.count("Store") == 3


def test_what_halide_accepts_and_we_do_not_need():
    image = hl.ImageParam(hl.Int(32), 1).store_in(hl.MemoryType.GPUTexture)
    image.set(np.arange(8, dtype=np.int32))
    f = hl.lambda_func(x, image[x] * 2).compute_root().memoize(hl.EvictionKey(7))
    g = hl.lambda_func(x, f[x] + 1).vectorize(hl.VarOrRVar(x), 4)
    assert list(g.realize([8], hl.Target("host-tune_znver3-debug"))) == list(range(1, 16, 2))
    assert hl.evaluate_may_gpu(hl.i32(3) * 4) == 12
