"""Running totals along an axis. 16-bit floats are accumulated in float32, and each result is rounded once."""

from __future__ import annotations

from typing import Any

from ferrule.dialect.scanning import Running
from ferrule.dialect.types import FLOATS
from ferrule.ops.operation import operation
from ferrule.ops.order import along, from_ordered_words, to_ordered_words
from ferrule.ops.reduction import total_dtype
from ferrule.promotion import as_array, convert, widen
from ferrule.tracer import Tracer, current_trace, supported_dtype


def _scan(kind: str, x: Tracer, axis: int, exclusive: bool = False, reverse: bool = False) -> Tracer:
    return current_trace().compose(Running(axis, bool(exclusive), bool(reverse)).scan, kind, x)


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
    return from_ordered_words(extremes, x.type.dtype), current_trace().compose(Running(axis).holders, words, extremes)


@operation("axis")
def cummax(x: Any, axis: Any = None) -> tuple[Tracer, Tracer]:
    """The largest element so far along an axis, and the last index at which it occurred. NaN beats any number."""
    return _running_extreme("max", x, axis)


@operation("axis")
def cummin(x: Any, axis: Any = None) -> tuple[Tracer, Tracer]:
    """The smallest element so far along an axis, and the last index at which it occurred. NaN beats any number."""
    return _running_extreme("min", x, axis)
