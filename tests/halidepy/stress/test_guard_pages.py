"""Generated code stays inside its buffers. `python -m tests.programs.hunt --steps guarded` searches further."""

import sys

import pytest

from tests.processes import run, start

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

TARGETS = """
host = hl.get_host_target()
older = [hl.Target(host.os, hl.TargetArch.X86, 64, features) for features in ([hl.TargetFeature.AVX2], [])]
targets = [host, *(target for target in older if target._runs_on_host())]
"""

# The loads that are wider than what they use, or are masked, or gather.
AWKWARD_ACCESSES = """
from tests.programs.guard_pages import realize_between_guard_pages

x = hl.Var("x")
READS = {
    "dense": lambda row, n: row[x],
    "every third": lambda row, n: row[3 * x + 2],
    "pairs": lambda row, n: row[2 * x] ^ row[2 * x + 1],
    "backwards": lambda row, n: row[n - 1 - x],
    "repeated": lambda row, n: row[x // 2],
    "clamped": lambda row, n: row[hl.clamp(x + 5, 0, n - 1)] ^ row[hl.clamp(x - 5, 0, n - 1)],
    "gathered": lambda row, n: row[hl.clamp(hl.i32(row[x]), 0, n - 1)],
}
for target in targets[:TARGET_COUNT]:
    for dtype, type_ in [(np.uint8, hl.UInt(8)), (np.int32, hl.Int(32))]:
        for name, read in READS.items():
            row, staged, out = hl.ImageParam(type_, 1), hl.Func(), hl.Func()
            staged[x] = read(row, row.width())
            out[x] = staged[x] ^ staged[x // 2]
            staged.compute_root().store_in(hl.MemoryType.Heap).vectorize(x, 16)
            out.vectorize(x, 32)
            for size in (1, 15, 16, 33, 64):
                print(target, dtype, name, size, flush=True)
                length = {"every third": 3 * size, "pairs": 2 * size, "repeated": (size + 1) // 2}.get(name, size)
                row.set(hl.Buffer(np.random.default_rng(size).integers(0, 99, length).astype(dtype)))
                for at_end in (True, False):
                    result = hl.Buffer(type_, [size])
                    realize_between_guard_pages(out, result, target, at_end)
                    np.testing.assert_array_equal(result, hl.interpret(out, [size]))
"""


@pytest.mark.parametrize("offset, at_end", [(100, True), (-1, False)])
def test_one_byte_too_far_is_caught(offset, at_end):
    process = start(f"""
        import ctypes
        from tests.programs.guard_pages import guarded_bytes
        memory = guarded_bytes(100, {at_end})
        memory[:] = 1
        print("inside", flush=True)
        ctypes.string_at(memory.ctypes.data + {offset}, 1)
        """)
    assert process.communicate()[0] == "inside\n" and process.returncode < 0


@pytest.mark.parametrize("target_count", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_awkward_accesses(target_count):
    run(TARGETS + AWKWARD_ACCESSES.replace("TARGET_COUNT", str(target_count)))


@pytest.mark.slow
def test_random_programs():
    script = """
from tests.programs.checks import check_guarded, reference
from tests.programs.program import numbered_program

for number in range(30):
    print(number, flush=True)
    program = numbered_program(number)
    check_guarded(program, reference(program), targets[number % len(targets)])
"""
    run(TARGETS + script)
