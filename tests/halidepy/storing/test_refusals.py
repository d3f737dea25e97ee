"""What cannot be written or read gets an error that says why."""

import pickle
from dataclasses import replace

import numba
import numpy as np
import pytest

import halidepy as hl
from halidepy.lang.storing import limits, writer
from tests.halidepy.storing.samples import everything, opened, sealed, with_extern, x, y


@pytest.fixture(scope="module")
def data():
    return hl.serialize_pipeline(everything())


def refused(data, complaint, *args, **options):
    with pytest.raises(hl.HalideError, match=complaint):
        hl.deserialize_pipeline(data, *args, **options)


def test_every_truncation(data):
    for size in [*range(40), *range(40, len(data), 97), len(data) - 1]:
        refused(data[:size], "truncated")


def test_other_damage(data):
    refused(data + b"\0", "too long")
    refused(data[:100] + bytes([data[100] ^ 1]) + data[101:], "checksum")
    refused(data.replace(b"\r\n", b"\n"), "not a stored pipeline")
    refused(pickle.dumps(everything()), "not a stored pipeline")
    refused(data[:8] + b"\2" + data[9:], "version 2 .* Upgrade")


@pytest.mark.parametrize("size", [1, 3])
def test_a_file_of_halides(size):
    halide = pytest.importorskip("halide")
    f, var = halide.Func("f" * 7), halide.Var("x")
    f[var] = halide.Buffer(np.zeros(size, np.uint8))[var]
    refused(halide.serialize_pipeline(halide.Pipeline(f)), "written by Halide itself")


def test_paths_and_arguments(data, tmp_path):
    (tmp_path / "cut.hlpipe").write_bytes(data[:-1])
    refused(tmp_path / "cut.hlpipe", "cut.hlpipe cannot be read as a pipeline: it is truncated")
    refused(str(tmp_path / "absent"), "absent cannot be read")
    refused(3, "of the type int")
    refused(data, "names and Parameters", {"gain": hl.Param(hl.Int(32))})
    refused(data, "scalar of i32, but .* scalar of f32", {"gain": hl.Param(hl.Float(32)).parameter()})
    refused(data, "2 dimensions, but .* 3 dimensions", {"image": hl.ImageParam(hl.UInt(8), 3).parameter()})
    refused(hl.serialize_pipeline(with_extern("stage")), "calls the C function stage", externs=[])
    with pytest.raises(hl.HalideError, match="cannot be written"):
        hl.serialize_pipeline(everything(), tmp_path / "absent" / "file")
    twins = hl.lambda_func(x, hl.Param(hl.Int(32), "p") + hl.Param(hl.Int(32), "p"))
    refused(hl.serialize_pipeline(twins), "2 inputs named p", {"p": hl.Param(hl.Int(32)).parameter()})


def test_python_functions_are_refused_by_name():
    @numba.njit
    def halve(value):
        return value // 2

    stage = hl.Func()
    stage.define_extern(halve.py_func, [], hl.Int(32), 1)
    for func in (stage, hl.lambda_func(x, hl.call(halve, x))):
        with pytest.raises(hl.HalideError, match="calls the Python function halve"):
            hl.serialize_pipeline(func)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("is op.MUL", "is op.CALL", "means nothing"),
        ("is op.MUL", "os.system 0", "means nothing"),
        ("is op.MUL", "is op.SQRT", "SQRT has 2 operands"),
        ("is op.MOD", "is op.POW", "POW has operands of the wrong types"),
        ("is op.MUL", "is type.i32", "wrong kind of value as its op"),
        ("is op.MUL", "tuple 9999", "does not come earlier"),
        ("is op.MUL", "text " + "[" * 100_000, "means nothing"),
        ("int 100", "int " + "9" * 5000, "means nothing"),
        ("int 100", f"int {2**31}", "not a value of i32"),
        ("int 17", f"int {2**30}", "shape does not match"),
        ("bytes 12", f"bytes {2**60}", "means nothing"),
        ('text "print"', 'text "gpu"', "compiler's own kind"),
        ('text "gain"', 'text "\\ud800"', "means nothing"),
        *(
            ('text "A requirement failed: gain is {0}."', f'text "{text}"', "has more than")
            for text in ("{0.__class__}", "{0[0]}", "{0!r}", "{0:9999999999}", "{1}", "{}", "{name.x}", "{")
        ),
    ],
    ids=lambda text: text[:30],
)
def test_nonsense_under_a_good_checksum(data, old, new, complaint):
    lines, elements = opened(data)
    lines[lines.index(old)] = new
    refused(sealed(lines, elements), complaint)


