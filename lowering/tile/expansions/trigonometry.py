"""Sine and cosine. An angle of any size is reduced exactly, in integers, with no branch and no table in memory."""

from __future__ import annotations

import math
from functools import cache

from ferrule.lowering.tile.expansions.floats import Format, bits_of, factorial_series, format_of, is_single
from ferrule.lowering.values import Term


def _scaled_pi(bits: int) -> int:
    """π times `2 ** bits`, by Machin's formula; the last few bits are off."""

    def arc_cotangent(n: int) -> int:
        return sum((-1) ** i * ((1 << bits) // (n ** (2 * i + 1) * (2 * i + 1))) for i in range(bits // 4))

    return 16 * arc_cotangent(5) - 4 * arc_cotangent(239)


@cache
def _turns_per_radian(form: Format) -> list[int]:
    """The words of 1 / 2π after the binary point, behind as many zeros as the type's fraction has bits."""
    count = form.bias // form.width + 3
    bits = count * form.width - form.fraction
    digits = (1 << 2 * bits + 63) // _scaled_pi(bits + 64)
    return [digits >> i * form.width & (1 << form.width) - 1 for i in reversed(range(count))]


def _window(exponent: Term, form: Format) -> tuple[Term, Term]:
    """Two words of 1 / 2π. At this exponent, the bits before them only add whole turns."""
    table = _turns_per_radian(form)
    words = [exponent.like(word) for word in table[:3]]
    for first in range(1, len(table) - 2):
        is_earlier = exponent < first * form.width
        words = [is_earlier.select(word, table[first + i]) for i, word in enumerate(words)]
    shift = exponent & form.width - 1
    high, low = (words[i] << shift | words[i + 1] >> 1 >> (shift ^ form.width - 1) for i in (0, 1))
    return high, low


def _reduce(size: Term) -> tuple[Term, Term]:
    """An angle of at least one radian as a count of quarter turns, and at most an eighth of a turn beside them."""
    form, bits = format_of(size.element), bits_of(size)
    width, precision = form.width, form.fraction + 1
    significand = bits & form.fraction_mask | 1 << form.fraction
    high, low = _window((bits >> form.fraction) - form.bias, form)

    def as_float(value: Term, name: str = "arith.uitofp") -> Term:
        return value.convert(name, size.element)

    # A whole turn is 2^width, so whole turns wrap away. The low word is split so that no product needs a wider type.
    spare = width - precision
    middle = significand * (low >> precision)
    turn = significand * high + (middle >> spare)
    least = as_float(significand) * 2.0**-precision
    below_one = least.fma(as_float(low & (1 << precision) - 1), as_float(middle & (1 << spare) - 1))
    quarters = turn + (1 << width - 3) >> width - 2
    rest = below_one.fma(2.0**-spare, as_float(turn - (quarters << width - 2), "arith.sitofp"))
    return quarters, rest * (math.tau / 2.0**width)


def _wave(size: Term, lead: int) -> tuple[Term, Term]:
    """The sine of an angle that is not negative, `lead` quarter turns on: a value, and the sign bit to flip in it."""
    is_small, (quarters, rest) = size < 1, _reduce(size)
    quarters, rest = is_small.select(0, quarters) + lead, is_small.select(size, rest)
    step, end = -(rest * rest), 11 if is_single(size) else 19
    sine = (factorial_series(step, range(3, end, 2)) * step).fma(rest, rest)
    value = (quarters & 1).equals(0).select(sine, factorial_series(step, range(0, end, 2)))
    return (size < math.inf).select(value, math.nan), quarters >> 1 << size.element.width - 1


def sin(x: Term) -> Term:
    value, flip = _wave(abs(x), 0)
    return (bits_of(value) ^ flip ^ bits_of(x) & 1 << x.element.width - 1).bitcast(x.element)


def cos(x: Term) -> Term:
    value, flip = _wave(abs(x), 1)
    return (bits_of(value) ^ flip).bitcast(x.element)
