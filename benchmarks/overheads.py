"""What halidepy costs besides the pipeline itself: `python benchmarks/overheads.py`.

Prints compile time against the number of stages, the time to load from the disk cache, and the time of one call.
"""

import os
import tempfile
import timeit
from types import SimpleNamespace

import numpy as np
from measure import describe_machine, in_fresh_process, markdown_table, seconds

import halidepy as hl


def stencil_chain(count):
    x, y, image = hl.Var("x"), hl.Var("y"), hl.ImageParam(hl.Float(32), 2)
    stage = hl.BoundaryConditions.repeat_edge(image)
    for _ in range(count):
        stage, previous = hl.Func(), stage
        stage[x, y] = previous[x - 1, y] + previous[x + 1, y] + previous[x, y - 1] + previous[x, y + 1]
        stage.compute_root().vectorize(x, 8).parallel(y, 8)
    return stage


def tiled_blur(is_parallel=True):
    x, y, xi, yi = hl.vars("x y xi yi")
    image, across, blurred = hl.ImageParam(hl.UInt(16), 2), hl.Func(), hl.Func()
    across[x, y] = (image[x, y] + image[x + 1, y] + image[x + 2, y]) / 3
    blurred[x, y] = (across[x, y] + across[x, y + 1] + across[x, y + 2]) / 3
    blurred.tile(x, y, xi, yi, 256, 32).vectorize(xi, 16)
    across.compute_at(blurred, x).vectorize(x, 16)
    return (blurred.parallel(y) if is_parallel else blurred).compile_to_callable([image])


def compile_seconds(count):
    hl.evaluate(hl.i32(0))  # loads LLVM
    return seconds(stencil_chain(count).compile_jit)


def blur_seconds(cache):
    """To trace and compile the blur, or to trace it and find it in the cache."""
    os.environ["HALIDEPY_CACHE_DIR"] = cache
    hl.evaluate(hl.i32(0))
    return seconds(tiled_blur)


def fastest_call(call):
    return min(timeit.repeat(call, number=2000, repeat=15)) / 2000


def call_seconds(is_parallel):
    call, image, out = tiled_blur(is_parallel), np.zeros((10, 10), np.uint16), np.zeros((8, 8), np.uint16)
    return fastest_call(lambda: call(image, out))


GAIN = 2.0


def jit_call_seconds():
    """Its guard reads a global, a helper, an argument's attributes and a small array."""
    x, y = hl.vars("x y")

    def across(image, taps):
        return sum(image[x + offset, y] * tap for offset, tap in enumerate(taps))

    @hl.jit
    def blur(image, settings):
        return hl.lambda_func(x, y, across(image, settings.taps) * GAIN + settings.bias).vectorize(x, 8)

    settings = SimpleNamespace(taps=np.float32([0.25, 0.5, 0.25]), bias=1.0)
    image, out = np.zeros((8, 10), np.float32), np.zeros((8, 8), np.float32)
    return fastest_call(lambda: blur(image, settings, out=out))


def main():
    rows = []
    for count in (10, 30, 100):
        took = min(in_fresh_process(compile_seconds, count) for _ in range(2))
        rows.append([f"Compile a chain of {count} stages", f"{took:.2f} s, {took / count * 1e3:.0f} ms a stage"])
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (in_fresh_process(blur_seconds, cache) for _ in range(4))
    rows += [
        ["Trace and compile the blur", f"{cold * 1e3:.0f} ms"],
        ["The same, from the disk cache", f"{min(warm) * 1e3:.1f} ms"],
    ]
    for is_parallel in (False, True):
        took = in_fresh_process(call_seconds, is_parallel)
        rows.append(
            [f"Call a {'parallel' if is_parallel else 'serial'} blur on 8x8 NumPy arrays", f"{took * 1e6:.1f} µs"]
        )
    rows.append(["Call a blur under `@hl.jit`, with its guard", f"{in_fresh_process(jit_call_seconds) * 1e6:.1f} µs"])
    print(describe_machine(["halidepy", "llvmlite", "numba"]) + "\n")
    print(markdown_table(["Task", "Time"], rows))


if __name__ == "__main__":
    main()
