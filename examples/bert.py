"""A BERT encoder in plain Ferrule code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import ferrule as fr

Tensor = Any  # A traced, device or NumPy array.
Affine = tuple[Tensor, Tensor]  # A weight and its bias.
Layer = dict[str, Affine]

# Where a `transformers` checkpoint keeps each part of a layer.
CHECKPOINT_NAMES = {
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
}


def encoder_layer(x: Tensor, layer: Layer, heads: int, eps: float, mask: Tensor = None) -> Tensor:
    """One post-norm layer on `x[batch, seq, width]`."""
    batch, seq, width = x.shape
    qkv = fr.nn.linear(x, *layer["qkv"]).reshape(batch, seq, 3, heads, width // heads)
    attended = fr.nn.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], mask).reshape(batch, seq, width)
    x = fr.nn.layer_norm(x + fr.nn.linear(attended, *layer["attention_out"]), *layer["attention_norm"], eps)
    hidden = fr.nn.gelu(fr.nn.linear(x, *layer["up"]))
    return fr.nn.layer_norm(x + fr.nn.linear(hidden, *layer["down"]), *layer["output_norm"], eps)


@dataclass(frozen=True)
class Bert:
    words: Tensor
    positions: Tensor
    segments: Tensor
    embedding_norm: Affine
    layers: list[Layer]
    heads: int
    eps: float

    @staticmethod
    def from_checkpoint(config: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> Bert:
        """Take the configuration and tensors of a `transformers` BertModel, and pack each layer's q, k and v."""
        supported = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
        for key, value in supported.items():
            if config.get(key, value) != value:
                raise ValueError(f"this encoder needs {key} to be {value!r}, not {config[key]!r}")

        def tensor(name: str) -> np.ndarray:
            if name not in tensors:
                raise ValueError(f"the checkpoint has no tensor {name!r}")
            return tensors[name].astype(np.float32)

        def affine(*names: str) -> Affine:
            weight, bias = ([tensor(f"{name}.{part}") for name in names] for part in ("weight", "bias"))
            return np.concatenate(weight), np.concatenate(bias)

        def layer(prefix: str) -> Layer:
            qkv = affine(*(f"{prefix}.attention.self.{part}" for part in ("query", "key", "value")))
            return {"qkv": qkv} | {part: affine(f"{prefix}.{name}") for part, name in CHECKPOINT_NAMES.items()}

        return Bert(
            words=tensor("embeddings.word_embeddings.weight"),
            positions=tensor("embeddings.position_embeddings.weight"),
            segments=tensor("embeddings.token_type_embeddings.weight"),
            embedding_norm=affine("embeddings.LayerNorm"),
            layers=[layer(f"encoder.layer.{index}") for index in range(config["num_hidden_layers"])],
            heads=config["num_attention_heads"],
            eps=config["layer_norm_eps"],
        )

    def encode(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Tensor:
        """Each token's state. The arguments are `[batch, seq]`, and `mask` is false on padding."""
        x = fr.nn.embedding(ids, self.words) + fr.nn.embedding(segments, self.segments)
        x = x + fr.nn.embedding(fr.arange(ids.shape[1]), self.positions)
        x = fr.nn.layer_norm(x, *self.embedding_norm, self.eps)
        for layer in self.layers:
            x = encoder_layer(x, layer, self.heads, self.eps, mask[:, None, None, :])
        return x

    def embed(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Tensor:
        """Each sentence's mean state, scaled to length one."""
        total = fr.sum(fr.where(mask[:, :, None], self.encode(ids, segments, mask), 0.0), axis=1)
        return total * fr.rsqrt(fr.sum(total * total, axis=-1, keepdims=True))


# The arguments of `encode` and `embed`. Naming the dimensions makes one compiled program serve every size.
TOKEN_SPECS = [fr.spec(("batch", "seq"), dtype) for dtype in (fr.int32, fr.int32, np.bool_)]
