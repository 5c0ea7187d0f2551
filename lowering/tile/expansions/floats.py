"""The layout of f32 and f64, and the steps that the float expansions share."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from mlir import ir

from ferrule.lowering.values import Term, approximately, integer


@dataclass(frozen=True)
class Format:
    width: int
    fraction: int  # How many bits follow the leading one.
    bias: int

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction) - 1

    def pattern(self, number: float) -> int:
        return int.from_bytes(struct.pack(">f" if self.width == 32 else ">d", number), "big")


def format_of(element: ir.Type) -> Format:
    return Format(32, 23, 127) if element.width == 32 else Format(64, 52, 1023)


def is_single(x: Term) -> bool:
    return x.element.width == 32


def bits_of(x: Term) -> Term:
    return x.bitcast(integer(x.element.width))


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The highest power comes first."""
    return reduce(lambda total, coefficient: total.fma(x, coefficient), coefficients[1:], x.like(coefficients[0]))


def factorial_series(x: Term, orders: range) -> Term:
    """The sum of `x ** i / orders[i]!`."""
    return polynomial(x, [1 / math.factorial(order) for order in reversed(orders)])


def rough_quotient(a: Term, b: Term) -> Term:
    """Within two units, for a divisor of moderate size."""
    return a.apply("arith.divf", b, **approximately()) if is_single(a) else a / b


def halves(x: Term) -> tuple[Term, Term]:
    """A value's leading bits, few enough for a product of two such to be exact, and the rest."""
    high = (bits_of(x) & -1 << format_of(x.element).fraction // 2 + 1).bitcast(x.element)
    return high, x - high


def rounded_to_odd(x: Term) -> Term:
    """An f64 as an f32 whose last bit tells whether any was lost, so that rounding it again is like rounding once."""
    nearest = x.cast(ir.F32Type.get())
    back, bits = nearest.cast(x.element), bits_of(nearest)
    towards_zero = (abs(back) > abs(x)).select(bits - 1, bits)
    return back.compare("one", x).select(towards_zero | 1, bits).bitcast(nearest.element)
