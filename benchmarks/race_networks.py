"""Time dnn beside OpenCV, ONNX Runtime and OpenVINO, in float32: `python benchmarks/race_networks.py [networks]`.

Peers that are not installed are left out. Prints a Markdown table, in which a speed above 1 means that dnn is faster
than the fastest peer. Exits with 1 if any results differ.
"""

import argparse
import importlib
import importlib.util
import itertools
import os
import statistics
import tempfile
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from measure import agree, alternate, describe_machine, markdown_table, median_seconds, seconds
from networks import NETWORKS

THREADS = os.cpu_count()


def load_with_opencvs_interface(module, path):
    net = module.readNet(path)

    def forward(inputs, outputs):
        for name, array in inputs.items():
            net.setInput(array, name)
        return net.forward(outputs)

    return forward


def load_onnxruntime(module, path):
    options = module.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = module.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs, outputs: session.run(outputs, inputs)


def load_openvino(module, path):
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = module.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs, outputs: list(map(request.infer(inputs).__getitem__, outputs))


# Each engine's module, and how to get from that and a model's path to a forward function.
ENGINES = {
    "dnn": ("dnn", load_with_opencvs_interface),
    "OpenCV": ("cv2", lambda cv2, path: load_with_opencvs_interface(cv2.dnn, path)),
    "ONNX Runtime": ("onnxruntime", load_onnxruntime),
    "OpenVINO": ("openvino", load_openvino),
}


class Measurement(NamedTuple):
    first_result: float  # reading, compiling and one run
    run: float
    outputs: list[np.ndarray]


def random_inputs(graph, batch, size, seed):
    """A size that the file leaves open is `batch` for the first axis, and `size` for any other."""
    rng, inputs = np.random.default_rng(seed), {}
    for given in graph.input:
        if given.name not in {constant.name for constant in graph.initializer}:
            tensor = given.type.tensor_type
            shape = [dim.dim_value or (size if axis else batch) for axis, dim in enumerate(tensor.shape.dim)]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            inputs[given.name] = (rng.random(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)).astype(dtype)
    return inputs


def measure_engine(engine, path, batch, size):
    os.environ["CI"] = "true"  # OpenVINO then sends no usage reports.
    name, load = ENGINES[engine]
    module = importlib.import_module(name)
    importlib.import_module("numba")  # No engine is charged for imports, and dnn makes this one late.
    graph = onnx.load(path).graph
    wanted = [output.name for output in graph.output]
    inputs, started = itertools.cycle([random_inputs(graph, batch, size, seed) for seed in range(2)]), []

    def start():
        forward = load(module, path)
        started.extend([forward, [np.array(output) for output in forward(next(inputs), wanted)]])

    first_result = seconds(start)
    forward, outputs = started
    return Measurement(first_result, median_seconds(lambda: forward(next(inputs), wanted)), outputs)


def race(engines, path, options):
    """The table's figures for one network, dnn's speed, and the peers whose results are not dnn's."""
    results = alternate(measure_engine, engines, options.rounds, str(path), options.batch, options.size)
    ours, *theirs = (statistics.median(each.run for each in results[engine]) for engine in engines)
    first_result = statistics.median(each.first_result for each in results["dnn"])
    outputs = {engine: [output.ravel() for output in results[engine][0].outputs] for engine in engines}
    dissenters = [peer for peer in engines[1:] if not all(map(agree, outputs["dnn"], outputs[peer]))]
    figures = [1e3 * ours, *(1e3 * run for run in theirs), min(theirs) / ours, first_result]
    return figures, min(theirs) / ours, dissenters


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", help=f"ONNX files, or any of {', '.join(NETWORKS)} (default: those)")
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each engine (default: 3)")
    parser.add_argument("--size", type=int, default=224, help="the pictures' side, and any open size (default: 224)")
    parser.add_argument("--batch", type=int, default=1, help="pictures in a batch (default: 1)")
    options = parser.parse_args()
    if unknown := [name for name in options.networks if name not in NETWORKS and not Path(name).is_file()]:
        parser.error(f"there is no file or network {', '.join(unknown)}")
    if min(options.rounds, options.size, options.batch) < 1:
        parser.error("rounds, size and batch must be at least 1")
    engines = [engine for engine, (module, _) in ENGINES.items() if importlib.util.find_spec(module)]
    if len(engines) < 2:
        parser.error("no peer is installed: pip install 'halidepy[peers]'")

    rows, speeds, different = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.networks or NETWORKS:
            path = Path(scratch, f"{name}.onnx") if name in NETWORKS else Path(name)
            if name in NETWORKS:
                onnx.save(NETWORKS[name](size=options.size), path)
            figures, speed, dissenters = race(engines, path, options)
            rows.append([path.stem, *(f"{figure:.2f}" for figure in figures)])
            speeds.append(speed)
            different += [f"{path.stem} in {peer}" for peer in dissenters]

    heading = ["Network", *(f"{engine}, ms" for engine in engines), "Speed", "dnn's cold start, s"]
    print(markdown_table(heading, rows), end="\n\n")
    print(
        f"Geometric mean: {statistics.geometric_mean(speeds):.2f} times the fastest peer's speed "
        f"(worst {min(speeds):.2f}). Medians of {options.rounds} rounds."
    )
    peers = [packages_distributions()[ENGINES[engine][0]][0] for engine in engines[1:]]
    print(describe_machine(["halidepy", *peers]))
    print(f"Results differ for {', '.join(different)}." if different else "All results agree.")
    return int(bool(different))


if __name__ == "__main__":
    raise SystemExit(main())
