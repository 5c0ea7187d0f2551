"""Compositions around `ferrule.scan`: cutting a long one into parts, and the gradient of each kind."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ferrule.dialect.expr import Expr, product
from ferrule.dialect.lookups import extended, resized, sum_along
from ferrule.dialect.types import FLOATS, TensorType, index_dtype, integer_range
from ferrule.dialect.values import Value, apply, iota, size_value, where

_ENOUGH_WORKGROUPS = 128
_ADJACENT_ROWS = 32  # Along any axis but the last, one workgroup scans about so many rows together.


def log_sum_exp(x: Value, peak: Value, axes: Sequence[int]) -> Value:
    """`peak` is the maximum over the axes. It and the result keep them."""
    shift = where(apply("abs", x=peak) < math.inf, peak, 0)  # Subtracting an infinite peak would give NaN.
    return apply("log", x=apply("exp", x=x - shift).sum(axes, keepdims=True)) + shift


def _span(x: TensorType, axis: int) -> int:
    """The length of the parts to scan side by side, or 0 if whole rows are enough to occupy a device."""
    length, rows, inner = x.shape[axis], product(x.sizes(x.other_axes([axis]))), product(x.shape[axis + 1 :])
    together = min(inner.constant, _ADJACENT_ROWS) if inner.is_constant else _ADJACENT_ROWS
    span = 4096 if together < 8 else 512
    if not rows.is_constant:
        return span if length.is_constant and length.constant > 32 * span else 0
    is_short = length.is_constant and length.constant <= 4 * span
    return span if 0 < rows.constant < _ENOUGH_WORKGROUPS * together and not is_short else 0


def _part_totals(kind: str, x: Value, axis: int, span: int) -> Value:
    parts = x.shape[axis].ceil_div(span)
    lowest, highest = (-math.inf, math.inf) if x.dtype in FLOATS else integer_range(x.dtype)
    filler = {"sum": 0, "prod": 1, "max": lowest, "logsumexp": lowest, "min": highest}[kind]
    cut = extended(x, axis, parts * span, filler).reshape(resized(x, axis, parts, Expr.of(span)))
    if kind != "logsumexp":
        return cut.reduce(kind, [axis + 1])
    return log_sum_exp(cut, cut.reduce("max", [axis + 1], keepdims=True), [axis + 1]).reshape(resized(x, axis, parts))


@dataclass(frozen=True)
class Running:
    """Which elements go into each result of a scan."""

    axis: int
    exclusive: bool = False
    reverse: bool = False

    @property
    def transposed(self) -> Running:
        """Runs over the results that each element goes into."""
        return replace(self, reverse=not self.reverse)

    def scan(self, kind: str, x: Value) -> Value:
        starts, direction = None, {"kind": kind, "axis": self.axis, "reverse": self.reverse}
        if span := _span(x.type, self.axis):
            starts = apply("scan", x=_part_totals(kind, x, self.axis, span), exclusive=True, **direction)
        return apply("scan", x=x, starts=starts, span=span, exclusive=self.exclusive, **direction)

    def holders(self, x: Value, extremes: Value) -> Value:
        """The index of the latest element that equals each running extreme, or is NaN; -1 if there is none yet.

        `extremes` must be from an inclusive scan.
        """
        is_holder = (x == extremes) | (x != x) if x.dtype in FLOATS else x == extremes
        places = iota(x.shape, self.axis, dtype := index_dtype(x.shape[self.axis]))
        if self.reverse:
            end = size_value(x.shape[self.axis], dtype)
            found = self.scan("min", where(is_holder, places, end))
            return where(found < end, found, -1)
        found = self.scan("max", where(is_holder, places, 0))
        return found.maximum(-1) if self.exclusive else found


def scan_gradient(running: Running, kind: str, g: Value, x: Value, result: Value) -> Value:
    if kind == "sum":
        return running.transposed.scan("sum", g)
    if kind == "prod":
        return _product_gradient(running, g, x, result)
    if kind == "logsumexp":
        return _log_sum_exp_gradient(running, g, x, result)
    holders = running.holders(x, replace(running, exclusive=False).scan(kind, x) if running.exclusive else result)
    return sum_along(where(holders < 0, 0, g), holders, x.shape, running.axis)


def _product_gradient(running: Running, g: Value, x: Value, result: Value) -> Value:
    """Divides each factor out again. A zero is left out of a product of its own instead.

    Past a line's second zero, the first and second derivatives all vanish.
    """
    is_zero = x == 0
    zeros_so_far = running.scan("sum", is_zero.astype("int32"))
    total = where(is_zero, 0, running.transposed.scan("sum", g * result) / where(is_zero, 1, x))
    for count in (1, 2):
        is_left_out = is_zero & (zeros_so_far == count - running.exclusive)
        terms = where(zeros_so_far < count, 0, g * running.scan("prod", where(is_left_out, 1, x)))
        total = where(is_left_out, terms.sum([running.axis], keepdims=True), total)
    return total


def _log_sum_exp_gradient(running: Running, g: Value, x: Value, result: Value) -> Value:
    """Sums `g * exp(x - result)` as logarithms, since neither factor of the exponential need be in range."""
    largest = apply("stop_gradient", x=apply("abs", x=g)).reduce("max", [running.axis], keepdims=True)
    offset = (largest * 2.0**-20).maximum(2.0**-120)  # It cancels, and keeps the logarithms smooth where `g` is zero.
    divisor = where(result == -math.inf, math.inf, result)

    def total(part: Value) -> Value:
        return apply("exp", x=x + running.transposed.scan("logsumexp", apply("log", x=part + offset) - divisor))

    return total(where(g > 0, g, 0)) - total(where(g > 0, 0, -g))
