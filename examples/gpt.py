"""A GPT and its training step, in plain Ferrule code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import ferrule as fr

Tensor = Any  # A traced, device or NumPy array.
Parameters = dict[str, Any]

NORM_EPS = 1e-5


@dataclass(frozen=True)
class GPT:
    """The sizes of a GPT-2: pre-norm causal layers, learnt positions, and one table for the input and the output."""

    vocabulary: int
    context: int
    depth: int
    width: int
    heads: int

    def init(self, seed: int = 0) -> Parameters:
        """GPT-2's initial parameters, as float32 NumPy arrays. Each pair is a weight and its bias."""
        rng, width = np.random.default_rng(seed), self.width

        def normal(*shape: int, scale: float = 1) -> np.ndarray:
            return rng.standard_normal(shape, np.float32) * (0.02 * scale)

        def affine(inputs: int, outputs: int, scale: float = 1) -> tuple[np.ndarray, np.ndarray]:
            return normal(outputs, inputs, scale=scale), np.zeros(outputs, np.float32)

        def norm() -> tuple[np.ndarray, np.ndarray]:
            return np.ones(width, np.float32), np.zeros(width, np.float32)

        def layer() -> Parameters:
            residual_scale = (2 * self.depth) ** -0.5
            return {
                "attention_norm": norm(),
                "qkv": affine(width, 3 * width),
                "attention_out": affine(width, width, residual_scale),
                "feed_norm": norm(),
                "up": affine(width, 4 * width),
                "down": affine(4 * width, width, residual_scale),
            }

        return {
            "words": normal(self.vocabulary, width),
            "positions": normal(self.context, width),
            "layers": [layer() for _ in range(self.depth)],
            "output_norm": norm(),
        }

    def _layer(self, x: Tensor, layer: Parameters) -> Tensor:
        batch, seq, width = x.shape
        qkv = fr.nn.linear(fr.nn.layer_norm(x, *layer["attention_norm"], NORM_EPS), *layer["qkv"])
        qkv = qkv.reshape(batch, seq, 3, self.heads, width // self.heads)
        attended = fr.nn.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], causal=True)
        x = x + fr.nn.linear(attended.reshape(batch, seq, width), *layer["attention_out"])
        hidden = fr.nn.gelu(fr.nn.linear(fr.nn.layer_norm(x, *layer["feed_norm"], NORM_EPS), *layer["up"]))
        return x + fr.nn.linear(hidden, *layer["down"])

    def logits(self, params: Parameters, ids: Tensor) -> Tensor:
        """The scores `[batch, seq, vocabulary]` of the token that follows each of `ids[batch, seq]`."""
        x = fr.nn.embedding(ids, params["words"]) + params["positions"][: ids.shape[1]]
        for layer in params["layers"]:
            x = self._layer(x, layer)
        return fr.nn.linear(fr.nn.layer_norm(x, *params["output_norm"], NORM_EPS), params["words"])

    def loss(self, params: Parameters, ids: Tensor, targets: Tensor) -> Tensor:
        """The mean cross-entropy of `targets[batch, seq]`, the tokens that follow."""
        return fr.nn.cross_entropy(self.logits(params, ids).reshape(-1, self.vocabulary), targets.reshape(-1))

    def training_step(self, optimizer: Any, max_norm: float | None = None, target: str | None = None) -> Any:
        """`params, state, loss = step(params, state, ids, targets, lr)`: one executable, which works in place."""

        @fr.jit(donate=("params", "state"), target=target)
        def step(params: Parameters, state: Any, ids: Tensor, targets: Tensor, lr: Any = None) -> tuple[Any, ...]:
            loss, grads = fr.value_and_grad(self.loss)(params, ids, targets)
            if max_norm is not None:
                grads = fr.optim.clip_by_global_norm(grads, max_norm)
            return *optimizer.update(params, grads, state, lr), loss

        return step
