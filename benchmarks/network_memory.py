"""Peak memory beside ONNX Runtime's, while the inputs' sizes change: `python benchmarks/network_memory.py [cases]`.

It needs Linux. Each engine has a process of its own, and dnn runs twice: with its compile cache empty, then filled.
Exits with 1 if any results differ.

  resnet50   a stream of pictures, each of another size
  decoder    SmolLM2-135M's shape with random weights: a prompt, then single tokens with a key/value cache
  growth     dnn alone: what a small network holds after a tenth of many different sizes, and after all of them
"""

# Each engine's process imports this file again. So onnx and the engines are imported only where they are used,
# or one engine would be charged for the other's libraries.

import argparse
import importlib
import itertools
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import agree, describe_machine, in_fresh_process, markdown_table

LAYERS, HEADS, CACHED_HEADS, HEAD, HIDDEN, WORDS = 30, 9, 3, 64, 1536, 49152
IMPORTS = {"dnn": ["dnn", "numba", "onnx"], "ONNX Runtime": ["onnxruntime"]}  # dnn makes its last two late.


def resnet50_model():
    from networks import resnet50

    return resnet50(size=None)


def decoder_model():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.dnn import llama

    sizes = llama.Sizes(LAYERS, HEADS, CACHED_HEADS, HEAD, HIDDEN, WORDS)
    model = llama.decoder(sizes, llama.random_weights(sizes), tied=True)
    for given in model.graph.input:
        shape = ("batch", "length") if given.name == "tokens" else ("batch", CACHED_HEADS, "past", HEAD)
        for dim, size in zip(given.type.tensor_type.shape.dim, shape, strict=True):
            setattr(dim, "dim_param" if isinstance(size, str) else "dim_value", size)
    return model


def small_model():
    from networks import Builder

    net = Builder()
    x = net.convolution(net.convolution("input", 3, 16, 3, 2), 16, 16, 3, 1, 16)
    return net.classifier(net.convolution(x, 16, 32, 1), 32, None)


def save(model, folder):
    path = Path(folder, "model.onnx")
    path.write_bytes(model.SerializeToString())
    return str(path)


def load(engine, path):
    """A function from a dictionary of inputs to a dictionary of outputs."""
    module = importlib.import_module(IMPORTS[engine][0])
    if engine == "dnn":
        return module.readNet(path).run
    options = module.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session = module.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))


def megabytes(field):
    """VmRSS is what the process holds now, and VmHWM the most that it has held."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def pictures(sides, count):
    """Inputs whose height and width are among these sides. None has the size of an earlier one, until all are used."""
    rng = np.random.default_rng(0)
    sizes = rng.permutation(list(itertools.product(sides, sides)))
    for size in itertools.islice(itertools.cycle(sizes), count):
        yield {"input": rng.random((1, 3, *size), np.float32)}


def classify(run, options):
    """Yields each run's result."""
    for inputs in pictures(range(160, 449), options.sizes):
        yield from run(inputs).values()


def decode(run, options):
    """Yields each run's scores for the next token. The tokens are drawn beforehand, so both engines get the same."""
    tokens = np.random.default_rng(0).integers(0, WORDS, (1, options.prompt + options.tokens))
    empty = np.zeros((1, CACHED_HEADS, 0, HEAD), np.float32)
    cache = {f"past_{kind}{layer}": empty for layer in range(LAYERS) for kind in "kv"}
    for step in np.split(tokens, range(options.prompt, tokens.size), axis=1):
        outputs = run({"tokens": step, **cache})
        cache = {name: outputs[name.replace("past", "present")] for name in cache}
        yield outputs["logits"][0, -1]


RACES = {"resnet50": (resnet50_model, classify), "decoder": (decoder_model, decode)}


class Measurement(NamedTuple):
    peak: float
    peak_less_imports: float
    step_seconds: float  # The median after the first run: for the decoder, the time for a token.
    last_result: np.ndarray


def measure_engine(engine, path, stream, options):
    os.environ["HALIDEPY_CACHE_DIR"] = str(Path(path).with_name("cache"))
    for name in IMPORTS[engine]:
        importlib.import_module(name)
    imports, times = megabytes("VmRSS"), []
    for result in stream(load(engine, path), options):
        times.append(time.perf_counter())
        last_result = result
    peak = megabytes("VmHWM")
    return Measurement(peak, peak - imports, statistics.median(np.diff(times)), last_result)


def race(name, options):
    """The table's rows for one case, and whether the engines' last results agree."""
    build, stream = RACES[name]
    runs = {"ONNX Runtime": "ONNX Runtime", "dnn, cache empty": "dnn", "dnn, cache filled": "dnn"}
    with tempfile.TemporaryDirectory() as scratch:
        path = save(build(), scratch)
        found = {label: in_fresh_process(measure_engine, each, path, stream, options) for label, each in runs.items()}
    peer, rows = found["ONNX Runtime"], []
    for label, each in found.items():
        whole = f"{each.peak:.0f}", f"{each.peak / peer.peak:.2f}"
        own = f"{each.peak_less_imports:.0f}", f"{each.peak_less_imports / peer.peak_less_imports:.2f}"
        rows.append([f"{name}: {label}", *whole, *own, f"{each.step_seconds * 1e3:.1f}"])
    return rows, all(agree(each.last_result, peer.last_result, 1e-3) for each in found.values())


def growth(path, count):
    """The table's rows for dnn's memory after a tenth of the sizes, and after all."""
    run, rows = load("dnn", path), []
    for done, inputs in enumerate(pictures(range(32, 129), count), 1):
        run(inputs)
        if done in (max(count // 10, 1), count):
            rows.append([f"{done:,}", f"{megabytes('VmRSS'):.1f}", f"{megabytes('VmHWM'):.1f}"])
    return rows


def main():
    known = [*RACES, "growth"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--sizes", type=int, default=50, help="pictures for resnet50 (default: 50)")
    parser.add_argument("--prompt", type=int, default=32, help="tokens in the decoder's prompt (default: 32)")
    parser.add_argument("--tokens", type=int, default=100, help="single tokens after the prompt (default: 100)")
    parser.add_argument("--growth-sizes", type=int, default=1000, help="pictures for growth (default: 1000)")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in known]:
        parser.error(f"nothing is called {', '.join(unknown)}")
    if options.sizes < 2 or min(options.prompt, options.tokens, options.growth_sizes) < 1:
        parser.error("--sizes must be at least 2, and the other counts at least 1")
    cases = options.cases or known

    races = {name: race(name, options) for name in RACES if name in cases}
    if races:
        heading = ["Case", "Peak, MB", "Ratio", "Less imports, MB", "Ratio", "Picture or token, ms"]
        print(markdown_table(heading, [row for rows, _ in races.values() for row in rows]), end="\n\n")
    if "growth" in cases:
        with tempfile.TemporaryDirectory() as scratch:
            rows = in_fresh_process(growth, save(small_model(), scratch), options.growth_sizes)
        print(markdown_table(["Sizes that dnn has run", "Held, MB", "Peak, MB"], rows), end="\n\n")
    print(describe_machine(["halidepy", "onnxruntime"] if races else ["halidepy"]))
    different = [name for name, (_, agreed) in races.items() if not agreed]
    if races:
        print(f"Results differ for {', '.join(different)}." if different else "All results agree.")
    return int(bool(different))


if __name__ == "__main__":
    raise SystemExit(main())
