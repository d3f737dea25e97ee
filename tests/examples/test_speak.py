"""A trained voice of Piper, from Hugging Face, speaks; and Whisper listens."""

import shutil
import sys

import numpy as np
import pytest
import speak
from sound import read_wav
from speak import Speaker, to_phonemes
from transcribe import Transcriber

from benchmarks.jobs import load_with_onnxruntime
from tests.examples.test_transcribe import words

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs the program espeak-ng")

TEXT = "Thank you very much for your help. Tomorrow, I would like a cup of coffee in the garden."


@pytest.fixture(scope="module")
def speaker():
    return Speaker()


@pytest.mark.slow
def test_without_noise_the_sound_is_onnxruntimes(speaker):
    pytest.importorskip("onnxruntime")
    theirs = Speaker(load=load_with_onnxruntime).speak(TEXT, noise=0)
    assert np.abs(theirs).max() > 0.1
    np.testing.assert_allclose(speaker.speak(TEXT, noise=0), theirs, rtol=0, atol=1e-3, strict=True)


@pytest.mark.slow
def test_with_noise_no_two_readings_are_alike(speaker):
    assert not np.array_equal(speaker.speak("Good morning."), speaker.speak("Good morning."))


@pytest.mark.slow
def test_whisper_understands_what_the_command_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["speak.py", TEXT, "--output", str(tmp_path / "said.wav"), "--noise", "0"])
    speak.main()
    assert words(Transcriber().transcribe(read_wav(tmp_path / "said.wav"))) == words(TEXT)


def test_phonemes_keep_the_punctuation_and_a_number_stays_whole():
    first, second = to_phonemes("-v Well, is it 3.5?\nYes", "en")
    assert [each for each in first if each in ",.?"] == [",", "?"]
    assert second == to_phonemes("yes", "en")[0]
    assert to_phonemes(" ... ", "en") == []
