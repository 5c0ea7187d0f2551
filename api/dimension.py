"""Sizes as the user sees them: an int where it is known, and a `Dimension` where it depends on a name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from ferrule.context import user_error
from ferrule.dialect.expr import Expr
from ferrule.methods import forward


def _arithmetic(combine: Callable[[Expr, Expr], Expr], op: str, reflected: bool = False) -> Any:
    """An operator that gives a size from sizes. With anything else, the size acts as a scalar in the op."""

    def method(self: Dimension, other: Any) -> Any:
        pair = (other, self) if reflected else (self, other)
        if not isinstance(other, (Dimension, Integral)):
            return forward(f"elementwise.{op}")(*pair)
        left, right = map(as_size, pair)
        if combine in (operator.floordiv, operator.mod) and right == 0:
            raise user_error(ZeroDivisionError, f"the size {left} is divided by zero")
        return show_size(combine(left, right))

    return method


def _comparison(holds: Callable[[int, int], bool]) -> Any:
    def method(self: Dimension, other: Any) -> Any:
        if not isinstance(other, (Dimension, Real)):
            return NotImplemented
        if isinstance(other, Dimension) and (difference := self.expr - other.expr).is_constant:
            return holds(difference.constant, 0)
        raise user_error(TypeError, f"cannot branch on how the size '{self}' compares with {other}: {_REASON}")

    return method


_REASON = "it is known only when the compiled function is called"


class Dimension:
    """A size that is known only at the call."""

    __slots__ = ("expr",)
    __array_ufunc__ = None  # Makes NumPy's operators give way to ours.

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    __add__, __radd__ = (_arithmetic(operator.add, "add", reflected) for reflected in (False, True))
    __sub__, __rsub__ = (_arithmetic(operator.sub, "subtract", reflected) for reflected in (False, True))
    __mul__, __rmul__ = (_arithmetic(operator.mul, "multiply", reflected) for reflected in (False, True))
    __floordiv__, __rfloordiv__ = (_arithmetic(operator.floordiv, "floor_divide", back) for back in (False, True))
    __mod__, __rmod__ = (_arithmetic(operator.mod, "remainder", reflected) for reflected in (False, True))
    __truediv__, __rtruediv__ = forward("elementwise.divide"), forward("elementwise.divide", reflected=True)
    __pow__, __rpow__ = forward("elementwise.power"), forward("elementwise.power", reflected=True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Dimension:
        return Dimension(-self.expr)

    def __hash__(self) -> int:
        return hash(self.expr)

    def __repr__(self) -> str:
        return str(self.expr)

    def __bool__(self) -> NoReturn:
        raise user_error(TypeError, f"cannot branch on the size '{self}': {_REASON}")

    def __index__(self) -> NoReturn:
        advice = "Ferrule's own ops take it, and fr.asarray(w) lets it slice a NumPy array"
        raise user_error(TypeError, f"the size '{self}' is not a Python number: {_REASON}. {advice}")


def show_size(size: Expr) -> int | Dimension:
    return size.constant if size.is_constant else Dimension(size)


def as_int(value: Any, what: str) -> int:
    is_other_array = isinstance(value, np.ndarray) and value.dtype.kind not in "iu"
    if not hasattr(type(value), "__index__") or getattr(value, "ndim", 0) > 0 or is_other_array:
        raise user_error(TypeError, f"{what} must be an integer, not {value!r}")
    return operator.index(value)


def as_float(value: Any, what: str) -> float:
    if not (hasattr(type(value), "__index__") or hasattr(type(value), "__float__")) or getattr(value, "ndim", 0) > 0:
        raise user_error(TypeError, f"{what} must be a number, not {value!r}")
    return float(value)


def as_flag(value: Any, what: str) -> bool:
    """Truth alone will not do: a type or a string in a flag's place is an argument meant for another parameter."""
    if not (isinstance(value, np.bool_) or hasattr(type(value), "__index__")) or getattr(value, "ndim", 0) > 0:
        raise user_error(TypeError, f"{what} must be True or False, not {value!r}")
    return bool(value)


def as_string(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise user_error(TypeError, f"{what} must be a string, not {value!r}")
    return value


def as_size(value: Any, what: str = "a size") -> Expr:
    return value.expr if isinstance(value, Dimension) else Expr.of(as_int(value, what))


def as_sequence(value: Any) -> tuple[Any, ...]:
    """Where NumPy takes one integer or several."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    return tuple(value) if is_many else (value,)


def as_shape(value: Any) -> tuple[Expr, ...]:
    return tuple(as_size(size) for size in as_sequence(value))
