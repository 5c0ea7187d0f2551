"""Joining, padding, lookups, index reductions and einsum."""

import numpy as np

from op_table import reference
from op_table.case import EXACT, PRODUCT, REDUCTION, Case
from op_table.inputs import any_integers, bf16, booleans, f32, f64, given, i32, i64, integers, normal

INF, NAN = np.inf, np.nan
MODES = ("edge", "reflect", "symmetric", "wrap")


def _as_strided(x, shape, strides, offset=0):
    return x.ravel()[offset + np.tensordot(strides, np.indices(shape), 1)]


def _dynamic_slice(x, start, size, axis):
    starts = np.reshape(start, (-1,) + (1,) * (x.ndim - 1))
    return np.take_along_axis(x, starts + np.arange(size).reshape((-1,) + (1,) * (x.ndim - 1 - axis)), axis)


def _logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x, axis, keepdims=keepdims, initial=-np.inf)


reference.as_strided, reference.dynamic_slice = _as_strided, _dynamic_slice
reference.concatenate, reference.stack, reference.pad = np.concatenate, np.stack, np.pad
reference.zeros_like, reference.ones_like, reference.full_like = np.zeros_like, np.ones_like, np.full_like
reference.eye = lambda n, m=None, k=0, dtype=f32: np.eye(n, m, k, dtype)
reference.argmax = lambda *args, **options: np.argmax(*args, **options).astype(i32)
reference.argmin = lambda *args, **options: np.argmin(*args, **options).astype(i32)
reference.logsumexp = reference.rounded(_logsumexp)


def joins(fr, x, y):
    return (
        fr.concatenate([x, y, x[:, :0], x[:, :1]], 1),
        fr.concatenate([y, x], None),
        fr.stack([x, fr.flip(x), fr.flip(x, -1)], -1),
    )


def constant_pads(fr, x):
    return (
        fr.pad(x, ((0, 1), (2, 0), (3, 5))),
        fr.pad(x, (1, 2), constant_values=((1, 2), (3, 4), (5, 6))),
        fr.pad(fr.pad(x, 1, constant_values=7)[:, ::-2], 2),
    )


def repeats(fr, x):
    return fr.repeat(x, 3, 1), x.repeat(2), fr.repeat(x, [2, 0, 1, 4], -1), fr.tile(x, (2, 1, 3)), fr.tile(x, 0)


def triangles(fr, x):
    rows, columns = x.shape[-2:]
    return fr.tril(x), fr.triu(x, 2), fr.tril(x[0, 0], -1), fr.eye(rows, columns, 1) + fr.full_like(x, 2)


def advanced_indexing(fr, x, i, j):
    return x[i, j], x[:, i, j], x[i, :, j], x[j, 1, j, ::-1], x[None, 1:, j, ..., i], x[i, j, j, i], x[[0, 2], [1, -1]]


def extremes(fr, x):
    return fr.argmax(x, 1), fr.argmin(x, -1, keepdims=True), fr.argmin(x, 0), fr.argmax(x), fr.argmin(x, keepdims=True)


def totals(fr, x):
    wide = {"int8": i32, "uint8": np.uint32}.get(x.dtype.name, x.dtype)
    y = x.astype(wide) if fr is reference else x
    return fr.sum(y, axis=1), fr.prod(y, axis=1), x.max(1), x.min(1), fr.argmax(x, 1), fr.argmin(x, 1), x.all(1)


def wide_matmul(fr, a, b):
    return a.astype(i32) @ b.astype(i32) if fr is reference else fr.matmul(a, b, dtype=i32)


def einsums(fr, a, b, c):
    return (
        fr.einsum("bij,bjk->kbi", a, b),
        fr.einsum("...ij,...jk,kl", a, b[:1], c),
        fr.einsum("bij,bjk->b", a, b),
        fr.einsum("ii,k,bji->kij", c, c[0], b),
        fr.einsum("ii", c),
    )


