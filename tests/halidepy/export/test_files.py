"""Headers, objects and libraries, as compilers and linkers see them, for this machine and for others."""

import importlib.util
import platform
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest

import halidepy as hl
from tests.exported import needs_cc, run

pytestmark = needs_cc
x, y = hl.vars("x y")
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="links code for x86-64")

MAIN = """
#include "add.h"
#include <stdio.h>

static int32_t values[64][100], sums[64][100];

int main(void) {
    halide_dimension_t shape[2] = {{0, 100, 1, 0}, {0, 64, 100, 0}};
    halide_buffer_t in = {0, 0, (uint8_t *)values, 0, {halide_type_int, 32, 1}, 2, shape, 0}, out = in;
    long total = 0;
    out.host = (uint8_t *)sums;
    for (int i = 0; i < 6400; i++) values[i / 100][i % 100] = i;
    halide_set_num_threads(3);
    for (int turn = 0; turn < 50; turn++)
        if (add(&in, -2, &out)) return 1;
    for (int i = 0; i < 6400; i++) total += sums[i / 100][i % 100];
    in.dimensions = 1;
    printf("%ld %d %s\\n", total, add(&in, 0, &out), add_metadata()->arguments[1].name);
    return 0;
}
"""
EXPECTED = f"{sum(range(6400)) * 3 - 2 * 6400} -43 amount"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def add():
    image, amount, (triple, out) = (
        hl.ImageParam(hl.Int(32), 2, "image"),
        hl.Param(hl.Int(8), "amount"),
        hl.funcs("triple add"),
    )
    triple[x, y] = image[x, y] * hl.Buffer(np.full(5000, 3, np.int32))[x]
    out[x, y] = triple[x, y] + amount
    triple.compute_root().parallel(y).vectorize(x, 8)
    return out.parallel(y).vectorize(x, 16), [image, amount]


def build(folder, *files, compiler=("cc", "-std=c99"), libraries=("-lpthread", "-ldl")):
    (folder / "main.c").write_text(MAIN)
    run(*compiler, *STRICT, "main.c", "-x", "none", *files, *libraries, "-o", "main.exe", cwd=folder)
    return folder / "main.exe"


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-x", "c++")])
def test_the_header_stands_alone(tmp_path, compiler):
    out, arguments = add()
    out.compile_to_static_library(tmp_path / "add", arguments)
    assert run(build(tmp_path, "add.a", compiler=compiler)).strip() == EXPECTED


def test_several_libraries_and_objects_share_one_runtime(tmp_path):
    out, arguments = add()
    out.compile_to_file(tmp_path / "add", arguments, "add")
    out.compile_to_object(tmp_path / "second.o", arguments, "second")
    out.compile_to_static_library(tmp_path / "third", arguments, "third")
    program = build(tmp_path, "add.o", "second.o", "-Wl,-u,third", "third.a", compiler=("cc", "-include", "third.h"))
    assert run(program).strip() == EXPECTED


@pytest.mark.parametrize("kind", [hl.OutputFileType.object, hl.OutputFileType.static_library])
def test_the_runtime_can_come_by_itself(tmp_path, kind):
    out, arguments = add()
    out.compile_to_static_library(tmp_path / "add", arguments, "add", hl.Target("host-no_runtime"))
    with pytest.raises(AssertionError, match="undefined reference"):
        build(tmp_path, "add.a")
    path = str(tmp_path / f"runtime{kind.value}")
    assert hl.compile_standalone_runtime({kind: path}, hl.get_host_target()) == {kind: path}
    assert run(build(tmp_path, "add.a", path)).strip() == EXPECTED


@pytest.mark.parametrize("includes", [("add.h", "HalideBuffer.h"), ("HalideBuffer.h", "add.h")])
def test_a_program_for_halide_compiles_against_it(tmp_path, includes):
    if not (halide := importlib.util.find_spec("halide")):
        pytest.skip("needs Halide's headers")
    out, arguments = add()
    out.compile_to_static_library(tmp_path / "add", arguments)
    (tmp_path / "main.cpp").write_text(
        "".join(f'#include "{name}"\n' for name in includes)
        + """int main() {
            Halide::Runtime::Buffer<int32_t> out(30, 20), in(nullptr, 0, 0);
            if (add(in, 1, out) || in.width() != 30) return 1;
            in.allocate();
            in.fill(4);
            const halide_filter_metadata_t *about = add_metadata();
            if (about->num_arguments != 3 || about->arguments[1].type != halide_type_of<int8_t>()) return 2;
            return add(in, 1, out) || out(29, 19) != 13;
        }"""
    )
    folder = Path(halide.origin).with_name("include")
    run("c++", "-std=c++17", f"-I{folder}", "main.cpp", "add.a", "-lpthread", "-ldl", cwd=tmp_path)
    assert run(tmp_path / "a.out") == ""


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize("processor", ["cortex-a53", "max"])
def test_arm_linux(tmp_path, processor):
    out, arguments = add()
    targets = [hl.Target("arm-64-linux-arm_dot_prod-arm_fp16"), hl.Target("arm-64-linux")]
    out.compile_to_multitarget_static_library(tmp_path / "add", arguments, targets)
    program = build(tmp_path, "add.a", compiler=("aarch64-linux-gnu-gcc", "-static"))
    assert run("qemu-aarch64", "-cpu", processor, program).strip() == EXPECTED


