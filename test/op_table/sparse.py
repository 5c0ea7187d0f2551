"""Sparse matrices, `scatter_add` and `x.at`."""

import numpy as np

from op_table import reference
from op_table.case import EXACT, PRODUCT, REDUCTION, Case
from op_table.inputs import Input, any_integers, bf16, booleans, f32, f64, given, i32, i64, integers, normal


def at(fr, x, key, method, values):
    if fr is not reference:
        return getattr(x.at[key], method)(values)
    result = reference.widen(x).copy()
    if method == "set":
        result[key] = values
    else:
        np.add.at(result, key, np.broadcast_to(reference.widen(values), result[key].shape))
    return result.astype(x.dtype)


def scatter_add(fr, x, indices, updates, axis=0):
    if fr is reference:
        return at(fr, x, (slice(None),) * (axis % x.ndim) + (indices,), "add", updates)
    return fr.scatter_add(x, indices, updates, axis)


def offsets(lines, end, crowded=None):
    """`lines + 1` offsets from 0 to `end`. With `crowded`, all but the last few lie below that."""

    def generate(rng, shape):
        inner = np.sort(rng.integers(0, (crowded or end) + 1, shape[0]))
        inner[-4:-1] += end - (crowded or end)
        inner[0], inner[-1] = 0, end
        return inner

    return Input((lines + 1,), i32, generate)


def rows_of(indptr):
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def csr_times(fr, data, indices, indptr, dense):
    shape = indptr.shape[0] - 1, dense.shape[0]
    if fr is not reference:
        return fr.sparse.CSR(data, indices, indptr, shape) @ dense
    terms = (data * dense[indices].T).T[: indptr[-1]]
    return scatter_add(fr, np.zeros(shape[:1] + dense.shape[1:], terms.dtype), rows_of(indptr), terms)


def product_inputs(rows, entries, depth, columns, dtype=f32, **placement):
    indptr = offsets(rows, placement.pop("end", entries), **placement)
    return [normal((entries,), dtype), integers((entries,), 0, depth), indptr, normal((depth, *columns), dtype)]


def filled(values, capacity, dtype, filler=0):
    return np.concatenate([values, np.full(capacity - len(values), filler)]).astype(dtype)


def compressed(data, major, minor, lines):
    """The arrays of a compressed matrix with these entries, kept in order within each line."""
    order = np.argsort(major, kind="stable")
    return data[order], minor[order].astype(i32), np.searchsorted(major[order], np.arange(lines + 1)).astype(i32)


def merged(data, major, minor, lines):
    """The same with duplicates summed and indices sorted, and with zeros in the room that this leaves."""
    pairs, inverse = np.unique(np.stack([major, minor]), axis=1, return_inverse=True)
    sums, indices, indptr = compressed(np.bincount(inverse.ravel(), data, pairs.shape[1]), *pairs, lines)
    return filled(sums, len(data), data.dtype), filled(indices, len(data), i32), indptr


def dense_of(data, row, col, shape):
    return at(reference, np.zeros(shape, data.dtype), (row, col), "add", data)


def arrays(matrix):
    return tuple(getattr(matrix, field) for field in matrix.array_fields)


def from_coo(shape):
    def convert(fr, data, row, col):
        if fr is reference:
            by_rows, by_columns = merged(data, row, col, shape[0]), merged(data, col, row, shape[1])
            return *by_rows, *by_columns, dense_of(data, row, col, shape)
        coo = fr.sparse.COO(data, row, col, shape)
        return *arrays(coo.tocsr()), *arrays(coo.tocsc()), coo.toarray()

    return convert


def coo_to_csr(spacing):
    def convert(fr, data, row, col):
        if fr is reference:
            return merged(data, row, col * spacing, 9)
        return arrays(fr.sparse.COO(data, row, col * spacing, (9, 7 * spacing)).tocsr())

    return convert


