"""Turn text into speech with Piper: `python examples/speak.py "Good morning." --output speech.wav`.

The program espeak-ng spells the text in phonemes, and one network turns each sentence's into sound. It decides how long
each phoneme lasts, so the sizes in its second half depend on data.
"""

import argparse
import json
import re
import shutil
import subprocess
import unicodedata
from pathlib import Path

import numpy as np
from engine import Array, Loader, load_with_dnn, model_file
from sound import write_wav

MODEL = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
START, END, GAP = "^", "$", "_"
PAUSE_SECONDS = 0.2  # between sentences


class Speaker:
    def __init__(self, model: str = MODEL, load: Loader = load_with_dnn, voice: str = VOICE) -> None:
        self.config = json.loads(model_file(model, f"{voice}.onnx.json").read_text("utf-8"))
        self.sample_rate = self.config["audio"]["sample_rate"]
        self.network = load(model_file(model, f"{voice}.onnx"))

    def speak(self, text: str, noise: float = 1) -> Array:
        """Sound from -1 to 1. `noise` multiplies the voice's randomness: at 0, a text always sounds the same."""
        sentences = to_phonemes(text, self.config["espeak"]["voice"])
        if not sentences:
            raise ValueError(f"there is nothing to say in {text!r}")
        pause = np.zeros(round(PAUSE_SECONDS * self.sample_rate), np.float32)
        return np.concatenate([part for each in sentences for part in (self.pronounce(each, noise), pause)][:-1])

    def pronounce(self, phonemes: str, noise: float = 1) -> Array:
        """The sound of one sentence. As in Piper, a symbol that the voice does not know is left out."""
        table, usual = self.config["phoneme_id_map"], self.config["inference"]
        symbols = GAP.join([START, *(each for each in phonemes if each in table), END])
        ids = [number for symbol in symbols for number in table[symbol]]
        # The noise in the sound, the length of a phoneme, and the noise in that length.
        scales = noise * usual["noise_scale"], usual["length_scale"], noise * usual["noise_w"]
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
        }
        if self.config["num_speakers"] > 1:
            inputs["sid"] = np.zeros(1, np.int64)
        return self.network(inputs, ["output"])["output"].ravel()


def to_phonemes(text: str, language: str) -> list[str]:
    """Each sentence in IPA. espeak-ng drops the punctuation that guides the voice, so it gets one clause at a time."""
    if not shutil.which("espeak-ng"):
        raise OSError("the program espeak-ng, which gives the phonemes, is not installed")
    spelt = []
    for clause, mark in re.findall(r"(.+?)(?:([.,;:!?])\s|\Z)", text + " ", re.DOTALL):
        command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
        result = subprocess.run(command, input=clause + "\n", capture_output=True, encoding="utf-8", check=False)
        if result.returncode:
            raise ValueError(f"espeak-ng failed: {result.stderr.strip()}")
        if words := re.sub(r"\(.*?\)", "", result.stdout).split():  # A change of language is noted in brackets.
            spelt.append(" ".join(words) + mark)
    # The voices know an accent as a symbol of its own.
    return re.split(r"(?<=[.!?]) ", unicodedata.normalize("NFD", " ".join(spelt))) if spelt else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("--output", type=Path, default=Path("speech.wav"), help="the WAV file (default: speech.wav)")
    parser.add_argument("--model", default=MODEL, help=f"a folder, or a name on Hugging Face (default: {MODEL})")
    parser.add_argument("--voice", default=VOICE, help=f"its path there, without .onnx (default: {VOICE})")
    parser.add_argument("--noise", type=float, default=1, help="how much the voice varies; 0 for none (default: 1)")
    options = parser.parse_args()
    try:
        speaker = Speaker(options.model, voice=options.voice)
        samples = speaker.speak(options.text, options.noise)
        write_wav(options.output, samples, speaker.sample_rate)
    except (OSError, ValueError) as problem:
        parser.error(str(problem))
    print(f"{options.output}: {len(samples) / speaker.sample_rate:.1f} s")


if __name__ == "__main__":
    main()
