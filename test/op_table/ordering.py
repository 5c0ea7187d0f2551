"""Scans, sorting and what is built on them."""

import numpy as np

from ferrule.ops.order import searchsorted
from op_table import reference
from op_table.case import EXACT, REDUCTION, Case
from op_table.inputs import (
    Input,
    any_integers,
    bf16,
    boolean,
    booleans,
    f16,
    f32,
    f64,
    i32,
    i64,
    integers,
    normal,
    uniform,
)

i8, u8, u32 = map(np.dtype, (np.int8, np.uint8, np.uint32))
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 6e4, -6e4]


def running(combine, identity):
    @reference.rounded
    def scan(x, axis=None, exclusive=False, reverse=False):
        x, axis = (x.ravel(), 0) if axis is None else (x, axis)
        dtype = {boolean: i32, i8: i32, u8: u32}.get(x.dtype, x.dtype)
        x = np.moveaxis(x.astype(dtype), axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            x = np.concatenate([np.full_like(x[:1], identity), x[:-1]])
        return np.moveaxis(combine.accumulate(x, 0, dtype)[:: -1 if reverse else 1], 0, axis)

    return scan


def running_extreme(combine):
    def scan(x, axis):
        lines = np.moveaxis(reference.widen(x), axis, -1)
        values = combine.accumulate(lines, -1)
        indices = np.maximum.accumulate(((lines == values) | (lines != lines)) * np.arange(lines.shape[-1]), -1)
        return np.moveaxis(values, -1, axis).astype(x.dtype), np.moveaxis(indices, -1, axis).astype(i32)

    return scan


def argsort(x, axis=-1):
    return np.argsort(reference.widen(x), axis, kind="stable").astype(i32)


def top_k(x, k, axis=-1):
    order = x.shape[axis] - 1 - np.flip(argsort(np.flip(x, axis), axis), axis)
    indices = np.take(order, np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def welch_peaks(spectrum, k, segments):
    n = spectrum.shape[1] // 2
    parts = reference.widen(spectrum).reshape(-1, segments, 2, n)[..., : n // 2 + 1]
    power = np.square(parts).sum(2).mean(1)
    power[:, 1:-1] *= 2
    power, bins = top_k(power, k)
    return bins, power.astype(spectrum.dtype)


reference.cumsum, reference.cumprod = running(np.add, 0), running(np.multiply, 1)
reference.logcumsumexp = running(np.logaddexp, -np.inf)
reference.cummax, reference.cummin = running_extreme(np.maximum), running_extreme(np.minimum)
reference.argsort, reference.top_k = argsort, top_k
reference.sort = lambda x, axis=-1: np.take_along_axis(x, argsort(x, axis), axis)


def tied(shape, dtype=f32, special=0.05):
    """Many equal values, and some special ones."""

    def generate(rng, shape):
        plain = np.round(rng.standard_normal(shape) * 300) / 64
        return np.where(rng.random(shape) < special, rng.choice(SPECIAL, shape), plain)

    return Input(shape, dtype, generate)


def both_ways(fr, x, axis=-1):
    return fr.cumsum(x, axis), fr.cumsum(x, axis, exclusive=True, reverse=True)


def each(function, **options):
    """Apply a function to every input."""

    def program(fr, *inputs):
        results = [function(fr, x, **options) for x in inputs]
        return [part for result in results for part in (result if isinstance(result, tuple) else [result])]

    return program


def scan_cases():
    yield Case("cumsum-rows", both_ways, [normal((5, 8204))], REDUCTION, 8204, launches=2)
    yield Case("cumsum-long", both_ways, [normal((2, 70001))], REDUCTION, 70001, launches=5)
    columns = [normal((2501, 36)), normal((2, 77, 3))]
    yield Case("cumsum-columns", each(both_ways, axis=-2), columns, REDUCTION, 2501)
    small = [normal((301, 3)), normal((5, 1)), normal((3, 0)), normal((0, 3))]
    yield Case("cumsum-small", each(lambda fr, x: fr.cumsum(x, 1)), small, REDUCTION, 3)
    yield Case(
        "cumsum-fused",
        lambda fr, x, y: fr.cumsum(x * y, 1) / 2 + x,
        [normal((37, 300)), normal((300,))],
        REDUCTION,
        300,
        launches=1,
    )
    floats = [normal((3, 1501), dtype) for dtype in (f16, bf16, f64)]
    yield Case("cumsum-floats", each(lambda fr, x: fr.cumsum(x)), floats, REDUCTION, 4503)
    whole = [booleans((3, 301)), *(any_integers((3, 40), dtype) for dtype in (i8, u8, i32, u32, i64))]
    yield Case("cumsum-integers", each(lambda fr, x: fr.cumsum(x, 1)), whole, EXACT)
    sizes = [{"m": 3, "n": 9001}, {"m": 1, "n": 1}, {"m": 2, "n": 0}, {"m": 0, "n": 5}, {"m": 40, "n": 4096}]
    named = [integers(("m", "n"), -99, 99), integers(("n",), -99, 99)]
    yield Case("cumsum-named", each(both_ways), named, EXACT, sizes=sizes)
    factors = [uniform((4, 130), 0.9, 1.1).with_values(((1, 70), 0), ((2, 9), np.nan)), integers((2, 20000), 1, 2)]
    factors[1] = factors[1].with_values((np.s_[:, ::401], -3))
    yield Case("cumprod", each(lambda fr, x: fr.cumprod(x, 1, exclusive=True)), factors, REDUCTION, 130)
    logits = normal((6, 1301), scale=3).with_values(
        (0, -np.inf), (np.s_[1, :700], -np.inf), (np.s_[2, 5::600], np.inf), ((3, 77), np.nan), ((4, 900), 1e30)
    )
    yield Case("logcumsumexp", each(lambda fr, x: fr.logcumsumexp(x, 1)), [logits, normal((1, 17001))], REDUCTION, 9)
    extremes = [tied((5, 300), special=0.01), tied((1, 17001), bf16, special=0), any_integers((2, 50), u32)]
    yield Case("cummax", each(lambda fr, x: fr.cummax(x, 1)), extremes, EXACT)
    extremes = [tied((70, 6), special=0.03), any_integers((33, 2), i64), booleans((9, 2), 0.8)]
    yield Case("cummin", each(lambda fr, x: fr.cummin(x, 0)), extremes, EXACT)


def sorted_with_order(fr, x, axis=-1):
    return fr.sort(x, axis), fr.argsort(x, axis)


def searches(fr, a, v):
    if fr is reference:
        return [np.searchsorted(np.sort(a), v, side).astype(i32) for side in ("left", "right")]
    return [searchsorted(fr.sort(a), v, side) for side in ("left", "right")]


def counts_below(fr, v):
    if fr is reference:
        return np.searchsorted(np.arange(len(v) // 2), v).astype(i32)
    return searchsorted(fr.arange(v.shape[0] // 2), v)


def peaks(fr, spectrum):
    return (welch_peaks if fr is reference else fr.signal.welch_peaks)(spectrum, 5, 3)


def sort_cases():
    yield Case("sort-rows", sorted_with_order, [tied((7, 1000))], EXACT, launches=1)
    yield Case("sort-long", sorted_with_order, [tied((2, 9728))], EXACT, launches=5)
    small = [tied((301, 3)), tied((5, 1)), tied((3, 0)), tied((0, 3)), tied((9, 64))]
    yield Case("sort-small", each(sorted_with_order), small, EXACT, launches=5)
    yield Case("sort-columns", each(sorted_with_order, axis=1), [tied((2, 37, 21)), tied((1, 1100, 3))], EXACT)
    narrow = [tied((3, 50), f16), tied((3, 50), bf16), booleans((3, 50))]
    narrow += [any_integers((3, 50), dtype) for dtype in (i8, u8, i32, u32)]
    yield Case("sort-types", each(sorted_with_order), narrow, EXACT)
    wide = [tied((2, 1500), f64), any_integers((3, 50), i64).with_values((0, 2**63 - 1), (np.s_[1, ::2], -(2**63)))]
    yield Case("sort-64-bits", each(sorted_with_order), wide, EXACT)
    sizes = [{"m": 2, "n": n} for n in (0, 1, 129, 1025, 4096, 4097, 20001)] + [{"m": 0, "n": 5000}]
    yield Case("sort-named", sorted_with_order, [tied(("m", "n"))], EXACT, sizes=sizes, launches=13)
    # The largest key has the same digits as padding.
    longest = any_integers((33 * 4096,), i64).with_values((np.s_[::3], 2**63 - 1), (np.s_[1::7], -(2**63)))
    yield Case("argsort-longest", lambda fr, x: fr.argsort(x), [longest], EXACT, launches=24)
    columns = [tied(("n", 3))]
    yield Case("top_k-named", lambda fr, x: fr.top_k(x * 2, 9, 0), columns, EXACT, sizes=[{"n": 9}, {"n": 4500}])
    rows = [tied(("m", 1200)), integers(("m", 9), 0, 3)]
    yield Case("top_k", each(lambda fr, x: fr.top_k(x, 9)), rows, EXACT, sizes=[{"m": 3}, {"m": 0}])
    yield Case("searchsorted", searches, [tied((256,)), tied((9, 70))], EXACT, launches=2)
    sizes = [{"n": n} for n in (0, 1, 2, 301)]
    yield Case("searchsorted-named", counts_below, [integers(("n",), -5, 160)], EXACT, sizes=sizes, launches=1)
    yield Case("welch_peaks", peaks, [normal(("m", 256))], REDUCTION, sizes=[{"m": 3}, {"m": 12}], launches=3)


def cases():
    yield from scan_cases()
    yield from sort_cases()
