"""Time exported code beside the JIT's: `python benchmarks/race_exported.py [names]`. It needs a C compiler.

Each pipeline and network is linked into a C program, which times it. Prints a Markdown table, in which a speed above 1
means that the exported code is faster. Exits with 1 if any results differ.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import agree, alternate, describe_machine, markdown_table, median_seconds, names_and_rounds
from networks import NETWORKS
from pipelines import PIPELINES

BUILDERS = {build.__name__: build for build in PIPELINES}
CASES = [*BUILDERS, "resnet50", "mobilenet_v2"]


def prepared(name):
    """A call under the JIT, a function that exports the same into a folder, and the arrays of all its arguments."""
    import dnn
    import halidepy as hl

    if name in BUILDERS:
        func, inputs, output = BUILDERS[name](hl, np.random.default_rng(0))
        params, arrays = zip(*inputs)
        call = func.compile_to_callable(params)
        return (
            lambda: call(*arrays, output),
            lambda folder: func.compile_to_static_library(folder / "timed", params, "timed"),
            [*arrays, output],
        )
    net = dnn.readNetFromONNX(NETWORKS[name]().SerializeToString())
    feed = {net.getInputs()[0].name: np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    arrays = [*feed.values(), *net.run(feed).values()]
    return lambda: net.run(feed), lambda folder: net.export("timed", folder, [arrays[0].shape]), arrays


def build(name, folder):
    """Leaves the program in the folder, with a file for each argument."""
    call, export, arrays = prepared(name)
    call()
    export(folder)
    for position, array in enumerate(arrays):
        shape = np.array([array.ndim, *array.shape[::-1]], np.int32)
        (folder / str(position)).write_bytes(shape.tobytes() + array.tobytes())
    source = Path(__file__).with_name("time_exported.c")
    subprocess.run(["cc", "-O1", "-I.", source, "timed.a", "-lpthread", "-lm"], cwd=folder, check=True)
    return arrays[-1]


def measure(contender, name, folder):
    if contender == "jit":
        return median_seconds(prepared(name)[0], least_seconds=1)
    return statistics.median(map(float, subprocess.check_output(["./a.out", "1"], cwd=folder).split()))


def first_result(folder):
    start = time.perf_counter()
    subprocess.run(["./a.out", "0"], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def code_bytes(folder):
    sections = subprocess.check_output(["size", "-A", folder / "timed.a"], text=True).splitlines()
    return sum(int(line.split()[1]) for line in sections if line.startswith(".text"))


def main():
    names, rounds = names_and_rounds(__doc__, CASES)
    rows, speeds, different = [], [], []
    for name in names:
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            expected = build(name, folder)
            times = alternate(measure, ["exported", "jit"], rounds, name, folder)
            exported, jit = (statistics.median(times[each]) for each in ("exported", "jit"))
            first = statistics.median(first_result(folder) for _ in range(3))
            if not agree(np.fromfile(folder / "result", expected.dtype), expected.ravel()):
                different.append(name)
            speeds.append(jit / exported)
            figures = 1e3 * exported, 1e3 * jit, speeds[-1], first
            rows.append([name, *(f"{each:.2f}" for each in figures), f"{code_bytes(folder) / 1e3:.0f}"])
    print(markdown_table(["Case", "Exported, ms", "JIT, ms", "Speed", "Whole process, s", "Code, kB"], rows))
    mean = statistics.geometric_mean(speeds)
    print(f"\nGeometric mean: {mean:.2f} (worst {min(speeds):.2f}). Medians of {rounds} rounds.")
    print(describe_machine(["halidepy", "llvmlite"]))
    print(f"Results differ on: {', '.join(different)}" if different else "All results agree.")
    return int(bool(different))


if __name__ == "__main__":
    raise SystemExit(main())
