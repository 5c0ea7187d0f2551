"""`scatter_add`, and `x.at[key]`. Duplicate indices are put in stable order first, so results never vary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.context import user_error
from ferrule.dialect.expr import ONE, Expr, product
from ferrule.dialect.segments import SUMMABLE
from ferrule.dialect.types import FLOATS, Shape, format_shape, index_dtype
from ferrule.dimension import show_size
from ferrule.ops.assembly import insert
from ferrule.ops.elementwise import where
from ferrule.ops.indexing import arrays_go_first, index, split_key, take, windows_of
from ferrule.ops.operation import as_axis, operation
from ferrule.ops.segments import Runs, wrapped
from ferrule.ops.shape import cut, flattened, permute, resized, span, with_shape
from ferrule.ops.updates import overwrite
from ferrule.promotion import as_array, as_operand, broadcast, broadcast_together, convert, default_dtype
from ferrule.tracer import Tracer

# Takes `x`, a vector of checked indices, values that match it along the axis, and the axis.
Update = Callable[[Tracer, Tracer, Tracer, int], Tracer]


def _fitted(values: Any, x: Tracer, shape: Shape, adds: bool) -> Tracer:
    """The values in x's type, broadcast as NumPy does when it assigns."""
    operand = as_operand(values)
    if adds and default_dtype(operand) in FLOATS and x.type.dtype not in FLOATS:
        raise user_error(TypeError, f"cannot add {default_dtype(operand)} values into {x.type}")
    given = convert(operand, x.type.dtype)
    extra = max(given.ndim - len(shape), 0)
    pairs = zip(given.type.shape[::-1], (*shape[::-1], *[ONE] * extra), strict=False)
    if any(size not in (ONE, wanted) for size, wanted in pairs):
        raise user_error(ValueError, f"cannot broadcast {given.type} to the indexed shape {format_shape(shape)}")
    return broadcast(with_shape(given, given.type.shape[extra:]), shape)


def _widened(x: Tracer) -> Tracer:
    return x if x.type.dtype in SUMMABLE else convert(x, "float32" if x.type.dtype in FLOATS else "int32")


def _plus(x: Tracer, addend: Tracer) -> Tracer:
    return convert(_widened(x) + _widened(addend), x.type.dtype)


def _set(x: Tracer, indices: Tracer, values: Tracer, axis: int) -> Tracer:
    if indices.type.shape[0] == 1:
        return overwrite(x, indices, values, axis)
    runs = Runs(indices)
    return overwrite(x, where(runs.is_last(), runs.keys, -1), runs.arranged(values, axis), axis)


def _add(x: Tracer, indices: Tracer, values: Tracer, axis: int) -> Tracer:
    count, length = indices.type.shape[0], x.type.shape[axis]
    if count == 1:
        return overwrite(x, indices, _plus(take(x, indices, axis), values), axis)
    runs = Runs(indices)
    if (count * 4).is_below(length):  # Most of x stays as it is, and need not be searched for.
        totals = _plus(take(x, runs.keys, axis), runs.totals(_widened(values), axis))
        return overwrite(x, where(runs.is_first(), runs.keys, -1), totals, axis)
    offsets = runs.offsets(length)
    starts, stops = offsets[:-1], offsets[1:]
    is_touched = with_shape(starts < stops, (length, *[ONE] * (x.ndim - axis - 1)))
    return where(is_touched, _plus(x, runs.sum(_widened(values), starts, stops, axis)), x)


def _update(how: Update, x: Tracer, indices: Tracer, values: Tracer, axis: int) -> Tracer:
    if 0 in values.type.shape:
        return x
    if x.type.shape[axis] == 0:  # The result is empty, so no kernel would look at the indices.
        raise user_error(IndexError, f"every index is out of range for axis {axis} of {x.type}")
    indices = flattened(indices)
    return how(x, indices, with_shape(values, resized(x, axis, *indices.type.shape)), axis)


