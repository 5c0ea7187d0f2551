"""Arithmetic and logic, with NumPy's broadcasting."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.context import user_error
from ferrule.dialect import elementwise as ops
from ferrule.dialect.tensor_op import TensorOp
from ferrule.dialect.types import FLOATS, INTEGERS, UNSIGNED, accumulator, integer_range
from ferrule.dimension import as_int
from ferrule.ops.operation import operation
from ferrule.promotion import (
    Operand,
    as_array,
    as_operand,
    broadcast_together,
    common_dtype,
    convert,
    default_dtype,
    integer_holding,
    is_weak,
    widen,
)
from ferrule.tracer import Tracer, current_trace, supported_dtype

# As in NumPy, these are logic when their operands are boolean.
_ON_BOOLEANS: dict[type[TensorOp], type[TensorOp]] = {
    ops.Add: ops.LogicalOr,
    ops.Maximum: ops.LogicalOr,
    ops.Multiply: ops.LogicalAnd,
    ops.Minimum: ops.LogicalAnd,
    ops.BitwiseAnd: ops.LogicalAnd,
    ops.BitwiseOr: ops.LogicalOr,
}
# These would go wrong if a scalar wrapped into a small integer type first.
_NEED_WHOLE_SCALARS = (ops.Compare, ops.Maximum, ops.Minimum, ops.FloorDivide, ops.Remainder, ops.Power)
_SHIFTS = (ops.LeftShift, ops.RightShift)
# Square roots and multiplication give these. More factors would add up to more rounding error.
_CHEAP_EXPONENTS = (-0.5, 0.5, *range(-8, 9))


def _working_dtype(op: type[TensorOp], dtype: str, operands: list[Operand]) -> str:
    """`dtype`, or a wider one if the op needs it for a scalar that may not fit."""
    if dtype not in INTEGERS or not (op in _NEED_WHOLE_SCALARS or (op in _SHIFTS and dtype.endswith("8"))):
        return dtype
    numbers = list(integer_range(dtype))
    for operand in operands:
        if not isinstance(operand, Tracer):
            numbers.append(int(operand))
        elif operand.is_weak and operand.type.dtype in INTEGERS:
            numbers += integer_range(operand.type.dtype)
    return integer_holding(*numbers)


def apply(op: type[TensorOp], *values: Any, **attributes: Any) -> Tracer:
    """Add an elementwise op, on operands brought to one type and shape."""
    operands, accepted = [as_operand(value) for value in values], getattr(op, "dtypes", None)
    dtype = "bool" if accepted == ("bool",) else common_dtype(*operands, floating=accepted == FLOATS)
    op = _ON_BOOLEANS.get(op, op) if dtype == "bool" else op
    working = _working_dtype(op, dtype, operands)
    arrays = broadcast_together(*(convert(operand, working) for operand in operands))
    result = current_trace().apply(op, **dict(zip(op.operands, arrays, strict=True)), **attributes)
    result = result if op is ops.Compare else convert(result, dtype)
    return result.with_weakness(all(map(is_weak, operands)))


def _publish(function: Callable[..., Any], name: str, summary: str | None) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return operation()(function)


def _unary(op: type[TensorOp]) -> Callable[..., Any]:
    return _publish(lambda x: apply(op, x), op.name.partition(".")[2], op.__doc__)


def binary(op: type[TensorOp]) -> Callable[..., Any]:
    """The public function for an op of two operands."""
    return _publish(lambda x, y: apply(op, x, y), op.name.partition(".")[2], op.__doc__)


def _rounding(op: type[TensorOp]) -> Callable[..., Any]:
    def rounded(x: Any) -> Tracer:
        x = as_operand(x)
        return apply(op, x) if default_dtype(x) in FLOATS else as_array(x)

    return _publish(rounded, op.name.partition(".")[2], op.__doc__)


def _comparison(name: str, predicate: str, symbol: str) -> Callable[..., Any]:
    return _publish(lambda x, y: apply(ops.Compare, x, y, predicate=predicate), name, f"`x {symbol} y`.")


add, subtract, multiply, divide = map(binary, (ops.Add, ops.Subtract, ops.Multiply, ops.Divide))
maximum, minimum, logical_and, logical_or = map(binary, (ops.Maximum, ops.Minimum, ops.LogicalAnd, ops.LogicalOr))
negative, logical_not, sqrt, rsqrt = map(_unary, (ops.Negative, ops.LogicalNot, ops.Sqrt, ops.Rsqrt))
floor_divide, remainder = map(binary, (ops.FloorDivide, ops.Remainder))
exp, expm1, log, log1p = map(_unary, (ops.Exp, ops.Expm1, ops.Log, ops.Log1p))
sin, cos, tanh, erf = map(_unary, (ops.Sin, ops.Cos, ops.Tanh, ops.Erf))
floor, ceil = map(_rounding, (ops.Floor, ops.Ceil))
equal, not_equal = _comparison("equal", "eq", "=="), _comparison("not_equal", "ne", "!=")
less, less_equal = _comparison("less", "lt", "<"), _comparison("less_equal", "le", "<=")
greater, greater_equal = _comparison("greater", "gt", ">"), _comparison("greater_equal", "ge", ">=")


@operation()
def abs(x: Any) -> Tracer:
    """The magnitude of `x`."""
    x = as_operand(x)
    return as_array(x) if default_dtype(x) == "bool" else apply(ops.Abs, x)


@operation()
def square(x: Any) -> Tracer:
    """`x * x`."""
    return multiply(x, x)


@operation()
def reciprocal(x: Any) -> Tracer:
    """`1 / x`, as a float."""
    return divide(1, x)


@operation()
def sign(x: Any) -> Tracer:
    """-1, 0 or 1 as `x` is negative, zero or positive; NaN for NaN."""
    x = as_array(x)
    if x.type.dtype == "bool":
        raise user_error(TypeError, f"needs numbers, not {x.type}")
    return where(x > 0, 1, x if x.type.dtype in UNSIGNED else where(x < 0, -1, abs(x)))


@operation("decimals")
def round(x: Any, decimals: int = 0) -> Tracer:
    """`x` to so many decimal places, which may be negative. Halves go to the even neighbour."""
    x, places = as_array(x), as_int(decimals, "decimals")
    dtype, scale = x.type.dtype, 10 ** min(builtins.abs(places), sys.float_info.max_10_exp + 1)
    if dtype not in FLOATS:
        if places >= 0:
            return x
        count, rest = floor_divide(x, scale), remainder(x, scale)
        return (count + where(equal(rest, scale // 2), remainder(count, 2), rest > scale // 2)) * scale
    if places == 0:
        return apply(ops.Round, x)
    if scale > float(np.finfo(accumulator(dtype)).max):
        raise user_error(ValueError, f"cannot scale {dtype} to {places} decimals")
    before, after = (multiply, divide) if places > 0 else (divide, multiply)
    return convert(after(apply(ops.Round, before(widen(x), scale)), scale), dtype)


def power(x: Any, y: Any) -> Any:
    """`x ** y`. Integers wrap, and their negative powers round towards zero; a fixed negative one is an error."""
    return _fixed_power(x, y) if isinstance(y, (int, float)) and y in _CHEAP_EXPONENTS else _general_power(x, y)


@operation(name="power")
def _general_power(x: Any, y: Any) -> Tracer:
    x, y = as_operand(x), as_operand(y)
    _refuse_negative_power(common_dtype(x, y), y)
    return apply(ops.Power, x, y)


def _refuse_negative_power(dtype: str, exponent: Operand) -> None:
    if not isinstance(exponent, Tracer) and exponent < 0 and dtype not in FLOATS:
        raise user_error(ValueError, f"cannot raise {dtype} to the negative power {exponent}")


@operation("exponent", name="power")
def _fixed_power(x: Any, exponent: float) -> Tracer:
    x = as_operand(x)
    dtype = common_dtype(x, exponent)
    _refuse_negative_power(dtype, exponent)
    base = convert(x, accumulator(dtype))
    if exponent % 1:
        result = sqrt(base) if exponent > 0 else rsqrt(base)
    elif exponent == 0:
        result = broadcast_together(convert(1, dtype), base)[0]
    else:
        result = base = reciprocal(base) if exponent < 0 else base
        for bit in bin(int(exponent)).partition("1")[2]:
            result = square(result) * base if bit == "1" else square(result)
    return convert(result, dtype).with_weakness(is_weak(x))


@operation()
def clip(x: Any, min: Any = None, max: Any = None) -> Tracer:
    """`x` held between `min` and `max`, either of which may be None."""
    x = x if min is None else maximum(x, min)
    return minimum(x, max) if max is not None else as_array(x) if min is None else x


@operation()
def where(condition: Any, x: Any, y: Any) -> Tracer:
    """`x` where the condition is true, else `y`."""
    condition, x, y = map(as_operand, (condition, x, y))
    chooser = convert(condition, "bool").with_weakness(is_weak(condition))
    dtype = common_dtype(chooser, x, y)
    arrays = broadcast_together(chooser, convert(x, dtype), convert(y, dtype))
    result = current_trace().apply(ops.Select, **dict(zip(ops.Select.operands, arrays, strict=True)))
    return result.with_weakness(all(map(is_weak, (condition, x, y))))


@operation("dtype")
def astype(x: Any, dtype: Any) -> Tracer:
    """`x` in another element type. Integers wrap; a float beyond an integer type gives its limit, and NaN zero."""
    return convert(as_operand(x), supported_dtype(dtype))
