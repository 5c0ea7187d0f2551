"""Small and unsigned integers, bits, rounding, remainders, powers and angles."""

import numpy as np

from op_table.case import ARITHMETIC, EXACT, TRANSCENDENTAL, Case
from op_table.elementwise import RAGGED, SPECIAL, comparisons
from op_table.inputs import (
    INTEGERS,
    Input,
    any_integers,
    bf16,
    boolean,
    booleans,
    f16,
    f32,
    f64,
    given,
    i8,
    i32,
    i64,
    normal,
    u8,
    u32,
)

HALVES = [0.5, 1.5, -1.5, 2.5, -2.5, 2.0, -2.0, -3.0, 0.1]
LIMITS = [sign * (2.0**bits + step) for sign in (1, -1) for bits in (7, 8, 31, 32, 63) for step in (-1, -0.5, 0, 1)]


def every_pair(values, dtype):
    return [given(np.array(values)[:, None], dtype), given(values, dtype)]


def edges(dtype):
    limits = np.iinfo(dtype)
    numbers = [limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.bits + 1]
    return [n for n in (*numbers, limits.max // 2, limits.max // 2 + 2, limits.max) if n >= limits.min]


def any_size(shape, dtype):
    """Of either sign, over nearly the whole range of exponents."""
    limits = np.finfo(dtype)
    low, high = limits.minexp + 2 * limits.nmant, limits.maxexp - 0.01
    return Input(shape, dtype, lambda rng, shape: rng.choice([-1, 1], shape) * 2 ** rng.uniform(low, high, shape))


def on_integers(fr, a, b):
    wrapping = a + b, a - b, a * b, -a, fr.abs(a), fr.sign(a), fr.power(a, b), (a + b) < a
    bits = a & b, a | b, a ^ b, ~a, a << b, a >> b
    casts = [fr.astype(a, dtype) for dtype in (*INTEGERS, f32, boolean)]
    return *wrapping, *bits, *casts, a // b, a % b, fr.maximum(a, b), fr.minimum(a, b), *comparisons(fr, a, b)


def rounding(fr, x, y):
    results = fr.floor(x), fr.ceil(x), fr.round(x), fr.sign(x), fr.floor_divide(x, y), fr.remainder(x, y)
    zero_signs = [fr.reciprocal(each) > 0 for each in results]
    return *results, *zero_signs, fr.isnan(x), fr.isinf(x), fr.isfinite(x)


def functions(fr, x, y):
    return fr.expm1(x), fr.log1p(x), fr.sin(x), fr.cos(x), fr.power(x, y), fr.power(fr.abs(x), y), fr.power(x, 3)


def specials(fr, x, y):
    results = *functions(fr, x, y), fr.exp(x), fr.log(x), fr.tanh(x), fr.erf(x)
    return *results, fr.reciprocal(fr.sin(x * 0)), fr.reciprocal(fr.expm1(x * 0)), fr.reciprocal(fr.log1p(x * 0))


def extremes(fr, x, y, base, exponent):
    """The quotients turn the tolerance into a relative one."""
    small = fr.clip(x, -1e-3, 1e-3)
    ratios = [function(small) / small for function in (fr.expm1, fr.log1p, fr.sin)]
    return *ratios, fr.sin(x), fr.cos(x), fr.log(fr.abs(x)), fr.remainder(x, y) / y, fr.power(base, exponent)


def saturation(fr, *floats):
    return tuple(fr.astype(x, dtype) for x in floats for dtype in INTEGERS)


def bitcasts(fr, x, n, byte, low, half):
    x, low, half = fr.astype(x, f32), fr.astype(low, bf16), fr.astype(half, f16)  # The reference gets them widened.
    there_and_back = fr.bitcast(fr.bitcast(low, f16), bf16)
    words = fr.bitcast(x, u32), fr.bitcast(fr.bitcast(x, i32) ^ 1, f32), fr.bitcast(n, f64)
    return *words, fr.bitcast(byte, i8), fr.bitcast(half, bf16), fr.bitcast(half + half, bf16), there_and_back


def mixed(fr, signed, unsigned, word, flag):
    widened = word + signed, word > signed, unsigned + word, unsigned * flag, unsigned < -1, signed != 200
    logic = flag & (signed > 0), flag ^ (signed > 0), ~flag, fr.logical_xor(signed, flag), word | 0xF0000000
    return *widened, *logic, fr.floor(signed), fr.isfinite(word), fr.round(word >> 1, -2), fr.power(word, 21)


def cases():
    for dtype in INTEGERS:
        yield Case(f"integer-edges-{dtype}", on_integers, every_pair(edges(dtype), dtype), EXACT)
    for dtype in (f32, f64, bf16):
        yield Case(f"rounding-{dtype}", rounding, every_pair(SPECIAL + HALVES, dtype), ARITHMETIC, launches=2)
    for dtype in (f32, f64):
        reach = np.finfo(dtype).maxexp
        steep = [given(np.linspace(1.2, 1.99, 1001), dtype), normal((1001,), dtype, mean=0.8 * reach)]
        values = [*SPECIAL, *HALVES, 30, -1e4, 1e30, -1e30]
        yield Case(f"functions-special-{dtype}", specials, every_pair(values, dtype), TRANSCENDENTAL)
        yield Case(f"functions-extreme-{dtype}", extremes, [any_size((1001,), dtype)] * 2 + steep, TRANSCENDENTAL)
    for dtype in (f32, f16):
        yield Case(f"functions-{dtype}", functions, [normal(RAGGED, dtype, scale=2)] * 2, TRANSCENDENTAL, launches=1)
    yield Case("decimals", lambda fr, x: (fr.round(x, 1), fr.round(x, -1)), [given([0.25, -1.26, 25, 35])], ARITHMETIC)
    yield Case("saturation", saturation, [given([*SPECIAL, *LIMITS, 1e30], dtype) for dtype in (f32, f64)], EXACT)
    # The second and third are NaNs as float16, and their payloads have to survive.
    lows = given([1.5, 1.25 * 2.0**121, -(2.0**125), 0.0, -3.0], bf16)
    others = [
        normal((8,)),
        given([1 << 62, -1 << 60], i64),
        any_integers(RAGGED, u8),
        lows,
        normal(RAGGED, f16, mean=9),
    ]
    yield Case("bitcasts", bitcasts, others, EXACT)
    kinds = [any_integers(RAGGED, i8), any_integers(RAGGED, u8), any_integers(RAGGED[1:], u32).bound()]
    yield Case("mixed-integers", mixed, [*kinds, booleans(RAGGED)], EXACT)
    yield Case(
        "named-bytes",
        lambda fr, a, b: (a * b + 200, a.T >> 1, a),
        [any_integers(("m", "n"), u8), any_integers(("n",), u8)],
        EXACT,
        sizes=[{"m": 3, "n": 5}, {"m": 1, "n": 1}, {"m": 130, "n": 64}, {"m": 0, "n": 7}],
    )
    yield Case("packed-bytes", lambda fr, a, b: a * b - 3, [any_integers((64, 256), i8)] * 2, EXACT, launches=1)
    yield Case(
        "reduced-bytes",
        lambda fr, *arrays: tuple(reduce(x, axis=1) for x in arrays for reduce in (fr.max, fr.min)),
        [any_integers((5, 37), dtype) for dtype in (i8, u8, u32)],
        EXACT,
    )