@operation("axis")
def scatter_add(x: Any, indices: Any, updates: Any, axis: int = 0) -> Tracer:
    """`x` with `updates` added at `indices` along an axis, as `torch.index_add`. Duplicates add up in a fixed order.

    `updates` takes x's type and is broadcast to the shape of `take(x, indices, axis)`. A negative index counts from
    the end. One out of range raises IndexError when a result of the call is read.
    """
    x, indices = as_array(x), as_array(indices)
    axis = as_axis(axis, x)
    places = wrapped(indices, x.type.shape[axis])
    return _update(_add, x, places, _fitted(updates, x, resized(x, axis, *indices.type.shape), adds=True), axis)


def _update_axes(
    how: Update, x: Tracer, axes: Sequence[int], arrays: Sequence[Any], values: Tracer, arrays_first: bool
) -> Tracer:
    """Update where one array for each of these axes points, by merging the axes into one."""
    first, others, lengths = axes[0], x.type.other_axes(axes), x.type.sizes(axes)
    indices = broadcast_together(*(wrapped(as_array(a), length) for a, length in zip(arrays, lengths, strict=True)))
    places = convert(indices[0], index_dtype(product(lengths)))
    for each, length in zip(indices[1:], lengths[1:], strict=True):
        places = places * show_size(length) + each
    if arrays_first:
        values = with_shape(values, (product(places.type.shape), *x.type.sizes(others)))
        values = permute(values, [*range(1, first + 1), 0, *range(first + 1, values.ndim)])
    order = [*others[:first], *axes, *others[first:]]
    merged = with_shape(permute(x, order), (*x.type.shape[:first], product(lengths), *x.type.sizes(others[first:])))
    updated = with_shape(_update(how, merged, places, values, first), x.type.sizes(order))
    return permute(updated, [order.index(axis) for axis in range(x.ndim)])


def _update_at(x: Any, key: tuple[Any, ...], values: Any, arrays: Sequence[Any], adds: bool) -> Tracer:
    x = as_array(x)
    values = _fitted(values, x, index(x, key, *arrays).type.shape, adds)
    windows, axes = windows_of(x, key)
    region = cut(x, windows)
    if arrays:
        piece = _update_axes(_add if adds else _set, region, axes, arrays, values, arrays_go_first(key))
    else:
        piece = with_shape(values, region.type.shape)
        piece = _plus(region, piece) if adds else piece
    if region is x:
        return piece
    placed = [windows.get(axis, slice(None)) for axis in range(x.ndim)]
    spans = [(w, 1) if isinstance(w, Expr) else span(w, n)[:2] for w, n in zip(placed, x.type.shape, strict=True)]
    return insert(x, piece, *zip(*spans, strict=True))


@operation("key", name="at[...].set")
def _set_at(x: Any, key: tuple[Any, ...], values: Any, *arrays: Any) -> Tracer:
    return _update_at(x, key, values, arrays, adds=False)


@operation("key", name="at[...].add")
def _add_at(x: Any, key: tuple[Any, ...], values: Any, *arrays: Any) -> Tracer:
    return _update_at(x, key, values, arrays, adds=True)


@dataclass(frozen=True, eq=False)
class Selection:
    """`x.at[key]`, for any key that `x[key]` takes. Values take x's type, and broadcast to the shape of `x[key]`."""

    x: Any
    key: tuple[Any, ...]
    arrays: Sequence[Any]

    def set(self, values: Any) -> Any:
        """A new array with the values at these places. Of duplicate indices, the last one wins."""
        return _set_at(self.x, self.key, values, *self.arrays)

    def add(self, values: Any) -> Any:
        """A new array with the values added at these places. Duplicate indices add up."""
        return _add_at(self.x, self.key, values, *self.arrays)


@dataclass(frozen=True, eq=False)
class At:
    """`x.at`."""

    x: Any

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self.x, *split_key(key))
