"""Time the examples' whole jobs on dnn and on ONNX Runtime: `python benchmarks/race_jobs.py [jobs]`. It needs Linux.

The first result takes in reading the models, compiling with an empty cache, and one item. The items timed after it are
all new to the engine, and most have new sizes. Both times include the work in NumPy and Pillow. A speed above 1 means
that dnn is faster. A job that lacks its models or espeak-ng is left out. Exits with 1 if any results differ.
"""

import argparse
import functools
import importlib
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jobs import draw_page, load_with_onnxruntime, make_sentences, ocr_models, speak
from measure import agree, alternate, describe_machine, markdown_table

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import embed_sentences
import read_text
import transcribe
from engine import load_with_dnn, model_file

THREADS = os.cpu_count()
SENTENCES_IN_A_LOT = 50
PAGE_SIZES = [(640, 480), (800, 600), (720, 960), (1000, 700), (850, 1100), (900, 380), (680, 820)]

# Each engine's loader, and the modules that it imports, for whose time it is not charged.
ENGINES = {
    "dnn": (load_with_dnn, ["dnn", "numba"]),
    "ONNX Runtime": (functools.partial(load_with_onnxruntime, threads=THREADS), ["onnxruntime"]),
}


class Reading:
    items = "pages"

    def __init__(self):
        self.models = [read_text.find_model(ocr_models(), kind) for kind in ("det", "rec")]

    @staticmethod
    def lacks():
        return None if ocr_models() else "pip install --no-deps --ignore-requires-python rapidocr-onnxruntime"

    def make_item(self, number, scratch):
        (width, height), font_size = PAGE_SIZES[number % len(PAGE_SIZES)], 20 + number % 5
        return draw_page(make_sentences(height // (2 * font_size) - 1, 1, seed=number), (width, height), font_size)

    def start(self, load):
        reader = read_text.TextReader(*self.models, load)
        return lambda page: [line.text for line in reader.read(page)]


class Embedding:
    items = f"lots of {SENTENCES_IN_A_LOT} sentences"

    def __init__(self):
        self.folder = download(embed_sentences.MODEL, embed_sentences.SentenceEmbedder)

    @staticmethod
    def lacks():
        return None

    def make_item(self, number, scratch):
        return make_sentences(SENTENCES_IN_A_LOT, 6, seed=number)

    def start(self, load):
        return embed_sentences.SentenceEmbedder(self.folder, load).embed


class Transcribing:
    items = "clips"

    def __init__(self):
        self.folder = download(transcribe.MODEL, transcribe.Transcriber)

    @staticmethod
    def lacks():
        return None if shutil.which("espeak-ng") else "the program espeak-ng"

    def make_item(self, number, scratch):
        return speak(" ".join(make_sentences(1 + number % 3, 2, seed=number)), Path(scratch, f"{number}.wav"))

    def start(self, load):
        transcriber = transcribe.Transcriber(self.folder, load)
        return lambda path: transcriber.transcribe(transcribe.read_wav(path))


JOBS = {"read_text": Reading, "embed_sentences": Embedding, "transcribe": Transcribing}


class Measurement(NamedTuple):
    first_result: float
    unseen_items: float
    peak_megabytes: float
    results: list[np.ndarray]


def download(model, example):
    """The folder of the files that an example needs. Given a name, it would ask the hub for news while being timed."""
    example(model, load=lambda path: None)
    return str(model_file(model, "tokenizer.json").parent)


def measure_engine(engine, job, items):
    load, modules = ENGINES[engine]
    for module in modules:
        importlib.import_module(module)
    start = time.perf_counter()
    work = job.start(load)
    results = [work(items[0])]
    warm = time.perf_counter()
    results += map(work, items[1:])
    end = time.perf_counter()
    # getrusage's peak would be no lower than that of the parent process.
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return Measurement(warm - start, end - warm, kilobytes / 1024, [np.array(result) for result in results])


def race(job, count, rounds):
    """The table's figures for one job, and whether the engines agree."""
    with tempfile.TemporaryDirectory() as scratch:
        items = [job.make_item(number, scratch) for number in range(1 + count)]
        ours, theirs = alternate(measure_engine, list(ENGINES), rounds, job, items).values()

    def medians(field):
        return [statistics.median(getattr(each, field) for each in measurements) for measurements in (ours, theirs)]

    our_time, their_time = medians("unseen_items")
    figures = [f"{1e3 * our_time:.0f}", f"{1e3 * their_time:.0f}", f"{their_time / our_time:.2f}"]
    figures.append("{:.2f} and {:.2f}".format(*medians("first_result")))
    figures.append("{:.0f} and {:.0f}".format(*medians("peak_megabytes")))
    return figures, all(map(agree, ours[0].results, theirs[0].results))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each engine (default: 3)")
    parser.add_argument("--items", type=int, default=6, help="how many to time after the first (default: 6)")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"there is no job {', '.join(unknown)}")
    if min(options.rounds, options.items) < 1:
        parser.error("rounds and items must be at least 1")
    # The processes inherit these. Idle threads of NumPy's BLAS would spin on the cores that the engines need.
    os.environ.update(NUMBA_NUM_THREADS=str(THREADS), OPENBLAS_NUM_THREADS="1")

    rows, different = [], []
    for name in options.jobs or JOBS:
        if lacking := JOBS[name].lacks():
            print(f"{name} is left out. It needs: {lacking}", file=sys.stderr)
            continue
        figures, is_agreed = race(JOBS[name](), options.items, options.rounds)
        rows.append([f"{name}, {options.items} {JOBS[name].items}", *figures])
        different += [] if is_agreed else [name]
    if not rows:
        parser.error("no job can run")

    heading = ["Job", *(f"{engine}, ms" for engine in ENGINES), "Speed", "First result, s", "Peak memory, MB"]
    print(markdown_table(heading, rows), end="\n\n")
    print(f"Of two figures, dnn's is the first. Medians of {options.rounds} rounds.")
    print(describe_machine(["halidepy", "onnxruntime"]))
    print(f"Results differ for {', '.join(different)}." if different else "All results agree.")
    return int(bool(different))


if __name__ == "__main__":
    raise SystemExit(main())
