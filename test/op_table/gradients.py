"""Rows for the derivatives of the array ops. Others get theirs in their own modules, through `Case.derivatives`."""

import numpy as np

from op_table import reference
from op_table.case import ARITHMETIC, ATTENTION, EXACT, PRODUCT, REDUCTION, TRANSCENDENTAL, Case
from op_table.inputs import bf16, f16, f32, f64, given, integers, normal, spaced, uniform
from op_table.ordering import both_ways
from op_table.shapes import joins

RAGGED = [{"m": 3, "n": 37}, {"m": 1, "n": 1}]
WITH_EMPTY = [*RAGGED, {"m": 0, "n": 2}, {"m": 2, "n": 0}]


def arithmetic(fr, x, y, positive):
    return x + y, x - y, x * y, x / positive, -x, fr.square(y), fr.reciprocal(positive), x[:, None] * y[:, None]


def functions(fr, x, positive):
    roots = fr.sqrt(positive), fr.rsqrt(positive), fr.log(positive), fr.log1p(positive), fr.power(positive, x), x**3
    return *roots, fr.exp(x), fr.expm1(x), fr.sin(x), fr.cos(x), fr.tanh(x), fr.erf(x)


def piecewise(fr, pair, divisor):
    x, y = pair[0], pair[1]
    steps = fr.floor(x), fr.ceil(x), fr.round(x), fr.sign(x), fr.floor_divide(x, divisor), fr.remainder(x, divisor)
    return *steps, fr.abs(x), fr.maximum(x, y), fr.minimum(x, y), fr.clip(x, -0.25, 0.5), fr.where(x > y, x * x, y)


def views(fr, x, y):
    return (
        *joins(fr, x, y),
        *fr.split(y, 3, -1),
        fr.transpose(x, (2, 0, 1)).reshape(-1)[::2],
        fr.broadcast_to(fr.expand_dims(x[:, :1], 0), (2, *x.shape)),
        fr.squeeze(fr.swapaxes(y, 0, 2)[1:2], 0)[::-1, ::-3],
        fr.tril(x, 1),
        fr.triu(y),
    )


def smooth_reductions(fr, x, factors):
    moments = fr.mean(x, axis=0), fr.var(x, axis=(0, 2), keepdims=True), fr.std(x, axis=2, ddof=1)
    return fr.sum(x, axis=1), fr.sum(x), *moments, fr.logsumexp(x, 1), fr.prod(factors, axis=1), fr.prod(factors)


def selections(fr, x):
    running = [fr.cummax(x, 1)[0], fr.cummin(x, 0)[0]]
    ordered = [fr.sort(x), fr.sort(x, 0), fr.top_k(x, 3, 2)[0], fr.top_k(x, 1, 1)[0]]
    return fr.max(x, axis=1), fr.min(x, axis=(0, 2)), fr.max(x), *running, *ordered


def scans(fr, x, factors):
    products = fr.cumprod(factors, 1), fr.cumprod(factors, 0, exclusive=True, reverse=True)
    return *both_ways(fr, x), *products, fr.logcumsumexp(x, 1), fr.logcumsumexp(x, 0, exclusive=True, reverse=True)


def products(fr, a, b, vector, left, right):
    general = fr.dot_general(left, right, contracting=((0, 3), (2, 0)), batch=((2,), (1,)))
    return fr.matmul(a, b), fr.matmul(vector, b), fr.matmul(a, vector), fr.matmul(vector, vector), general


def lookups(fr, table, ids, rows, columns):
    return fr.nn.embedding(ids, table), fr.take(table, ids[0, 0]), fr.take_along_axis(rows, columns, 1)


def kinks(fr, x, y, rows, factors):
    extremes = fr.max(rows, axis=1), fr.cummax(rows, 1)[0], fr.sort(rows), fr.top_k(rows, 2)[0]
    return fr.abs(x), fr.maximum(x, y), *extremes, fr.prod(factors, axis=1)


def at_kinks(x, y, rows, factors, absolute, larger, peak, running, ordered, top, product):
    """PyTorch's choices: equal extremes share, a running one goes to the latest, and a sort is stable."""
    share = np.where(x == y, 0.5, x > y)
    of_rows = peak[:, None] * [[0, 0.5, 0.5, 0]] + ordered[:, [0, 2, 3, 1]]
    of_rows += np.array([running[0, 0], running[0, 1] + top[0, 0], running[0, 2:].sum() + top[0, 1], 0])
    return (
        np.sign(x) * absolute + share * larger,
        (1 - share) * larger,
        of_rows,
        product[:, None] * [[0, 6, 0], [0] * 3],
    )


