"""Find where people speak with Silero VAD: `python examples/find_speech.py --model silero_vad.onnx talk.wav ...`.

The network hears 32 ms at a time, as it would from a microphone, and gives back a state for the next call. It is tiny,
so what counts is the cost of a call.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engine import Array, Loader, load_with_dnn
from sound import SAMPLE_RATE, read_wav

CHUNK_SAMPLES = 512
CONTEXT_SAMPLES = 64  # The end of the chunk before, which the network was trained to hear again.
CHUNK_SECONDS = CHUNK_SAMPLES / SAMPLE_RATE
STATE_SHAPE = 2, 1, 128  # an LSTM's hidden and cell states, for one stream
START_THRESHOLD = 0.5
END_THRESHOLD = 0.35  # Lower, so that a probability near the first does not start and end speech by turns.
SHORTEST_PAUSE = 0.3
SHORTEST_SPEECH = 0.25


class Span(NamedTuple):
    """In seconds."""

    start: float
    end: float


class SpeechFinder:
    def __init__(self, model: Path, load: Loader = load_with_dnn) -> None:
        self.network = load(model)

    def find(self, samples: Array) -> list[Span]:
        """The speech in sound at 16 kHz."""
        return list(spans_of_speech(self.follow(in_chunks(samples))))

    def follow(self, chunks: Iterable[Array]) -> Iterator[float]:
        """The probability of speech in each chunk of one stream, as soon as it comes."""
        state, heard = np.zeros(STATE_SHAPE, np.float32), np.zeros(CONTEXT_SAMPLES, np.float32)
        rate = np.array(SAMPLE_RATE, np.int64)
        for chunk in chunks:
            heard = np.concatenate([heard[-CONTEXT_SAMPLES:], chunk], dtype=np.float32)
            outputs = self.network({"input": heard[np.newaxis], "state": state, "sr": rate}, None)
            state = outputs["stateN"]
            yield outputs["output"].item()


def in_chunks(samples: Array) -> Array:
    """A row for each, with silence to fill the last."""
    return np.pad(samples, (0, -len(samples) % CHUNK_SAMPLES)).reshape(-1, CHUNK_SAMPLES)


def spans_of_speech(probabilities: Iterable[float]) -> Iterator[Span]:
    """Each is given once the pause after it has lasted long enough, or the stream has ended."""
    start, end = None, 0.0
    for number, probability in enumerate(probabilities):
        now = (number + 1) * CHUNK_SECONDS
        if start is None and probability >= START_THRESHOLD:
            start = number * CHUNK_SECONDS
        if probability >= END_THRESHOLD:
            end = now
        elif start is not None and now - end >= SHORTEST_PAUSE:
            if end - start >= SHORTEST_SPEECH:
                yield Span(start, end)
            start = None
    if start is not None and end - start >= SHORTEST_SPEECH:
        yield Span(start, end)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+", type=Path, help="WAV files of 16 bits, at any rate")
    parser.add_argument("--model", type=Path, required=True, help="silero_vad.onnx, of version 5 or later")
    options = parser.parse_args()
    if not options.model.is_file():
        parser.error(f"there is no file {options.model}")
    try:
        finder = SpeechFinder(options.model)
        for path in options.recordings:
            spans = [f"{start:.2f} to {end:.2f} s" for start, end in finder.find(read_wav(path))]
            print(f"{path}:", *(spans or ["no speech"]), sep="\n  ")
    except (OSError, ValueError) as problem:
        parser.error(str(problem))


if __name__ == "__main__":
    main()
