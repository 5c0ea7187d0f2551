"""Attention in ordinary ops, with its scores written out.

Only what the flash kernels do not cover is differentiated through this: a float mask, whose gradient is as large as
the scores, and derivatives beyond the first.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from ferrule.dialect.types import FLOATS
from ferrule.dialect.values import Value, apply, dot, full, iota, size_value, where

FARTHEST_POSITION = 1 << 29  # Offsets and windows beyond this count as this, so that their sums fit in 32 bits.
HEADS = (0, 1), (0, 1)


def dropout_threshold(dropout: float) -> int:
    """A weight is kept where its 32 random bits, unsigned, are at least this."""
    return min(round(dropout * 2**32), 2**32 - 1)


def dropout_gain(dropout: float | None) -> float:
    return 0.0 if dropout == 1 else 1 / (1 - (dropout or 0))


class DenseAttention:
    """Made from the fields of an attention op. Keys and values are repeated for each query head."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.op = op = SimpleNamespace(**fields)
        self.query, self.key, self.value = (self._per_head(x.widen()) for x in (op.query, op.key, op.value))
        scores = dot(self.query, self.key, ([3], [3]), HEADS) * op.scale
        self.capped = apply("tanh", x=scores / op.softcap) if op.softcap else None
        scores = self._hide(scores if self.capped is None else self.capped * op.softcap)
        peak = scores.reduce("max", [3], keepdims=True) if scores.shape[3] != 0 else scores.sum([3], keepdims=True)
        self.peak = where(peak == -math.inf, 0, peak)
        weights = apply("exp", x=scores - self.peak)
        total = weights.sum([3], keepdims=True)
        self.total = where(total == 0, 1, total)
        self.weights = weights / self.total

    def result(self) -> Value:
        return dot(self._drop(self.weights), self.value, ([3], [2]), HEADS)

    def gradient(self, of: str, cotangent: Value) -> Value:
        if of == "value":
            return dot(self._drop(self.weights), cotangent, ([2], [2]), HEADS)
        pulled = self._drop(dot(cotangent, self.value, ([3], [3]), HEADS))
        of_scores = self.weights * (pulled - (self.weights * pulled).sum([3], keepdims=True)) * self.op.scale
        of_scores = of_scores if self.capped is None else of_scores * (1 - self.capped * self.capped)
        return dot(of_scores, *((self.key, ([3], [2])) if of == "query" else (self.query, ([2], [2]))), HEADS)

    def _per_head(self, x: Value) -> Value:
        (batch, own, *rest), heads = x.shape, self.op.query.shape[1]
        return (
            x
            if own == heads
            else x.broadcast([batch, own, heads // own, *rest], [0, 1, 3, 4]).reshape([batch, heads, *rest])
        )

    def _hide(self, scores: Value) -> Value:
        op, shape = self.op, scores.shape
        if op.mask is not None:
            scores = (
                scores + op.mask.astype(scores.dtype) if op.mask.dtype in FLOATS else where(op.mask, scores, -math.inf)
            )
        ahead = iota(shape, 3) - iota(shape, 2)
        if op.offset is not None:
            ahead = ahead - op.offset.maximum(-FARTHEST_POSITION).minimum(FARTHEST_POSITION).broadcast(shape, [0])
        if op.window:
            scores = where(ahead.maximum(-ahead) < min(op.window, FARTHEST_POSITION), scores, -math.inf)
        return where(ahead <= 0, scores, -math.inf) if op.causal else scores

    def _drop(self, weights: Value) -> Value:
        if not self.op.dropout:
            return weights
        shape, key = weights.shape, iota(weights.shape, 3)
        row = (iota(shape, 0) * size_value(shape[1], "int32") + iota(shape, 1)) * size_value(shape[2], "int32") + iota(
            shape, 2
        )
        key0, key1 = (self.op.seed.slice([i], [1]).reshape([]) for i in (0, 1))
        words = apply("threefry", key0=key0, key1=key1, counter0=row, counter1=key // 2)
        even, odd = (words.slice([0, 0, 0, 0, i], [*shape, 1]).reshape(shape) for i in (0, 1))
        threshold = full((), dropout_threshold(self.op.dropout), "uint32")
        return where(
            where(key % 2 == 0, even, odd).astype("uint32") >= threshold, weights * dropout_gain(self.op.dropout), 0
        )
