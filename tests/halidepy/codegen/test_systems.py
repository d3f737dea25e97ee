"""Code for each operating system. LLVM ends the process at what it cannot do, so it is asked in another."""

import itertools
import json
import re
import subprocess
import sys

import pytest

import halidepy as hl
from halidepy.runtime.host import native
from halidepy.runtime.jit import llvm

MAGIC = {"linux": "7f454c46", "android": "7f454c46", "windows": "7f454c46", "osx": "cffaedfe"}


def pipeline():
    """It has threads, a large frame, scratch memory, halves, calls to the C library, and more values than registers."""
    (x, y), (row, wide, out), image = hl.vars("x y"), hl.funcs("row wide out"), hl.ImageParam(hl.Float(16), 2)
    row[x, y] = hl.exp(hl.f32(image[x, y])) + hl.f32(hl.atan(hl.f64(x)))
    wide[x, y] = sum(image[x * step, y * step] for step in range(1, 14))
    out[x, y] = hl.f16(row[x % 4000, y]) + wide[x, y]
    row.compute_at(out, y).vectorize(x, 4)
    wide.compute_root()
    return out.parallel(y)


def outcome(target):
    try:
        forms = pipeline()._optimised(None, (), "", target), llvm.Optimised(native.source(target), target)
    except hl.HalideError as error:
        return error.cause
    return [("\tret" in each.assembly(), each.object_code()[:4].hex()) for each in forms]


@pytest.mark.slow
def test_every_system_and_architecture_compiles_or_is_refused():
    finished = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    outcomes = json.loads(finished.stdout)
    for arch, (system, magic) in itertools.product(["x86", "arm"], MAGIC.items()):
        assert outcomes.pop(f"{arch}-64-{system}") == [[True, magic]] * 2
    assert outcomes and all("does not support" in cause for cause in outcomes.values())


def test_code_for_windows_on_arm_keeps_the_rules_of_windows():
    linux, windows = (pipeline().compile_to_assembly(target=hl.Target(f"arm-64-{os}")) for os in ("linux", "windows"))
    for rule_broken in (r"\b[xw]18\b", r"\badrp\b"):  # `adrp` reaches only 4 GiB
        assert re.search(rule_broken, linux) and not re.search(rule_broken, windows)
    probe = r"sub\tsp, sp, #2048\n(\t(cmp|\.cfi).*\n)*(.*\n){0,2}\t(str|ldr)\txzr, \[sp\]"
    assert re.search(probe, windows) and not re.search(probe, linux)


if __name__ == "__main__":
    targets = itertools.starmap(hl.Target, itertools.product(hl.TargetOS, hl.TargetArch, [0, 32, 64]))
    print(json.dumps({str(target): outcome(target) for target in targets if target != hl.Target()}))
