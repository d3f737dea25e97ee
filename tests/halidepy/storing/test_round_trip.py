"""What is stored comes back: the same results, the same loops, and the same inputs."""

import ctypes
import dataclasses
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import halidepy as hl
from halidepy.ir.ops import Op
from halidepy.lang.storing.kinds import KINDS
from tests.halidepy.storing.samples import SIZES, everything, opened, what_everything_gives, with_extern, x, xi, y
from tests.programs.checks import reference
from tests.programs.program import programs, share_of_examples

VERSION_1 = Path(__file__).with_name("version_1.hlpipe")
STAGE_IN_C = """
struct buffer { long long device; void *interface; int *host; };
int stored_scale(struct buffer *in, float scale, struct buffer *out) {
    if (in->host && out->host) *out->host = scale * (*in->host + 21);  /* otherwise it is a bounds query */
    return 0;
}
"""


def again(pipeline, **options):
    return hl.deserialize_pipeline(hl.serialize_pipeline(pipeline), **options)


def check_round_trip(program):
    def execute(pipeline, buffers):
        data = hl.serialize_pipeline(pipeline)
        loaded = hl.deserialize_pipeline(data)
        assert hl.serialize_pipeline(loaded) == data
        assert loaded.loop_nest() == pipeline.loop_nest()
        loaded.realize(buffers)

    program.assert_same(program.run(hl, execute), reference(program))


@pytest.mark.slow
@share_of_examples(5)
@given(programs())
def test_a_random_program_has_the_same_loops_and_results(program):
    check_round_trip(program)


@pytest.mark.slow
@share_of_examples(50)
@given(programs() | programs(default_floats=True))
def test_many_more_have(program):
    check_round_trip(program)


def test_the_lowered_statements_are_the_same():
    pipeline = everything()
    assert again(pipeline).compile_to_lowered_stmt() == pipeline.compile_to_lowered_stmt()


def test_a_gpu_schedule_is_the_same():
    f, g = hl.funcs("f g")
    f[x] = x
    g[x] = f[x] * 2
    f.compute_root().gpu_single_thread()
    g.gpu_tile(x, xi, 8, hl.DeviceAPI.OpenCL)
    target = hl.Target("host-opencl")
    assert again(g).compile_to_device_source(target=target) == g.compile_to_device_source(target=target)


def test_a_file_of_version_1_still_opens():
    pipeline = hl.deserialize_pipeline(VERSION_1)
    np.testing.assert_array_equal(pipeline.realize(SIZES), what_everything_gives())
    assert pipeline.loop_nest() == everything().loop_nest()
    lines, _ = opened(VERSION_1.read_bytes())
    assert {line.split()[0] for line in lines} >= KINDS.keys() - {"symbol"}


def test_every_field_of_every_record_is_stored():
    left_out = {
        (name, field.name)
        for name, kind in KINDS.items()
        if dataclasses.is_dataclass(kind.record)
        for field in dataclasses.fields(kind.record)
        if field.name not in kind.fields
    }
    # The definitions have copies of the first two, and only a numba function's message has a subject.
    assert left_out == {("rdom", "ranges"), ("rdom", "predicates"), ("message", "subject")}


def test_every_operator_is_stored():
    a, n, f = hl.f32(x) / 8, hl.u32(x), hl.Func("f")
    names = "exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sqrt floor ceil round trunc abs"
    values = [getattr(hl, name)(a) for name in names.split()]
    values += [hl.pow(a, a), hl.atan2(a, a - 1), -a, hl.strict_float(a * a + a - 1), hl.reinterpret(hl.Float(32), n)]
    values += [hl.popcount(n), hl.count_leading_zeros(n), hl.count_trailing_zeros(n), hl.absd(n, 3), hl.random_float()]
    values += [(n << n) >> (~n & n | n ^ 1), hl.min(n % 3, hl.max(n, 2)), hl.undef(hl.Int(8))]
    values += [hl.select(hl.likely((x == 1) | (x != 2) & (x < 3) & (x <= 4)), hl.bf16(a), hl.bf16(-0.0))]
    f[x] = tuple(values)
    g = hl.lambda_func(x, f[x][0])
    g[hl.scatter(0, 1)] = g[hl.gather(1, 0)]
    data = hl.serialize_pipeline(g)
    stored = {line.removeprefix("is op.") for line in opened(data)[0]}
    assert {op.name for op in Op} - stored == {"CALL", "RAISES", "EXTERN", "WINDOW"}
    assert hl.serialize_pipeline(hl.deserialize_pipeline(data)) == data


