"""Replacing part of an array. That takes time for the part alone if the array is donated or is not needed again."""

from __future__ import annotations

from typing import Any

from ferrule.context import user_error
from ferrule.dialect.expr import ONE
from ferrule.dialect.indexing import Iota
from ferrule.dialect.updates import Scatter
from ferrule.dimension import show_size
from ferrule.ops.elementwise import minimum, where
from ferrule.ops.operation import as_axis, operation
from ferrule.ops.shape import with_shape
from ferrule.promotion import as_array, as_operand, broadcast, convert
from ferrule.tracer import Tracer


def _as_indices(value: Any, role: str) -> Tracer:
    indices = as_array(value)
    if indices.dtype.kind not in "iu":
        raise user_error(TypeError, f"needs {role} of an integer type, not {indices.type}")
    if indices.type.dtype == "uint32":  # Past 2^31 - 1, it must not turn negative.
        indices = minimum(indices, 2**31 - 1)
    return indices if indices.type.dtype == "int64" else convert(indices, "int32")


def _scatter(x: Tracer, indices: Tracer, updates: Tracer, axis: int) -> Tracer:
    indices = broadcast(indices, updates.type.shape[: axis + 1])
    return x.trace.apply(Scatter, x=x, indices=indices, updates=updates, axis=axis)


@operation("axis")
def overwrite(x: Any, indices: Any, updates: Any, axis: int = 0) -> Tracer:
    """`x` with `updates`, converted and broadcast, at the distinct 1-D `indices` along an axis.

    An index of -1 is skipped. Any other outside the axis raises IndexError when a result of the call is read.
    """
    x, indices = as_array(x), _as_indices(indices, "indices")
    axis, shape = as_axis(axis, x), x.type.shape
    if indices.ndim != 1:
        raise user_error(ValueError, f"needs indices of rank 1, not {indices.type}")
    updates = convert(as_operand(updates), x.type.dtype)
    return _scatter(x, indices, broadcast(updates, (*shape[:axis], *indices.type.shape, *shape[axis + 1 :])), axis)


@operation("axis")
def dynamic_update_slice(x: Any, update: Any, start: Any, axis: int = 0) -> Tracer:
    """`x` with `update`, in x's type, in place of the entries from `start` on along an axis.

    `start` is a run-time integer, or one for each row of axis 0; a negative one counts from the end. A write past the
    end touches no other memory, and raises IndexError when a result of the call is read. If `x` is donated, only the
    update is written.
    """
    x, start = as_array(x), _as_indices(start, "a start")
    axis, update = as_axis(axis, x), convert(as_operand(update), x.type.dtype)
    others = x.type.other_axes([axis])
    if update.ndim != x.ndim or update.type.sizes(others) != x.type.sizes(others):
        raise user_error(
            ValueError, f"needs an update that differs from {x.type} only in axis {axis}, not {update.type}"
        )
    length, count = x.type.shape[axis], update.type.shape[axis]
    if length.is_below(count):
        raise user_error(ValueError, f"the update {update.type} is longer than {x.type} in axis {axis}")
    if start.ndim and (axis == 0 or start.type.shape != x.type.shape[:1]):
        rows = f" or one for each of the {x.type.shape[0]} rows" if axis else ""
        raise user_error(ValueError, f"needs one start{rows} in axis {axis} of {x.type}, not {start.type}")
    if start.ndim:
        start = with_shape(start, (*start.type.shape, *[ONE] * axis))
    end = show_size(length)
    start = where(start < 0, start + end, start)
    # Starting from the end makes every index fault, where a negative one might be skipped or a huge one wrap.
    start = where((start < 0) | (start > end), end, start)
    return _scatter(x, start + x.trace.apply(Iota, axis=0, shape=(count,), dtype=start.type.dtype), update, axis)
