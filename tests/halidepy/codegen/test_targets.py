"""Code for other processors. What this one can also run is checked by the properties."""

import re

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.host import native
from halidepy.runtime.jit import llvm
from tests.programs.program import numbered_program

ARM = hl.Target("arm-64-linux")


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 6, 8, 12])
def test_random_programs_compile_for_aarch64(number):
    def compile_and_interpret(pipeline, destination):
        assert "\tret" in pipeline.compile_to_assembly(target=ARM)
        return hl.interpret(pipeline, destination)

    numbered_program(number).run(hl, compile_and_interpret)


def test_the_runtime_compiles_for_aarch64():
    assert "isb" in llvm.Optimised(native.source(ARM), ARM).assembly()


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("arm-64-linux", "fmla\tv"), ("x86-64-linux", "mulps"), ("x86-64-linux-avx2-fma", "ps\t.*%ymm")],
)
def test_vectorize_means_vector_instructions(target, instruction):
    x, src, f = hl.Var("x"), hl.ImageParam(hl.Float(32), 1), hl.Func()
    f[x] = src[x] * src[x] + 1
    assert re.search(instruction, f.vectorize(x, 8).compile_to_assembly(target=hl.Target(target)))


def test_float16_on_a_processor_with_no_instructions_for_it():
    target = hl.Target(hl.get_host_target().os, hl.TargetArch.X86, 64, [])
    if not target._runs_on_host():
        pytest.skip("not an x86 machine")
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves[:-1].astype(np.float64) + halves[1:]) / 2
        doubles = np.concatenate([ties, np.nextafter(ties, np.inf), [65519.99, 65520, 1e300, 1e-300]])
        for values, type_ in [(halves, np.float32), (doubles, np.float16), (doubles.astype(np.float32), np.float16)]:
            x, f = hl.Var("x"), hl.Func()
            f[x] = hl.cast(hl.Float(8 * np.dtype(type_).itemsize), hl.Buffer(values)[x])
            np.testing.assert_array_equal(f.realize([len(values)], target), values.astype(type_))
