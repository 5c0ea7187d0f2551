"""Sums over runs of equal keys, and the index arithmetic that goes with them."""

from __future__ import annotations

from ferrule.dialect import lookups
from ferrule.dialect.expr import Expr
from ferrule.dimension import show_size
from ferrule.ops.creation import count_along
from ferrule.ops.elementwise import maximum, minimum, where
from ferrule.ops.indexing import take, take_distinct
from ferrule.ops.order import argsort, searchsorted
from ferrule.tracer import Tracer, current_trace


def positions(count: Expr, dtype: str | None = None) -> Tracer:
    return count_along(0, (count,), dtype)


def wrapped(indices: Tracer, length: Expr) -> Tracer:
    return current_trace().compose(lookups.wrapped, indices, length)


def no_wrap(indices: Tracer) -> Tracer:
    """Indices of which the negative ones will fault when they are followed."""
    return where(indices < 0, -(2**31) if indices.type.dtype == "int32" else -(2**63), indices)


class Runs:
    """A vector of keys in stable order, so that equal ones form runs."""

    def __init__(self, keys: Tracer, is_sorted: bool = False) -> None:
        self.count = keys.type.shape[0]
        self.places = positions(self.count)
        self.order = self.places if is_sorted else argsort(keys)
        self.keys = take(keys, self.order, 0)

    def arranged(self, values: Tracer, axis: int = 0) -> Tracer:
        """The values that go with the keys, in their order."""
        return take_distinct(values, self.order, axis)

    def is_first(self) -> Tracer:
        return (self.places == 0) | (self.keys != take(self.keys, maximum(self.places - 1, 0), 0))

    def is_last(self) -> Tracer:
        last = show_size(self.count - 1)
        return (self.places == last) | (self.keys != take(self.keys, minimum(self.places + 1, last), 0))

    def offsets(self, limit: Expr) -> Tracer:
        """Where the run of each key up to and including `limit` starts."""
        return current_trace().compose(lookups.run_offsets, self.keys, limit)

    def sum(self, values: Tracer, starts: Tracer, stops: Tracer, axis: int = 0) -> Tracer:
        """The sums of the values that go with the keys, over ranges that are each empty or a whole run."""
        return current_trace().compose(
            lookups.sum_runs, self.arranged(values, axis), self.keys, starts, stops, axis, self.count
        )

    def totals(self, values: Tracer, axis: int = 0) -> Tracer:
        """Each run's sum at its first place, and zero at its others."""
        stops = where(self.is_first(), searchsorted(self.keys, self.keys, side="right"), self.places)
        return self.sum(values, self.places, stops, axis)
