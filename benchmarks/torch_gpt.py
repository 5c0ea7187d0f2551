"""The GPT of the examples in PyTorch, on the same nest of parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from benchmarks.row import Function
from examples.gpt import NORM_EPS


def _norm(x: Tensor, affine: Any) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], *affine, NORM_EPS)


def _embed(ids: Tensor, words: Tensor, positions: Tensor, next_norm: Any) -> tuple[Tensor, Tensor]:
    x = F.embedding(ids, words) + positions[: ids.shape[1]]
    return x, _norm(x, next_norm)


def _layer(x: Tensor, normalized: Tensor, layer: Any, next_norm: Any, heads: int) -> tuple[Tensor, Tensor]:
    packed = F.linear(normalized, *layer["qkv"]).unflatten(2, (3, heads, -1))
    attended = F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in packed.unbind(2)), is_causal=True)
    x = x + F.linear(attended.transpose(1, 2).flatten(2), *layer["attention_out"])
    x = x + F.linear(F.gelu(F.linear(_norm(x, layer["feed_norm"]), *layer["up"])), *layer["down"])
    return x, _norm(x, next_norm)


def _head(normalized: Tensor, words: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(normalized, words).flatten(0, 1), targets.flatten().long())


def gpt_loss(heads: int, prepare: Callable[[Function], Function] = lambda part: part) -> Function:
    """`loss(params, ids, targets)`. `prepare` may compile each of its three parts, so that one layer serves for all.

    A part ends after the next one's norm, where a product ends the kernel anyway, so no fusion is lost.
    """
    embed, run_layer, head = prepare(_embed), prepare(_layer), prepare(_head)

    def loss(params: Any, ids: Tensor, targets: Tensor) -> Tensor:
        norms = [*(layer["attention_norm"] for layer in params["layers"]), params["output_norm"]]
        x, normalized = embed(ids, params["words"], params["positions"], norms[0])
        for layer, next_norm in zip(params["layers"], norms[1:], strict=True):
            x, normalized = run_layer(x, normalized, layer, next_norm, heads)
        return head(normalized, params["words"], targets)

    return loss
