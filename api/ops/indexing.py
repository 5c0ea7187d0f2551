"""Lookups, run-time slices and NumPy's indexing.

A negative index counts from the end. One out of range raises IndexError when a result of the call is read.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ferrule.context import user_error
from ferrule.dialect.expr import ONE, Expr
from ferrule.dialect.indexing import Gather, GatherAlong
from ferrule.dialect.types import INTEGERS, format_shape
from ferrule.dimension import Dimension, as_size
from ferrule.ops.creation import count_along, index_dtype, size_value
from ferrule.ops.elementwise import logical_and, where
from ferrule.ops.operation import as_axis, operation
from ferrule.ops.shape import counts_from_end, cut, flattened, permute, resized, with_shape
from ferrule.promotion import as_array, broadcast, broadcast_shapes, convert
from ferrule.tracer import Tracer

ARRAY = "array"  # Stands for an array in a key.


@operation("axis")
def take(x: Any, indices: Any, axis: int | None = None) -> Tracer:
    """The entries at `indices` along an axis, or of the flattened array.

    A negative index counts from the end. One out of range raises IndexError when a result of the call is read.
    """
    x = as_array(x)
    x, axis = (flattened(x), 0) if axis is None else (x, as_axis(axis, x))
    return x.trace.apply(Gather, x=x, indices=as_array(indices), axis=axis)


@operation("axis")
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tracer:
    """From each line of `x` along an axis, the entries that the same line of `indices` names. Other axes broadcast."""
    x, indices = as_array(x), as_array(indices)
    x, axis = (flattened(x), 0) if axis is None else (x, as_axis(axis, x))
    if indices.ndim != x.ndim:
        raise user_error(ValueError, f"needs indices with as many axes as {x.type}, not {indices.type}")
    lines = broadcast_shapes([resized(x, axis, ONE), resized(indices, axis, ONE)])
    x, indices = (broadcast(y, (*lines[:axis], y.type.shape[axis], *lines[axis + 1 :])) for y in (x, indices))
    return x.trace.apply(GatherAlong, x=x, indices=indices, axis=axis)


@operation("size", "axis")
def dynamic_slice(x: Any, start: Any, size: Any, axis: int) -> Tracer:
    """`size` entries along an axis, from a run-time `start`: a scalar, or one for each entry of axis 0.

    A negative start counts from the end. The slice is never clamped: one that leaves the axis raises IndexError.
    """
    x, first, count = as_array(x), as_array(start), as_size(size)
    axis = as_axis(axis, x)
    length = x.type.shape[axis]
    if first.type.dtype not in INTEGERS:
        raise user_error(TypeError, f"`start` must hold integers, not {first.type}")
    if first.ndim and (axis == 0 or first.type.shape != x.type.shape[:1]):
        rows = "" if axis == 0 else f" or of shape {format_shape(x.type.shape[:1])}"
        raise user_error(ValueError, f"on axis {axis} of {x.type}, `start` must be a scalar{rows}, not {first.type}")
    if count.is_below(0) or length.is_below(count):
        raise user_error(ValueError, f"cannot take {count} entries of axis {axis} of {x.type}")

    dtype = "int64" if first.type.dtype == "int64" else index_dtype(length)
    is_signed, first, end = first.dtype.kind == "i", convert(first, dtype), size_value(length, dtype)
    first = where(first < 0, first + end, first) if is_signed else first
    first = where(logical_and(first >= 0, first <= end - size_value(count, dtype)), first, end)
    if not first.ndim:
        return take(x, first + count_along(0, (count,), dtype), axis)
    rows_first = with_shape(first, x.type.shape[:1] + (ONE,) * (x.ndim - 1))
    window = tuple(count if each == axis else ONE for each in range(x.ndim))
    return take_along_axis(x, rows_first + count_along(axis, window, dtype), axis)


def _is_position(entry: Any) -> bool:
    return isinstance(entry, (Integral, Dimension)) and not isinstance(entry, bool)


def split_key(key: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """A key with `ARRAY` in place of each array, and those arrays."""
    pattern, arrays = [], []
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is ... or isinstance(entry, slice) or _is_position(entry):
            pattern.append(entry)
        elif isinstance(entry, (Tracer, list, tuple)) or hasattr(entry, "__dlpack__"):
            pattern.append(ARRAY)
            arrays.append(np.zeros(0, np.int32) if isinstance(entry, (list, tuple)) and not entry else entry)
        else:
            raise user_error(IndexError, f"cannot index with {entry!r}: use integers, slices, None, ... or an array")
    return tuple(pattern), arrays


def get_item(x: Any, key: Any) -> Any:
    """`x[key]`."""
    pattern, arrays = split_key(key)
    return index(x, pattern, *arrays)


def _position(entry: Any, axis: int, x: Tracer) -> Expr:
    given, length = as_size(entry), x.type.shape[axis]
    position = given + length if counts_from_end(given) else given
    if (-1 - position).is_non_negative() or (position - length).is_non_negative():
        raise user_error(IndexError, f"{given} is out of range for axis {axis} of {x.type}")
    return position


def _spelt_out(x: Tracer, key: tuple[Any, ...]) -> list[Any]:
    """The key with a whole slice for each axis that it leaves out."""
    ellipses = [place for place, entry in enumerate(key) if entry is ...]
    named = sum(entry is not None and entry is not ... for entry in key)
    if len(ellipses) > 1:
        raise user_error(IndexError, "an index can hold only one ellipsis")
    if named > x.ndim:
        raise user_error(IndexError, f"{named} indices are too many for {x.type}")
    gap = ellipses[0] if ellipses else len(key)
    return [*key[:gap], *[slice(None)] * (x.ndim - named), *key[gap + 1 :]]


def windows_of(x: Tracer, key: tuple[Any, ...]) -> tuple[dict[int, slice | Expr], list[int]]:
    """What the key's slices and integers `cut` from `x`, and the axes of `x` that its arrays index."""
    per_axis = list(enumerate(entry for entry in _spelt_out(x, key) if entry is not None))
    windows: dict[int, slice | Expr] = {axis: entry for axis, entry in per_axis if isinstance(entry, slice)}
    windows |= {axis: _position(entry, axis, x) for axis, entry in per_axis if _is_position(entry)}
    return windows, [axis for axis, entry in per_axis if entry is ARRAY]


