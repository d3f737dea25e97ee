"""Turn speech into text with Whisper: `python examples/transcribe.py speech.wav ...`.

The encoder runs once on each 30 seconds of sound. The decoder runs once for each token, on a cache of keys and values
that grows by one each time, so no two of its steps have the same shapes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from engine import Array, Loader, load_with_dnn, model_file
from numpy.lib.stride_tricks import sliding_window_view
from sound import SAMPLE_RATE, read_wav
from tokenizers import Tokenizer

MODEL = "Xenova/whisper-tiny"
CLIP_SAMPLES = 30 * SAMPLE_RATE
FRAME_SAMPLES = 400
HOP_SAMPLES = 160


class Transcriber:
    def __init__(self, model: str = MODEL, load: Loader = load_with_dnn, language: str = "en") -> None:
        self.config = json.loads(model_file(model, "config.json").read_text("utf-8"))
        self.tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json"))).compile()
        prompt = ["startoftranscript", language, "transcribe", "notimestamps"]
        self.prompt = [self.tokenizer.token_to_id(f"<|{word}|>") for word in prompt]
        if None in self.prompt:
            raise ValueError(f"{model} does not know the language {language!r}")
        self.filters = mel_filters(self.config["num_mel_bins"])
        self.encoder = load(model_file(model, "onnx/encoder_model.onnx"))
        self.decoder = load(model_file(model, "onnx/decoder_model_merged.onnx"))

    def transcribe(self, samples: Array) -> str:
        """The text of sound at 16 kHz. A word that straddles a multiple of 30 seconds may be lost."""
        clips = (samples[start : start + CLIP_SAMPLES] for start in range(0, len(samples), CLIP_SAMPLES))
        return "".join(self.tokenizer.decode(self.tokens(clip)) for clip in clips).strip()

    def tokens(self, clip: Array) -> list[int]:
        """Greedy decoding: each token is the likeliest after those before it."""
        # Naming the outputs leaves out the attention weights, which both models also offer and which are large.
        features = {"input_features": log_mel_spectrogram(clip, self.filters)[np.newaxis]}
        encoded = self.encoder(features, ["last_hidden_state"])["last_hidden_state"]

        heads = self.config["decoder_attention_heads"]
        nothing = np.zeros((1, heads, 0, self.config["d_model"] // heads), np.float32)
        of_text, of_sound = self.cache_entries("decoder"), self.cache_entries("encoder")
        cache = dict.fromkeys(of_text + of_sound, nothing)
        tokens: list[int] = []
        while len(tokens) < self.config["max_target_positions"] // 2:  # Whisper was trained to write no more.
            inputs = {f"past_key_values.{entry}": array for entry, array in cache.items()}
            inputs["input_ids"] = np.array([tokens[-1:] or self.prompt], np.int64)
            inputs["encoder_hidden_states"] = encoded
            inputs["use_cache_branch"] = np.array([bool(tokens)])
            # The sound's keys and values never change, and only the first step gives them.
            changing = of_text if tokens else of_text + of_sound
            outputs = self.decoder(inputs, ["logits", *(f"present.{entry}" for entry in changing)])
            cache |= {entry: outputs[f"present.{entry}"] for entry in changing}

            token = self.likeliest(outputs["logits"][0, -1], is_first=not tokens)
            if token == self.config["eos_token_id"]:
                break
            tokens.append(token)
        return tokens

    def cache_entries(self, source: str) -> list[str]:
        layers = range(self.config["decoder_layers"])
        return [f"{layer}.{source}.{part}" for layer in layers for part in ("key", "value")]

    def likeliest(self, logits: Array, is_first: bool) -> int:
        """Among the tokens of speech, and the end. Those after the end are languages, tasks and times."""
        allowed = logits.copy()
        allowed[self.config["eos_token_id"] + 1 :] = -np.inf
        allowed[self.config["suppress_tokens"]] = -np.inf
        if is_first:
            allowed[self.config["begin_suppress_tokens"]] = -np.inf
        return int(allowed.argmax())


def mel_filters(count: int) -> Array:
    """Triangles of equal area, evenly spaced on Slaney's mel scale: linear up to 1 kHz, and logarithmic from there."""
    knee_hertz, knee_mels, mels_per_log = 1000, 15, 27 / np.log(6.4)
    mels = np.linspace(0, knee_mels + mels_per_log * np.log(SAMPLE_RATE / 2 / knee_hertz), count + 2)
    corners = knee_hertz * np.where(mels < knee_mels, mels / knee_mels, np.exp((mels - knee_mels) / mels_per_log))
    hertz = np.fft.rfftfreq(FRAME_SAMPLES, 1 / SAMPLE_RATE)
    triangles = [np.interp(hertz, each, [0, 2 / (each[2] - each[0]), 0]) for each in sliding_window_view(corners, 3)]
    return np.array(triangles, np.float32)


def log_mel_spectrogram(clip: Array, filters: Array) -> Array:
    """A row for each filter and a column for each 10 ms, with silence added to make 30 seconds."""
    padded = np.pad(np.pad(clip, (0, CLIP_SAMPLES - len(clip))), FRAME_SAMPLES // 2, "reflect")
    frames = sliding_window_view(padded, FRAME_SAMPLES)[:CLIP_SAMPLES:HOP_SAMPLES]
    periodic_hann = np.hanning(FRAME_SAMPLES + 1)[:-1].astype(np.float32)
    power = np.abs(np.fft.rfft(frames * periodic_hann)) ** 2
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    # As in training: keep the loudest 80 dB, and bring them to about -1 to 1.
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+", type=Path, help="WAV files of 16 bits, at any rate")
    parser.add_argument("--model", default=MODEL, help=f"a folder, or a name on Hugging Face (default: {MODEL})")
    parser.add_argument("--language", default="en", help="the code of the language spoken (default: en)")
    options = parser.parse_args()
    try:
        transcriber = Transcriber(options.model, language=options.language)
        for path in options.recordings:
            print(f"{path}: {transcriber.transcribe(read_wav(path))}")
    except (OSError, ValueError) as problem:
        parser.error(str(problem))


if __name__ == "__main__":
    main()
