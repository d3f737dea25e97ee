"""C source has the library's interface: the same codes, messages, queries and handlers, and it links beside one."""

import ctypes
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import halidepy as hl
from halidepy.ir.message import ErrorCode
from tests.exported import C99, CXX17, NO_WARNINGS, CBuffer, Linked, compiled_c, linked, needs_cc, run
from tests.halidepy.export.test_calls import GAIN, IMAGE, blur, blurred, changed, reshaped, with_extern_stage

pytestmark = needs_cc
x, y = hl.vars("x y")
WITH_OPENMP = ("-O1", "-fopenmp", *C99)


@pytest.fixture(scope="module")
def both():
    with linked(*blur()) as library:
        yield compiled_c(*blur()), library


@pytest.mark.parametrize(
    ("image", "gain", "code"),
    [
        (None, 2, ErrorCode.BUFFER_ARGUMENT_IS_NULL),
        (changed(dim=None), 2, ErrorCode.BUFFER_ARGUMENT_IS_NULL),
        (IMAGE.astype(np.float64), 2, ErrorCode.BAD_TYPE),
        (IMAGE[0], 2, ErrorCode.BAD_DIMENSIONS),
        (IMAGE[:, ::-1], 2, ErrorCode.CONSTRAINT_VIOLATED),
        (IMAGE[:, :-1], 2, ErrorCode.ACCESS_OUT_OF_BOUNDS),
        (reshaped(0, -1, 1), 2, ErrorCode.BUFFER_EXTENTS_NEGATIVE),
        (reshaped(2**31 - 5, 53, 1), 2, ErrorCode.BUFFER_EXTENTS_TOO_LARGE),
        (changed(host=IMAGE.ctypes.data + 1), 2, ErrorCode.UNALIGNED_HOST_PTR),
        (changed(host=None, device=1), 2, ErrorCode.HOST_IS_NULL),
        (changed(flags=2), 2, ErrorCode.DEVICE_DIRTY_WITH_NO_DEVICE_SUPPORT),
        (IMAGE, -1, ErrorCode.PARAM_TOO_SMALL),
        (IMAGE, np.nan, ErrorCode.PARAM_TOO_SMALL),
        (IMAGE, 5, ErrorCode.PARAM_TOO_LARGE),
    ],
)
def test_a_wrong_argument_gives_the_librarys_code_and_message(both, image, gain, code):
    result = np.zeros((40, 51), np.float32)
    for each in both:
        each.errors.clear()
        assert each("f", image, np.float32(gain), result) == code
    assert len(both[0].errors) == 1 and both[0].errors == both[1].errors and not result.any()


def test_a_bounds_query(both):
    image, result = CBuffer.query(np.uint8, 0, 0), hl.Buffer(hl.Float(32), [10, 20])
    result.set_min([-3, 5])
    assert both[0]("f", image, GAIN, result) == 0
    assert image.shape[:, :3].tolist() == [[-3, 12, 1], [5, 22, 12]] and image.type == CBuffer.of(IMAGE).type


def test_the_features_that_leave_checks_out():
    result = np.zeros((40, 51), np.float32)
    without_queries = compiled_c(*blur(), target=hl.Target("host-no_bounds_query"))
    assert without_queries("f", changed(host=None), GAIN, result) == ErrorCode.HOST_IS_NULL
    assert compiled_c(*blur(), target=hl.Target("host-no_asserts"))("f", IMAGE.view(np.int32), GAIN, result) == 0
    np.testing.assert_array_equal(result, blurred(IMAGE))


@pytest.mark.parametrize("language", [C99, CXX17])
def test_scalars_of_every_type_and_one_that_is_not_used(language):
    values = [np.bool_(True), np.int8(-3), np.uint16(60000), np.int32(-7), np.uint32(2**32 - 1), np.int64(-(2**40))]
    values += [np.float16(1.5), ml_dtypes.bfloat16(3), np.float32(0.5), np.float64(0.1)]
    params = [hl.Param(hl.Buffer(np.array([each])).type()) for each in values]
    out, result = hl.lambda_func(x, hl.mux(x, list(map(hl.f64, params[:-1])))), np.zeros(len(values) - 1)
    assert compiled_c(out, params, flags=language)("f", *values, result) == 0
    assert result.tolist() == list(map(float, values[:-1]))


def test_prints_and_requirements_keep_the_users_words(capfd):
    limit = hl.Param(hl.Int(32), 'li"mit%s')
    shown = hl.print_when(x == 2, x, "100% {sure} é\\ ??/ */", x > 1, x * 0.5)
    out = hl.lambda_func(x, hl.require(x < limit, shown, "%n at", x)).vectorize(x, 4).parallel(x)
    library = compiled_c(out, [limit], target=hl.Target("host-user_context"), flags=WITH_OPENMP)
    context, result = np.uint64(1234), np.zeros(64, np.int32)
    assert library("f", context, np.int32(64), result) == 0
    assert capfd.readouterr().out == "2 100% {sure} é\\ ??/ */ true 1.000000\n"
    assert library("f", context, np.int32(5), result) == ErrorCode.REQUIREMENT_FAILED
    assert len(library.errors) == 1 and "%n at" in library.errors[0] and library.context == 1234


class Allocator:
    """It refuses once it has given so many blocks."""

    def __init__(self, library, blocks_to_give):
        self.blocks, self.left = {}, iter(range(blocks_to_give))
        self.allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(self._allocate)
        self.free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda _, at: self.blocks.pop(at))
        library.library.halide_set_custom_malloc(self.allocate)
        library.library.halide_set_custom_free(self.free)

    def _allocate(self, _, size):
        if next(self.left, None) is None:
            return None
        block = np.empty(size, np.uint8)
        return self.blocks.setdefault(block.ctypes.data, block).ctypes.data


