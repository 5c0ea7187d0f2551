"""Writes minilm-reference.npz: sentences, and the embeddings that `transformers` gives them. It needs PyTorch."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing a guitar.",
    "",
    "Ça coûte 12,50 € à Zürich; 東京では違う。",
    "Tensor compilers fuse elementwise work into matrix products, so that values stay in registers. " * 4,
    "Someone strums an instrument on a stage",
]

if __name__ == "__main__":
    tokens = AutoTokenizer.from_pretrained(MODEL)(SENTENCES, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(MODEL)(**tokens).last_hidden_state
    mask = tokens["attention_mask"][..., None]
    embeddings = torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1))
    np.savez_compressed(Path(__file__).with_name("minilm-reference.npz"), sentences=SENTENCES, embeddings=embeddings)
