"""The trained Silero VAD follows a stream in which espeak-ng speaks now and then."""

import shutil
import sys

import find_speech
import numpy as np
import pytest
from find_speech import CHUNK_SECONDS, SpeechFinder, in_chunks, spans_of_speech
from sound import SAMPLE_RATE, read_wav, write_wav

from benchmarks.jobs import load_with_onnxruntime, speak, vad_model

SAYINGS = ["Thank you very much for your help.", "Good morning.", "I would like a cup of coffee."]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    """Its samples, and when it has speech. The pauses hold a hiss, and the last a hum as loud as the voice."""
    if not shutil.which("espeak-ng"):
        pytest.skip("needs the program espeak-ng")
    samples, spans = np.zeros(15 * SAMPLE_RATE), []
    for start, saying in zip([1, 5, 8], SAYINGS):
        clip = read_wav(speak(saying, tmp_path_factory.mktemp("speech") / "clip.wav"))
        samples[start * SAMPLE_RATE :][: len(clip)] = clip
        spans.append(start + np.flatnonzero(np.abs(clip) > 0.01)[[0, -1]] / SAMPLE_RATE)
    samples[-2 * SAMPLE_RATE :] = 0.2 * np.sin(2 * np.pi * 100 * np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE)
    return np.float32(samples + np.random.default_rng(0).normal(0, 0.002, len(samples))), spans


@pytest.fixture(scope="module")
def finder():
    if not vad_model():
        pytest.skip("needs the model in silero-vad, installed with --no-deps")
    return SpeechFinder(vad_model())


@pytest.mark.slow
def test_speech_is_found_where_it_is(stream, finder):
    samples, spans = stream
    np.testing.assert_allclose(finder.find(samples), spans, rtol=0, atol=0.2)
    assert finder.find(samples[:0]) == []


@pytest.mark.slow
def test_each_chunks_probability_is_onnxruntimes(stream, finder):
    pytest.importorskip("onnxruntime")
    chunks, peer = in_chunks(stream[0]), SpeechFinder(vad_model(), load_with_onnxruntime)
    np.testing.assert_allclose(list(finder.follow(chunks)), list(peer.follow(chunks)), rtol=0, atol=5e-4)


@pytest.mark.slow
def test_the_command_prints_each_span(stream, finder, tmp_path, monkeypatch, capsys):
    write_wav(tmp_path / "talk.wav", stream[0], SAMPLE_RATE)
    monkeypatch.setattr(sys, "argv", ["find_speech.py", "--model", str(vad_model()), str(tmp_path / "talk.wav")])
    find_speech.main()
    printed = [list(map(float, line.split()[::2])) for line in capsys.readouterr().out.splitlines()[1:]]
    np.testing.assert_allclose(printed, stream[1], rtol=0, atol=0.2)


def test_a_short_pause_or_a_doubt_does_not_end_speech_and_a_click_does_not_start_it():
    chunks = [(0.4, 20), (0.9, 10), (0, 5), (0.4, 15), (0, 20), (0.9, 2), (0, 18), (0.9, 10)]
    spans = list(spans_of_speech(np.repeat(*zip(*chunks))))
    np.testing.assert_allclose(spans, np.array([[20, 50], [90, 100]]) * CHUNK_SECONDS)
