"""Time halidepy and Halide on the same pipelines and schedules: `python benchmarks/race_pipelines.py [names]`.

Prints a Markdown table, in which a speed above 1 means that halidepy is faster. Exits with 1 if any results differ.
"""

import argparse
import importlib
import statistics
from typing import NamedTuple

import numpy as np
from measure import (
    alternate,
    builders_in,
    describe_machine,
    is_right,
    markdown_table,
    median_seconds,
    pipelines_and_options,
    seconds,
)

LIBRARIES = ["halidepy", "halide"]


class Measurement(NamedTuple):
    first_call: float  # compiling and one run
    run: float
    output: np.ndarray


def measure_pipeline(hl, build):
    func, inputs, output = build(hl, np.random.default_rng(0))
    for param, array in inputs:
        param.set(hl.Buffer(array))
    buffer = hl.Buffer(output)
    first_call = seconds(lambda: func.realize(buffer))
    return Measurement(first_call, median_seconds(lambda: func.realize(buffer)), output)


def measure_library(library, path, names):
    hl, builders = importlib.import_module(library), builders_in(path)
    # Loading LLVM and starting the threads happen once in a process, so no pipeline is charged for them.
    x, ramp = hl.Var("x"), hl.Func("ramp")
    ramp[x] = x
    ramp.parallel(x).realize([16])
    return {name: measure_pipeline(hl, builders[name]) for name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    builders, options = pipelines_and_options(parser)
    results = alternate(measure_library, LIBRARIES, options.rounds, options.file, list(builders))

    rows, speeds, compile_ratios, different = [], [], [], []
    for name, build in builders.items():
        ours, theirs = ([measured[name] for measured in results[library]] for library in LIBRARIES)
        runs = [statistics.median(each.run for each in side) for side in (ours, theirs)]
        firsts = [statistics.median(each.first_call for each in side) for side in (ours, theirs)]
        speeds.append(runs[1] / runs[0])
        compile_ratios.append(firsts[0] / firsts[1])
        rows.append([name, *(f"{figure:.2f}" for figure in (1e3 * runs[0], 1e3 * runs[1], speeds[-1], *firsts))])
        if not all(is_right(build, a.output, b.output) for a, b in zip(ours, theirs)):
            different.append(name)

    heading = ["Pipeline", "halidepy, ms", "Halide, ms", "Speed", "halidepy's first call, s", "Halide's, s"]
    print(markdown_table(heading, rows), end="\n\n")
    print(
        f"Geometric means: {statistics.geometric_mean(speeds):.2f} times Halide's speed (worst {min(speeds):.2f}), "
        f"and {statistics.geometric_mean(compile_ratios):.2f} times its first call. Medians of {options.rounds} rounds."
    )
    print(describe_machine([*LIBRARIES, "llvmlite", "numba"]))
    print(f"Results differ for {', '.join(different)}." if different else "All results agree.")
    return int(bool(different))


if __name__ == "__main__":
    raise SystemExit(main())
