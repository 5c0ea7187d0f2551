"""New arrays inside a traced function. They take no memory unless they are returned."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.context import user_error
from ferrule.creation import host_array
from ferrule.dialect.expr import Expr
from ferrule.dialect.indexing import Iota
from ferrule.dimension import as_int, as_shape, as_size, show_size
from ferrule.ops.operation import operation
from ferrule.promotion import as_operand, broadcast, convert, default_dtype
from ferrule.tracer import Tracer, current_trace, supported_dtype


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
    values = current_trace().apply(Iota, axis=0, shape=(count,), dtype="int32" if is_float else working)
    values = convert(values, working)
    values = values if step == 1 else values * step
    return convert(values if isinstance(start, int) and start == 0 else values + start, result)
