"""Ops that work on each element by itself. Operands have one shape; broadcasting is a separate op."""

from __future__ import annotations

import math
from typing import ClassVar

from ferrule.dialect.definition import Attribute, Operand, one_of
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.tensor_op import (
    DISCRETE,
    FERRULE,
    STEPWISE,
    NoGradient,
    TensorOp,
    require_dtype,
    require_same_dtype,
    require_same_shape,
)
from ferrule.dialect.types import FLOATS, INTEGERS, NUMBERS, TensorType, itemsize
from ferrule.dialect.values import Cotangents, Value, apply, where


class Unary(TensorOp):
    x = Operand()
    dtypes: ClassVar[tuple[str, ...]] = FLOATS
    gradient_is_wide = True

    @classmethod
    def rule(cls, x: TensorType) -> TensorType:
        require_dtype(x, cls.dtypes)
        return x


class Binary(TensorOp):
    x = Operand()
    y = Operand()
    dtypes: ClassVar[tuple[str, ...]] = NUMBERS

    @classmethod
    def rule(cls, x: TensorType, y: TensorType) -> TensorType:
        require_dtype(x, cls.dtypes)
        require_same_dtype(x, y)
        require_same_shape(x, y)
        return x


@FERRULE.op("add")
class Add(Binary):
    """`x + y`. Integers wrap."""

    @staticmethod
    def gradient(g: Value) -> Cotangents:
        return {"x": g, "y": g}


@FERRULE.op("subtract")
class Subtract(Binary):
    """`x - y`. Integers wrap."""

    @staticmethod
    def gradient(g: Value) -> Cotangents:
        return {"x": g, "y": -g}


@FERRULE.op("multiply")
class Multiply(Binary):
    """`x * y`. Integers wrap."""

    @staticmethod
    def gradient(g: Value, x: Value, y: Value) -> Cotangents:
        return {"x": g * y, "y": g * x}


@FERRULE.op("divide")
class Divide(Binary):
    """`x / y`."""

    dtypes = FLOATS
    gradient_is_wide = True

    @staticmethod
    def gradient(g: Value, y: Value, result: Value) -> Cotangents:
        share = g / y
        return {"x": share, "y": -(share * result)}


@FERRULE.op("floor_divide")
class FloorDivide(Binary):
    """`x // y`: the quotient, rounded down. An integer divided by zero gives zero."""

    gradient = STEPWISE


