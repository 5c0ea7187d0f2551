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
from ferrule.dimension import Dimension, as_size
from ferrule.ops.operation import as_axis, operation
from ferrule.ops.shape import counts_from_end, cut, flattened, permute, resized, with_shape
from ferrule.ops.updates import slice_indices
from ferrule.promotion import as_array, broadcast, broadcast_shapes, widen_indices
from ferrule.tracer import Tracer

ARRAY = "array"  # Stands for an array in a key.


@operation("axis")
def take(x: Any, indices: Any, axis: int | None = None) -> Tracer:
    """The entries at `indices` along an axis, or of the flattened array.

    A negative index counts from the end. One out of range raises IndexError when a result of the call is read.
    """
    x = as_array(x)
    x, axis = (flattened(x), 0) if axis is None else (x, as_axis(axis, x))
    return x.trace.apply(Gather, x=x, indices=widen_indices(as_array(indices)), axis=axis)


def take_distinct(x: Tracer, indices: Tracer, axis: int) -> Tracer:
    """A lookup that reads no entry twice, and none from the end: of a vector of indices, or of one for each line."""
    if indices.ndim == 1:
        return x.trace.apply(Gather, x=x, indices=indices, axis=axis, distinct=True)
    indices = broadcast(indices, resized(x, axis, indices.type.shape[axis]))
    return x.trace.apply(GatherAlong, x=x, indices=indices, axis=axis, distinct=True)


@operation("axis")
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tracer:
    """From each line of `x` along an axis, the entries that the same line of `indices` names. Other axes broadcast."""
    x, indices = as_array(x), widen_indices(as_array(indices))
    x, axis = (flattened(x), 0) if axis is None else (x, as_axis(axis, x))
    if indices.ndim != x.ndim:
        raise user_error(ValueError, f"needs indices with as many axes as {x.type}, not {indices.type}")
    lines = broadcast_shapes([resized(x, axis, ONE), resized(indices, axis, ONE)])
    x, indices = (broadcast(y, (*lines[:axis], y.type.shape[axis], *lines[axis + 1 :])) for y in (x, indices))
    return x.trace.apply(GatherAlong, x=x, indices=indices, axis=axis)


@operation("size", "axis")
def dynamic_slice(x: Any, start: Any, size: Any, axis: int = 0) -> Tracer:
    """`size` entries along an axis, from a run-time `start`: a scalar, or one for each entry of axis 0.

    A negative start counts from the end. The slice is never clamped: one that leaves the axis raises IndexError.
    """
    x = as_array(x)
    axis = as_axis(axis, x)
    indices = slice_indices(x, start, as_size(size), axis)
    if indices.ndim > 1:
        indices = with_shape(indices, indices.type.shape + (ONE,) * (x.ndim - indices.ndim))
    return take_distinct(x, indices, axis)


def _is_position(entry: Any) -> bool:
    return isinstance(entry, (Integral, Dimension)) and not isinstance(entry, bool)


def split_key(key: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """A key with `ARRAY` in place of each array, and those arrays."""
    pattern, arrays = [], []
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is ... or isinstance(entry, slice) or _is_position(entry):
            pattern.append(entry)
        elif isinstance(entry, range):
            pattern.append(ARRAY)
            arrays.append(np.array(entry, np.int32))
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


def arrays_go_first(key: tuple[Any, ...]) -> bool:
    """As in NumPy, the arrays' axes lead the result if anything stands between the key's arrays and integers."""
    places = [place for place, entry in enumerate(key) if entry is ARRAY or _is_position(entry)]
    return places[-1] - places[0] >= len(places)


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
    if arrays_go_first(key):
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
