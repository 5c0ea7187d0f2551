"""The example's encoder, with the real weights, against embeddings that `transformers` made."""

from pathlib import Path

import embed
import numpy as np
import pytest


@pytest.fixture(scope="module")
def example():
    return embed


def test_one_compiled_encoder_agrees_with_transformers_at_three_lengths(model_folder, target):
    with np.load(Path(__file__).parent / "Inputs" / "minilm-reference.npz") as reference:
        sentences, wanted = reference["sentences"].tolist(), reference["embeddings"]
    encoder = embed.SentenceEncoder(model_folder, target)
    lengths = set()
    for batch in (slice(None), slice(0, 2), slice(1, 2)):
        np.testing.assert_allclose(encoder(sentences[batch]), wanted[batch], rtol=0, atol=1e-4)
        lengths.add(len(encoder.tokenizer.encode_batch(sentences[batch])[0].ids))
    assert len(lengths) == 3


def test_ranks_the_closest_sentence_first(model_folder, run_example):
    done = run_example("--model", model_folder, "A dog barks", "Interest rates rose", "The puppy is yapping")
    assert done.returncode == 0, done.stderr
    assert [line.split(maxsplit=1)[1] for line in done.stdout.splitlines()[2:]] == [
        "The puppy is yapping",
        "Interest rates rose",
    ]


def test_names_the_files_that_a_folder_lacks(tmp_path, run_example):
    done = run_example("--model", tmp_path)
    assert done.returncode == 1
    assert done.stderr == f"embed.py: error: {tmp_path} lacks config.json, model.safetensors, tokenizer.json\n"
