"""Joining, padding, lookups and einsum: their errors, their use outside `jit`, and sizes past int32."""

import re

import numpy as np
import pytest

import ferrule as fr

X = np.arange(12, dtype=np.float32).reshape(4, 3)
ROWS = np.zeros(4, np.int32)

# Each function gets a float32[n, 3].
TRACED = [
    (lambda x: fr.concatenate([]), ValueError, "concatenate: needs at least one array"),
    (lambda x: fr.concatenate([x, X], 1), ValueError, "cannot join float32[n, 3] and float32[4, 3] along axis 1"),
    (lambda x: fr.concatenate([x, x[0]]), ValueError, "cannot join float32[n, 3] and float32[3]"),
    (lambda x: fr.stack([x, X]), ValueError, "stack: needs arrays of one shape"),
    (lambda x: fr.stack([x], 3), ValueError, "axis 3 is out of range"),
    (lambda x: fr.pad(x, -1), ValueError, "pad: cannot pad by a negative width"),
    (lambda x: fr.pad(x, (1, 2, 3)), ValueError, "`pad_width` must be a value, a pair, or a pair per axis"),
    (lambda x: fr.pad(x, 1.5), TypeError, "a width must be an integer"),
    (lambda x: fr.pad(x, 1, "mean"), ValueError, "not 'mean'"),
    (lambda x: fr.pad(x[:, :0], 1, "edge"), ValueError, "cannot extend the empty axis 1"),
    (lambda x: fr.repeat(x, -1), ValueError, "a negative number of times"),
    (lambda x: fr.repeat(x, [1, 2], 1), ValueError, "for each entry of axis 1"),
    (lambda x: fr.repeat(x, fr.arange(3), 1), TypeError, "cannot be a traced int32[3]"),
    (lambda x: fr.tile(x, (1, -2)), ValueError, "a negative number of times"),
    (lambda x: fr.tril(x[0, 0]), ValueError, "tril: needs an array with at least one axis"),
    (lambda x: fr.triu(x, 0.5), TypeError, "`k` must be an integer"),
    (lambda x: fr.eye(-1), ValueError, "a size is negative"),
    (lambda x: fr.as_strided(x, (2, 2), (1,)), ValueError, "needs one stride for each axis"),
    (lambda x: fr.as_strided(x[0], (2, 2), (2, 1)), IndexError, "reads elements 0 to 3 of float32[3]"),
    (lambda x: fr.as_strided(x, (3,), (-1,), 1), IndexError, "reads elements -1 to 1"),
    (lambda x: fr.dynamic_slice(x, 0, 4, 1), ValueError, "has no slice of 4 entries"),
    (lambda x: fr.dynamic_slice(x, 0.0, 1, 1), TypeError, "`start` must hold integers"),
    (lambda x: fr.dynamic_slice(x, ROWS, 1, 1), ValueError, "must be a scalar or of shape [n], not int32[4]"),
    (lambda x: fr.take_along_axis(x, ROWS, 0), ValueError, "needs indices with as many axes"),
    (lambda x: fr.take_along_axis(x, x, 0), TypeError, "needs indices of type"),
    (lambda x: x[[0, 1], [0, 1, 2]], ValueError, "cannot broadcast [2] with [3]"),
    (lambda x: x.__setitem__(0, 1), TypeError, "x.at[i].set(v)"),
    (lambda x: x[:, :0].argmax(1), ValueError, "argmax: has no value over an empty axis"),
    (lambda x: fr.argmin(x, (0, 1)), TypeError, "an axis must be an integer"),
    (lambda x: fr.einsum(x, [0, 1]), TypeError, "`subscripts` must be a string"),
    (lambda x: fr.einsum("ij"), TypeError, "needs at least one array"),
    (lambda x: fr.einsum("ij,jk", x), ValueError, "describes 2 operand(s), not 1"),
    (lambda x: fr.einsum("ijk...", x), ValueError, "does not have one label for each axis"),
    (lambda x: fr.einsum("i.j", x), ValueError, "must be made of letters"),
    (lambda x: fr.einsum("ij->k", x), ValueError, "must be distinct, and occur in 'ij'"),
    (lambda x: fr.einsum("...j->j", x), ValueError, "needs '...'"),
    (lambda x: fr.einsum("ii", x), ValueError, "'i' has the size n, but also 3"),
    (lambda x: fr.einsum("ij,jk", x, X), ValueError, "einsum: 'j' has the size 3, but also 4 in float32[4, 3]"),
]