@pytest.mark.slow
def test_gradients_and_automatic_schedules_are_stored():
    image, r = hl.Buffer(np.linspace(0, 1, 20, dtype=np.float32)), hl.RDom([(0, 8), (0, 3)])
    blur, loss = hl.funcs("blur loss")
    blur[x] = hl.f32(1)
    blur[x] *= image[2 * x + r.y] + r.x
    loss[()] = hl.sum(blur[hl.RDom([(0, 8)]).x] ** 2)
    gradient = hl.propagate_adjoints(loss)[image]
    hl.autoschedule(gradient, [20])
    np.testing.assert_array_equal(again(gradient).realize([20]), gradient.realize([20]))


def test_prints_checks_and_ranges_act(capsys):
    data = hl.serialize_pipeline(everything())
    parameters = hl.deserialize_parameters(data)
    pipeline = hl.deserialize_pipeline(data, parameters)
    for gain, complaint in [(7, "gain is 7"), (9, "nine is unlucky: 9"), (101, "allowed value, 100")]:
        parameters["gain"].set_scalar(gain)
        with pytest.raises(hl.HalideError, match=complaint):
            pipeline.realize(SIZES)
    parameters["gain"].set_scalar(51)
    np.testing.assert_array_equal(pipeline.realize(SIZES), what_everything_gives(51))
    assert "15 at {x} 15\n" in capsys.readouterr().out


@pytest.mark.parametrize("type_", [hl.Bool(), hl.Int(8), hl.UInt(64), hl.Float(16), hl.BFloat(16), hl.Float(64)])
def test_a_buffer_keeps_its_elements_place_and_order(type_):
    whole = hl.Buffer(type_, [5, 4, 3], [2, 0, 1], "whole")
    np.asarray(whole)[...] = np.arange(60).reshape(3, 4, 5) % 7
    part = whole.cropped(0, 1, 3)
    part.set_name("part")
    loaded = hl.deserialize_parameters(hl.serialize_pipeline(hl.Func(part)))["part"].buffer()
    np.testing.assert_array_equal(np.asarray(loaded), np.asarray(part))
    assert [(loaded.dim(d).min(), loaded.dim(d).stride()) for d in range(3)] == [(1, 3), (0, 9), (0, 1)]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_a_buffer_may_be_a_scalar_or_empty(shape):
    data = hl.serialize_pipeline(hl.Func(hl.Buffer(np.full(shape, 5, np.int16), "b")))
    np.testing.assert_array_equal(hl.deserialize_parameters(data)["b"].buffer(), np.full(shape, 5), strict=False)


@pytest.mark.slow
def test_long_chains_need_no_recursion():
    value = x
    for _ in range(3000):
        value = value * x
    f = hl.lambda_func(x, value)
    for _ in range(1100):
        f = hl.lambda_func(x, f[x] + 1)
    assert list(hl.interpret(again(f), [2])) == [1100, 1101]


def test_a_loaded_pipeline_can_be_scheduled_and_updated():
    f, r = hl.Func("f"), hl.RDom([(2, 3)], "r")
    f[x] = 0
    f[x] += r.x
    (loaded,) = again(f).outputs()
    (rvar,) = loaded.rvars()
    loaded[x] += rvar * x
    loaded.update(1).unroll(rvar)
    assert list(loaded.realize([2])) == [9, 18]
    assert list(f.realize([2])) == [9, 9]


def test_no_folder_of_the_authors_is_stored():
    data = hl.serialize_pipeline(everything())
    assert b'"samples.py"' in data and b"storing" not in data


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_extern_stage_in_c_is_called(tmp_path):
    (tmp_path / "stage.c").write_text(STAGE_IN_C)
    subprocess.run(["cc", "-shared", "-fPIC", "stage.c", "-o", "stage.so"], cwd=tmp_path, check=True)
    ctypes.CDLL(str(tmp_path / "stage.so"), ctypes.RTLD_GLOBAL)
    assert again(with_extern("stored_scale"), externs=["stored_scale"]).realize([1, 1])[0, 0] == 42


def test_the_callers_inputs_take_the_stored_ones_places():
    original = everything()
    data, theirs = hl.serialize_pipeline(original, get_params=True)
    assert theirs.keys() == {"gain", "image", "table"}
    gain, image = hl.Param(hl.Int(32), "gain", 5), hl.ImageParam(hl.UInt(8), 2)
    image.set(theirs["image"].buffer())
    elsewhere = hl.lambda_func(x, y, image[x, y])
    nest, loops = original.loop_nest(), elsewhere.loop_nest()

    loaded = hl.deserialize_pipeline(
        data, {"gain": gain.parameter(), "image": image.parameter(), "spare": theirs["gain"]}
    )
    np.testing.assert_array_equal(loaded.realize(SIZES), what_everything_gives(5))
    assert loaded.loop_nest() == nest
    assert elsewhere.loop_nest() == loops

    assert hl.deserialize_pipeline(data, theirs).loop_nest() == nest
    assert original.loop_nest() == nest
