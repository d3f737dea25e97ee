"""Look for compiler faults: `python -m tests.programs.hunt --seed 0 --count 500`.

Program number N is always the same one. Each runs in a child process, so a crash or a hang is just another failure.
A failure loses every schedule line that it can do without, and is written out as a script that reproduces it.
"""

import argparse
import dataclasses
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import halidepy as hl
from tests.programs.checks import (
    check_assembled,
    check_c,
    check_compiled,
    check_guarded,
    check_linked,
    check_loops,
    check_sanitized,
    reference,
)
from tests.programs.program import numbered_program

CHECKS = {
    "loops": check_loops,
    "jit": check_compiled,
    "guarded": check_guarded,
    "linked": check_linked,
    "c": check_c,
    "sanitized": check_sanitized,
    "ptxas": check_assembled,
}


class Failure(NamedTuple):
    kind: str  # the same for failures that probably share a cause
    detail: str


def _describe(step, error):
    frames = traceback.extract_tb(error.__traceback__)
    detail = " ".join(getattr(error, "cause", str(error)).split())[:200]
    if "numpy/testing" in frames[-1].filename:
        return Failure(f"{step}: wrong result", detail)
    frame = next((frame for frame in reversed(frames) if "/halidepy/" in frame.filename), frames[-1])
    return Failure(f"{step}: {type(error).__name__} in {Path(frame.filename).name}:{frame.lineno} {frame.name}", detail)


def _check(program, steps, target, connection):
    """In the child: send each step's name as it starts, and then a Failure or None."""
    step = "reference"
    try:
        connection.send(step)
        expected = reference(program)
        for step in steps:
            connection.send(step)
            CHECKS[step](program, expected, target and hl.Target(target))
        connection.send(None)
    except BaseException as error:  # whatever it is, finding it is the point
        connection.send(_describe(step, error))


def attempt(program, options):
    """How the program fails, or None."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_check, args=(program, options.steps, options.target, sender))
    child.start()
    sender.close()
    step = "start"
    try:
        while receiver.poll(options.timeout):
            message = receiver.recv()
            if not isinstance(message, str):
                return message
            step = message
        return Failure(f"{step}: hang", f"over {options.timeout} s")
    except EOFError:
        child.join()
        return Failure(f"{step}: crash", signal.strsignal(-child.exitcode) if child.exitcode < 0 else "exited")
    finally:
        child.kill()
        child.join()
        receiver.close()


def minimise(program, failure, options):
    """Delete runs of schedule lines, long ones first, as long as the same kind of failure remains."""
    step = failure.kind.partition(":")[0]
    options = argparse.Namespace(**vars(options) | {"steps": [step] if step in CHECKS else []})
    length = len(program.schedule)
    while length:
        for start in reversed(range(0, len(program.schedule), length)):
            smaller = dataclasses.replace(
                program, schedule=program.schedule[:start] + program.schedule[start + length :]
            )
            again = attempt(smaller, options)
            if again and again.kind == failure.kind:
                program, failure = smaller, again
        length = min(length // 3 + (length == 2), len(program.schedule))
    return program, failure


def _warm_up():
    """Load once what each child would otherwise load for itself. The thread pool must not start before a fork."""
    import numba.np.ufunc.parallel  # noqa: F401

    hl.evaluate(hl.i32(1))


def _options(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the first program's number")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only-core", action="store_true", help="only loop directives, bound and compute levels")
    parser.add_argument("--steps", nargs="*", choices=CHECKS, default=["loops", "jit"], help="what to check")
    parser.add_argument("--target", help="such as x86-64-linux, or host-opencl for GPU schedules (default: the host)")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "halidepy-failures"))
    parser.add_argument("--timeout", type=float, default=20, help="seconds after which a step has hung")
    parser.add_argument("--minimise", type=int, default=2, help="how many failures of each kind to minimise")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = _options(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    _warm_up()
    start, found = time.perf_counter(), defaultdict(list)
    for seed in range(options.seed, options.seed + options.count):
        program = numbered_program(
            seed, options.only_core, on_gpu=hl.Target(options.target or "host").has_gpu_feature()
        ).harder
        if failure := attempt(program, options):
            if len(found[failure.kind]) < options.minimise and not failure.kind.endswith("hang"):
                program, failure = minimise(program, failure, options)
            script = options.folder / f"{'core' if options.only_core else 'program'}_{seed}.py"
            script.write_text(f"# {failure.kind}\n# {failure.detail}\n{program.source}")
            print(f"{script}: {failure.kind}", flush=True)
            found[failure.kind].append((len(program.schedule), script, failure.detail))
    for kind, failures in sorted(found.items(), key=lambda item: -len(item[1])):
        print(f"{len(failures)} x {kind}")
        for lines, script, detail in sorted(failures):
            print(f"    {script} ({lines} directives) {detail}")
    print(f"{sum(map(len, found.values()))} of {options.count} failed in {time.perf_counter() - start:.0f} s")
    return int(bool(found))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HALIDEPY_CACHE_DIR"] = cache
        raise SystemExit(main())
