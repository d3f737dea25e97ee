"""Look for faults in dnn's compiler: `python -m tests.dnn.graphs.hunt --seed 0 --count 500`.

Graph number N is always the same one. Graphs run in a child process, so a crash or a hang is just another failure.
A graph that fails loses every node that it can do without, and is printed. At the end comes a count of the kernels and
fusions that really ran.
"""

import argparse
import faulthandler
import importlib.util
import multiprocessing
import os
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from tests.dnn.graphs.census import FEATURES, census
from tests.dnn.graphs.checks import WrongResult, check_compiled, check_onnx_runtime
from tests.dnn.graphs.generator import numbered_graph
from tests.dnn.graphs.resizing import check_any_size

CHECKS = {"compiled": check_compiled, "sizes": check_any_size, "onnxruntime": check_onnx_runtime}
GRAPHS_IN_A_PROCESS = 250
"""Machine code piles up, so the child is replaced now and then."""


class Failure(NamedTuple):
    kind: str  # the same for failures that probably share a cause
    report: str


def _failure(step, error):
    if isinstance(error, WrongResult):
        return Failure(f"{step}: wrong result", str(error))
    cause = error.__cause__ or error
    place = traceback.extract_tb(cause.__traceback__)[-1]
    return Failure(f"{step}: {type(cause).__name__} in {Path(place.filename).name}:{place.lineno}", str(error)[:400])


def _minimised(case, step, failure):
    for position in reversed(range(len(case.nodes))):
        smaller = case.without(position)
        try:
            if smaller.nodes:
                CHECKS[step](smaller)
        except Exception as error:
            if (again := _failure(step, error)).kind == failure.kind:
                case, failure = smaller, again
    return failure._replace(report=f"{failure.report}\n{case}")


def examine(number, steps, timeout):
    """In the child: the graph's census, or a Failure."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(timeout, exit=True)
    step = "reference"
    try:
        case, found = numbered_graph(number), Counter()
        for step in steps:
            outcome = CHECKS[step](case)
            if step == "compiled":
                found += census(case, outcome)
            elif step == "sizes":
                found += Counter(dict(zip(["other sizes: ran", "other sizes: refused"], outcome)))
        return found
    except Exception as error:  # whatever it is, finding it is the point
        return _minimised(case, step, _failure(step, error)) if step in CHECKS else _failure(step, error)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _outcomes(numbers, steps, timeout):
    waiting = list(reversed(numbers))
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            for _ in range(min(len(waiting), GRAPHS_IN_A_PROCESS)):
                number = waiting.pop()
                try:
                    yield number, child.submit(examine, number, steps, timeout).result()
                except BrokenProcessPool:
                    yield number, Failure("crash or hang", "the child's traceback is above")
                    break


def _print_census(found):
    families = {}
    for feature in sorted(FEATURES | found.keys()):
        family, name = feature.split(": ")
        families.setdefault(family, []).append(f"{name} {found[feature]}")
    for family, counts in families.items():
        print(f"{family}: {', '.join(counts)}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the first graph's number")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--steps", nargs="+", choices=CHECKS, default=list(CHECKS), help="what to check")
    parser.add_argument("--timeout", type=float, default=300, help="seconds after which a graph has hung")
    options = parser.parse_args(arguments)
    if "onnxruntime" in options.steps and not importlib.util.find_spec("onnxruntime"):
        parser.error("install onnxruntime, or leave it out with --steps compiled")

    start, found, failed = time.perf_counter(), Counter(), {}
    for number, outcome in _outcomes(range(options.seed, options.seed + options.count), options.steps, options.timeout):
        if isinstance(outcome, Failure):
            print(f"{number}: {outcome.kind}: {outcome.report}", flush=True)
            failed.setdefault(outcome.kind, []).append(number)
        else:
            found += outcome
    _print_census(found)
    for kind, numbers in failed.items():
        print(f"{len(numbers)} x {kind}: {numbers}")
    print(f"{sum(map(len, failed.values()))} of {options.count} failed in {time.perf_counter() - start:.0f} s")
    return int(bool(failed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HALIDEPY_CACHE_DIR"] = cache
        raise SystemExit(main())
