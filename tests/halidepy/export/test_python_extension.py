"""A pipeline as a Python extension module, which needs neither halidepy nor numba."""

import importlib.util
import inspect
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import halidepy as hl
from tests.exported import C99, CXX17, NO_WARNINGS, needs_cc, run
from tests.halidepy.export.test_calls import IMAGE, blur, blurred

INCLUDE = Path(sysconfig.get_paths()["include"])
pytestmark = [needs_cc, pytest.mark.skipif(not (INCLUDE / "Python.h").exists(), reason="needs Python's headers")]
x, y = hl.vars("x y")
Kind = hl.OutputFileType


def built(folder, name, pipeline, arguments, kind=Kind.static_library, language=C99, target=None):
    wrapper, code = folder / f"{name}.py.cpp", folder / (name + kind.value)
    pipeline.compile_to({Kind.python_extension: wrapper, kind: code}, arguments, name, target)
    flags = "-shared", "-fPIC", "-O1", f"-I{INCLUDE}", *NO_WARNINGS
    run("cc", *flags, *language, wrapper, "-x", "none", code, "-lpthread", "-lm", "-o", folder / f"{name}.so")
    specification = importlib.util.spec_from_file_location(name, folder / f"{name}.so")
    return getattr(importlib.util.module_from_spec(specification), name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("extension")


@pytest.fixture(scope="module")
def smooth(folder):
    return built(folder, "smooth", *blur())


def test_arguments_go_by_position_or_by_name(smooth):
    assert list(inspect.signature(smooth).parameters) == ["image", "gain", "out"]
    first, second = np.zeros((40, 51), np.float32), np.zeros((80, 60), np.float32)[::-2, :51]
    references = sys.getrefcount(first)
    assert smooth(IMAGE, 2, first) is None
    smooth(out=second, gain=np.float32(2), image=np.broadcast_to(IMAGE, IMAGE.shape))
    np.testing.assert_array_equal([first, second], [blurred(IMAGE)] * 2)
    assert sys.getrefcount(first) == references


@pytest.mark.usefixtures("smooth")
def test_it_needs_only_numpy(folder):
    script = (
        "import sys, numpy, smooth; out = numpy.zeros((1, 1), 'f4'); smooth.smooth(numpy.ones((3, 3), 'f4'), 2, out)"
    )
    assert run(sys.executable, "-c", f"{script}; print(out, 'halidepy' in sys.modules)", cwd=folder) == "[[8.]] False\n"


@pytest.mark.parametrize(
    ("changes", "exception", "words"),
    [
        ({"image": IMAGE.tolist()}, TypeError, "image must be an array of float32, not list"),
        ({"image": IMAGE.view(np.int32)}, TypeError, "image must be an array of float32, but .* format 'i'"),
        ({"image": IMAGE.astype(">f4")}, TypeError, "format '>f'"),
        ({"image": IMAGE[0]}, ValueError, "image must have 2 dimensions, but it has 1"),
        ({"image": np.zeros((42, 53), "f4,u1")["f0"]}, ValueError, "stride in whole elements"),
        ({"image": np.broadcast_to(np.float32(0), (2**31, 1))}, ValueError, "image's axis 0"),
        ({"image": IMAGE[:, :-1]}, RuntimeError, r"image is read from 0 to 52 in dimension 0.*\(error -4\)"),
        ({"image": np.asfortranarray(IMAGE)}, RuntimeError, "image's stride.0 is 42"),
        ({"out": np.broadcast_to(np.float32(0), (40, 51))}, ValueError, "out is an output, but the array is read-only"),
        ({"gain": "2"}, TypeError, "gain must be a number of type float32, not str"),
        ({"gain": 1e39}, OverflowError, r"gain is 1e\+39, which is outside the range of float32"),
        ({"gain": 5}, ValueError, "gain is 5.000000, which is above"),
        ({"other": 1}, TypeError, "at most 3"),
    ],
)
def test_what_is_wrong_becomes_an_exception(smooth, changes, exception, words, capfd):
    result = np.zeros((40, 51), np.float32)
    references = sys.getrefcount(result)
    with pytest.raises(exception, match=words):
        smooth(**{"image": IMAGE, "gain": 2, "out": result} | changes)
    assert sys.getrefcount(result) == references
    assert not result.any() and capfd.readouterr().err == ""


def test_scalars_and_arrays_of_every_type(tmp_path):
    dtypes = [np.dtype(each) for each in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")]
    dtypes.append(np.dtype(ml_dtypes.bfloat16))
    params = [hl.Param(hl.Buffer(np.zeros(1, each)).type(), f"my_{each}") for each in dtypes]
    out = hl.Func("out")
    out[x] = tuple(params)
    copy = built(tmp_path, "copy_all", out, params, Kind.c_source, CXX17)
    results = [np.zeros(1, each) for each in dtypes]
    outputs = [*results[:-1], results[-1].view(np.uint16)]
    limits = [(np.False_, True), *((np.iinfo(each).min, np.iinfo(each).max) for each in dtypes[1:9])]
    limits += [(-0.1, np.inf)] * 4
    for values in zip(*limits):
        copy(*values, *outputs)
        assert [each[0] for each in results] == [dtype.type(value) for dtype, value in zip(dtypes, values)]

    def refuses(position, value, exception):
        with pytest.raises(exception, match=f"my_{dtypes[position]} .* {dtypes[position]}"):
            copy(*values[:position], value, *values[position + 1 :], *outputs)

    for position, (lowest, highest) in enumerate(limits[:9]):
        refuses(position, int(lowest) - 1, OverflowError)
        refuses(position, highest + 1, OverflowError)
        refuses(position, 1.0, TypeError)
    for position, value in enumerate([65520, 3.5e38, 10**400, 3.4e38], 9):
        refuses(position, value, OverflowError)
    with pytest.raises(TypeError, match="viewed as uint16"):
        copy(*values, *results)


@pytest.mark.parametrize(("target", "callers"), [("host", 1), ("host-user_context", 4)])
def test_a_fault_on_a_helper_thread_reaches_its_caller(target, callers, tmp_path):
    bad = hl.Param(hl.Int(32), "bad")
    out = hl.lambda_func(x, y, hl.require(y != bad, hl.sin(x + y), "row", y)).parallel(y)
    check = built(tmp_path, f"check{callers}", out, [bad], Kind.object, target=hl.Target(target))

    def fails(row):
        with pytest.raises(RuntimeError, match=rf"row {row}\b") as caught:
            check(row, np.zeros((64, 4000), np.float32))
        return caught.type

    with ThreadPoolExecutor(callers) as pool:
        assert list(pool.map(fails, range(64))) == [RuntimeError] * 64


def test_other_threads_run_meanwhile(tmp_path):
    """The extern stage waits for a flag that only Python's other thread can set."""
    flags, wait = hl.ImageParam(hl.Int(32), 1, "flags"), hl.Func("wait")
    wait.define_extern("wait_for_flag", [flags], hl.Int(32), [x], reads=[flags[0], flags[1]])
    (stage := tmp_path / "stage.c").write_text("""#include "meanwhile.h"
        #include <time.h>
        int wait_for_flag(halide_buffer_t *in, halide_buffer_t *out) {
            volatile int32_t *flags = (int32_t *)in->host;
            if (!flags) return 0;
            flags[0] = 1;
            for (time_t start = time(NULL); !flags[1] && time(NULL) < start + 20;) {}
            *(int32_t *)out->host = flags[1];
            return 0;
        }""")
    wait.compile_to_header(tmp_path / "meanwhile.h", [flags], "meanwhile")
    meanwhile = built(tmp_path, "meanwhile", wait, [flags], language=(*C99, stage))
    shared, result = np.zeros(2, np.int32), np.zeros(1, np.int32)
    caller = threading.Thread(target=meanwhile, args=(shared, result))
    caller.start()
    while not shared[0] and caller.is_alive():
        caller.join(0.001)
    shared[1] = 7
    caller.join()
    assert result[0] == 7
