"""What ResNet-50 costs besides its time on all cores: `python benchmarks/network_costs.py`. It needs Linux.

Prints the time to a first result, the gain from threads, the time under AVX2, and peak memory beside ONNX Runtime's.
"""

import importlib
import itertools
import os
import re
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measure import describe_machine, in_fresh_process, markdown_table, median_seconds, seconds
from networks import resnet50
from race_networks import ENGINES, THREADS


def started(engine, path, settings):
    """A function that runs the network, and how long it took to read it and run it once."""
    os.environ.update(settings)
    name, load = ENGINES[engine]
    module, image, forwards = importlib.import_module(name), np.ones((1, 3, 224, 224), np.float32), []
    outputs = [onnx.load(path).graph.output[0].name]
    if engine == "dnn":
        importlib.import_module("numba")

    def run():
        forwards[0]({"input": image}, outputs)

    return run, seconds(lambda: (forwards.append(load(module, path)), run()))


def times(path, settings):
    """To a first result, then on one thread and on all. Those take short turns, so that drift touches both alike."""
    (run, first_result), turns = started("dnn", path, settings), {1: [], THREADS: []}
    for _, threads in itertools.product(range(10), turns):
        importlib.import_module("numba").set_num_threads(threads)
        turns[threads].append(median_seconds(run, least_runs=5, least_seconds=0))
    return first_result, statistics.median(turns[1]), statistics.median(turns[THREADS])


def peak_megabytes(engine, path):
    """After 10 forwards and after 1,000."""
    (run, _), peaks = started(engine, path, {}), []
    for count in (10, 990):
        for _ in range(count):
            run()
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024)
    return peaks


def main():
    variants = {
        "OpenMP": {"NUMBA_THREADING_LAYER": "omp"},
        "The workqueue layer": {"NUMBA_THREADING_LAYER": "workqueue"},
        "Compiled for AVX2": {"HL_JIT_TARGET": "x86-64-linux-avx2"},
    }
    with tempfile.TemporaryDirectory() as scratch:
        path, cache = str(Path(scratch, "resnet50.onnx")), {"HALIDEPY_CACHE_DIR": str(Path(scratch, "cache"))}
        onnx.save(resnet50(), path)
        rounds = [[in_fresh_process(times, path, cache | each) for each in variants.values()] for _ in range(3)]
        peaks = {engine: in_fresh_process(peak_megabytes, engine, path) for engine in ("dnn", "ONNX Runtime")}
    rows = [["First result, cache empty", f"{rounds[0][0][0]:.1f} s"], ["Cache filled", f"{rounds[-1][0][0]:.1f} s"]]
    for name, runs in zip(variants, zip(*rounds)):
        _, alone, together = map(statistics.median, zip(*runs))
        figures = f"{alone * 1e3:.1f} and {together * 1e3:.1f} ms: {alone / together:.2f} times"
        rows.append([f"{name}, on 1 and {THREADS} threads", figures])
    for engine, (early, late) in peaks.items():
        rows.append([f"Peak memory of {engine}, after 10 and 1,000 forwards", f"{early:.0f} and {late:.0f} MB"])
    print(markdown_table(["ResNet-50", "Cost"], rows) + "\n")
    print(describe_machine(["halidepy", "onnxruntime"]))


if __name__ == "__main__":
    main()
