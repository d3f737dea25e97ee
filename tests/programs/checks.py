"""What must hold of every program."""

import functools
import re
import subprocess
import tempfile

import halidepy as hl
from tests.exported import realize_by_c, realize_by_library
from tests.programs.guard_pages import realize_between_guard_pages
from tests.programs.program import realize
from tests.programs.sanitized import realize_sanitized


def reference(program):
    return program.run(hl, hl.interpret, scheduled=False)


def _check(program, execute, expected):
    try:
        actual = program.run(hl, execute)
    except hl.HalideError as error:
        if not (program.may_be_refused and re.search("extent .* is bounded to|folded", error.cause)):
            raise
    else:
        program.assert_same(actual, expected)


def check_loops(program, expected, target=None):
    _check(program, functools.partial(hl.interpret_loops, target=target), expected)


def check_compiled(program, expected, target=None):
    _check(program, functools.partial(realize, target=target), expected)


def check_guarded(program, expected, target=None):
    """A stray access ends the process."""
    for at_end in (True, False):
        execute = functools.partial(realize_between_guard_pages, target=target, at_end=at_end)
        _check(program, execute, expected)


def check_linked(program, expected, target=None):
    _check(program, functools.partial(realize_by_library, target=target), expected)


def check_c(program, expected, target=None):
    _check(program, functools.partial(realize_by_c, target=target), expected)


def check_sanitized(program, expected, target=None):
    _check(program, functools.partial(realize_sanitized, target=target), expected)


def assemble(pipeline, *_):
    """Have NVIDIA's assembler turn the pipeline's PTX into machine code. Returns what it reports of each kernel."""
    with tempfile.TemporaryDirectory() as folder:
        if not pipeline.compile_to_device_source(f"{folder}/kernels.ptx", hl.Target("host-cuda")):
            assert "kernel of" not in pipeline.compile_to_lowered_stmt()
            return ""
        command = ["ptxas", "--verbose", "--gpu-name=sm_80", "kernels.ptx"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def check_assembled(program, *_):
    program.run(hl, assemble)
