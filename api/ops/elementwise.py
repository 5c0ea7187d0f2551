"""Arithmetic and logic, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrule.context import user_error
from ferrule.dialect import elementwise as ops
from ferrule.dialect.tensor_op import TensorOp
from ferrule.dialect.types import FLOATS, accumulator
from ferrule.ops.operation import operation
from ferrule.promotion import as_array, as_operand, broadcast_together, common_dtype, convert, default_dtype, is_weak
from ferrule.tracer import Tracer, current_trace, supported_dtype

# As in NumPy, these are logic when their operands are boolean.
_ON_BOOLEANS: dict[type[TensorOp], type[TensorOp]] = {
    ops.Add: ops.LogicalOr,
    ops.Maximum: ops.LogicalOr,
    ops.Multiply: ops.LogicalAnd,
    ops.Minimum: ops.LogicalAnd,
}


def _apply(op: type[TensorOp], *values: Any, **attributes: Any) -> Tracer:
    operands, accepted = [as_operand(value) for value in values], getattr(op, "dtypes", None)
    dtype = "bool" if accepted == ("bool",) else common_dtype(*operands, floating=accepted == FLOATS)
    op = _ON_BOOLEANS.get(op, op) if dtype == "bool" else op
    arrays = broadcast_together(*(convert(operand, dtype) for operand in operands))
    result = current_trace().apply(op, **dict(zip(op.operands, arrays, strict=True)), **attributes)
    return result.with_weakness(all(map(is_weak, operands)))


def _publish(function: Callable[..., Any], name: str, summary: str | None) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return operation()(function)


def _unary(op: type[TensorOp]) -> Callable[..., Any]:
    return _publish(lambda x: _apply(op, x), op.name.partition(".")[2], op.__doc__)


def _binary(op: type[TensorOp]) -> Callable[..., Any]:
    return _publish(lambda x, y: _apply(op, x, y), op.name.partition(".")[2], op.__doc__)


def _comparison(name: str, predicate: str, symbol: str) -> Callable[..., Any]:
    return _publish(lambda x, y: _apply(ops.Compare, x, y, predicate=predicate), name, f"`x {symbol} y`.")


add, subtract, multiply, divide = map(_binary, (ops.Add, ops.Subtract, ops.Multiply, ops.Divide))
maximum, minimum, logical_and, logical_or = map(_binary, (ops.Maximum, ops.Minimum, ops.LogicalAnd, ops.LogicalOr))
negative, logical_not, sqrt, rsqrt = map(_unary, (ops.Negative, ops.LogicalNot, ops.Sqrt, ops.Rsqrt))
exp, log, tanh, erf = map(_unary, (ops.Exp, ops.Log, ops.Tanh, ops.Erf))
equal, not_equal = _comparison("equal", "eq", "=="), _comparison("not_equal", "ne", "!=")
less, less_equal = _comparison("less", "lt", "<"), _comparison("less_equal", "le", "<=")
greater, greater_equal = _comparison("greater", "gt", ">"), _comparison("greater_equal", "ge", ">=")


def _on_booleans(symbol: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that is logic on booleans. On integers NumPy's is bitwise, so those are refused."""

    def checked(*values: Any) -> Tracer:
        operands = [as_operand(value) for value in values]
        if (dtype := common_dtype(*operands)) != "bool":
            raise user_error(TypeError, f"needs bool operands, not {dtype}")
        return function(*operands)

    return _publish(checked, f"operator {symbol}", None)


boolean_and, boolean_or = _on_booleans("&", logical_and), _on_booleans("|", logical_or)
boolean_xor, boolean_not = _on_booleans("^", not_equal), _on_booleans("~", logical_not)


@operation()
def abs(x: Any) -> Tracer:
    """The magnitude of `x`."""
    x = as_operand(x)
    return as_array(x) if default_dtype(x) == "bool" else _apply(ops.Abs, x)


@operation()
def square(x: Any) -> Tracer:
    """`x * x`."""
    return multiply(x, x)


@operation()
def reciprocal(x: Any) -> Tracer:
    """`1 / x`, as a float."""
    return divide(1, x)


@operation("exponent", name="operator **")
def power(x: Any, exponent: Any) -> Tracer:
    """`x ** exponent`, for the exponents that multiplication and square roots give."""
    if not isinstance(exponent, (int, float)) or (exponent % 1 and exponent not in (0.5, -0.5)):
        raise user_error(NotImplementedError, f"takes a fixed whole number, 0.5 or -0.5 as exponent, not {exponent!r}")
    x = as_operand(x)
    dtype = common_dtype(x, exponent)
    if exponent < 0 and dtype not in FLOATS:
        raise user_error(ValueError, f"cannot raise {dtype} to the negative power {exponent}")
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
    """`x` in another element type."""
    return convert(as_operand(x), supported_dtype(dtype))