def test_a_bool_is_0_or_1():
    lines, _ = opened(hl.serialize_pipeline(hl.Func(hl.Buffer(np.ones(2, bool)))))
    refused(sealed(lines, b"\1\2"), "other values than 0 and 1")


def test_deep_or_vast_tables():
    refused(sealed(["tuple", *(f"tuple {row}" for row in range(100_000))]), "more than 100 levels")
    refused(sealed(["tuple", *(f"tuple {row} {row}" for row in range(60))]), "a second time")
    refused(sealed(["is none"] * (limits.MAX_ROWS + 1)), "more than 500,000 rows")
    refused(sealed(["is none"]), "last row is not a pipeline")
    lines = ["is op.NOT", "is type.i32", "int 0", "const 1 2"]
    for row in range(3, 2 * limits.MAX_EXPRESSION_DEPTH + 5, 2):
        lines += f"tuple {row}", f"apply 0 {row + 1} 1"
    refused(sealed(lines), "more than 10,000 levels in one expression")


def test_what_could_not_be_read_is_not_written(monkeypatch):
    with pytest.raises(hl.HalideError, match="cannot be stored: it has more than 4,096 characters"):
        hl.serialize_pipeline(hl.lambda_func(x, hl.print(x, "long" * 2000)))
    monkeypatch.setattr(limits, "MAX_STEPS", 100)
    with pytest.raises(hl.HalideError, match="cannot be stored: it has more than 100 nodes"):
        hl.serialize_pipeline(everything())


def edit(func, **changes):
    func._function.record = replace(func._function.record, **changes)


def edit_stage(func, **changes):
    *earlier, last = func._function.record.stages
    edit(func, stages=(*earlier, replace(last, **changes)))


def race(f, g, h):
    g._function.frozen = False
    g[0] = g[0] * 2 + hl.RDom([(0, 4)], "r").x
    g.update().allow_race_conditions().parallel(g.rvars()[0])
    edit_stage(g, schedule=replace(g._function.record.stages[1].schedule, allow_races=False))


@pytest.mark.parametrize(
    ("forge", "complaint"),
    [
        (lambda f, g, h: edit_stage(f, values=(hl.Expr(g[x])._node,)), "f calls g before that is defined"),
        (lambda f, g, h: edit_stage(f, values=(hl.Expr(f[x])._node,)), "f calls f before that is defined"),
        (lambda f, g, h: edit_stage(f, values=(y._node,)), "nothing sets y"),
        (lambda f, g, h: edit(f, wrappers=((None, f._function),)), "wrappers around one another"),
        (lambda f, g, h: edit(f, wrappers=((None, h._function),)), "before that is defined"),
        (lambda f, g, h: edit(f, outputs=g._function.record.outputs), "share an output buffer"),
        (lambda f, g, h: edit_stage(f, schedule=replace(f._editor().schedule, loops=())), "do not follow"),
        (race, "cannot be parallel"),
    ],
)
def test_records_that_the_front_end_could_not_make(forge, complaint):
    f, g, h = hl.funcs("f g h")
    f[x] = x
    g[x] = f[x]
    h[x] = g[x]
    forge(f, g, h)
    refused(writer._write(g._program()), complaint)


@pytest.mark.xfail(strict=True, reason="lower/constraints.py checks a factor at run time only if it has a variable")
def test_a_factor_that_a_stored_buffer_makes_zero():
    f = hl.lambda_func(x, x).compute_root().align_storage(x, hl.Buffer(np.zeros(1, np.int32))[hl.Expr(0)])
    pipeline = hl.deserialize_pipeline(hl.serialize_pipeline(hl.lambda_func(x, f[x])))
    with pytest.raises(hl.HalideError, match="It must be positive"):
        hl.interpret_loops(pipeline, [4])
