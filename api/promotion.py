"""Brings operands of any kind to traced arrays, and to a common type and shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from ferrule.context import user_error
from ferrule.creation import host_array
from ferrule.dialect.elementwise import Convert
from ferrule.dialect.expr import ONE
from ferrule.dialect.indexing import Size
from ferrule.dialect.shape import Broadcast
from ferrule.dialect.types import FLOATS, INDICES, INTEGERS, Shape, accumulator, format_shape, integer_range, itemsize
from ferrule.dimension import Dimension
from ferrule.tracer import Tracer, current_trace, escaped, supported_dtype

# A traced array, or a Python number that becomes a constant once its type is known.
Operand = Tracer | bool | int | float
_DEFAULTS = ("bool", "int32", "float32")  # By kind, in the order of promotion.


def _kind(dtype: str) -> int:
    return 0 if dtype == "bool" else 2 if dtype in FLOATS else 1


def as_operand(value: Any) -> Operand:
    trace = current_trace()
    if isinstance(value, Tracer):
        if value.trace is not trace:
            raise escaped(value)
        return value
    if isinstance(value, np.generic):
        dtype = supported_dtype(value.dtype)
        return trace.constant(value.item(), dtype)
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, Dimension):
        size = trace.apply(Size, size=trace.index_value(value.expr), dtype=trace.scalar_dtype("int32"))
        return size.with_weakness(True)
    return trace.capture(host_array(value) if isinstance(value, (list, tuple)) else value)


def is_weak(operand: Operand) -> bool:
    return not isinstance(operand, Tracer) or operand.is_weak


def default_dtype(operand: Operand) -> str:
    """The type of an array made from this operand alone."""
    if isinstance(operand, Tracer):
        return _DEFAULTS[_kind(operand.type.dtype)] if operand.is_weak else operand.type.dtype
    return "bool" if isinstance(operand, bool) else "int32" if isinstance(operand, int) else "float32"


def integer_holding(*numbers: int) -> str:
    """The smallest integer type that holds all these, or else the largest."""
    fitting = (
        name for name in INTEGERS for low, high in [integer_range(name)] if all(low <= n <= high for n in numbers)
    )
    return next(fitting, "int64")


def common_dtype(*operands: Operand, floating: bool = False) -> str:
    """The smallest type that holds those of the highest kind. Scalars count for their kind alone."""
    kind = 2 if floating else max(_kind(default_dtype(operand)) for operand in operands)
    if all(map(is_weak, operands)):
        return current_trace().scalar_dtype(_DEFAULTS[kind])
    dtypes = {dtype for x in operands if not is_weak(x) and _kind(dtype := default_dtype(x)) == kind}
    if len(dtypes) > 1 and dtypes <= set(INTEGERS):
        return integer_holding(*(limit for dtype in dtypes for limit in integer_range(dtype)))
    if len(dtypes) > 1:
        dtypes = set(map(accumulator, dtypes))  # Neither 16-bit float holds the other.
    return max(dtypes, key=itemsize, default=_DEFAULTS[kind])


def convert(operand: Operand, dtype: str) -> Tracer:
    trace = current_trace()
    if not isinstance(operand, Tracer):
        return trace.constant(operand, dtype)
    if operand.type.dtype == dtype:
        return operand.with_weakness(False)
    if operand.is_weak and itemsize(dtype) == 8 and _kind(dtype) == _kind(operand.type.dtype):
        trace.wanted_wide_scalars.add(dtype)
    producer = operand.value.owner if isinstance(operand.value, ir.OpResult) else None
    if operand.is_weak and dtype in FLOATS and producer is not None and producer.name == Size.name:
        return trace.apply(Size, size=producer.operands[0], dtype=dtype)  # A size need not fit int32.
    return trace.apply(Convert, x=operand, dtype=dtype)


def as_array(value: Any, floating: bool = False) -> Tracer:
    """A traced array; with `floating`, integers and booleans become float32."""
    operand = as_operand(value)
    return convert(operand, common_dtype(operand, floating=floating))


def promote(*values: Any, floating: bool = False) -> list[Tracer]:
    operands = [as_operand(value) for value in values]
    dtype = common_dtype(*operands, floating=floating)
    return [convert(operand, dtype) for operand in operands]


def widen(x: Tracer) -> Tracer:
    """The array in the type that sums of it are kept in: float32 for a 16-bit float."""
    return convert(x, accumulator(x.type.dtype))


def widen_indices(x: Tracer) -> Tracer:
    """Integers in a type that indices may have; any other array as it is."""
    if x.type.dtype not in INTEGERS or x.type.dtype in INDICES:
        return x
    return convert(x, integer_holding(*integer_range(x.type.dtype), *integer_range("int32")))


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = {shape[-back] for shape in shapes if len(shape) >= back} - {ONE}
        if len(sizes) > 1:
            named = "" if all(size.is_constant for size in sizes) else "; a named size matches only itself and 1"
            raise user_error(ValueError, f"cannot broadcast {' with '.join(map(format_shape, shapes))}{named}")
        result.append(sizes.pop() if sizes else ONE)
    return tuple(result)


def broadcast(x: Tracer, shape: Shape) -> Tracer:
    if x.type.shape == shape:
        return x
    if x.ndim > len(shape):
        raise user_error(ValueError, f"cannot broadcast {x.type} to {format_shape(shape)}")
    return x.trace.apply(Broadcast, x=x, axes=range(len(shape) - x.ndim, len(shape)), shape=shape)


def broadcast_together(*arrays: Tracer) -> list[Tracer]:
    shape = broadcast_shapes([x.type.shape for x in arrays])
    return [broadcast(x, shape) for x in arrays]
