"""Sums over segments and over runs of equal keys, and the index arithmetic that goes with them."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule.dialect.expr import Expr
from ferrule.dialect.segments import SegmentSum
from ferrule.dimension import show_size
from ferrule.ops.creation import count_along, index_dtype
from ferrule.ops.elementwise import clip, maximum, minimum, where
from ferrule.ops.indexing import take
from ferrule.ops.order import argsort, searchsorted
from ferrule.promotion import convert
from ferrule.tracer import Tracer

LONGEST_UNSPLIT = 4096  # A few threads walk a whole segment, so longer ones are first summed in blocks.
BLOCK_FOR_NAMED_SIZES = 1024


def positions(count: Expr, dtype: str | None = None) -> Tracer:
    return count_along(0, (count,), dtype)


def wrapped(indices: Tracer, length: Expr) -> Tracer:
    """Indices counted from the front. One out of range faults, and becomes zero."""
    if indices.type.dtype == "int64" and index_dtype(length) == "int32":  # Narrow keys sort faster.
        indices = convert(clip(indices, -(2**31), 2**31 - 1), "int32")
    return take(positions(length), indices, 0)


def no_wrap(indices: Tracer) -> Tracer:
    """Indices of which the negative ones will fault when they are followed."""
    return where(indices < 0, -(2**31) if indices.type.dtype == "int32" else -(2**63), indices)


def _sum_ranges(
    values: Tracer, starts: Tracer, stops: Tracer, axis: int, longest: Expr, covers: Callable[[Tracer, Tracer], Tracer]
) -> Tracer:
    """`covers(first, last)` tells whether one segment holds both of these positions."""

    def apply(starts: Tracer, stops: Tracer, block_sums: Tracer | None = None, block: int = 1) -> Tracer:
        fields = {"starts": starts, "stops": stops, "block_sums": block_sums, "axis": axis, "block": block}
        return values.trace.apply(SegmentSum, values=values, **fields)

    length = values.type.shape[axis]
    if any(size.is_constant and size.constant <= LONGEST_UNSPLIT for size in (length, longest)):
        return apply(starts, stops)
    block = 1 << math.isqrt(length.constant // 2).bit_length() if length.is_constant else BLOCK_FOR_NAMED_SIZES
    firsts = positions(length // block, index_dtype(length)) * block
    block_sums = apply(firsts, where(covers(firsts, firsts + (block - 1)), firsts + block, firsts))
    return apply(starts, stops, block_sums, block)


def sum_segments(values: Tracer, offsets: Tracer, longest: Expr) -> Tracer:
    """Row `r` is the sum of `values[offsets[r]:offsets[r + 1]]`. `longest` is what segments seldom exceed."""

    def covers(first: Tracer, last: Tracer) -> Tracer:
        following = searchsorted(offsets, convert(first, offsets.type.dtype), side="right")
        return (following > 0) & (last < take(offsets, minimum(following, offsets.shape[0] - 1), 0))

    return _sum_ranges(values, offsets[:-1], offsets[1:], 0, longest, covers)


class Runs:
    """A vector of keys in stable order, so that equal ones form runs."""

    def __init__(self, keys: Tracer, is_sorted: bool = False) -> None:
        self.count = keys.type.shape[0]
        self.places = positions(self.count)
        self.order = self.places if is_sorted else argsort(keys)
        self.keys = take(keys, self.order, 0)

    def is_first(self) -> Tracer:
        return (self.places == 0) | (self.keys != take(self.keys, maximum(self.places - 1, 0), 0))

    def is_last(self) -> Tracer:
        last = show_size(self.count - 1)
        return (self.places == last) | (self.keys != take(self.keys, minimum(self.places + 1, last), 0))

    def offsets(self, limit: Expr) -> Tracer:
        """Where the run of each key up to and including `limit` starts."""
        return searchsorted(self.keys, positions(limit + 1, self.keys.type.dtype))

    def sum(self, values: Tracer, starts: Tracer, stops: Tracer, axis: int = 0) -> Tracer:
        """The sums of the values that go with the keys, over ranges that are each empty or a whole run."""

        def covers(first: Tracer, last: Tracer) -> Tracer:
            return take(self.keys, first, 0) == take(self.keys, last, 0)

        return _sum_ranges(take(values, self.order, axis), starts, stops, axis, self.count, covers)

    def totals(self, values: Tracer, axis: int = 0) -> Tracer:
        """Each run's sum at its first place, and zero at its others."""
        stops = where(self.is_first(), searchsorted(self.keys, self.keys, side="right"), self.places)
        return self.sum(values, self.places, stops, axis)