def cases():
    ragged = [{"m": 3, "n": 37}, {"m": 1, "n": 1}]
    yield Case("join", joins, [normal((3, 5, 8)), normal((3, 34, 8))], EXACT, launches=3)
    yield Case(
        "join-named",
        joins,
        [normal(("m", "n", 3), bf16), normal(("m", "k", 3), bf16)],
        EXACT,
        sizes=[{"m": 2, "n": 5, "k": 18}, {"m": 1, "n": 1, "k": 0}, {"m": 0, "n": 2, "k": 1}],
    )
    yield Case("join-many", lambda fr, x: fr.stack([x[i] for i in range(18)][::-1], 1), [booleans((18, 5))], EXACT)
    yield Case("pad", constant_pads, [any_integers((2, 1, 9), i64)], EXACT, launches=3)
    yield Case(
        "pad-named",
        constant_pads,
        [normal(("m", "n", 4))],
        EXACT,
        sizes=[*ragged, {"m": 0, "n": 0}],
        derivatives=1,
        gradient_terms=3,
    )
    yield Case(
        "pad-modes",
        lambda fr, x: [fr.pad(x, ((2, 1), (3, 2), (9, 14)), mode) for mode in MODES],
        [normal((1, 6, 3))],
        EXACT,
        launches=4,
        derivatives=1,
        gradient_terms=60,
    )
    yield Case(
        "pad-modes-named",
        lambda fr, x: [fr.pad(x, ((0, 2), (5, x.shape[0])), mode) for mode in MODES],
        [normal(("m", "n"))],
        EXACT,
        sizes=[*ragged, {"m": 7, "n": 2}],
    )
    yield Case(
        "repeat-tile",
        repeats,
        [normal(("m", "n", 4))],
        EXACT,
        sizes=[*ragged, {"m": 0, "n": 3}],
        derivatives=1,
        gradient_terms=15,
    )
    yield Case(
        "triangles", triangles, [normal((2, "m", "n")).with_values(((0, 0, -1), NAN))], EXACT, sizes=ragged, launches=3
    )
    yield Case(
        "as-strided",
        lambda fr, x: (
            fr.as_strided(x, (4, 3, 2), (2, 1, 0), 1),
            fr.as_strided(x.T, (2, 3), (-5, 2), 6),
            fr.as_strided(x, (x.shape[1] - 2, 3), (1, x.shape[1])),
            fr.as_strided(x, (0, 3), (100, 100)),
        ),
        [normal((3, "n"))],
        EXACT,
        sizes=[{"n": 4}, {"n": 41}],
        derivatives=1,
        gradient_terms=6,
    )
    yield Case(
        "dynamic-slice",
        lambda fr, x, starts: (
            fr.dynamic_slice(x, starts[0], 2, 2),
            fr.dynamic_slice(x, starts, 3, 1),
            fr.dynamic_slice(x, -starts[0] - 4, 4, 2),
            fr.dynamic_slice(x, 1, x.shape[1] - 1, 1),
        ),
        [normal(("m", "n", 8)), integers(("m",), 0, 5)],
        EXACT,
        sizes=[{"m": 3, "n": 37}, {"m": 1, "n": 7}],
        derivatives=1,
        gradient_terms=4,
    )
    yield Case(
        "take-along-axis",
        lambda fr, x, i: (
            fr.take_along_axis(x, i, 1),
            fr.take_along_axis(x[:1], i[..., :1], 1),
            fr.take_along_axis(x, fr.argmax(x, 2, keepdims=True), 2),
            fr.take_along_axis(x, i[0, :, 0], None),
        ),
        [normal(("m", 9, 5)), integers(("m", "n", 5), -9, 9)],
        EXACT,
        sizes=[*ragged, {"m": 2, "n": 0}],
        launches=4,
        derivatives=1,
        gradient_terms=37,
    )
    yield Case(
        "advanced-indexing",
        advanced_indexing,
        [normal((5, 6, 7, 5)), integers(("m", 1), -5, 5), integers(("n",), -5, 5, i64)],
        EXACT,
        sizes=[*ragged, {"m": 0, "n": 2}],
        derivatives=1,
        gradient_terms=111,
    )

    special = [[1, NAN, 3, NAN], [-INF] * 4, [0.0, -0.0, 0.0, -1], [2, INF, INF, -INF], [INF, 5, NAN, -INF]]
    yield Case("argmax-special", extremes, [given(special)], EXACT)
    yield Case("argmax-ties", extremes, [integers(("m", "n"), 0, 4, bf16)], EXACT, sizes=[*ragged, {"m": 2, "n": 3001}])
    yield Case("argmax-fused", lambda fr, x: fr.argmax(abs(x), -1), [normal((70, 1001))], EXACT, launches=1)
    for dtype in map(np.dtype, (np.int8, np.uint8, np.uint32)):
        yield Case(f"totals-{dtype}", totals, [any_integers((5, 37), dtype)], EXACT, launches=1)
    yield Case(
        "matmul-8-bit",
        lambda fr, a, b: [wide_matmul(fr, x, x.T) for x in (a, b)],
        [any_integers((5, 37), np.dtype(dtype)) for dtype in (np.int8, np.uint8)],
        EXACT,
    )
    yield Case(
        "logsumexp",
        lambda fr, x, y: (fr.logsumexp(x, -1), fr.logsumexp(x, keepdims=True), fr.logsumexp(y, 1)),
        [normal(("m", "n"), scale=300), given([*special, [3e38, 3e38, -3e38, 0]])],
        REDUCTION,
        sizes=[*ragged, {"m": 2, "n": 0}],
    )
    yield Case("logsumexp-fused", lambda fr, x: fr.logsumexp(x * 2, 1), [normal((9, 515), bf16)], REDUCTION, launches=1)
    yield Case(
        "einsum",
        einsums,
        [normal(("m", "n", 6)), normal(("m", 6, 5)), normal((5, 5))],
        PRODUCT,
        terms=37 * 30,
        sizes=ragged,
        derivatives=1,
    )
    yield Case(
        "einsum-fused",
        lambda fr, q, k: fr.einsum("bqhd,bkhd->bhqk", q, k) / 4,
        [normal((2, 19, 3, 16), f64), normal((2, 33, 3, 16), f64)],
        PRODUCT,
        terms=16,
        launches=1,
    )
