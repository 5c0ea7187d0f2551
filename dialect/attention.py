"""Attention, which stays whole because splitting it would write out the score matrix."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from ferrule.dialect.attention_dense import DenseAttention
from ferrule.dialect.definition import BOOL, FLOAT, INT, Attribute, Operand
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.tensor_op import FERRULE, TensorOp, require_dtype, require_same_dtype
from ferrule.dialect.types import FLOATS, TensorType, accumulator, format_shape, sizes_agree
from ferrule.dialect.values import Cotangents, Value, apply

MAX_HEAD_WIDTH = 256


@FERRULE.op("attention")
class Attention(TensorOp):
    """`softmax(query @ key^T * scale + mask) @ value`, on `[batch, heads, sequence, width]` operands.

    Each key head serves a run of consecutive query heads. A boolean mask shows where it is true; a floating one is
    added, after `softcap * tanh(score / softcap)`. Query `i` sits at `p = i + offset[batch]`: `causal` shows keys
    `j <= p`, and `window` shows `|p - j| < window`. A query that sees no key gives zeros. `dropout` keeps the weight
    of key `j` in flat query row `r` where word `j % 2` of `threefry(seed, (r, j // 2))` is at least `dropout * 2^32`.
    """

    query = Operand()
    key = Operand()
    value = Operand()
    mask = Operand(arity="optional")
    offset = Operand(arity="optional")
    seed = Operand(arity="optional")
    scale = Attribute(FLOAT)
    causal = Attribute(BOOL, default=False)
    window = Attribute(INT, default=None)
    softcap = Attribute(FLOAT, default=None)
    dropout = Attribute(FLOAT, default=None)

    @staticmethod
    def rule(
        query: TensorType,
        key: TensorType,
        value: TensorType,
        mask: TensorType | None,
        offset: TensorType | None,
        seed: TensorType | None,
        window: int | None,
        softcap: float | None,
        dropout: float | None,
    ) -> TensorType:
        require_dtype(query, FLOATS)
        require_same_dtype(query, key, value)
        if any(operand.rank != 4 for operand in (query, key, value)):
            raise Diagnostic(f"needs a query, key and value of rank 4, not {query}, {key} and {value}")
        batch, heads, queries, width = query.shape
        _, key_heads, keys, key_width = key.shape
        value_width = value.shape[3]
        for what, left, right in (
            ("the batch sizes of query and key", batch, key.shape[0]),
            ("the widths of query and key", width, key_width),
            ("the batch sizes of key and value", key.shape[0], value.shape[0]),
            ("the head counts of key and value", key_heads, value.shape[1]),
            ("the lengths of key and value", keys, value.shape[2]),
        ):
            if not sizes_agree([left], [right]):
                raise Diagnostic(f"needs {what} to be equal, not {format_shape([left, right])}")
        if not all(size.is_constant for size in (heads, key_heads, width, value_width)):
            raise Diagnostic("needs head counts and widths that are known when compiling")
        if key_heads == 0 or heads.constant % key_heads.constant:
            raise Diagnostic(f"needs the query heads ({heads}) to be a multiple of the key heads ({key_heads})")
        for size in (width, value_width):
            if not 1 <= size.constant <= MAX_HEAD_WIDTH:
                raise Diagnostic(f"needs head widths from 1 to {MAX_HEAD_WIDTH}, not {size}")
        if mask is not None:
            require_dtype(mask, ("bool", *FLOATS), "a mask")
            if not sizes_agree(mask.shape, scores := (batch, heads, queries, keys)):
                raise Diagnostic(f"needs a mask of shape {format_shape(scores)}, not {mask}")
        if offset is not None and (offset.dtype != "int32" or not sizes_agree(offset.shape, [batch])):
            raise Diagnostic(f"needs an offset of type int32{format_shape([batch])}, not {offset}")
        for name, option in (("window", window), ("softcap", softcap)):
            if option is not None and not 0 < option < math.inf:
                raise Diagnostic(f"needs a {name} above zero, not {option}")
        if dropout is not None and not 0 <= dropout <= 1:
            raise Diagnostic(f"needs a dropout from 0 to 1, not {dropout}")
        if (dropout is None) != (seed is None) or (seed and (seed.dtype, seed.shape) != ("int32", (2,))):
            raise Diagnostic("needs a seed of type int32[2] with dropout, and none without")
        return TensorType((batch, heads, queries, value_width), query.dtype)

    @staticmethod
    def forward(**fields: Any) -> dict[str, Value]:
        """Computed beside the result, the statistics cost nothing."""
        result = apply("attention", **fields)
        return {"result": result} | {k: apply("attention_statistic", kind=k, **fields) for k in ("peak", "log_total")}

    @staticmethod
    def gradient(
        g: Value, result: Value, peak: Value, log_total: Value, wanted: Collection[str], **fields: Any
    ) -> Cotangents:
        known = {"cotangent": g.astype(result.dtype), "peak": peak, "log_total": log_total}
        known["projection"] = (g.widen() * result.widen()).sum([3])

        def cotangent(of: str) -> Value:
            (batch, heads, *rest), group = fields[of].shape, result.shape[1] // fields[of].shape[1]
            dtype = result.dtype if group == 1 else accumulator(result.dtype)
            each = apply("attention_gradient", of=of, dtype=dtype, **known, **fields)
            return each if group == 1 else each.reshape([batch, heads, group, *rest]).sum([2])

        if result.shape[1] == 0:
            return dict.fromkeys(wanted)
        return {of: cotangent(of) for of in ("query", "key", "value") if of in wanted}

    @staticmethod
    def composition(**fields: Any) -> Value:
        return DenseAttention(fields).result().astype(fields["query"].dtype)
