"""New arrays inside a traced function. They take no memory unless they are returned."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule import creation
from ferrule.context import user_error
from ferrule.creation import host_array
from ferrule.dialect.expr import Expr
from ferrule.dialect.indexing import Iota, Size
from ferrule.dialect.types import Shape, index_dtype
from ferrule.dimension import as_int, as_shape, as_size, show_size
from ferrule.ops.operation import operation
from ferrule.promotion import as_array, as_operand, broadcast, convert, default_dtype
from ferrule.tracer import Tracer, current_trace, supported_dtype


def count_along(axis: int, shape: Shape, dtype: str | None = None) -> Tracer:
    """An array in which each element is its own index along one axis."""
    return current_trace().apply(Iota, axis=axis, shape=tuple(shape), dtype=dtype or index_dtype(shape[axis]))


def size_value(size: Expr, dtype: str) -> Tracer:
    """A size as an array of rank 0."""
    trace = current_trace()
    if size.is_constant:
        return trace.constant(size.constant, dtype)
    return trace.apply(Size, size=trace.index_value(size), dtype=dtype)


@operation("dtype")
def asarray(x: Any, dtype: Any) -> Tracer:
    operand = as_operand(host_array(x, dtype) if isinstance(x, (list, tuple)) else x)
    return convert(operand, default_dtype(operand) if dtype is None else supported_dtype(dtype))


@operation("shape", "dtype")
def full(shape: Any, fill_value: Any, dtype: Any) -> Tracer:
    return broadcast(asarray(fill_value, dtype), as_shape(shape))


@operation("start", "stop", "step", "dtype")
def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Tracer:
    is_float = any(isinstance(bound, (float, np.floating)) for bound in (start, stop, step))
    result = supported_dtype(("float32" if is_float else "int32") if dtype is None else dtype)
    if is_float:
        start, stop, step = float(start), float(stop), float(step)
        if not math.isfinite(span := (stop - start) / step):
            raise user_error(ValueError, f"cannot count from {start} to {stop} in steps of {step}")
        count, working = Expr.of(math.ceil(span)), "float64" if result == "float64" else "float32"
    else:
        first, end, step = as_size(start, "a bound"), as_size(stop, "a bound"), as_int(step, "the step")
        start, count = show_size(first), -((first - end) // step)
        working = "int64" if result == "int64" else "int32"
        for bound in (first, first + (count - 1) * step):
            if bound.is_constant and working == "int32":
                host_array(bound.constant)  # Refuses a value that would wrap.
    count = Expr.of(0) if (-count).is_non_negative() else count
    values = convert(count_along(0, (count,), None if is_float else working), working)
    if not count.is_constant and step > 0 and (first, step) != (0, 1):
        # The last value enters the program, so that the call checks that its type holds it.
        last = size_value(first + (count - 1) * step, working)
        return convert(last - (size_value(count - 1, working) - values) * step, result)
    values = values if step == 1 else values * step
    return convert(values if isinstance(start, int) and start == 0 else values + start, result)


@operation("n", "m", "k", "dtype", name="eye")
def _eye(n: Any, m: Any, k: Any, dtype: Any) -> Tracer:
    shape = as_shape((n, m))
    diagonal = count_along(1, shape) - count_along(0, shape)
    is_one = diagonal == size_value(as_size(k, "the diagonal"), diagonal.type.dtype)
    return convert(is_one, supported_dtype("float32" if dtype is None else dtype))


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None, target: str | None = None) -> Any:
    """An `n` by `m` matrix, square and float32 by default, with ones on its `k`-th diagonal and zeros elsewhere."""
    m = n if m is None else m
    if creation.is_traced(target):
        return _eye(n, m, k, dtype)
    rows, columns, diagonal = (as_int(value, "eye: a size or diagonal") for value in (n, m, k))
    if min(rows, columns) < 0:
        raise user_error(ValueError, f"eye: cannot give the shape [{rows}, {columns}]: a size is negative")
    return creation.asarray(np.eye(rows, columns, diagonal, bool), "float32" if dtype is None else dtype, target)


@operation("dtype", "shape")
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    """An array of one value, with the shape and type of `x` unless others are given."""
    x = as_array(x)
    return full(x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype)


@operation("dtype", "shape")
def zeros_like(x: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    """Zeros, with the shape and type of `x` unless others are given."""
    return full_like(x, 0, dtype, shape=shape)


@operation("dtype", "shape")
def ones_like(x: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    """Ones, with the shape and type of `x` unless others are given."""
    return full_like(x, 1, dtype, shape=shape)
