"""Gives the readers damaged files, and reports all that comes out besides a Net or a prompt `dnn.error`.

    python -m tests.dnn.fuzz --seed 0 --count 5000 [--format tflite] [--model deploy.prototxt weights.caffemodel]

A file that reads is also measured and, if it is small, interpreted. Trial n depends only on the number n, so
`--seed n --count 1`, with the same other options, repeats it. Memory and time are capped where the system allows.
"""

import argparse
import faulthandler
import functools
import random
import signal
import struct
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np

import dnn
from tests.dnn.fuzz import mutations, samples

CPU_SECONDS = 5
MEMORY_BYTES = 3 * 2**30
LARGEST_RUN = 10**6
"""The most bytes of outputs, and FLOPs, of a net that is also run."""


class TooSlow(BaseException):
    pass


def cap_memory():
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS may refuse it.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))


@contextmanager
def capped_time():
    def interrupt(*_):
        raise TooSlow(f"more than {CPU_SECONDS} s")

    faulthandler.dump_traceback_later(60 * CPU_SECONDS, exit=True)  # For native code, and where there is no timer.
    if has_timer := hasattr(signal, "setitimer"):
        signal.signal(signal.SIGPROF, interrupt)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        if has_timer:
            signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()


def damaged(rng, file):
    contents = file.contents
    if rng.random() < 0.75:
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            contents = file.mutate(rng, contents)
        with suppress(ArithmeticError, AttributeError, KeyError, TypeError, struct.error):  # No file can say this.
            return file.write(contents)
    return mutations.raw(rng, file.write(file.contents))


def exercise(sample, paths):
    """How far the files got."""
    stage = "refused"
    with suppress(dnn.error):
        net = sample.read(*paths)
        stage = "read"
        if isinstance(net, dnn.Net):
            inputs = net.getInputs()
            declared = [[size if isinstance(size, int) else 1 for size in given.shape or ()] for given in inputs]
            shapes = [*sample.shapes, *declared[len(sample.shapes) :]][: len(inputs)]
            flops, size = net.getFLOPS(shapes), net.getMemoryConsumption(shapes)[1]
            stage = "measured"
            if max(flops, size) <= LARGEST_RUN:
                net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
                for given, shape in zip(inputs, shapes):
                    net.setInput(np.ones(shape, given.dtype), given.name)
                # The interpreter takes a long reduction one step at a time, and that is no fault of the reader's.
                with suppress(TooSlow) if flops > LARGEST_RUN // 100 else nullcontext():
                    net.forward(net.getUnconnectedOutLayersNames())
                    stage = "ran"
    return stage


def trial(rng, sample, folder):
    victim = rng.choice([sample.files[0], *sample.files])  # The first says more of the structure.
    for file in sample.files:
        (folder / file.name).write_bytes(damaged(rng, file) if file is victim else file.write(file.contents))
    with warnings.catch_warnings(), capped_time():
        warnings.simplefilter("error")
        return exercise(sample, [folder / file.name for file in sample.files])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the first trial's number")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--format", choices=samples.FORMATS, action="append", help="by default, all in turn")
    parser.add_argument("--model", type=Path, nargs="+", help="damage this model's files instead")
    parser.add_argument("--quick", action="store_true", help="leave out the samples that take seconds to load")
    options = parser.parse_args()
    if options.model:
        makers = {"model": [functools.partial(samples.from_paths, options.model)]}
    else:
        makers = {name: list(samples.FORMATS[name](not options.quick)) for name in options.format or samples.FORMATS}
    made = functools.cache(lambda make: make())
    outcomes, faults = {name: Counter() for name in makers}, Counter()
    faulthandler.enable()
    cap_memory()

    with tempfile.TemporaryDirectory(prefix="dnn-fuzz-") as folder:  # After a crash, it still holds the files.
        for number in range(options.seed, options.seed + options.count):
            rng, name = random.Random(number), list(makers)[number % len(makers)]
            sample = made(rng.choice(makers[name]))
            try:
                outcomes[name][trial(rng, sample, Path(folder))] += 1
            except (Exception, TooSlow) as fault:
                outcomes[name]["FAULT"] += 1
                frames = [
                    each for each in traceback.extract_tb(fault.__traceback__) if "dnn" in Path(each.filename).parts
                ]
                places = " > ".join(f"{Path(each.filename).name}:{each.lineno}" for each in frames[-4:])
                faults[type(fault), places] += 1
                if faults[type(fault), places] == 1:
                    print(
                        f"trial {number} ({name}): {type(fault).__name__}: {str(fault)!r:.150} at {places}", flush=True
                    )
    for name, counts in outcomes.items():
        print(f"{name}:", ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
