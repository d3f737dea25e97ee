"""Race single layers against ONNX Runtime, to find the cliffs that whole networks hide.

Each is a model of its own, so both engines pay for changing its layout at either end. The sweep goes over rank,
channels, groups, kernel, stride, dilation and padding, and the other operators over their axes. It prints the slowest
cases, and exits 1 if a result differs, or if a layer of over 100 µs runs at under half of ONNX Runtime's speed.
"""

import argparse
import os
import re
import statistics
import sys

import layers
import numpy as np
from measure import agree, alternate, describe_machine, markdown_table, median_seconds

SHORTEST_SECONDS, LEAST_SPEED = 100e-6, 0.5
SAMPLES = 4096


def load(engine, contents):
    if engine == "dnn":
        import dnn

        run = dnn.readNetFromONNX(contents).run
        return lambda feed: run(feed)["y0"]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = os.cpu_count(), 3
    session = onnxruntime.InferenceSession(contents, options)
    return lambda feed: session.run(None, feed)[0]


def measure(engine, pattern, random_count, seed):
    """For each case, its seconds and a sample of its result."""
    results = {}
    for name, make in layers.cases(random_count, seed).items():
        if re.search(pattern, name):
            model, rng = make(), np.random.default_rng(1)
            shapes = {each.name: [d.dim_value for d in each.type.tensor_type.shape.dim] for each in model.graph.input}
            feed = {given: rng.standard_normal(shape, np.float32) for given, shape in shapes.items()}
            run = load(engine, model.SerializeToString())
            sample = rng.choice(run(feed).ravel(), SAMPLES)
            results[name] = median_seconds(lambda: run(feed), 5, 0.03), sample  # noqa: B023 (it is called at once)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match this")
    parser.add_argument("--random", type=int, default=40, help="how many random convolutions to add (default: 40)")
    parser.add_argument("--seed", type=int, default=0, help="of those")
    parser.add_argument("--rounds", type=int, default=1, help="fresh processes for each engine (default: 1)")
    parser.add_argument("--show", type=int, default=20, help="how many of the slowest cases to list (default: 20)")
    options = parser.parse_args()
    results = alternate(measure, ["dnn", "onnxruntime"], options.rounds, options.pattern, options.random, options.seed)

    ours, theirs = ({name: min(each[name][0] for each in runs) for name in runs[0]} for runs in results.values())
    wrong = [name for name in ours if not agree(*(runs[0][name][1] for runs in results.values()), tolerance=1e-3)]
    speeds = {name: theirs[name] / ours[name] for name in ours if ours[name] > SHORTEST_SECONDS}
    rows = [
        [name, f"{ours[name] * 1e6:.0f}", f"{theirs[name] * 1e6:.0f}", f"{speeds[name]:.2f}"]
        for name in sorted(speeds, key=speeds.get)[: options.show]
    ]
    print(describe_machine(["onnxruntime"]))
    print(markdown_table(["Layer", "dnn, µs", "ONNX Runtime, µs", "Speed"], rows))
    slow, mean = (
        sum(speed < LEAST_SPEED for speed in speeds.values()),
        statistics.geometric_mean(speeds.values() or [1]),
    )
    print(f"Of {len(ours)} layers, {len(speeds)} take over 100 µs: mean speed {mean:.2f}, {slow} under {LEAST_SPEED}.")
    print(f"Wrong: {', '.join(wrong) or 'none'}.")
    return int(bool(wrong or slow))


if __name__ == "__main__":
    sys.exit(main())
