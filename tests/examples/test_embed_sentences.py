"""The trained MiniLM, from Hugging Face, embeds batches of several shapes."""

import sys

import embed_sentences
import numpy as np
import pytest
from embed_sentences import SentenceEmbedder, most_similar_pairs

from benchmarks.jobs import load_with_onnxruntime

pytestmark = pytest.mark.slow

# Each of the second half rephrases one of the first.
SENTENCES = [
    "A man is playing a guitar.",
    "Shares fell sharply on Monday after the central bank raised interest rates for the third time this year.",
    "How do I reset my password?",
    "The cat sleeps.",
    "Someone is strumming an acoustic guitar on a small stage.",
    "The stock market dropped when borrowing became more expensive.",
    "I have forgotten my login details and need to get back into my account.",
    "A kitten is taking a nap.",
]


@pytest.fixture(scope="module")
def embeddings():
    return SentenceEmbedder().embed(SENTENCES, batch_size=3)


def test_paraphrases_are_the_most_similar_pairs(embeddings):
    pairs = {(pair.first, pair.second) for pair in most_similar_pairs(embeddings, 4)}
    assert pairs == {(0, 4), (1, 5), (2, 6), (3, 7)}


def test_batches_agree_with_onnxruntime_on_each_sentence_alone(embeddings):
    pytest.importorskip("onnxruntime")
    peer = SentenceEmbedder(load=load_with_onnxruntime)
    np.testing.assert_allclose(embeddings, [peer.embed([sentence])[0] for sentence in SENTENCES], rtol=0, atol=1e-5)


def test_the_command_prints_the_closest_pair(tmp_path, monkeypatch, capsys):
    cat, password, kitten = SENTENCES[3], SENTENCES[2], SENTENCES[7]
    (tmp_path / "sentences.txt").write_text(f"{cat}\n{password}\n\n{kitten}\n")
    monkeypatch.setattr(sys, "argv", ["embed_sentences.py", str(tmp_path / "sentences.txt"), "--pairs", "1"])
    embed_sentences.main()
    assert capsys.readouterr().out.split()[1:] == f"{cat} {kitten}".split()
