"""Rearranging elements. Inside a traced function, none of these costs a kernel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ferrule.context import user_error
from ferrule.dialect.expr import ONE, ZERO, Expr, product
from ferrule.dialect.shape import Reshape, Slice, Transpose
from ferrule.dialect.types import Shape, format_shape
from ferrule.dimension import as_int, as_sequence, as_shape, as_size, show_size
from ferrule.ops.operation import as_axes, as_axis, operation
from ferrule.promotion import as_array, broadcast
from ferrule.tracer import Tracer


def with_shape(x: Tracer, shape: Sequence[Expr]) -> Tracer:
    return x if tuple(shape) == x.type.shape else x.trace.apply(Reshape, x=x, shape=tuple(shape))


def flattened(x: Tracer) -> Tracer:
    return with_shape(x, [product(x.type.shape)])


def resized(x: Tracer, axis: int, *sizes: Expr) -> Shape:
    """The shape of `x` with these sizes in place of one axis."""
    return (*x.type.shape[:axis], *sizes, *x.type.shape[axis + 1 :])


def permute(x: Tracer, permutation: Sequence[int]) -> Tracer:
    return x if list(permutation) == list(range(x.ndim)) else x.trace.apply(Transpose, x=x, permutation=permutation)


@operation("shape")
def reshape(x: Any, shape: Any) -> Tracer:
    """The same elements under another shape. One size may be -1, and is then worked out."""
    x, sizes = as_array(x), as_shape(shape)
    if sizes.count(-ONE) == 1:
        count, others = product(x.type.shape), product(size for size in sizes if size != -1)
        if others == 0 or (others.is_constant and count.is_constant and count % others != 0):
            raise user_error(ValueError, f"cannot reshape {x.type} to {format_shape(sizes)}: no size fits the -1")
        sizes = tuple(count // others if size == -1 else size for size in sizes)
    return with_shape(x, sizes)


@operation("axes")
def transpose(x: Any, axes: Any = None) -> Tracer:
    """The axes in another order, by default reversed."""
    x = as_array(x)
    return permute(x, range(x.ndim)[::-1] if axes is None else as_axes(axes, x))


@operation("axis1", "axis2")
def swapaxes(x: Any, axis1: int, axis2: int) -> Tracer:
    """Two axes exchanged."""
    x = as_array(x)
    first, second = as_axis(axis1, x), as_axis(axis2, x)
    return permute(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@operation("shape")
def broadcast_to(x: Any, shape: Any) -> Tracer:
    """`x` repeated to fill a shape."""
    return broadcast(as_array(x), as_shape(shape))


@operation("axis")
def expand_dims(x: Any, axis: Any) -> Tracer:
    """`x` with a new axis of size 1 at each of these positions of the result."""
    x, positions = as_array(x), as_sequence(axis)
    added, sizes = as_axes(positions, x, len(positions)), iter(x.type.shape)
    return with_shape(x, [ONE if axis in added else next(sizes) for axis in range(x.ndim + len(added))])


@operation("axis")
def squeeze(x: Any, axis: Any = None) -> Tracer:
    """`x` without these axes of size 1, by default all of them. A named size never counts as 1."""
    x = as_array(x)
    axes = [each for each in as_axes(axis, x) if axis is not None or x.type.shape[each] == 1]
    if any(size != 1 for size in x.type.sizes(axes)):
        raise user_error(ValueError, f"axis {axis} of {x.type} is not of size 1")
    return with_shape(x, x.type.sizes(x.type.other_axes(axes)))


@operation("indices_or_sections", "axis")
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    """`x` cut along an axis into so many equal parts, or at these indices."""
    x = as_array(x)
    axis = as_axis(axis, x)
    length, given = x.type.shape[axis], as_sequence(indices_or_sections)
    if len(given) != 1 or given[0] is not indices_or_sections:
        cuts = [None, *given, None]
    else:
        sections = as_int(indices_or_sections, "the number of sections")
        if sections < 1 or (length.is_constant and length % sections != 0):
            raise user_error(ValueError, f"cannot cut axis {axis} of {x.type} into {sections} equal parts")
        # If a named size might not divide evenly, the reshape has the call check that it does.
        x = with_shape(x, resized(x, axis, length // sections * sections))
        cuts = [show_size(length // sections * section) for section in range(sections + 1)]
    return [cut(x, {axis: slice(start, stop)}) for start, stop in itertools.pairwise(cuts)]


def counts_from_end(index: Expr) -> bool:
    """Whether an index can never be positive. One of either sign, such as `8 - n`, counts from the start."""
    return index != 0 and (-index).is_non_negative()


def span(window: slice, length: Expr) -> tuple[Expr, int, Expr]:
    """A slice's start, step and size. A bound that cannot be clamped while tracing is checked at the call."""
    step = 1 if window.step is None else as_int(window.step, "a slice's step")
    if step == 0:
        raise user_error(ValueError, "a slice's step cannot be zero")
    low, high = (ZERO, length) if step > 0 else (-ONE, length - 1)

    def position(bound: Any, default: Expr) -> Expr:
        if bound is None:
            return default
        index = as_size(bound, "a slice's bound")
        index = index + length if counts_from_end(index) else index
        return low if (low - index).is_non_negative() else high if (index - high).is_non_negative() else index

    first, end = (low, high) if step > 0 else (high, low)
    start = position(window.start, first)
    distance = (position(window.stop, end) - start) * (1 if step > 0 else -1)
    return (ZERO, 1, ZERO) if (-distance).is_non_negative() else (start, step, distance.ceil_div(abs(step)))


def cut(x: Tracer, windows: dict[int, slice | Expr]) -> Tracer:
    """`x` narrowed along some axes, each to a slice or to the one element at a position."""
    spans = [
        span(window, length) if isinstance(window := windows.get(axis, slice(None)), slice) else (window, 1, ONE)
        for axis, length in enumerate(x.type.shape)
    ]
    if spans == [(ZERO, 1, length) for length in x.type.shape]:
        return x
    starts, steps, shape = zip(*spans, strict=True)
    return x.trace.apply(Slice, x=x, starts=starts, steps=steps, shape=shape)