@pytest.mark.parametrize(("function", "kind", "message"), TRACED, ids=[row[2] for row in TRACED])
def test_invalid_arguments(function, kind, message):
    with pytest.raises(kind, match=re.escape(message)) as caught:
        fr.trace(function, fr.spec(("n", 3)))
    assert isinstance(caught.value, fr.Error)
    assert f"{__file__}:{function.__code__.co_firstlineno}:" in str(caught.value)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: fr.dynamic_slice(x, i, 2, 0)[0], (2, -2, -4), (3, -1, -5, 2**31 - 1)),
        (lambda x, i: x[i * 0, i], (2, -3), (3, -4)),  # The flat position would be in range.
        (lambda x, i: fr.take_along_axis(x, fr.full((4, 1), i), 1), (2, -3), (3, -4)),
    ],
)
def test_an_index_out_of_range_raises_on_reading(function, good, bad, target):
    jitted = fr.jit(function, target=target)
    for index in good:
        np.asarray(jitted(X, index))
    for index in bad:
        with pytest.raises(IndexError):
            np.asarray(jitted(X, index))


def test_strides_are_checked_against_named_sizes():
    windows = fr.jit(lambda x: fr.as_strided(x, (2, 3), (4, 1)), specs=[fr.spec(("n",))])
    assert np.asarray(windows(X.ravel()[:7])).tolist() == [[0, 1, 2], [4, 5, 6]]
    with pytest.raises(IndexError):
        np.asarray(windows(X.ravel()[:6]))


def test_ops_run_outside_jit():
    x = fr.asarray(X)
    for got, want in [
        (fr.concatenate([x, X[:1], [[1, 2, 3]]]), np.concatenate([X, X[:1], [[1, 2, 3]]])),
        (fr.pad(x, np.array([[1, 0], [0, 2]])), np.pad(X, ((1, 0), (0, 2)))),
        (x.repeat(np.array([2, 0, 1]), 1), X.repeat([2, 0, 1], 1)),
        (fr.einsum("ij,kj", x, X), X @ X.T),
        (x[[0, 3], [1, 2]], X[[0, 3], [1, 2]]),
        (fr.eye(2, 3, 1), np.eye(2, 3, 1)),
        (fr.ones_like(x), np.ones_like(X)),
    ]:
        assert isinstance(got, fr.Array) and got.dtype == np.float32
        np.testing.assert_array_equal(got, want)


def test_operators_and_methods():
    def uses(x):
        return (
            *(x // 3, 7 // (x | 1), x % 5, 7 % (x | 1), x**2, 2 ** (x & 7), x ^ 6, 6 & x, ~x, x << 2, 1 << (x & 7)),
            *(
                x >> 1,
                *divmod(x, -4),
                x.cumsum(1),
                x.cumprod(1),
                (-x).argsort(),
                x.argmax(1),
                x.copy(),
                ~(x > 0) | (x < 3),
            ),
        )

    values = X.astype(np.int32) - 5
    for got, want in zip(fr.jit(uses)(values), uses(values), strict=True):
        np.testing.assert_array_equal(got, want)
    assert np.asarray(fr.asarray(values).at[0, 1].set(9))[0].tolist() == [-5, 9, -3]


def test_einsum_contracts_the_cheap_pair_first():
    thin, flat = fr.spec((1000, 2)), fr.spec((2, 1000))
    text = str(fr.trace(lambda *xs: fr.einsum("ij,jk,kl->il", *xs), thin, flat, thin))
    assert "tensor<2x2xf32>" in text and "1000x1000" not in text


HUGE = np.zeros((2**33 + 2**10, 0), np.float32)


def test_a_size_past_int32_is_right_beside_floats():
    scale = fr.jit(lambda x, y: (y * x.shape[0], y * (3 - x.shape[0])), specs=[fr.spec(("n", 0)), None])
    assert [float(np.asarray(y)) for y in scale(HUGE, np.float64(1))] == [len(HUGE), 3 - len(HUGE)]


def test_a_size_past_int32_never_wraps():
    shift = fr.jit(lambda x, y: y + x.shape[0], specs=[fr.spec(("n", 0)), None])
    assert np.asarray(shift(HUGE, np.int64(1))) == len(HUGE) + 1
    with pytest.raises(fr.Error, match="32 bits"):
        shift(HUGE, np.int32(1))


def test_index_results_widen_past_int32():
    types = []
    fr.trace(lambda x: types.extend([fr.argmax(x).dtype, fr.argmax(x, 1).dtype]) or x, fr.spec((4, 2**30)))
    assert types == [np.int64, np.int32]
