"""Find the most similar sentences with MiniLM: `python examples/embed_sentences.py sentences.txt`.

Each batch is as long as its longest sentence and no longer, so the network meets many shapes.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engine import Array, Loader, load_with_dnn, model_file
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH_SIZE = 8


class Pair(NamedTuple):
    similarity: float
    first: int
    second: int


class SentenceEmbedder:
    def __init__(self, model: str = MODEL, load: Loader = load_with_dnn) -> None:
        self.tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json"))).compile()
        self.network = load(model_file(model, "onnx/model.onnx"))

    def embed(self, sentences: Sequence[str], batch_size: int = BATCH_SIZE) -> Array:
        """A row of length 1 for each sentence."""
        tokens = [self.tokenizer.encode(sentence, padding=None).ids for sentence in sentences]
        # Sentences of like lengths share a batch, so that little of it is padding.
        order = np.argsort([len(ids) for ids in tokens], kind="stable")
        batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
        embeddings = np.concatenate([self.embed_batch([tokens[number] for number in batch]) for batch in batches])
        return embeddings[np.argsort(order)]

    def embed_batch(self, tokens: Sequence[Sequence[int]]) -> Array:
        lengths = np.array([len(ids) for ids in tokens])
        is_token = np.arange(lengths.max()) < lengths[:, np.newaxis]
        ids = np.zeros(is_token.shape, np.int64)
        ids[is_token] = np.concatenate(tokens)
        inputs = {"input_ids": ids, "attention_mask": is_token.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        states = self.network(inputs, ["last_hidden_state"])["last_hidden_state"]
        # The embedding is the direction of the tokens' mean, which is that of their sum.
        sums = (states * is_token[:, :, np.newaxis]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def most_similar_pairs(embeddings: Array, count: int) -> list[Pair]:
    """By the cosine of the angle between them, largest first."""
    firsts, seconds = np.triu_indices(len(embeddings), 1)
    cosines = (embeddings @ embeddings.T)[firsts, seconds]
    return [Pair(float(cosines[at]), int(firsts[at]), int(seconds[at])) for at in np.argsort(-cosines)[:count]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="text in UTF-8, with a sentence on each line")
    parser.add_argument("--model", default=MODEL, help=f"a folder, or a name on Hugging Face (default: {MODEL})")
    parser.add_argument("--pairs", type=int, default=5, help="how many to print (default: 5)")
    options = parser.parse_args()
    try:
        sentences = [line for line in options.file.read_text("utf-8").splitlines() if line.strip()]
    except (OSError, ValueError) as problem:
        parser.error(str(problem))
    if len(sentences) < 2 or options.pairs < 1:
        parser.error("there must be at least two sentences, and one pair to print")
    for pair in most_similar_pairs(SentenceEmbedder(options.model).embed(sentences), options.pairs):
        print(f"{pair.similarity:5.2f}  {sentences[pair.first]}\n       {sentences[pair.second]}")


if __name__ == "__main__":
    main()
