"""Gives the reader damaged files, and reports all that comes out besides a Pipeline or a prompt HalideError.

    python -m tests.halidepy.storing.fuzz --seed 0 --count 5000 [--until realize]

Most damage is to the table, with the checksum mended. A file that reads is also lowered, verified and run by the loop
interpreter, which sees any access out of bounds. Trial n depends only on n, so `--seed n --count 1` repeats it.
"""

import argparse
import contextlib
import faulthandler
import functools
import io
import json
import random
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

import halidepy as hl
from halidepy.ir.verify import verify
from halidepy.lang.storing.kinds import CONSTANTS, KINDS
from halidepy.lower.passes import lower
from tests.dnn.fuzz import mutations
from tests.dnn.fuzz.__main__ import TooSlow, cap_memory, capped_time
from tests.halidepy.storing import samples
from tests.programs.program import numbered_program

TEXTS = ["", "x", "{0.__class__}", "{", "{9}", "{name}", "{0:999999999999}", '"\n%s\0', "\ud800", "print", "gpu"]
LARGEST_RUN = 1000
"""A file with a larger count in it may rightly ask for hours of work, and so is only lowered."""


@functools.cache
def sample(number):
    """A file, and the Buffers for its outputs."""
    if number < 3:
        pipeline = samples.everything() if number else samples.with_extern()
        return hl.serialize_pipeline(pipeline), [hl.Buffer(hl.Int(32), samples.SIZES)]
    made = []
    numbered_program(number).run(hl, lambda pipeline, buffers: made.append((hl.serialize_pipeline(pipeline), buffers)))
    return made[0]


def damaged_table(rng, lines):
    """One value or one reference changes, mostly to one of the same kind, so as to get past the first checks."""
    lines, kinds = list(lines), [line.partition(" ")[0] for line in lines]
    kind = rng.choice([rng.choice(kinds), rng.choice(sorted(set(kinds)))])
    at = rng.choice([at for at, each in enumerate(kinds) if each == kind])
    words = lines[at].split(" ")[1:]
    if kind != "tuple" and kind not in KINDS:
        lines[at] = _other_value(rng, lines[at])
        return lines
    place, action = rng.randrange(len(words) or 1), rng.random()
    old = int(words[place]) if words else 0
    if action < 0.1 or (kind == "tuple" and action < 0.3):
        words[place : place + 1] = rng.choice([[], [old, old]])
    elif action < 0.15:
        words[place : place + 1] = [rng.choice([at, len(lines), -1, rng.randrange(at + 1)])]
    elif kind == "tuple" and action < 0.45:
        rng.shuffle(words)
    elif old in range(at) and kinds[old] in ("is", "int", "float", "text"):  # for this user of the value alone
        lines = _with_row(lines, at, _other_value(rng, lines[old]))
        words[place : place + 1], at = [at], at + 1
    else:
        alike = {kinds[old % len(kinds)]}
        nodes = {"const", "variable", "apply", "call", "effect"}
        alike = nodes if alike <= nodes and rng.random() < 0.5 else alike
        words[place : place + 1] = [rng.choice([row for row in range(at) if kinds[row] in alike] or [0])]
    lines[at] = " ".join(map(str, [kind, *words]))
    return lines


def _other_value(rng, line):
    kind, _, rest = line.partition(" ")
    if kind == "is":
        family = [name for name in CONSTANTS if name.rpartition(".")[0] == rest.rpartition(".")[0]]
        return rng.choice([f"is {rng.choice(family)}"] * 6 + ["is op.CALL", "int 1"])
    if kind == "text":
        return f"text {json.dumps(rng.choice(TEXTS))}"
    if kind == "float":
        return f"float {rng.choice(mutations.FLOATS).hex()}"
    return f"{kind} {rng.choice(mutations.WIDE_INTEGERS)}"


def _with_row(lines, at, new):
    def moved(line):
        kind, *words = line.split(" ")
        if kind != "tuple" and kind not in KINDS:
            return line
        return " ".join([kind, *(str(int(word) + (int(word) >= at)) for word in words)])

    return [*lines[:at], new, *map(moved, lines[at:])]


def damaged(rng, data):
    """The file, and whether it is safe to run."""
    (original, elements), action = samples.opened(data), rng.random()
    if action < 0.05:
        return mutations.raw(rng, data), True
    if action < 0.1:
        table = rng.choice([mutations.raw, mutations.text])(rng, "\n".join([*original, ""]).encode())
        return samples.seal(table, [elements]), False
    if action < 0.13:
        return samples.sealed(original, mutations.raw(rng, elements)), False
    lines = original
    for _ in range(rng.choice([1, 1, 1, 2])):
        lines = damaged_table(rng, lines)
    numbers = (int(line[4:]) for line in set(lines) - set(original) if line.startswith("int "))
    return samples.sealed(lines, elements), all(abs(number) <= LARGEST_RUN for number in numbers)


def exercise(data, buffers, until):
    """How far the file got."""
    stage = "refused"
    with contextlib.suppress(hl.HalideError):
        pipeline = hl.deserialize_pipeline(data, externs=["no_library_has_this"])
        stage = "read"
        if until == "read":
            return stage
        program = pipeline._program()
        defined = [variable for parameter in program.parameters for variable in parameter.variables()]
        verify(lower(program, hl.get_host_target()).body, defined)
        stage = "lowered"
        if until == "lower":
            return stage
        with contextlib.suppress(TooSlow):  # a changed RDom may be long, and that is no fault of the reader's
            hl.interpret_loops(pipeline, buffers) if until == "interpret" else pipeline.realize(buffers)
            stage = "ran"
    return stage


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the first trial's number")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--until", choices=["read", "lower", "interpret", "realize"], default="interpret")
    options = parser.parse_args()
    outcomes, faults = Counter(), Counter()
    faulthandler.enable()
    cap_memory()
    warnings.simplefilter("ignore", hl.ScheduleWarning)

    for number in range(options.seed, options.seed + options.count):
        rng = random.Random(number)
        data, buffers = sample(rng.choice([rng.randrange(3), 3 + number // 50]))
        data, may_run = damaged(rng, data)
        until = options.until if may_run or options.until == "read" else "lower"
        try:
            with capped_time(), contextlib.redirect_stdout(io.StringIO()):
                outcomes[exercise(data, buffers, until)] += 1
        except (Exception, TooSlow) as fault:
            outcomes["FAULT"] += 1
            frames = traceback.extract_tb(fault.__traceback__)[-4:]
            places = " > ".join(f"{Path(each.filename).name}:{each.lineno}" for each in frames)
            faults[type(fault), places] += 1
            if faults[type(fault), places] == 1:
                print(f"trial {number}: {type(fault).__name__}: {str(fault)!r:.150} at {places}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
