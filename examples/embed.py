"""Rank sentences by how close their meaning is to a query, with a sentence encoder that Ferrule compiles."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from bert import TOKEN_SPECS, Bert
from hub import find_model
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import ferrule as fr

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json"]
BATCH_SIZE = 32
SAMPLE_QUERY = "How do I make my program run faster?"
SAMPLE_SENTENCES = [
    "The cat slept on the warm windowsill all afternoon.",
    "Profile the code first, then optimise the loop where it spends its time.",
    "Bread rises best in a warm kitchen.",
    "A compiler can fuse operations to speed up a computation.",
    "The sprinter ran faster than ever in the final.",
]


class SentenceEncoder:
    def __init__(self, folder: Path, target: str | None = None) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        model = Bert.from_checkpoint(config, load_file(folder / "model.safetensors"))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(len(model.positions))
        self.executable = fr.compile(fr.trace(model.embed, *TOKEN_SPECS), target=target)

    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        """One row of length one for each sentence."""
        batches = [sentences[start : start + BATCH_SIZE] for start in range(0, len(sentences), BATCH_SIZE)]
        return np.concatenate([self._embed(batch) for batch in batches])

    def _embed(self, sentences: Sequence[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(list(sentences))
        if cut := sum(bool(each.overflowing) for each in encodings):
            print(f"warning: {cut} sentence(s) cut to the model's {len(encodings[0].ids)} tokens", file=sys.stderr)
        ids = np.array([each.ids for each in encodings], np.int32)
        segments = np.array([each.type_ids for each in encodings], np.int32)
        mask = np.array([each.attention_mask for each in encodings], np.bool_)
        return np.asarray(self.executable(ids, segments, mask))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=SAMPLE_QUERY)
    parser.add_argument("sentences", nargs="*", default=SAMPLE_SENTENCES)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a mean-pooled BERT encoder: a Hub name or a folder")
    parser.add_argument("--target", help="cuda, wgpu or cpu (default: the first with a device)")
    options = parser.parse_args()
    try:
        encoder = SentenceEncoder(find_model(options.model, MODEL_FILES), options.target)
        embeddings = encoder([options.query, *options.sentences])
    except (fr.Error, OSError, ValueError, SafetensorError) as fault:
        sys.exit(f"{parser.prog}: error: {fault}")

    scores = embeddings[1:] @ embeddings[0]
    executable = encoder.executable
    print(f"{options.model} on {executable.program.target}, in {len(executable.launches)} launches")
    print(f"Query: {options.query}")
    for index in np.argsort(-scores, kind="stable"):
        print(f"{scores[index]:7.3f}  {options.sentences[index]}")


if __name__ == "__main__":
    main()
