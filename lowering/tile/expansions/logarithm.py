"""Logarithms and powers, from `log(m) = 2s + 2s³/3 + 2s⁵/5 + ...` where `s = (m - 1) / (m + 1)`."""

from __future__ import annotations

import math

from ferrule.lowering.tile.expansions.exponential import LN2_HIGH, LN2_LOW, exp
from ferrule.lowering.tile.expansions.floats import bits_of, format_of, halves, is_single, polynomial, rough_quotient
from ferrule.lowering.values import Term


def _decompose(x: Term) -> tuple[Term, Term]:
    """A positive, finite `x` as `m * 2 ** exponent`, with `m` between √½ and √2."""
    form = format_of(x.element)
    is_subnormal, lowest = x < 2.0 ** (1 - form.bias), form.pattern(math.sqrt(0.5))
    bits = bits_of(is_subnormal.select(x * 2.0**form.fraction, x)) + (form.pattern(1) - lowest)
    bias = is_subnormal.select(x.like(form.bias + form.fraction), form.bias)
    exponent = (bits >> form.fraction).convert("arith.uitofp", x.element) - bias
    return ((bits & form.fraction_mask) + lowest).bitcast(x.element), exponent


def _tail(s: Term) -> Term:
    """`log(m) / s - 2`."""
    square = s * s
    return polynomial(square, [2 / order for order in range(9 if is_single(s) else 21, 1, -2)]) * square


def log(x: Term) -> Term:
    m, exponent = _decompose(x)
    s = rough_quotient(excess := m - 1, m + 1)
    # 2s is `excess - s * excess`, in which the error of s counts for little.
    finite = exponent.fma(math.log(2), s.fma(_tail(s) - excess, excess))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(finite, special)


def log1p(x: Term) -> Term:
    total = x + 1
    lost = rough_quotient(x - (total - 1), total)
    return total.equals(1).select(x, log(total) + ((total > 0) & (total < 2.0**64)).select(lost, 0))


def _long_log(x: Term) -> tuple[Term, Term]:
    """The logarithm as a short leading part and a rest, which together have more bits than the type."""
    m, exponent = _decompose(x)
    excess, divisor = m - 1, m + 1
    s = rough_quotient(excess, divisor)
    s_high, divisor_high = halves(s)[0], halves(divisor)[0]
    s_low = rough_quotient(excess - s_high * divisor_high - s_high * (m - (divisor_high - 1)), divisor)
    whole, leading = exponent * LN2_HIGH, s_high * 2
    small = exponent.fma(LN2_LOW, (s_high + s_low).fma(_tail(s_high + s_low), s_low * 2))
    high = halves(whole + leading + small)[0]
    return high, small - (high - whole - leading)


def _positive_power(x: Term, y: Term) -> Term:
    """`exp(y * log(x))`. That magnifies the rounding error of the product, so it is kept and corrected for."""
    (log_high, log_low), (y_high, y_low) = _long_log(x), halves(y)
    leading, rest = y_high * log_high, y_low.fma(log_high, y * log_low)
    product = leading + rest
    return exp(product) * ((rest - (product - leading)).clamp(-0.5, 0.5) + 1)


def power(x: Term, y: Term) -> Term:
    reach = 2.0 ** (format_of(x.element).fraction + 12)  # From here on, a power of any size but 1 is zero or infinite.
    size, bounded = abs(x), y.clamp(-reach, reach)
    is_ordinary = (size > 0) & (size < math.inf)
    extreme = (size.equals(0) ^ (y < 0)).select(x.like(0), math.inf)
    result = is_ordinary.select(_positive_power(size, bounded), extreme)

    def is_whole(value: Term) -> Term:
        return value.apply("math.floor").equals(value)

    result = (is_whole(bounded) & ~is_whole(bounded * 0.5)).select(result.with_sign_of(x), result)
    is_undefined = x.is_nan() | y.is_nan() | is_ordinary & (x < 0) & ~is_whole(bounded)
    return (x.equals(1) | y.equals(0)).select(1, is_undefined.select(math.nan, y.equals(1).select(x, result)))
