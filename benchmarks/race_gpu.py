"""Time halidepy and Halide on the same GPU schedules, on each device present: `python benchmarks/race_gpu.py [names]`.

Arrays stay on the device. A speed above 1 means that halidepy is faster. Exits with 1 if any results differ.
"""

import importlib
import importlib.util
import statistics

import numpy as np
from gpu_pipelines import MATRIX, PIPELINES
from measure import (
    agree,
    alternate,
    describe_machine,
    in_fresh_process,
    markdown_table,
    median_seconds,
    names_and_rounds,
)

LIBRARIES = ["halidepy", "halide"]
BUILDERS = {build.__name__: build for build in PIPELINES}


def measure_pipeline(hl, target, build):
    func, inputs, output = build(hl, np.random.default_rng(0))
    buffers = [hl.Buffer(array) for array in (*(array for _, array in inputs), output)]
    compiled = func.compile_to_callable([param for param, _ in inputs], target)

    def run():
        compiled(*buffers)
        buffers[-1].device_sync()

    run()
    seconds = median_seconds(run)
    buffers[-1].copy_to_host()
    return seconds, output


def measure_library(library, api, names):
    hl = importlib.import_module(library)
    return {name: measure_pipeline(hl, hl.Target(f"host-{api}"), BUILDERS[name]) for name in names}


def device_name(api):
    import halidepy as hl
    from halidepy.runtime.gpu.devices import device_for

    target = hl.Target(f"host-{api}")
    return hl.host_supports_target_device(target) and device_for(target._gpu_api()).name


def cublas_seconds():
    """By way of PyTorch, without tensor cores."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = torch.rand(2, MATRIX, MATRIX, device="cuda")
    return median_seconds(lambda: (a @ b, torch.cuda.synchronize()))


def race(api, names, rounds):
    """Prints its table, and says whether the results agree."""
    results = alternate(measure_library, LIBRARIES, rounds, api, names)
    ours, theirs = (
        {name: statistics.median(r[name][0] for r in results[each]) for name in names} for each in LIBRARIES
    )
    speeds = {name: theirs[name] / ours[name] for name in names}
    rows = [[name, *(f"{each:.2f}" for each in (1e3 * ours[name], 1e3 * theirs[name], speeds[name]))] for name in names]
    print(markdown_table(["Pipeline", "halidepy, ms", "Halide, ms", "Speed"], rows), end="\n\n")
    mean = statistics.geometric_mean(speeds.values())
    print(f"Geometric mean: {mean:.2f} times Halide's speed (worst {min(speeds.values()):.2f}).")
    if {"copy", "stencil"} <= ours.keys():
        print(f"The stencil runs at {ours['copy'] / ours['stencil']:.0%} of the copy's bandwidth.")
    if api == "cuda" and "matrix_product" in ours and importlib.util.find_spec("torch"):
        print(f"The matrix product runs at {in_fresh_process(cublas_seconds) / ours['matrix_product']:.0%} of cuBLAS.")
    different = [name for name in names if not agree(*(results[each][0][name][1] for each in LIBRARIES))]
    print(f"Results differ for {', '.join(different)}." if different else "All results agree.")
    return not different


def main():
    names, rounds = names_and_rounds(__doc__, BUILDERS)
    all_agree = True
    for api in "opencl", "cuda":
        name = in_fresh_process(device_name, api)
        print(f"\n{api}: {name or 'no device'}\n")
        all_agree &= not name or race(api, names, rounds)
    print(describe_machine(LIBRARIES))
    return int(not all_agree)


if __name__ == "__main__":
    raise SystemExit(main())