@operation("key")
def index(x: Any, key: tuple[Any, ...], *arrays: Any) -> Tracer:
    x = as_array(x)
    x, entries = cut(x, windows_of(x, key)[0]), _spelt_out(x, key)
    sizes = iter(x.type.shape)
    kept = [(entry, ONE if entry is None else next(sizes)) for entry in entries]
    kept = [(entry, size) for entry, size in kept if not _is_position(entry)]
    x = with_shape(x, [size for _, size in kept])
    if not arrays:
        return x

    axes = [axis for axis, (entry, _) in enumerate(kept) if entry is ARRAY]
    # As in NumPy, the arrays' axes go first if anything stands between the arrays and integers of the key.
    places = [place for place, entry in enumerate(key) if entry is ARRAY or _is_position(entry)]
    if places[-1] - places[0] >= len(places):
        return _look_up(permute(x, [*axes, *x.type.other_axes(axes)]), 0, arrays)
    return _look_up(x, axes[0], arrays)


def _look_up(x: Tracer, axis: int, arrays: Sequence[Any]) -> Tracer:
    """Index a run of axes with one array each. Only the elements that are finally picked are ever read."""
    indices = [as_array(array) for array in arrays]
    if any(each.type.dtype == "bool" for each in indices):
        raise user_error(TypeError, "cannot select by a mask, since the shape would depend on its values; use fr.where")
    shape = broadcast_shapes([each.type.shape for each in indices])
    x, following = take(x, broadcast(indices[0], shape), axis), axis + len(shape)
    for each in indices[1:]:
        aligned = with_shape(each, (ONE,) * (following - each.ndim) + each.type.shape + (ONE,) * (x.ndim - following))
        x = with_shape(take_along_axis(x, aligned, following), resized(x, following))
    return x
