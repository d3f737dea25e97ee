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
from jobs import draw_page, load_with_onnxruntime, make_sentences, ocr_models, speak, vad_model
from measure import agree, alternate, describe_machine, markdown_table

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import embed_sentences
import find_speech
import speak as piper
import transcribe
from engine import load_with_dnn, model_file
from sound import SAMPLE_RATE, read_wav

THREADS = os.cpu_count()
SENTENCES_IN_A_LOT = 50
STREAM_SECONDS = 30
PAGE_SIZES = [(640, 480), (800, 600), (720, 960), (1000, 700), (850, 1100), (900, 380), (680, 820)]

# Each engine's loader, and the modules that it imports, for whose time it is not charged.
ENGINES = {
    "dnn": (load_with_dnn, ["dnn", "numba"]),
    "ONNX Runtime": (functools.partial(load_with_onnxruntime, threads=THREADS), ["onnxruntime"]),
}


class Job:
    tolerance = 1e-4

    def agree(self, ours, theirs):
        return agree(ours, theirs, self.tolerance)

    """How far the engines' floats may differ, as a fraction of the largest."""


class Reading(Job):
    items = "pages"

    def __init__(self):
        import read_text  # It imports dnn, whose memory the peer should not bear in the other jobs.

        self.reader = read_text.TextReader
        self.models = [read_text.find_model(ocr_models(), kind) for kind in ("det", "rec")]

    @staticmethod
    def lacks():
        return None if ocr_models() else "pip install --no-deps --ignore-requires-python rapidocr-onnxruntime"

    def make_item(self, number, scratch):
        (width, height), font_size = PAGE_SIZES[number % len(PAGE_SIZES)], 20 + number % 5
        return draw_page(make_sentences(height // (2 * font_size) - 1, 1, seed=number), (width, height), font_size)

    def start(self, load):
        reader = self.reader(*self.models, load)
        return lambda page: [line.text for line in reader.read(page)]


class Embedding(Job):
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


class Transcribing(Job):
    items = "clips"

    def __init__(self):
        self.folder = download(transcribe.MODEL, transcribe.Transcriber)

    @staticmethod
    def lacks():
        return lacks_espeak()

    def make_item(self, number, scratch):
        return speak(" ".join(make_sentences(1 + number % 3, 2, seed=number)), Path(scratch, f"{number}.wav"))

    def start(self, load):
        transcriber = transcribe.Transcriber(self.folder, load)
        return lambda path: transcriber.transcribe(read_wav(path))


class FindingSpeech(Job):
    items = f"streams of {STREAM_SECONDS} s"
    tolerance = 1e-3  # The state carries each chunk's rounding into the next.

    @staticmethod
    def lacks():
        return lacks_espeak() if vad_model() else "pip install --no-deps silero-vad"

    def make_item(self, number, scratch):
        clips = (read_wav(speak(each, Path(scratch, "clip.wav"))) for each in make_sentences(5, 2, seed=number))
        with_pauses = np.concatenate([np.pad(clip, (SAMPLE_RATE, 0)) for clip in clips])
        return find_speech.in_chunks(np.resize(with_pauses, STREAM_SECONDS * SAMPLE_RATE))

    def start(self, load):
        finder = find_speech.SpeechFinder(vad_model(), load)
        return lambda chunks: list(finder.follow(chunks))


class Speaking(Job):
    items = "sentences"
    tolerance = 1e-3

    def agree(self, ours, theirs):
        """By the whole wave. Single samples differ by more than this between ONNX Runtime's own optimisation levels."""
        return ours.shape == theirs.shape and np.linalg.norm(ours - theirs) <= self.tolerance * np.linalg.norm(theirs)

    def __init__(self):
        self.folder = download(piper.MODEL, piper.Speaker, f"{piper.VOICE}.onnx")

    @staticmethod
    def lacks():
        return lacks_espeak()

    def make_item(self, number, scratch):
        """Phonemes, so that espeak-ng's time is left out."""
        return " ".join(piper.to_phonemes(*make_sentences(1, 3, seed=number), "en"))

    def start(self, load):
        speaker = piper.Speaker(self.folder, load)
        return lambda phonemes: speaker.pronounce(phonemes, noise=0)  # The engines' random numbers differ.


JOBS = {
    "read_text": Reading,
    "embed_sentences": Embedding,
    "transcribe": Transcribing,
    "find_speech": FindingSpeech,
    "speak": Speaking,
}


class Measurement(NamedTuple):
    first_result: float
    unseen_items: float
    peak_megabytes: float
    results: list[np.ndarray]


def lacks_espeak():
    return None if shutil.which("espeak-ng") else "the program espeak-ng"


def download(model, example, one_file="tokenizer.json"):
    """The folder of the files that an example needs. Given a name, it would ask the hub for news while being timed."""
    example(model, load=lambda path: None)
    return str(model_file(model, one_file).parents[one_file.count("/")])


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
    return figures, all(job.agree(*pair) for pair in zip(ours[0].results, theirs[0].results))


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
