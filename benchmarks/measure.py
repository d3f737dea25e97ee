"""What every benchmark needs: timing, isolation, comparing results, and a report that says where it was measured."""

import argparse
import multiprocessing
import os
import platform
import runpy
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np


def names_and_rounds(description, known):
    """From the command line: which of the known cases to run, and how many times over."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each library (default: 3)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"nothing is called {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("there must be at least one round")
    return options.names or list(known), options.rounds


def builders_in(path):
    return {build.__name__: build for build in runpy.run_path(path)["PIPELINES"]}


def pipelines_and_options(parser):
    """Adds the arguments that choose pipelines and rounds, and reads the command line."""
    parser.add_argument("names", nargs="*", help="the pipelines to run (default: all)")
    parser.add_argument(
        "--file", default=str(Path(__file__).with_name("pipelines.py")), help="a module that lists PIPELINES"
    )
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each contender (default: 3)")
    options = parser.parse_args()
    builders = builders_in(options.file)
    if unknown := [name for name in options.names if name not in builders]:
        parser.error(f"no pipeline is called {', '.join(unknown)}: there are {', '.join(builders)}")
    if options.rounds < 1:
        parser.error("there must be at least one round")
    return {name: builders[name] for name in options.names or builders}, options


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_seconds(action, least_runs=7, least_seconds=0.3):
    times = []
    while len(times) < least_runs or sum(times) < least_seconds:
        times.append(seconds(action))
    return statistics.median(times)


def _with_cache(folder, function, arguments):
    os.environ["HALIDEPY_CACHE_DIR"] = folder
    return function(*arguments)


def in_fresh_process(function, *arguments):
    """Call a module-level function where no other library's threads are spinning and the compile cache is empty."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_with_cache, cache, function, arguments).result()


def alternate(function, contenders, rounds, *arguments):
    """Each contender's results from `function(contender, *arguments)`. They take turns at going first."""
    results = {contender: [] for contender in contenders}
    for number in range(rounds):
        for contender in reversed(contenders) if number % 2 else contenders:
            results[contender].append(in_fresh_process(function, contender, *arguments))
    return results


def agree(ours, theirs, tolerance=1e-4):
    """Integers must be equal. Floats may differ by this fraction of the largest magnitude."""
    if theirs.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    return bool(np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max())


def is_right(build, ours, theirs):
    """A pipeline's builder may be marked, to say how rounding shows in its result.

    One that `rounds` casts floats to integers, so a rare result may be off by one. One that `chooses` compares floats
    that are nearly alike, so a rare result may be anything.
    """
    errors = np.abs(ours.astype(np.float64) - theirs)
    if hasattr(build, "rounds"):
        return errors.max() <= 1 and errors.mean() < 1e-3
    if hasattr(build, "chooses"):
        return np.mean(errors <= 1e-4 * np.abs(theirs).max()) > 0.999
    return agree(ours, theirs)


def describe_machine(packages):
    """One sentence naming the processor, the system and these packages' versions."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(models, platform.processor() or platform.machine())
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return (
        f"{processor}, {os.cpu_count()} threads, {platform.system()}; Python {platform.python_version()}, {versions}."
    )


def markdown_table(heading, rows):
    """The first column is aligned to the left and the figures to the right, both as text and when rendered."""
    widths = [max(4, *map(len, column)) for column in zip(heading, *rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells):
        return "| " + " | ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]) + " |"

    return "\n".join(map(line, [heading, rule, *rows]))