def test_a_fault_in_nested_parallel_loops_frees_everything():
    limit, (whole, row, out) = hl.Param(hl.Int(32)), hl.funcs("whole row out")
    whole[x, y] = x + y
    row[x, y] = hl.require(x < limit, whole[x, y], "too far")
    out[x, y] = row[x, y] + whole[x, y]
    whole.compute_root()
    row.compute_at(out.parallel(y), y).parallel(x)
    library, result = compiled_c(out, [limit], flags=WITH_OPENMP), np.zeros((9, 20), np.int32)
    cases = (10, 20, 0), (10, 7, ErrorCode.REQUIREMENT_FAILED), (4, 20, ErrorCode.OUT_OF_MEMORY)
    for blocks_to_give, end, code in cases:
        allocator = Allocator(library, blocks_to_give)
        assert library("f", np.int32(end), result) == code and not allocator.blocks
    assert len(library.errors) == 2 and "too far" in library.errors[0] and "row needs" in library.errors[1]


@pytest.mark.parametrize("flags", [WITH_OPENMP, CXX17])
def test_an_extern_stage_behaves_as_in_the_library(flags, tmp_path):
    out, distance = with_extern_stage(tmp_path, "shift")
    library = Linked(tmp_path / "f.a", tmp_path / "shift.c")
    source = compiled_c(out, [distance], flags=flags, beside=[tmp_path / "shift.c"])
    result = np.zeros((6, 9), np.int32)
    assert source("f", np.int16(-1), result) == 0
    np.testing.assert_array_equal(result, np.add.outer(100 * np.arange(-1, 5), np.arange(2, 11)))
    for each in source, library:
        codes = [each("f", np.int16(distance), result) for distance in (2, 0)]
        assert codes == [ErrorCode.ACCESS_OUT_OF_BOUNDS, ErrorCode.GENERIC_ERROR]
    library.close()
    assert source.errors == library.errors


@pytest.mark.parametrize("order", [1, -1])
def test_sources_and_a_library_share_one_set_of_handlers(order, tmp_path):
    out, arguments = blur()
    out.compile_to_c(tmp_path / "a.c", arguments, "a")
    out.compile_to_c(tmp_path / "b.c", arguments, "b")
    out.compile_to_c(tmp_path / "c.c", arguments, "c", hl.Target("host-no_runtime"))
    out.compile_to_static_library(tmp_path / "d", arguments, "d")
    assert "HALIDEPY_WEAK" not in (tmp_path / "c.c").read_text()
    program = Linked(*[tmp_path / name for name in ("a.c", "b.c", "c.c", "d.a")][::order])
    for name in "abcd":
        result = np.zeros((40, 51), np.float32)
        assert program(name, IMAGE, GAIN, result) == 0
        np.testing.assert_array_equal(result, blurred(IMAGE))
        assert program(name, None, GAIN, result) == ErrorCode.BUFFER_ARGUMENT_IS_NULL
    assert program.errors == ["image is null."] * 4
    # What the library has kept must go back to the allocator that it came from.
    allocator = Allocator(program, 100)
    assert program("d", np.zeros((400, 500), np.float32), GAIN, np.zeros((398, 498), np.float32)) == 0
    assert program("a", IMAGE, GAIN, result) == 0
    program.close()
    assert not allocator.blocks and next(allocator.left) >= 2


DESCRIBE = """
#include <stdio.h>
#include "f.h"
int main(void) {
    const halide_filter_metadata_t *all = f_metadata();
    printf("%d %s %s\\n", all->version, all->name, all->target);
    for (int i = 0; i < all->num_arguments; i++) {
        const halide_filter_argument_t *each = &all->arguments[i];
        printf("%s %d %d %d %d", each->name, each->kind, each->dimensions, each->type.code, each->type.bits);
        if (each->scalar_min) printf(" from %g to %g", each->scalar_min->u.f32, each->scalar_max->u.f32);
        if (each->buffer_estimates) printf(" about %d", (int)*each->buffer_estimates[3]);
        printf("\\n");
    }
    return f(NULL, NULL, 1, NULL) != halide_error_code_buffer_argument_is_null;
}
"""


@pytest.mark.parametrize("with_halides_header", [False, True])
def test_one_program_builds_with_either_and_sees_the_same_metadata(with_halides_header, tmp_path):
    folders = [f"-I{Path(pytest.importorskip('halide').install_dir(), 'include')}"] if with_halides_header else []
    out, arguments = blur()
    arguments[0].set_estimates([(0, 640), (0, 480)])
    kinds = hl.OutputFileType.c_source, hl.OutputFileType.c_header, hl.OutputFileType.static_library
    paths = [tmp_path / name for name in ("f.cpp", "f.h", "f.a")]
    out.compile_to(dict(zip(kinds, paths)), arguments, "f", hl.Target("host-user_context"))
    (tmp_path / "main.cpp").write_text(DESCRIBE)
    printed = []
    for path in paths[::2]:
        run("c++", "-std=c++17", *NO_WARNINGS[:2], "-Werror", *folders, "main.cpp", path, "-lpthread", cwd=tmp_path)
        printed.append(run(tmp_path / "a.out"))
    assert printed[0] == printed[1] and "about 480\ngain 0 0 2 32 from 0 to 4\n" in printed[0]
