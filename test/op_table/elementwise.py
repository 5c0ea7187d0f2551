"""Arithmetic, logic, casts and activations."""

import numpy as np

from op_table.case import ARITHMETIC, EXACT, TRANSCENDENTAL, Case
from op_table.inputs import (
    FLOATS,
    any_integers,
    bf16,
    boolean,
    booleans,
    f16,
    f32,
    f64,
    given,
    i32,
    i64,
    integers,
    normal,
    uniform,
)

RAGGED = (7, 37)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 3.0, -0.5]
LARGE = [sign * size for sign in (1, -1) for size in (1e-30, 1e-4, 10, 20, 50, 87, 89, 104, 1e4, 1e20, 1e30)]


def arithmetic(fr, a, b):
    return fr.add(a, b), fr.subtract(a, b), fr.multiply(a, b), fr.square(a)


def division(fr, a, b):
    return fr.divide(a, b), fr.reciprocal(b)


def order(fr, a, b):
    return fr.maximum(a, b), fr.minimum(a, b), fr.negative(a), fr.abs(a), fr.clip(a, -1, 2), fr.where(a < b, a, b)


def comparisons(fr, a, b):
    return a == b, a != b, a < b, a <= b, a > b, a >= b


def logic(fr, a, b):
    return fr.logical_and(a, b), fr.logical_or(a, b), fr.logical_not(a), fr.where(a, b, False), a == b


def roots(fr, x):
    return fr.sqrt(x), fr.rsqrt(x)


def transcendentals(fr, x):
    return fr.exp(x), fr.log(fr.abs(x)), fr.log(x), fr.tanh(x), fr.erf(x)


def activations(fr, x):
    gelus = [fr.nn.gelu(x, approximate=kind) for kind in ("none", "tanh", "sigmoid")]
    return fr.nn.relu(x), fr.nn.sigmoid(x), fr.nn.silu(x), *gelus


def casts(fr, x):
    return tuple(fr.astype(x, dtype) for dtype in (*FLOATS, i32, i64, boolean))


def creation(fr, x):
    filled = fr.zeros((2, 3)), fr.ones((5,), i32), fr.full((3, 1), -2.5, bf16), fr.full((), True, boolean)
    return *filled, fr.arange(7), fr.arange(20, -3, -4), x + fr.arange(x.shape[0])


def rounded_twice(fr, a, b):
    """Zero only if both users of the product see the same bits, with or without an FMA."""
    product = a * b
    return product - fr.maximum(product, -1000.0)


def cases():
    for dtype in FLOATS:
        pair = [normal(RAGGED, dtype), normal(RAGGED, dtype)]
        yield Case(f"arithmetic-{dtype}", arithmetic, pair, ARITHMETIC)
        yield Case(f"division-{dtype}", division, [pair[0], uniform(RAGGED, 0.25, 4, dtype)], ARITHMETIC)
        yield Case(f"roots-{dtype}", roots, [uniform(RAGGED, 0.1, 9, dtype)], ARITHMETIC)
        spread = [normal((9, 111), dtype, scale=2)]
        yield Case(f"transcendentals-{dtype}", transcendentals, spread, TRANSCENDENTAL)
        yield Case(f"activations-{dtype}", activations, spread, TRANSCENDENTAL)
        yield Case(f"casts-{dtype}", casts, [normal(RAGGED, dtype, scale=50).with_values((0, 0))], EXACT)

        every_pair = [given(np.array(SPECIAL)[:, None], dtype), given(SPECIAL, dtype)]
        yield Case(f"order-special-{dtype}", lambda *x: order(*x) + comparisons(*x), every_pair, EXACT)
        yield Case(f"arithmetic-special-{dtype}", lambda *x: arithmetic(*x) + division(*x), every_pair, ARITHMETIC)

    for dtype in (i32, i64):
        pair = [any_integers(RAGGED, dtype), any_integers(RAGGED, dtype).with_values((0, 0))]
        yield Case(f"wrapping-{dtype}", lambda *x: arithmetic(*x) + order(*x), pair, EXACT)
        yield Case(f"comparisons-{dtype}", comparisons, [integers(RAGGED, -3, 3, dtype)] * 2, EXACT)
        yield Case(f"casts-{dtype}", casts, [integers(RAGGED, -3000, 3000, dtype).with_values((0, 0))], EXACT)
    yield Case("logic", logic, [booleans(RAGGED), booleans(RAGGED)], EXACT)
    yield Case("casts-bool", casts, [booleans(RAGGED)], EXACT)
    yield Case("casts-wrap", lambda fr, x: fr.astype(x, i32), [any_integers(RAGGED, i64)], EXACT)
    ties = [1 + 2.0**-8, 1 + 3 * 2.0**-8, 1 + 2.0**-11, 1 + 3 * 2.0**-11, 65519, 65520, 3.4e38]
    yield Case(
        "casts-special",
        lambda fr, x: tuple(fr.astype(x, dtype) for dtype in (bf16, f16, f64, boolean)),
        [given(SPECIAL + ties)],
        EXACT,
    )

    extremes = [given(SPECIAL + LARGE)]
    yield Case("transcendentals-special", lambda *x: transcendentals(*x) + roots(*x), extremes, TRANSCENDENTAL)
    yield Case("activations-large", activations, [given([np.nan, np.inf, 0.0, *LARGE])], TRANSCENDENTAL)
    yield Case(
        "exact-quotients",
        lambda fr, a, b: a * b / b,
        [integers((999,), -999, 999, f32), integers((999,), 1, 999, f32)],
        EXACT,
    )
    yield Case("one-rounding", rounded_twice, [normal(RAGGED), normal(RAGGED)], EXACT)
    yield Case("creation", creation, [integers((9,), -5, 5)], EXACT)
    yield Case(
        "python-scalars",
        lambda fr, x, n: (2 - x * 0.5, 1 - n * 3),
        [normal(RAGGED, f16), integers((5,), 0, 9)],
        ARITHMETIC,
    )
    yield Case(
        "integer-with-float", lambda fr, n, x: fr.add(n, x), [integers(RAGGED, -9, 9), normal(RAGGED, bf16)], ARITHMETIC
    )

    shapes = {
        "scalar": ((), ()),
        "unit": ((1, 1, 1), (1,)),
        "empty": ((3, 0, 5), (5,)),
        "outer": ((33, 1), (1, 65)),
        "rank-8": ((2, 1, 3, 1, 2, 3, 1, 5), (2, 1, 2, 1, 3, 4, 1)),
        "large": ((1031, 1028), (1028,)),
        "large-odd": ((1000003,), ()),
    }
    for label, (left, right) in shapes.items():
        yield Case(f"broadcast-{label}", lambda fr, a, b: a * b + a, [normal(left), normal(right)], ARITHMETIC)
    yield Case("bound-operand", lambda fr, x, w: w * x, [normal(RAGGED), normal(RAGGED[1:]).bound()], ARITHMETIC)
    sizes = [{"m": 3, "n": 5}, {"m": 1, "n": 1}, {"m": 130, "n": 64}, {"m": 0, "n": 7}]
    for dtype in (f32, bf16):
        yield Case(
            f"named-elementwise-{dtype}",
            lambda fr, a, b: (a + b, a > b),
            [normal(("m", "n"), dtype), normal(("n",), dtype)],
            ARITHMETIC,
            sizes=sizes,
        )
