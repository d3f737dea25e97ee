"""The trained Whisper, from Hugging Face, listens to espeak-ng."""

import re
import shutil
import sys
import wave

import numpy as np
import pytest
import transcribe
from sound import SAMPLE_RATE, read_wav
from transcribe import Transcriber, log_mel_spectrogram, mel_filters

from benchmarks.jobs import load_with_onnxruntime, speak

# Whisper mishears this voice often, but gets these right at several speeds.
SAYINGS = ["Thank you very much for your help.", "I would like a cup of coffee."]


def words(text):
    return re.findall(r"\w+", text.lower())


def tone(hertz, rate):
    """One second of it."""
    return np.sin(2 * np.pi * hertz * np.arange(rate) / rate) / 4


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs the program espeak-ng")
    folder = tmp_path_factory.mktemp("speech")
    return [speak(saying, folder / f"{number}.wav") for number, saying in enumerate(SAYINGS)]


@pytest.fixture(scope="module")
def transcriber():
    return Transcriber()


@pytest.mark.slow
def test_the_words_are_heard(recordings, transcriber):
    assert [words(transcriber.transcribe(read_wav(path))) for path in recordings] == list(map(words, SAYINGS))


@pytest.mark.slow
def test_the_tokens_are_onnxruntimes(recordings, transcriber):
    pytest.importorskip("onnxruntime")
    clip = read_wav(recordings[0])
    assert transcriber.tokens(clip) == Transcriber(load=load_with_onnxruntime).tokens(clip)


@pytest.mark.slow
def test_the_command_prints_the_words(recordings, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["transcribe.py", str(recordings[1])])
    transcribe.main()
    assert words(capsys.readouterr().out.rpartition(".wav:")[2]) == words(SAYINGS[1])


def test_a_wav_file_is_mixed_to_one_channel_and_resampled_without_aliasing(tmp_path):
    with wave.open(str(tmp_path / "tones.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        channels = np.stack([tone(440, 44_100), tone(12_000, 44_100)], axis=1)
        file.writeframes((channels * 2**15).astype(np.int16).tobytes())
    np.testing.assert_allclose(read_wav(tmp_path / "tones.wav"), tone(440, SAMPLE_RATE) / 2, rtol=0, atol=1e-4)


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "song.mp3").write_bytes(b"ID3" + bytes(100))
    with pytest.raises(ValueError, match="not an uncompressed WAV file"):
        read_wav(tmp_path / "song.mp3")


def test_a_tone_is_loudest_in_its_own_band():
    """1 kHz is 15 of the 45.2 mels up to 8 kHz, and so is nearest the 27th of 80 centres."""
    spectrogram = log_mel_spectrogram(tone(1000, SAMPLE_RATE), mel_filters(80))
    assert spectrogram.shape == (80, 3000)
    assert set(spectrogram[:, 2:98].argmax(axis=0)) == {26}
