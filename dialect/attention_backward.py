"""The ops of attention's backward pass, which recompute the scores tile by tile as the forward one does."""

from __future__ import annotations

from typing import Any

from ferrule.dialect.attention import Attention
from ferrule.dialect.attention_dense import DenseAttention
from ferrule.dialect.definition import Attribute, Operand, one_of
from ferrule.dialect.tensor_op import FERRULE, require_dtype, require_same_dtype, require_same_shape
from ferrule.dialect.types import TensorType, accumulator
from ferrule.dialect.values import Cotangents, Value, apply


def _statistic(result: TensorType) -> TensorType:
    return TensorType(result.shape[:3], accumulator(result.dtype))


@FERRULE.op("attention_statistic")
class AttentionStatistic(Attention):
    """For each query of an `attention` with the same operands, its largest score or `log(sum(exp(score - peak)))`.

    Both are zero for a query that sees no key. They are kept apart because a huge mask would swallow the second.
    """

    kind = Attribute(one_of("peak", "log_total"))

    @staticmethod
    def rule(
        query: Any, key: Any, value: Any, mask: Any, offset: Any, seed: Any, window: Any, softcap: Any, dropout: Any
    ) -> TensorType:
        return _statistic(Attention.rule(query, key, value, mask, offset, seed, window, softcap, dropout))

    gradient = forward = None  # type: ignore[assignment]

    @staticmethod
    def composition(kind: str, **fields: Any) -> Value:  # type: ignore[override]
        dense = DenseAttention(fields)
        return (dense.peak if kind == "peak" else apply("log", x=dense.total)).reshape(dense.peak.shape[:3])


@FERRULE.op("attention_gradient")
class AttentionGradient(Attention):
    """The gradient `of` the query, key or value of an `attention` whose result has this `cotangent`.

    A key or value gets one for each query head. `peak` and `log_total` are the attention's statistics, and
    `projection` is each query's `sum(cotangent * result)`.
    """

    cotangent = Operand()
    peak = Operand()
    log_total = Operand()
    projection = Operand()
    of = Attribute(one_of("query", "key", "value"))
    forward = None  # type: ignore[assignment]

    @staticmethod
    def rule(  # type: ignore[override]
        query: Any,
        key: Any,
        value: Any,
        mask: Any,
        offset: Any,
        seed: Any,
        window: Any,
        softcap: Any,
        dropout: Any,
        cotangent: TensorType,
        peak: TensorType,
        log_total: TensorType,
        projection: TensorType,
        of: str,
        dtype: str,
    ) -> TensorType:
        result = Attention.rule(query, key, value, mask, offset, seed, window, softcap, dropout)
        for like, *operands in ((result, cotangent), (_statistic(result), peak, log_total, projection)):
            require_same_dtype(like, *operands)
            require_same_shape(like, *operands)
        like = {"query": query, "key": key, "value": value}[of]
        gradient = TensorType((*result.shape[:2], *like.shape[2:]), dtype)
        require_dtype(gradient, list(dict.fromkeys((result.dtype, peak.dtype))), "a result")
        return gradient

    @staticmethod
    def gradient() -> Cotangents:  # type: ignore[override]
        """These three follow from the other operands, whose gradients account for them."""
        return dict.fromkeys(("peak", "log_total", "projection"))

    @staticmethod
    def composition(of: str, cotangent: Value, dtype: str, **fields: Any) -> Value:  # type: ignore[override]
        return DenseAttention(fields).gradient(of, cotangent.widen()).astype(dtype)