def widening(fr, half, single):
    return fr.astype(half, f32), fr.astype(single, f64), fr.astype(single * 0, bf16)


def recurrence(fr, xs, h, w):
    def cell(h, x):
        h = fr.cond(x[0, 0] > 0, lambda h: fr.tanh(h @ w + x), lambda h: fr.sin(h) * x, h)
        return h, h * h

    return *fr.scan(cell, h, xs), fr.scan(cell, h, xs, reverse=True)[0]


def gradient_cases():
    x, positive = normal(("m", "n")), uniform(("m", "n"), 0.5, 2)
    inputs = [x, normal(("n",)), positive]
    yield Case("arithmetic", arithmetic, inputs, ARITHMETIC, sizes=WITH_EMPTY, derivatives=2, gradient_terms=111)
    yield Case(
        "functions", functions, [uniform((3, 13), -2, 2), uniform((3, 13), 0.5, 2)], TRANSCENDENTAL, derivatives=2
    )
    inputs = [uniform((5,), -2, 2, f64), uniform((5,), 0.7, 2, f64)]
    yield Case("functions-float64", functions, inputs, TRANSCENDENTAL, derivatives=1)
    yield Case("piecewise", piecewise, [spaced((2, 3, 15)), given([[2], [-2], [1]])], ARITHMETIC, derivatives=1)
    inputs = [normal(("m", "n", 3)), normal(("m", 4, 3))]
    yield Case("views", views, inputs, EXACT, sizes=[*RAGGED, {"m": 0, "n": 2}], derivatives=1, gradient_terms=74)

    factors = uniform((4, 5), 0.7, 1.4).with_values(((0, 1), 0), ((1, [0, 3]), 0), ((2, [1, 2, 4]), 0))
    inputs = [normal(("m", "n", 4)), factors]
    yield Case("reductions", smooth_reductions, inputs, REDUCTION, "n", sizes=RAGGED, derivatives=2)
    yield Case(
        "selections", selections, [spaced(("m", "n", 4))], EXACT, sizes=RAGGED, derivatives=1, gradient_terms="n"
    )
    yield Case("scans", scans, [normal(("m", "n")), factors], REDUCTION, "n", sizes=WITH_EMPTY, derivatives=2)

    def long_rows(fr, x, y, z):
        return fr.cumsum(x, 0), fr.logcumsumexp(y, 0), fr.sort(z)

    inputs = [normal((17001,)), normal((17001,), scale=30), spaced((2, 1100))]
    yield Case("long-rows", long_rows, inputs, REDUCTION, 17001, derivatives=1)

    inputs = [normal(shape) for shape in ((2, 1, "m", 7), (3, 7, "n"), (7,), (5, 3, 3, 4), (4, 3, 5, 2))]
    yield Case("products", products, inputs, PRODUCT, 111, sizes=WITH_EMPTY, derivatives=2)
    for dtype in (f32, bf16):
        inputs = [normal((2, 150, 136), dtype), normal((72, 136), dtype), normal((72,), dtype)]
        yield Case(f"linear-{dtype}", lambda fr, *xs: fr.nn.linear(*xs), inputs, PRODUCT, 300, derivatives=1)

    inputs = [normal((11, 5)), integers((2, 19), -4, 4), normal((3, 7, 2)), integers((3, 9, 2), -7, 7)]
    yield Case("lookups", lookups, inputs, EXACT, derivatives=2, gradient_terms=9)
    inputs = [integers((2, 2100), 0, 3).with_values(((0, 0), 299)), normal((300, 24), bf16)]
    yield Case("embedding", lambda fr, *xs: fr.nn.embedding(*xs), inputs, EXACT, derivatives=1, gradient_terms=1400)

    inputs = [given([0, 1, -2, 3]), given([0, 1, 5, 2]), given([[1, 5, 5, 2]]), given([[2, 0, 3], [0, 4, 0]])]
    yield Case("kinks", kinks, inputs, ARITHMETIC, derivatives=1, pullback=at_kinks)

    def converted(half, single, first, second, _):
        return first.astype(half.dtype), reference.astype(second, single.dtype)

    inputs = [normal((9,), f16), normal((9,))]
    yield Case("conversions", widening, inputs, ARITHMETIC, derivatives=1, pullback=converted)

    inputs = [spaced(("m", 2, 3)), normal((2, 3)), normal((3, 3), scale=0.5)]
    yield Case("recurrence", recurrence, inputs, ATTENTION, sizes=[{"m": 5}, {"m": 0}], derivatives=2)
