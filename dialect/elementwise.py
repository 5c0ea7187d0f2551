"""Ops that work on each element by itself. Operands have one shape; broadcasting is a separate op."""

from __future__ import annotations

from typing import ClassVar

from ferrule.dialect.definition import Attribute, Operand, one_of
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.tensor_op import FERRULE, TensorOp, require_dtype, require_same_dtype, require_same_shape
from ferrule.dialect.types import FLOATS, INTEGERS, NUMBERS, TensorType, itemsize


class Unary(TensorOp):
    x = Operand()
    dtypes: ClassVar[tuple[str, ...]] = FLOATS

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


@FERRULE.op("subtract")
class Subtract(Binary):
    """`x - y`. Integers wrap."""


@FERRULE.op("multiply")
class Multiply(Binary):
    """`x * y`. Integers wrap."""


@FERRULE.op("divide")
class Divide(Binary):
    """`x / y`."""

    dtypes = FLOATS


@FERRULE.op("floor_divide")
class FloorDivide(Binary):
    """`x // y`: the quotient, rounded down. An integer divided by zero gives zero."""


@FERRULE.op("remainder")
class Remainder(Binary):
    """`x % y`, which has the sign of `y`. An integer divided by zero leaves zero."""


@FERRULE.op("power")
class Power(Binary):
    """`x ** y`. Integers wrap, and their negative powers round towards zero; that of zero is zero."""


@FERRULE.op("maximum")
class Maximum(Binary):
    """The larger of `x` and `y`, or NaN if either is."""


@FERRULE.op("minimum")
class Minimum(Binary):
    """The smaller of `x` and `y`, or NaN if either is."""


@FERRULE.op("negative")
class Negative(Unary):
    """`-x`."""

    dtypes = NUMBERS


@FERRULE.op("abs")
class Abs(Unary):
    """The magnitude of `x`."""

    dtypes = NUMBERS


@FERRULE.op("sqrt")
class Sqrt(Unary):
    """The square root."""


@FERRULE.op("rsqrt")
class Rsqrt(Unary):
    """`1 / sqrt(x)`."""


@FERRULE.op("exp")
class Exp(Unary):
    """The exponential."""


@FERRULE.op("expm1")
class Expm1(Unary):
    """`exp(x) - 1`, accurate near zero."""


@FERRULE.op("log")
class Log(Unary):
    """The natural logarithm."""


@FERRULE.op("log1p")
class Log1p(Unary):
    """`log(1 + x)`, accurate near zero."""


@FERRULE.op("sin")
class Sin(Unary):
    """The sine of an angle in radians, of any size."""


@FERRULE.op("cos")
class Cos(Unary):
    """The cosine of an angle in radians, of any size."""


@FERRULE.op("tanh")
class Tanh(Unary):
    """The hyperbolic tangent."""


@FERRULE.op("erf")
class Erf(Unary):
    """The error function."""


@FERRULE.op("floor")
class Floor(Unary):
    """The largest whole number that is not above `x`."""


@FERRULE.op("ceil")
class Ceil(Unary):
    """The smallest whole number that is not below `x`."""


@FERRULE.op("round")
class Round(Unary):
    """The nearest whole number; halves go to the even one."""


class Bitwise(Binary):
    dtypes = INTEGERS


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


@FERRULE.op("logical_or")
class LogicalOr(Binary):
    """True where either is."""

    dtypes = ("bool",)


@FERRULE.op("logical_not")
class LogicalNot(Unary):
    """True where `x` is false."""

    dtypes = ("bool",)


@FERRULE.op("compare")
class Compare(TensorOp):
    """Compares `x` with `y`. Only "ne" holds for a NaN; false is less than true."""

    x = Operand()
    y = Operand()
    predicate = Attribute(one_of("eq", "ne", "lt", "le", "gt", "ge"))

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


@FERRULE.op("convert")
class Convert(TensorOp):
    """NumPy's `astype`: floats round to nearest, integers wrap, and all but zero is true.

    A float becomes an integer by rounding towards zero; one out of range gives the nearest limit, and NaN gives zero.
    """

    x = Operand()

    @staticmethod
    def rule(x: TensorType, dtype: str) -> TensorType:
        return TensorType(x.shape, dtype)


@FERRULE.op("bitcast")
class Bitcast(TensorOp):
    """The same bits, read as another type of the same size."""

    x = Operand()

    @staticmethod
    def rule(x: TensorType, dtype: str) -> TensorType:
        if "bool" in (x.dtype, dtype) or itemsize(x.dtype) != itemsize(dtype):
            raise Diagnostic(f"needs number types of one size, not {x.dtype} and {dtype}", kind=TypeError)
        return TensorType(x.shape, dtype)
