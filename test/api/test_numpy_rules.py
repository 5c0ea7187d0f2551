"""Promotion, indexing, broadcasting and named sizes, beside NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr

X = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)
INDICES = np.int32([[0, -1, 2], [3, 3, -4]])


@pytest.mark.parametrize(
    ("left", "right", "want"),
    [
        ("float16", 2.5, "float16"),
        ("bfloat16", 2, "bfloat16"),
        ("int64", 2, "int64"),
        ("int64", 2.5, "float32"),
        ("bool", 2, "int32"),
        ("bool", True, "bool"),
        ("int64", "bfloat16", "bfloat16"),
        ("int32", "int64", "int64"),
        ("float16", "bfloat16", "float32"),
        ("float16", "float64", "float64"),
        ("bool", "float16", "float16"),
        ("float16", np.float32(2), "float32"),
    ],
)
def test_promotion(left, right, want):
    def f(x, y):
        results = [x + y, y * x, fr.where(x > 0, x, y), *([] if isinstance(right, str) else [x + right])]
        dtypes.extend(result.dtype.name for result in results)

    dtypes = []
    fr.trace(f, fr.spec(3, left), fr.spec(3, right) if isinstance(right, str) else right)
    assert set(dtypes) == {want}


def test_integers_and_booleans():
    def f(np, n, b):
        logic = [b + b, b * ~b, b ^ (n > 1), b | False, abs(b), np.logical_and(n, 2.5), b.max(), b @ b]
        return [*logic, n / 2, n**3, n**0, b.sum(), n.mean(), (n * 1.0) ** -2, (n * n) ** 0.5, n.clip(max=1)]

    n, b = np.int32([-2, 1, 4, 2]), np.array([True, False, True, False])
    for got, want in zip(fr.jit(f, static=0)(fr, n, b), f(np, n, b), strict=True):
        assert got.dtype.kind == want.dtype.kind
        assert_array_equal(got, want)


def test_slices_of_every_kind():
    bounds = [None, -9, -5, -2, 0, 3, 5, 9]
    keys = [slice(*each) for each in itertools.product(bounds, bounds, [None, 2, -1, -3])]

    def f(x):
        for key in keys:
            assert x[key].shape == X[0, :, 0][key].shape
        return [x[key] for key in keys[::13]]

    for got, key in zip(fr.jit(f)(X[0, :, 0]), keys[::13], strict=True):
        assert_array_equal(got, X[0, :, 0][key])


@pytest.mark.parametrize("shape", [X.shape, ("a", "b", "c")])
def test_indexing(shape):
    def f(x, i):
        basic = [x[()], x[-1], x[None, ..., 1, None], x[1:, -2, ::-2], x[np.int64(1), 2, 3], x[:-1, :3]]
        return [*basic, x[i], x[:, i], x[..., i], x[1, i], x[1, :, i], x[None, i, ..., 0], x[i[0, 1]], x[:, [2, 0]]]

    for got, want in zip(fr.jit(f, specs=fr.spec(shape))(X, INDICES), f(X, INDICES), strict=True):
        assert_array_equal(np.asarray(got), want, strict=True)


@pytest.mark.parametrize("index", [4, -5, 2**32, 1 - 2**32])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(IndexError):
        np.asarray(fr.take(X, np.int64([0, index]), axis=0))


@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 4), (2, 4, 5)), ((1, 3, 4), (1, 4, 5)), ((2, 1, 6, 3, 4), (7, 6, 4, 5)), ((2, 3, 4), (1, 1, 4, 1))],
)
def test_matmul_broadcasts_without_copying(left, right):
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for shape in (left, right))
    module = fr.trace(fr.matmul, a, b)
    assert "ferrule.broadcast" not in str(module)
    assert_array_equal(np.asarray(fr.compile(module)(a, b)), a @ b, strict=True)


def test_named_sizes():
    def f(np, x):
        n, width = x.shape
        shapes = [x.reshape(2 * n, width // 2), x.reshape(-1, 3), x[n // 2 :], x[: n - 1], x[-n:], np.ones((n + 1, 2))]
        ranges = [np.arange(n), np.arange(n, 3 * n, 2), np.arange(n, 0, -2), np.asarray(X.ravel())[n : 12 - n]]
        numbers = [x * n, x / n, x * (2 - n), x * n**-0.5, np.arange(n) < n - 1, x.mean(0), x.var(), x.size + 0 * x]
        return [*shapes, *ranges, *numbers, *np.split(x.ravel(), 2)]

    compiled = fr.compile(fr.trace(lambda x: f(fr, x), fr.spec(("n", 6))))
    for n in (1, 2, 5):
        for got, want in zip(compiled(X[0, :n]), f(np, X[0, :n]), strict=True):
            assert got.shape == want.shape
            assert_allclose(np.asarray(got), want, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [lambda x: x[:4], lambda x: x[3], lambda x: x.reshape(-1, 2), lambda x: fr.split(x, 2), lambda x: x[5:].sum()],
)
def test_what_named_sizes_leave_open_is_checked_at_the_call(function):
    compiled = fr.jit(function, specs=fr.spec("n"))
    compiled(X[0, 0])
    with pytest.raises(fr.Error, match=r"test_numpy_rules.py:\d+:\d+.*n = 3"):
        compiled(X[0, 0, :3])


def test_16_bit_layers_round_once():
    x, weight, bias = (np.array(values, fr.bfloat16) for values in ([[256, 1]], [[1, 1]], [-256]))
    assert fr.nn.linear(x, weight, bias).item() == 1
    for function in (fr.nn.gelu, fr.nn.silu, fr.nn.softmax, fr.nn.layer_norm, fr.mean, fr.std):
        assert str(fr.trace(function, fr.spec((2, 8), fr.bfloat16))).count('"ferrule.convert"') == 2
