"""Time automatic schedules against those written by hand: `python benchmarks/race_autoscheduler.py [names]`.

Each pipeline runs four ways: under halidepy with its own schedule and with `hl.autoschedule`'s, and under Halide with
Mullapudi2016's and Adams2019's. Prints a Markdown table, in which a speed above 1 means that `hl.autoschedule` is
faster. Exits with 1 if any results differ.
"""

import argparse
import contextlib
import importlib
import os
import statistics
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from measure import (
    builders_in,
    describe_machine,
    in_fresh_process,
    is_right,
    markdown_table,
    median_seconds,
    pipelines_and_options,
    seconds,
)

OURS, BY_HAND = "hl.autoschedule", "By hand"
RIVALS = [BY_HAND, "Mullapudi2016", "Adams2019"]
DIRECTIVES = """
    align_bounds align_extent align_storage allow_race_conditions async_ atomic bound bound_extent bound_storage
    clone_in compute_at compute_inline compute_root compute_with fold_storage fuse hoist_storage hoist_storage_root in_
    memoize never_partition parallel partition prefetch rename reorder reorder_storage rfactor serial specialize split
    store_at store_in store_root tile unroll update vectorize
""".split()  # noqa: SIM905


class Measurement(NamedTuple):
    deciding: float
    run: float
    output: np.ndarray


@contextlib.contextmanager
def without_schedules(hl):
    """Every directive does nothing, and returns its Func. `update` is among them, so no Stage is ever made."""
    with contextlib.ExitStack() as patches:
        for name in DIRECTIVES:
            patches.enter_context(mock.patch.object(hl.Func, name, lambda self, *args, **kwargs: self, create=True))
        yield


def schedule_with_halide(hl, name, func, inputs, output):
    hl.load_plugin(str(next(Path(hl.__file__).parent.rglob(f"*autoschedule_{name.lower()}.*"))))
    for param, array in [*inputs, (func, output)]:
        param.set_estimates([hl.Range(0, extent) for extent in reversed(array.shape)])
    params = hl.AutoschedulerParams(name, {"parallelism": str(os.cpu_count())})
    hl.Pipeline(func).apply_autoscheduler(hl.get_jit_target_from_environment(), params)


def measure(contender, path, name, budget):
    hl = importlib.import_module("halidepy" if contender in (OURS, BY_HAND) else "halide")
    with contextlib.nullcontext() if contender == BY_HAND else without_schedules(hl):
        func, inputs, output = builders_in(path)[name](hl, np.random.default_rng(0))
    for param, array in inputs:
        param.set(hl.Buffer(array))
    buffer, deciding = hl.Buffer(output), 0
    if contender == OURS:
        deciding = seconds(lambda: hl.autoschedule(func, buffer, seconds=budget, progress=False))
    elif contender != BY_HAND:
        deciding = seconds(lambda: schedule_with_halide(hl, contender, func, inputs, output))
    func.realize(buffer)
    return Measurement(deciding, median_seconds(lambda: func.realize(buffer)), output)


def race(name, options):
    """Each contender's median times. One of Halide's is left out if it fails on this pipeline."""
    contenders, results = [OURS, *options.rivals], {}
    for number in range(options.rounds):
        for contender in contenders[:: -1 if number % 2 else 1]:
            try:
                measured = in_fresh_process(measure, contender, options.file, name, options.seconds)
                results.setdefault(contender, []).append(measured)
            except Exception as error:  # Halide may raise anything, or abort its process
                if contender in (OURS, BY_HAND):
                    raise
                print(f"{contender} failed on {name}: {' '.join(str(error).split())[:200]}")
                contenders.remove(contender)
    return {
        contender: Measurement(*(statistics.median(each[i] for each in rounds) for i in (0, 1)), rounds[0].output)
        for contender, rounds in results.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=0, help="hl.autoschedule's time budget (default: none)")
    parser.add_argument("--no-halide", dest="rivals", action="store_const", const=[BY_HAND], default=RIVALS)
    builders, options = pipelines_and_options(parser)

    contenders, deciders = [OURS, *options.rivals], [OURS, *options.rivals[1:]]
    rows, speeds, different = [], {rival: [] for rival in options.rivals}, []
    for name in builders:
        results = race(name, options)
        for rival in speeds.keys() & results.keys():
            speeds[rival].append(results[rival].run / results[OURS].run)
            if not is_right(builders[name], results[OURS].output, results[rival].output):
                different.append(f"{name} ({rival})")
        runs = [f"{1e3 * results[each].run:.2f}" if each in results else "fails" for each in contenders]
        deciding = [f"{results[each].deciding:.2f}" if each in results else "fails" for each in deciders]
        rows.append([name, *runs, f"{speeds[BY_HAND][-1]:.2f}", *deciding])

    heading = [
        *(f"{each}, ms" for each in contenders),
        "Speed against hand",
        *(f"{each} decides, s" for each in deciders),
    ]
    print(markdown_table(["Pipeline", *heading], rows), end="\n\n")
    for rival, each in speeds.items():
        if each:
            mean, worst = statistics.geometric_mean(each), min(each)
            print(f"Speed against {rival}: {mean:.2f} (geometric mean of {len(each)}; worst {worst:.2f}).")
    packages = ["halidepy", *(["halide"] if len(options.rivals) > 1 else []), "llvmlite", "numba"]
    print(f"Medians of {options.rounds} rounds. {describe_machine(packages)}")
    print(f"Results differ for {', '.join(different)}." if different else "All results agree.")
    return int(bool(different))


if __name__ == "__main__":
    raise SystemExit(main())
