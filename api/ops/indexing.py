"""`take`, and NumPy's indexing with integers, slices, None, an ellipsis and one array of integers."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from ferrule.context import user_error
from ferrule.dialect.expr import ONE, Expr, product
from ferrule.dialect.indexing import Gather
from ferrule.dimension import Dimension, as_size
from ferrule.ops.operation import as_axis, operation
from ferrule.ops.shape import counts_from_end, cut, permute, with_shape
from ferrule.promotion import as_array
from ferrule.tracer import Tracer

_ARRAY = "array"  # Stands for the array in a key.


@operation("axis")
def take(x: Any, indices: Any, axis: int | None = None) -> Tracer:
    """The entries at `indices` along an axis, or of the flattened array.

    A negative index counts from the end. One out of range raises IndexError when a result of the call is read.
    """
    x = as_array(x)
    if axis is None:
        x, axis = with_shape(x, [product(x.type.shape)]), 0
    return x.trace.apply(Gather, x=x, indices=as_array(indices), axis=as_axis(axis, x))


def _is_position(entry: Any) -> bool:
    return isinstance(entry, (Integral, Dimension)) and not isinstance(entry, bool)


def get_item(x: Any, key: Any) -> Any:
    """`x[key]`."""
    pattern, arrays = [], []
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is ... or isinstance(entry, slice) or _is_position(entry):
            pattern.append(entry)
        elif isinstance(entry, (Tracer, list, tuple)) or hasattr(entry, "__dlpack__"):
            pattern.append(_ARRAY)
            arrays.append(np.zeros(0, np.int32) if isinstance(entry, (list, tuple)) and not entry else entry)
        else:
            raise user_error(IndexError, f"cannot index with {entry!r}: use integers, slices, None, ... or an array")
    if len(arrays) > 1:
        raise user_error(NotImplementedError, f"an index can hold one array, not {len(arrays)}")
    return index(x, tuple(pattern), *arrays)


def _position(entry: Any, axis: int, x: Tracer) -> Expr:
    given, length = as_size(entry), x.type.shape[axis]
    position = given + length if counts_from_end(given) else given
    if (-1 - position).is_non_negative() or (position - length).is_non_negative():
        raise user_error(IndexError, f"{given} is out of range for axis {axis} of {x.type}")
    return position


@operation("key")
def index(x: Any, key: tuple[Any, ...], indices: Any = None) -> Tracer:
    x = as_array(x)
    ellipses = [place for place, entry in enumerate(key) if entry is ...]
    named = sum(entry is not None and entry is not ... for entry in key)
    if len(ellipses) > 1:
        raise user_error(IndexError, "an index can hold only one ellipsis")
    if named > x.ndim:
        raise user_error(IndexError, f"{named} indices are too many for {x.type}")
    gap = ellipses[0] if ellipses else len(key)
    entries = [*key[:gap], *[slice(None)] * (x.ndim - named), *key[gap + 1 :]]

    per_axis = list(enumerate(entry for entry in entries if entry is not None))
    windows: dict[int, slice | Expr] = {axis: entry for axis, entry in per_axis if isinstance(entry, slice)}
    windows |= {axis: _position(entry, axis, x) for axis, entry in per_axis if _is_position(entry)}
    x = cut(x, windows)
    sizes = iter(x.type.shape)
    kept = [(entry, ONE if entry is None else next(sizes)) for entry in entries]
    kept = [(entry, size) for entry, size in kept if not _is_position(entry)]
    x = with_shape(x, [size for _, size in kept])
    if indices is None:
        return x

    indices = as_array(indices)
    if indices.type.dtype == "bool":
        raise user_error(TypeError, "cannot select by a mask, since the shape would depend on its values; use fr.where")
    axis = next(axis for axis, (entry, _) in enumerate(kept) if entry is _ARRAY)
    x = take(x, indices, axis)
    # As in NumPy, the array's axes go first if anything stands between it and an integer.
    places = [place for place, entry in enumerate(key) if entry is _ARRAY or _is_position(entry)]
    if places[-1] - places[0] < len(places):
        return x
    moved = range(axis, axis + indices.ndim)
    return permute(x, [*moved, *x.type.other_axes(moved)])
