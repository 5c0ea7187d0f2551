"""Reductions over any axes. 16-bit floats are computed in float32 and rounded once."""

from __future__ import annotations

from typing import Any

from ferrule.context import user_error
from ferrule.custom_gradients import stop_gradient
from ferrule.dialect.expr import ONE, product
from ferrule.dialect.reduction import Reduce
from ferrule.dialect.scanning import log_sum_exp
from ferrule.dialect.types import FLOATS, index_dtype
from ferrule.ops.creation import count_along, size_value
from ferrule.ops.elementwise import logical_or, maximum, sqrt, square, where
from ferrule.ops.operation import as_axes, as_axis, operation
from ferrule.ops.shape import flattened, with_shape
from ferrule.promotion import as_array, as_operand, convert, widen
from ferrule.tracer import Tracer, current_trace, supported_dtype

_ON_BOOLEANS = {"sum": "any", "max": "any", "prod": "all", "min": "all"}
_WIDER_TOTALS = {"bool": "int32", "int8": "int32", "uint8": "uint32"}


def total_dtype(dtype: str) -> str:
    """The type of a sum or product of such values: as in NumPy, narrow integers widen to the default one."""
    return _WIDER_TOTALS.get(dtype, dtype)


def reduce(kind: str, x: Tracer, axis: Any, keepdims: bool) -> Tracer:
    axes = sorted(as_axes(axis, x))
    kind = _ON_BOOLEANS.get(kind, kind) if x.type.dtype == "bool" else kind
    result = x.trace.apply(Reduce, x=x, kind=kind, axes=axes) if axes else x
    kept = [ONE if each in axes else size for each, size in enumerate(x.type.shape)]
    return with_shape(result, kept) if keepdims else result


def _accumulate(kind: str, x: Any, axis: Any, dtype: Any, keepdims: bool) -> Tracer:
    x = as_array(x)
    result = total_dtype(x.type.dtype) if dtype is None else supported_dtype(dtype)
    return reduce(kind, convert(x, result), axis, keepdims)


def _extreme(kind: str, x: Any, axis: Any, keepdims: bool) -> Tracer:
    x = as_array(x)
    if product(x.type.sizes(as_axes(axis, x))) == 0:
        raise user_error(ValueError, f"has no value over an empty axis of {x.type}")
    return reduce(kind, x, axis, keepdims)


def _first_extreme(kind: str, x: Any, axis: Any, keepdims: bool) -> Tracer:
    """The lowest index at which the extreme is found. The two reductions run along one row, and so are one kernel."""
    x = as_array(x)
    rows, along = (flattened(x), 0) if axis is None else (x, as_axis(axis, x))
    is_extreme = rows == _extreme(kind, rows, along, keepdims=True)
    if x.type.dtype in FLOATS:
        is_extreme = logical_or(is_extreme, rows != rows)
    dtype = index_dtype(length := rows.type.shape[along])
    candidates = where(is_extreme, count_along(along, rows.type.shape, dtype), size_value(length, dtype))
    first = reduce("min", candidates, along, keepdims)
    return with_shape(first, [ONE] * x.ndim) if keepdims and axis is None else first


def _count(x: Tracer, axis: Any) -> Tracer:
    """How many elements are reduced, as a float."""
    return size_value(product(x.type.sizes(as_axes(axis, x))), x.type.dtype)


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
    """The sum. That of bool or int8 is int32, and that of uint8 is uint32; integers wrap."""
    return _accumulate("sum", x, axis, dtype, keepdims)


@operation("axis", "dtype", "keepdims")
def prod(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    """The product, in the same type as `sum`."""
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
def var(x: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tracer:
    """The sum of squared deviations from the mean, over the count less `ddof`."""
    x, result = _as_floats(x, dtype)
    return convert(_variance(x, axis, ddof, keepdims), result)


@operation("axis", "dtype", "ddof", "keepdims")
def std(x: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tracer:
    """The square root of `var`."""
    x, result = _as_floats(x, dtype)
    return convert(sqrt(_variance(x, axis, ddof, keepdims)), result)


@operation("axis", "keepdims")
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
    """The index of the first largest element along an axis, or of the flattened array. NaN counts as largest."""
    return _first_extreme("max", x, axis, keepdims)


@operation("axis", "keepdims")
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
    """The index of the first smallest element along an axis, or of the flattened array. NaN counts as smallest."""
    return _first_extreme("min", x, axis, keepdims)


@operation("axis", "keepdims")
def logsumexp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    """`log(sum(exp(x)))`, without overflow. Over an empty axis it is minus infinity."""
    x, result = _as_floats(x, None)
    axes = as_axes(axis, x)
    total = current_trace().compose(log_sum_exp, x, reduce("max", stop_gradient(x), axes, keepdims=True), axes)
    return convert(total if keepdims else with_shape(total, x.type.sizes(x.type.other_axes(axes))), result)
