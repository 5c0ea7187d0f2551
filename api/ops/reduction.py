"""Reductions over any axes. 16-bit floats are computed in float32 and rounded once."""

from __future__ import annotations

import functools
from typing import Any

from ferrule.context import user_error
from ferrule.dialect.expr import ONE, product
from ferrule.dialect.reduction import Reduce
from ferrule.dimension import show_size
from ferrule.ops.elementwise import maximum, multiply, sqrt, square
from ferrule.ops.operation import as_axes, operation
from ferrule.ops.shape import with_shape
from ferrule.promotion import as_array, as_operand, convert, widen
from ferrule.tracer import Tracer, supported_dtype

_ON_BOOLEANS = {"sum": "any", "max": "any", "prod": "all", "min": "all"}


def reduce(kind: str, x: Tracer, axis: Any, keepdims: bool) -> Tracer:
    axes = sorted(as_axes(axis, x))
    kind = _ON_BOOLEANS.get(kind, kind) if x.type.dtype == "bool" else kind
    result = x.trace.apply(Reduce, x=x, kind=kind, axes=axes) if axes else x
    kept = [ONE if each in axes else size for each, size in enumerate(x.type.shape)]
    return with_shape(result, kept) if keepdims else result


def _accumulate(kind: str, x: Any, axis: Any, dtype: Any, keepdims: bool) -> Tracer:
    x = as_array(x)
    default = "int32" if x.type.dtype == "bool" else x.type.dtype
    return reduce(kind, convert(x, default if dtype is None else supported_dtype(dtype)), axis, keepdims)


def _extreme(kind: str, x: Any, axis: Any, keepdims: bool) -> Tracer:
    x = as_array(x)
    if product(x.type.sizes(as_axes(axis, x))) == 0:
        raise user_error(ValueError, f"has no value over an empty axis of {x.type}")
    return reduce(kind, x, axis, keepdims)


def _count(x: Tracer, axis: Any) -> Any:
    """How many elements are reduced. Named sizes are multiplied as floats, since their product may not fit int32."""
    sizes = x.type.sizes(as_axes(axis, x))
    named = [convert(as_operand(show_size(size)), x.type.dtype) for size in sizes if not size.is_constant]
    fixed = product(size for size in sizes if size.is_constant).constant
    return functools.reduce(multiply, named + [fixed] * (fixed != 1 or not named))


def _as_floats(x: Any, dtype: Any) -> tuple[Tracer, str]:
    """The array as it is computed with, and the type of the result."""
    x = as_array(x)
    result = as_array(x, floating=True).type.dtype if dtype is None else supported_dtype(dtype)
    return widen(as_array(convert(x, result), floating=True)), result


def _variance(x: Tracer, axis: Any, ddof: Any, keepdims: bool) -> Tracer:
    # Two passes, since the mean of the squares less the square of the mean cancels badly under a large mean.
    squares = reduce("sum", square(x - mean(x, axis, keepdims=True)), axis, keepdims)
    count = _count(x, axis)
    return squares / (count if isinstance(ddof, int) and ddof == 0 else maximum(count - ddof, 0))


@operation("axis", "dtype", "keepdims")
def sum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    """The sum. Booleans are counted in int32."""
    return _accumulate("sum", x, axis, dtype, keepdims)


@operation("axis", "dtype", "keepdims")
def prod(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    """The product."""
    return _accumulate("prod", x, axis, dtype, keepdims)


@operation("axis", "keepdims")
def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    """The largest element, or NaN if there is one."""
    return _extreme("max", x, axis, keepdims)


@operation("axis", "keepdims")
def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    """The smallest element, or NaN if there is one."""
    return _extreme("min", x, axis, keepdims)


@operation("axis", "keepdims")
def any(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    """Whether some element is true."""
    return reduce("any", convert(as_operand(x), "bool"), axis, keepdims)


@operation("axis", "keepdims")
def all(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    """Whether every element is true."""
    return reduce("all", convert(as_operand(x), "bool"), axis, keepdims)


@operation("axis", "dtype", "keepdims")
def mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    """The mean; of integers, as float32."""
    x, result = _as_floats(x, dtype)
    return convert(reduce("sum", x, axis, keepdims) / _count(x, axis), result)


@operation("axis", "dtype", "ddof", "keepdims")
def var(x: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tracer:
    """The sum of squared deviations from the mean, over the count less `ddof`."""
    x, result = _as_floats(x, dtype)
    return convert(_variance(x, axis, ddof, keepdims), result)


@operation("axis", "dtype", "ddof", "keepdims")
def std(x: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tracer:
    """The square root of `var`."""
    x, result = _as_floats(x, dtype)
    return convert(sqrt(_variance(x, axis, ddof, keepdims)), result)
