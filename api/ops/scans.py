"""Running totals along an axis. 16-bit floats are accumulated in float32, and each result is rounded once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.dialect.expr import Expr, product
from ferrule.dialect.order import Scan
from ferrule.dialect.types import FLOATS, TensorType
from ferrule.ops.assembly import pad_sizes
from ferrule.ops.creation import count_along
from ferrule.ops.elementwise import logical_or, where
from ferrule.ops.operation import operation
from ferrule.ops.order import along, from_ordered_words, to_ordered_words
from ferrule.ops.reduction import logsumexp, reduce, total_dtype
from ferrule.ops.shape import with_shape
from ferrule.promotion import as_array, convert, widen
from ferrule.tracer import Tracer, supported_dtype

_ENOUGH_WORKGROUPS = 128
_ADJACENT_ROWS = 32  # Along any axis but the last, one workgroup scans about so many rows together.


def _span(x: TensorType, axis: int) -> int:
    """The length of the parts to scan side by side, or 0 if whole rows are enough to occupy a device."""
    length, rows, inner = x.shape[axis], product(x.sizes(x.other_axes([axis]))), product(x.shape[axis + 1 :])
    together = min(inner.constant, _ADJACENT_ROWS) if inner.is_constant else _ADJACENT_ROWS
    span = 4096 if together < 8 else 512
    if not rows.is_constant:
        return span if length.is_constant and length.constant > 32 * span else 0
    is_short = length.is_constant and length.constant <= 4 * span
    return span if 0 < rows.constant < _ENOUGH_WORKGROUPS * together and not is_short else 0


def _part_totals(kind: str, x: Tracer, axis: int, span: int) -> Tracer:
    shape, parts = x.type.shape, x.type.shape[axis].ceil_div(span)
    limits = np.iinfo(x.dtype) if x.dtype.kind == "i" else None
    lowest, highest = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    filler = {"sum": 0, "prod": 1, "max": lowest, "logsumexp": lowest, "min": highest}[kind]
    x = pad_sizes(x, [0] * x.ndim, [(parts * span - shape[axis]) * (each == axis) for each in range(x.ndim)], filler)
    x = with_shape(x, (*shape[:axis], parts, Expr.of(span), *shape[axis + 1 :]))
    return logsumexp(x, axis + 1) if kind == "logsumexp" else reduce(kind, x, axis + 1, keepdims=False)


def _scan(
    kind: str, x: Tracer, axis: int, exclusive: bool = False, reverse: bool = False, split: bool = True
) -> Tracer:
    starts = None
    if span := split * _span(x.type, axis):
        starts = _scan(kind, _part_totals(kind, x, axis, span), axis, exclusive=True, reverse=reverse, split=False)
    direction = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    return x.trace.apply(Scan, x=x, starts=starts, kind=kind, axis=axis, span=span, **direction)


def _accumulate(kind: str, x: Any, axis: Any, exclusive: bool, reverse: bool, dtype: Any) -> Tracer:
    x, axis = along(as_array(x), axis)
    result = total_dtype(x.type.dtype) if dtype is None else supported_dtype(dtype)
    x = convert(x, result)
    # Integers wrap, so the low bits of an int32 total are right for any narrower or unsigned type.
    x = widen(x) if result in (*FLOATS, "int64") else convert(x, "int32")
    return convert(_scan(kind, x, axis, exclusive, reverse), result)


@operation("axis", "exclusive", "reverse", "dtype")
def cumsum(x: Any, axis: Any = None, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None) -> Tracer:
    """The running sum along an axis, or over the flattened array, in the type that `sum` gives.

    With `exclusive`, each sum leaves out the element at its own place. With `reverse`, they run from the end.
    """
    return _accumulate("sum", x, axis, exclusive, reverse, dtype)


@operation("axis", "exclusive", "reverse", "dtype")
def cumprod(x: Any, axis: Any = None, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None) -> Tracer:
    """The running product, with the options of `cumsum`."""
    return _accumulate("prod", x, axis, exclusive, reverse, dtype)


@operation("axis", "exclusive", "reverse")
def logcumsumexp(x: Any, axis: Any = None, exclusive: bool = False, reverse: bool = False) -> Tracer:
    """`log(cumsum(exp(x)))` without overflow, with the options of `cumsum`."""
    x, axis = along(as_array(x, floating=True), axis)
    return convert(_scan("logsumexp", widen(x), axis, exclusive, reverse), x.type.dtype)


def _running_extreme(kind: str, x: Any, axis: Any) -> tuple[Tracer, Tracer]:
    x, axis = along(as_array(x), axis)
    words = to_ordered_words(x)
    extremes = _scan(kind, words, axis)
    is_holder = logical_or(words == extremes, words != words) if x.type.dtype in FLOATS else words == extremes
    indices = _scan("max", where(is_holder, count_along(axis, x.type.shape), 0), axis)
    return from_ordered_words(extremes, x.type.dtype), indices


@operation("axis")
def cummax(x: Any, axis: Any = None) -> tuple[Tracer, Tracer]:
    """The largest element so far along an axis, and the last index at which it occurred. NaN beats any number."""
    return _running_extreme("max", x, axis)


@operation("axis")
def cummin(x: Any, axis: Any = None) -> tuple[Tracer, Tracer]:
    """The smallest element so far along an axis, and the last index at which it occurred. NaN beats any number."""
    return _running_extreme("min", x, axis)
