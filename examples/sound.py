"""WAV files, for the examples that listen or speak."""

import wave
from pathlib import Path

import numpy as np
from engine import Array

SAMPLE_RATE = 16_000  # at which both Whisper and Silero VAD listen


def read_wav(path: Path) -> Array:
    """One channel at 16 kHz, from -1 to 1."""
    try:
        with wave.open(str(path)) as file:
            if file.getsampwidth() != 2:
                raise ValueError(f"{path} has {8 * file.getsampwidth()} bits in a sample, and must have 16")
            frames = np.frombuffer(file.readframes(file.getnframes()), np.int16).reshape(-1, file.getnchannels())
            rate = file.getframerate()
    except (wave.Error, EOFError) as problem:
        raise ValueError(f"{path} is not an uncompressed WAV file") from problem
    return resample(frames.mean(axis=1) / 2**15, rate).astype(np.float32)


def resample(samples: Array, rate: int) -> Array:
    """To 16 kHz. Cutting the spectrum short also removes the high tones that would alias."""
    count = round(len(samples) * SAMPLE_RATE / rate)
    if count in (0, len(samples)):
        return samples[:count]
    return np.fft.irfft(np.fft.rfft(samples, norm="forward"), count, norm="forward")


def write_wav(path: Path, samples: Array, rate: int) -> None:
    """One channel of 16 bits, from samples of -1 to 1."""
    with path.open("wb") as stream, wave.open(stream, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(samples.clip(-1, 1) * (2**15 - 1)).astype(np.int16).tobytes())
