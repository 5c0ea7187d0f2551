"""Ops on the bits of numbers, and tests for special values."""

from __future__ import annotations

import math
from typing import Any

from ferrule.dialect import elementwise as ops
from ferrule.dialect.types import UNSIGNED, integer_range
from ferrule.ops.elementwise import abs, apply, binary, equal, less, logical_not, not_equal
from ferrule.ops.operation import operation
from ferrule.promotion import as_array, as_operand, common_dtype, convert, is_weak
from ferrule.tracer import Tracer, current_trace, supported_dtype

bitwise_and, bitwise_or = map(binary, (ops.BitwiseAnd, ops.BitwiseOr))
left_shift, right_shift = map(binary, (ops.LeftShift, ops.RightShift))


@operation()
def logical_xor(x: Any, y: Any) -> Tracer:
    """True where exactly one is."""
    x, y = as_operand(x), as_operand(y)
    return not_equal(convert(x, "bool"), convert(y, "bool")).with_weakness(is_weak(x) and is_weak(y))


@operation()
def bitwise_xor(x: Any, y: Any) -> Tracer:
    """`x ^ y`."""
    x, y = as_operand(x), as_operand(y)
    return logical_xor(x, y) if common_dtype(x, y) == "bool" else apply(ops.BitwiseXor, x, y)


@operation()
def bitwise_not(x: Any) -> Tracer:
    """`~x`."""
    x = as_operand(x)
    if (dtype := common_dtype(x)) == "bool":
        return logical_not(x)
    return bitwise_xor(x, integer_range(dtype)[1] if dtype in UNSIGNED else -1)


@operation()
def isnan(x: Any) -> Tracer:
    """True where `x` is NaN."""
    x = as_array(x)
    return not_equal(x, x)


@operation()
def isinf(x: Any) -> Tracer:
    """True where `x` is infinite, of either sign."""
    return equal(abs(x), math.inf)


@operation()
def isfinite(x: Any) -> Tracer:
    """True where `x` is neither infinite nor NaN."""
    return less(abs(x), math.inf)


@operation("dtype")
def bitcast(x: Any, dtype: Any) -> Tracer:
    """The bits of `x`, read as another type of the same size."""
    return current_trace().apply(ops.Bitcast, x=as_array(x), dtype=supported_dtype(dtype))
