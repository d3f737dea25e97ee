"""Time dnn beside OpenCV, ONNX Runtime and OpenVINO: `python benchmarks/race_networks.py [networks]`.

Peers that are not installed are left out. Prints a Markdown table, in which a speed above 1 means that dnn is faster
than the fastest peer. Exits with 1 if any results differ.
"""

import argparse
import functools
import importlib
import importlib.util
import itertools
import logging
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
WARM_UP_SIZES, TIMED_SIZES = 4, 16
INT8_TOLERANCE = 0.1
"""Engines round a few values the other way, and the layers after carry that on."""
OF_ONE_SIZE = {"shufflenet_v2"}
"""Its reshapes have the picture's size written into them."""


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


def random_inputs(graph, batch, sizes, seed):
    """A size that the file leaves open is `batch` for the first axis. The others take `sizes` in turn."""
    rng, inputs = np.random.default_rng(seed), {}
    for given in graph.input:
        if given.name not in {constant.name for constant in graph.initializer}:
            tensor, size = given.type.tensor_type, itertools.cycle(sizes)
            shape = [dim.dim_value or (next(size) if axis else batch) for axis, dim in enumerate(tensor.shape.dim)]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            inputs[given.name] = (rng.random(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)).astype(dtype)
    return inputs


def stream_of_sizes(usual):
    """Pairs of multiples of 32, from half to twice the usual size. None comes twice, if there are enough."""
    sides = range(max(usual // 64, 1) * 32, 2 * usual + 1, 32)
    pairs = np.random.default_rng(0).permutation(list(itertools.product(sides, sides))).tolist()
    return list(itertools.islice(itertools.cycle(pairs), WARM_UP_SIZES + TIMED_SIZES))


def measure_engine(engine, path, batch, size, is_stream):
    os.environ["CI"] = "true"  # OpenVINO then sends no usage reports.
    name, load = ENGINES[engine]
    module = importlib.import_module(name)
    importlib.import_module("numba")  # No engine is charged for imports, and dnn makes this one late.
    graph = onnx.load(path).graph
    wanted = [output.name for output in graph.output]
    sizes = [[size], *stream_of_sizes(size)] if is_stream else [[size]] * 2
    inputs, started = itertools.cycle([random_inputs(graph, batch, each, seed) for seed, each in enumerate(sizes)]), []

    def start():
        forward = load(module, path)
        started.extend([forward, [np.array(output) for output in forward(next(inputs), wanted)]])

    first_result = seconds(start)
    forward, outputs = started
    if is_stream:
        runs = [seconds(lambda: forward(next(inputs), wanted)) for _ in sizes[1:]]
        return Measurement(first_result, statistics.mean(runs[WARM_UP_SIZES:]), outputs)
    return Measurement(first_result, median_seconds(lambda: forward(next(inputs), wanted)), outputs)


def quantized(path, target, options):
    """By ONNX Runtime's tool, in the QDQ form. The weights keep to 7 bits, or without VNNI the peers would saturate."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = (random_inputs(onnx.load(path).graph, options.batch, [options.size], seed) for seed in range(3))

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(path, target, Samples(), per_channel=True, reduce_range=True, activation_type=unsigned)
    return target


def race(engines, path, options):
    """The table's figures for one network, dnn's speed, and the peers whose results are not dnn's."""
    results = alternate(measure_engine, engines, options.rounds, str(path), options.batch, options.size, options.stream)
    ours, *theirs = (statistics.median(each.run for each in results[engine]) for engine in engines)
    first_result = statistics.median(each.first_result for each in results["dnn"])
    outputs = {engine: [output.ravel() for output in results[engine][0].outputs] for engine in engines}
    is_near = functools.partial(agree, tolerance=INT8_TOLERANCE) if options.int8 else agree
    dissenters = [peer for peer in engines[1:] if not all(map(is_near, outputs["dnn"], outputs[peer]))]
    figures = [1e3 * ours, *(1e3 * run for run in theirs), min(theirs) / ours, first_result]
    return figures, min(theirs) / ours, dissenters


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", help=f"ONNX files, or any of {', '.join(NETWORKS)} (default: those)")
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each engine (default: 3)")
    parser.add_argument("--size", type=int, default=224, help="the pictures' side, and any open size (default: 224)")
    parser.add_argument("--batch", type=int, default=1, help="pictures in a batch (default: 1)")
    parser.add_argument("--stream", action="store_true", help="give each call another height and width, or length")
    parser.add_argument("--int8", action="store_true", help="quantise each network first, and leave OpenCV out")
    options = parser.parse_args()
    if unknown := [name for name in options.networks if name not in NETWORKS and not Path(name).is_file()]:
        parser.error(f"there is no file or network {', '.join(unknown)}")
    if min(options.rounds, options.size, options.batch) < 1:
        parser.error("rounds, size and batch must be at least 1")
    engines = [engine for engine, (module, _) in ENGINES.items() if importlib.util.find_spec(module)]
    engines = [engine for engine in engines if not (options.int8 and engine == "OpenCV")]  # It refuses some such files.
    if len(engines) < 2:
        parser.error("no peer is installed: pip install 'halidepy[peers]'")

    rows, speeds, different = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.networks or [each for each in NETWORKS if not (options.stream and each in OF_ONE_SIZE)]:
            path = Path(scratch, f"{name}.onnx") if name in NETWORKS else Path(name)
            if name in NETWORKS:
                model = NETWORKS[name](size=options.size)
                for dim, side in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "hw" * options.stream):
                    dim.dim_param = side
                onnx.save(model, path)
            path = quantized(path, Path(scratch, path.name), options) if options.int8 else path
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