def from_compressed(kind, shape, used):
    """Only the entries in use are compared, since the contents of spare capacity are not promised."""

    def convert(fr, data, indices, indptr):
        if fr is reference:
            data, major, minor = data[:used], rows_of(indptr).astype(i32), indices[:used]
            row, col = (major, minor) if kind == "CSR" else (minor, major)
            other, coo = compressed(data, minor, major, shape[kind == "CSR"]), (data, row, col)
            return *other, *coo, *[dense_of(*coo, shape)] * 2
        matrix = getattr(fr.sparse, kind)(data, indices, indptr, shape)
        other, coo = matrix.tocsc() if kind == "CSR" else matrix.tocsr(), matrix.tocoo()
        parts = other.data[:used], other.indices[:used], other.indptr, *(each[:used] for each in arrays(coo))
        return *parts, matrix.toarray(), coo.toarray()

    return convert


def from_dense(capacity):
    def convert(fr, x):
        x = fr.where(x < 0.5, 0, x)
        if fr is not reference:
            return arrays(fr.sparse.from_dense(x, capacity))
        data, indices, indptr = compressed(x[x != 0], *np.nonzero(x), len(x))
        return filled(data, capacity, x.dtype), filled(indices, capacity, i32), indptr

    return convert


def basic_keys(fr, x, v):
    keys = np.s_[1:5, ::3], np.s_[-1], np.s_[..., None, 2, :], np.s_[::-2, 8:1:-3], np.s_[3:3], np.s_[:]
    return tuple(at(fr, x, key, method, v) for key in keys for method in ("set", "add"))