@FERRULE.op("remainder")
class Remainder(Binary):
    """`x % y`, which has the sign of `y`. An integer divided by zero leaves zero."""

    @staticmethod
    def gradient(g: Value, x: Value, y: Value) -> Cotangents:
        return {"x": g, "y": -(g * (x // y))}


@FERRULE.op("power")
class Power(Binary):
    """`x ** y`. Integers wrap, and their negative powers round towards zero; that of zero is zero."""

    gradient_is_wide = True

    @staticmethod
    def gradient(g: Value, x: Value, y: Value, result: Value) -> Cotangents:
        # At x = 0 the operands are replaced, not the products, so that no infinity is left to differentiate again.
        if y.number is None:
            slope = y * x ** where((x == 0) & (y == 0), 1, y - 1)
        else:
            slope = y * x ** (y.number - 1) if y.number else y
        return {"x": g * slope, "y": g * result * apply(Log, x=where((x == 0) & (y >= 0), 1, x))}


@FERRULE.op("maximum")
class Maximum(Binary):
    """The larger of `x` and `y`, or NaN if either is."""

    @staticmethod
    def gradient(g: Value, x: Value, y: Value) -> Cotangents:
        share = where(x == y, g * 0.5, g)
        return {"x": where(x < y, 0, share), "y": where(y < x, 0, share)}


@FERRULE.op("minimum")
class Minimum(Binary):
    """The smaller of `x` and `y`, or NaN if either is."""

    @staticmethod
    def gradient(g: Value, x: Value, y: Value) -> Cotangents:
        return Maximum.gradient(g, y, x)


@FERRULE.op("negative")
class Negative(Unary):
    """`-x`."""

    dtypes = NUMBERS

    @staticmethod
    def gradient(g: Value) -> Value:
        return -g


@FERRULE.op("abs")
class Abs(Unary):
    """The magnitude of `x`."""

    dtypes = NUMBERS

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return where(x > 0, g, where(x < 0, -g, 0))


@FERRULE.op("sqrt")
class Sqrt(Unary):
    """The square root."""

    @staticmethod
    def gradient(g: Value, result: Value) -> Value:
        return g / (result * 2)


@FERRULE.op("rsqrt")
class Rsqrt(Unary):
    """`1 / sqrt(x)`."""

    @staticmethod
    def gradient(g: Value, result: Value) -> Value:
        return g * -0.5 * result * result * result


@FERRULE.op("exp")
class Exp(Unary):
    """The exponential."""

    @staticmethod
    def gradient(g: Value, result: Value) -> Value:
        return g * result


@FERRULE.op("expm1")
class Expm1(Unary):
    """`exp(x) - 1`, accurate near zero."""

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return g * apply(Exp, x=x)


@FERRULE.op("log")
class Log(Unary):
    """The natural logarithm."""

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return g / x


@FERRULE.op("log1p")
class Log1p(Unary):
    """`log(1 + x)`, accurate near zero."""

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return g / (x + 1)


@FERRULE.op("sin")
class Sin(Unary):
    """The sine of an angle in radians, of any size."""

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return g * apply(Cos, x=x)


@FERRULE.op("cos")
class Cos(Unary):
    """The cosine of an angle in radians, of any size."""

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return -g * apply(Sin, x=x)


@FERRULE.op("tanh")
class Tanh(Unary):
    """The hyperbolic tangent."""

    @staticmethod
    def gradient(g: Value, result: Value) -> Value:
        return g * ((1 - result) * (1 + result))


@FERRULE.op("erf")
class Erf(Unary):
    """The error function."""

    @staticmethod
    def gradient(g: Value, x: Value) -> Value:
        return g * (2 / math.sqrt(math.pi)) * apply(Exp, x=-(x * x))


@FERRULE.op("floor")
class Floor(Unary):
    """The largest whole number that is not above `x`."""

    gradient = STEPWISE


@FERRULE.op("ceil")
class Ceil(Unary):
    """The smallest whole number that is not below `x`."""

    gradient = STEPWISE


@FERRULE.op("round")
class Round(Unary):
    """The nearest whole number; halves go to the even one."""

    gradient = STEPWISE


class Bitwise(Binary):
    dtypes = INTEGERS
    gradient = DISCRETE


@FERRULE.op("bitwise_and")
class BitwiseAnd(Bitwise):
    """`x & y`."""


@FERRULE.op("bitwise_or")
class BitwiseOr(Bitwise):
    """`x | y`."""


@FERRULE.op("bitwise_xor")
class BitwiseXor(Bitwise):
    """`x ^ y`."""


@FERRULE.op("left_shift")
class LeftShift(Bitwise):
    """`x << y`. A count that is negative, or the type's width or more, shifts every bit out."""


@FERRULE.op("right_shift")
class RightShift(Bitwise):
    """`x >> y`, which keeps the sign. A count that is negative, or the type's width or more, shifts every bit out."""


@FERRULE.op("logical_and")
class LogicalAnd(Binary):
    """True where both are."""

    dtypes = ("bool",)
    gradient = DISCRETE


@FERRULE.op("logical_or")
class LogicalOr(Binary):
    """True where either is."""

    dtypes = ("bool",)
    gradient = DISCRETE


@FERRULE.op("logical_not")
class LogicalNot(Unary):
    """True where `x` is false."""

    dtypes = ("bool",)
    gradient = DISCRETE


@FERRULE.op("compare")
class Compare(TensorOp):
    """Compares `x` with `y`. Only "ne" holds for a NaN; false is less than true."""

    x = Operand()
    y = Operand()
    predicate = Attribute(one_of("eq", "ne", "lt", "le", "gt", "ge"))
    gradient = DISCRETE

    @staticmethod
    def rule(x: TensorType, y: TensorType) -> TensorType:
        require_same_dtype(x, y)
        require_same_shape(x, y)
        return TensorType(x.shape, "bool")


@FERRULE.op("select")
class Select(TensorOp):
    """`x` where `condition` is true, else `y`."""

    condition = Operand()
    x = Operand()
    y = Operand()

    @staticmethod
    def rule(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        require_dtype(condition, ("bool",), "a condition")
        require_same_dtype(x, y)
        require_same_shape(condition, x, y)
        return x

    @staticmethod
    def gradient(g: Value, condition: Value) -> Cotangents:
        return {"x": where(condition, g, 0), "y": where(condition, 0, g)}


@FERRULE.op("convert")
class Convert(TensorOp):
    """NumPy's `astype`: floats round to nearest, integers wrap, and all but zero is true.

    A float becomes an integer by rounding towards zero; one out of range gives the nearest limit, and NaN gives zero.
    """

    x = Operand()

    @staticmethod
    def rule(x: TensorType, dtype: str) -> TensorType:
        return TensorType(x.shape, dtype)

    @staticmethod
    def gradient(g: Value) -> Value:
        return g  # It is converted when it has been added to the others.


@FERRULE.op("bitcast")
class Bitcast(TensorOp):
    """The same bits, read as another type of the same size."""

    x = Operand()
    gradient = NoGradient("it reads bits, not numbers")

    @staticmethod
    def rule(x: TensorType, dtype: str) -> TensorType:
        if "bool" in (x.dtype, dtype) or itemsize(x.dtype) != itemsize(dtype):
            raise Diagnostic(f"needs number types of one size, not {x.dtype} and {dtype}", kind=TypeError)
        return TensorType(x.shape, dtype)