@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize(("processor", "chosen"), [("Haswell", "avx2"), ("Nehalem", "sse41"), ("core2duo", None)])
def test_a_library_for_several_targets_picks_the_best_that_runs(tmp_path, processor, chosen):
    @hl.generator("reports_its_target")
    class Reports:
        image, amount, out = hl.InputBuffer(hl.Int(32), 2), hl.InputScalar(hl.Int(8)), hl.OutputBuffer(hl.Int(32), 2)

        def generate(self):
            shown = hl.print_when((x == 0) & (y == 0), self.image[x, y], str(self.target()))
            self.out[x, y] = shown * 3 + self.amount
            self.out.vectorize(x, self.natural_vector_size(hl.Int(32)))

    targets = ",".join(f"x86-64-linux-{each}" for each in ("avx512_skylake", "avx2", "sse41"))
    hl.main(["gen", "-g", "reports_its_target", "-f", "add", "-o", str(tmp_path), f"target={targets}"])
    command = "qemu-x86_64", "-cpu", processor, build(tmp_path, "add.a")
    if chosen:
        assert set(run(*command).splitlines()) == {f"0 x86-64-linux-{chosen}", EXPECTED}
    else:
        with pytest.raises(AssertionError, match="can run none of the library's targets"):
            run(*command)


@on_x86
def test_a_named_target_gets_none_of_this_processors_other_instructions():
    out, arguments = add()
    named = hl.Target(str(hl.get_host_target()))
    assert '"target-cpu"="x86-64"' in out.compile_to_llvm_assembly(None, arguments, "add", named)
    assert '"target-cpu"="x86-64"' not in out.compile_to_llvm_assembly(None, arguments, "add", hl.Target("host"))


@needs("llvm-nm")
@pytest.mark.parametrize("arch", ["x86", "arm"])
@pytest.mark.parametrize(
    ("system", "ending", "threads"),
    [("osx", "a", "_pthread_create"), ("android", "a", "pthread_create"), ("windows", "lib", "__imp_CreateThread")],
)
def test_another_systems_library_has_its_symbols_and_its_index(tmp_path, arch, system, ending, threads):
    out, arguments = add()
    out.compile_to_static_library(tmp_path / "add", arguments, "add", hl.Target(f"{arch}-64-{system}"))
    listing, underscore = run("llvm-nm", "--print-armap", tmp_path / f"add.{ending}"), "_" * (system == "osx")
    assert f"\n{underscore}add_argv in pipeline.o" in listing and f"\n{underscore}halidepy_call in runtime.o" in listing
    assert f" T {underscore}add\n" in listing and f" U {threads}\n" in listing


def test_the_assembly_has_the_name_that_was_asked_for(tmp_path):
    out, arguments = add()
    assert "\nmy_sum:" in out.compile_to_assembly(tmp_path / "a.s", arguments, "my_sum", hl.Target("arm-64-linux"))
    assert "\nadd:" in out.compile_to_assembly(tmp_path / "a.s", arguments, hl.Target("arm-64-linux"))
    assert "\nkept:" in python_stage().compile_to_assembly(tmp_path / "a.s", [], "kept", hl.Target("arm-64-linux"))


def test_the_same_pipeline_gives_the_same_bytes(tmp_path):
    out, arguments = add()
    for name in "ab":
        out.compile_to_static_library(tmp_path / name, arguments, "add")
    assert (tmp_path / "a.a").read_bytes() == (tmp_path / "b.a").read_bytes()


def test_awkward_names_stay_out_of_the_code(tmp_path):
    names = "int", "a b", "a_b", "*/ é\\", "user_context", "9", "size_t"
    params = [hl.Param(hl.Int(32), name) for name in names[:3]] + [
        hl.ImageParam(hl.Int(32), 0, name) for name in names[3:]
    ]
    hl.lambda_func(x, x + params[0] + params[3][()]).compile_to_file(
        tmp_path / "f", params, "f", hl.Target("host-user_context")
    )
    assert run("cc", "-std=c99", *STRICT, "-fsyntax-only", "-x", "c", tmp_path / "f.h") == ""


def python_stage():
    out = hl.Func("sorted")
    out.define_extern(np.sort, [], hl.Int(32), 1)
    return out


@pytest.mark.parametrize(
    ("pipeline", "name", "target", "words"),
    [
        (python_stage, "f", "host", "The extern stage sorted calls sort, which needs Python"),
        (lambda: hl.lambda_func(x, hl.call(numba.njit(lambda n: n), x)), "f", "host", "numba function <lambda>"),
        (lambda: hl.lambda_func(x, hl.lambda_func(x, x).compute_root().memoize()[x]), "f", "host", "is memoized"),
        (lambda: hl.lambda_func(x, x), "f", "host-opencl", "uses a GPU"),
        (lambda: hl.lambda_func(x, x), "f", "host-profile", "asks for the profiler"),
        (lambda: hl.lambda_func(x, x), "f", "wasm-32-wasmrt", "does not support wasm-32"),
        (lambda: hl.lambda_func(x, x), "f", "arm-64-ios", "does not support ios"),
        (lambda: hl.lambda_func(x, x), "a::f", "host", "cannot be the name"),
        (lambda: hl.lambda_func(x, x), "malloc", "host", "The runtime itself uses"),
        (lambda: hl.lambda_func(x, hl.Param(hl.Int(32), "n")), "f", "host", "uses n, which is not among"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(tmp_path, pipeline, name, target, words):
    with pytest.raises(hl.HalideError, match=words):
        pipeline().compile_to_static_library(tmp_path / "f", [], name, hl.Target(target))
    assert list(tmp_path.iterdir()) == []