def array_keys(method):
    def update(fr, x, i, v):
        return (
            at(fr, x, i, method, v[..., None]),
            at(fr, x, np.s_[1::2, i[0]], method, v[:1, :, :4]),
            at(fr, x, np.s_[2, :, i[0] // 2], method, v[0]),
            at(fr, x, (i, ..., i[0] // 2), method, v),
        )

    return update


def product_cases():
    def fused(fr, *operands):
        return fr.maximum(csr_times(fr, *operands) + operands[-1][0], 0)

    yield Case("spmm-fused", fused, product_inputs(67, 900, 50, (128,)), PRODUCT, terms=14, launches=1)
    yield Case(
        "spmm-ragged-f64",
        csr_times,
        product_inputs(130, 200, 9, (37,), f64, end=170),
        PRODUCT,
        launches=1,
        derivatives=1,
        gradient_terms=37,
    )
    yield Case("spmv", csr_times, product_inputs(41, 3000, 77, ()), PRODUCT, terms=73, launches=1, derivatives=2)
    yield Case(
        "spmm-long-rows",
        csr_times,
        product_inputs(40, 20011, 5000, (6,), crowded=99),
        PRODUCT,
        terms=20011,
        derivatives=1,
    )
    yield Case(
        "spmm-special",
        csr_times,
        [
            given([1, np.inf, 2, 0, 3, np.nan]),
            given([1, 1, 2, 0, 1, 0], i32),
            given([0, 1, 1, 3, 4, 5], i64),
            given([[np.inf, 1], [1e38, -1], [-np.inf, 0]]),
        ],
        PRODUCT,
    )
    yield Case(
        "spmm-empty",
        lambda fr, d, i, p, b: (
            csr_times(fr, d, i, p, b),
            csr_times(fr, d, i, p[:1], b),
            csr_times(fr, d, i, p, b[:, :0]),
        ),
        product_inputs(3, 0, 4, (5,)),
        EXACT,
    )
    yield Case(
        "spmm-named",
        lambda fr, d, i, p, b: csr_times(fr, d, i, fr.minimum(p, d.shape[0]), b),
        [
            normal(("nnz",)),
            integers(("nnz",), 0, 3),
            Input(("m",), i32, lambda rng, shape: np.arange(shape[0]) ** 3),
            normal(("k", "n")),
        ],
        PRODUCT,
        terms=64,
        sizes=[
            {"nnz": 5000, "m": 21, "k": 5, "n": 3},
            {"nnz": 0, "m": 3, "k": 3, "n": 1},
            {"nnz": 9, "m": 4, "k": 3, "n": 70},
        ],
        derivatives=1,
        gradient_terms=2000,
    )


def conversion_cases():
    def triples(count):
        return [normal((count,)), integers((count,), 0, 9), integers((count,), 0, 7)]

    yield Case("coo-conversions", from_coo((9, 7)), triples(70), REDUCTION, derivatives=1)
    yield Case("coo-named", coo_to_csr(1), triples("n"), REDUCTION, sizes=[{"n": 70}, {"n": 1}, {"n": 0}])
    yield Case("coo-huge-shape", coo_to_csr(10**8), triples(70), REDUCTION)
    yield Case("coo-empty", from_coo((3, 0)), triples(0), EXACT)
    for kind, shape, dtype in (("CSR", (12, 7), f32), ("CSC", (7, 12), f64)):
        inputs = product_inputs(12, 50, 7, (), dtype, end=41)[:3]
        inputs[1] = inputs[1].with_values((-1, 1000))
        yield Case(f"{kind.lower()}-conversions", from_compressed(kind, shape, 41), inputs, REDUCTION)
    yield Case(
        "from-dense-named",
        from_dense(300),
        [normal(("m", "n")).with_values((np.s_[:1, :1], np.nan))],
        EXACT,
        sizes=[{"m": 19, "n": 33}, {"m": 1, "n": 1}, {"m": 3, "n": 0}],
    )


def scatter_cases():
    yield Case(
        "scatter-add-axes",
        lambda fr, x, i, v: (
            scatter_add(fr, x, i, v[:, :5, None]),
            scatter_add(fr, x, i, v.T[:5], -1),
            scatter_add(fr, x, i, v, 1),
        ),
        [normal((5, 5, 6)), integers((23,), -5, 5), normal((23, 6))],
        REDUCTION,
        terms=5,
        derivatives=2,
    )
    yield Case(
        "scatter-add-few",
        scatter_add,
        [normal((300, 20), bf16), integers((3, 7), -4, 4, i64), normal((3, 7, 20), bf16)],
        REDUCTION,
        derivatives=1,
    )
    yield Case(
        "scatter-add-histogram",
        lambda fr, x, i, v: (scatter_add(fr, x, i, v), scatter_add(fr, x > 0, i, v > 2**31 - 2**20)),
        [any_integers((5,), i32), integers((9000,), 1, 4), any_integers((9000,), i32)],
        EXACT,
    )
    yield Case(
        "scatter-named",
        lambda fr, x, i, v: (scatter_add(fr, x, i, v), at(fr, x, i, "set", v), at(fr, x, np.s_[1:, -1], "add", 2.0)),
        [normal(("m", 3)), integers(("n",), -2, 2), normal(("n", 3))],
        REDUCTION,
        terms="n",
        sizes=[{"m": 7, "n": 3000}, {"m": 2, "n": 1}, {"m": 3, "n": 0}],
        derivatives=1,
    )
    yield Case("at-basic", basic_keys, [integers((6, 10, 7), -99, 99), integers((7,), -99, 99)], EXACT)
    for method in ("set", "add"):
        inputs = [integers((6, 7, 4), -99, 99), integers((2, 9), -6, 6), integers((2, 9, 7), -99, 99)]
        yield Case(f"at-arrays-{method}", array_keys(method), inputs, EXACT)
    yield Case(
        "at-scalar",
        lambda fr, x, m, i: (
            at(fr, x, i, "set", x[0]),
            at(fr, x, np.s_[1:, i], "add", 1.0),
            at(fr, m, (i, i), "set", True),
        ),
        [normal((5, 6)), booleans((5, 6), 0.1), given(-2, i32)],
        REDUCTION,
        derivatives=1,
    )


def cases():
    return [*product_cases(), *conversion_cases(), *scatter_cases()]
