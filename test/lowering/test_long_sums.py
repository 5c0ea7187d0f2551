"""Rows that are swept in steps, and products whose sums are split."""

import numpy as np
import pytest

import ferrule as fr


def softmax_family(x):
    return fr.nn.softmax(x), fr.nn.log_softmax(x), fr.logsumexp(x, -1)


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("length", [20004, 17001])
def test_online_softmax_treats_infinities_as_numpy_does(target, length, is_named):
    x = np.random.default_rng(0).standard_normal((8, length), np.float32) * 5
    x[1, 7], x[2], x[3, ::2], x[4, 999], x[5, :-9] = np.inf, -np.inf, -np.inf, np.nan, -np.inf
    x[6] -= 1e30
    x[7, 3:5] = 3e38, -3e38
    with np.errstate(all="ignore"):
        peak = x.max(-1, keepdims=True).astype(np.float64)
        logs = x - peak - np.log(np.exp(x - peak).sum(-1, keepdims=True))
        shift = np.where(np.isfinite(peak), peak, 0)
        wanted = np.exp(logs), logs.astype(np.float32), np.log(np.exp(x - shift).sum(-1)) + shift[:, 0]
    module = fr.trace(softmax_family, fr.spec((8, "n" if is_named else length), fr.float32))
    for got, want in zip(fr.compile(module, target=target)(x), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("depth", [8192, 8191])
def test_split_product(target, depth):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, (depth, n)).astype(np.float32) for n in (24, 40))
    np.testing.assert_array_equal(fr.jit(lambda a, b: a.T @ b, target=target)(a, b), a.T @ b)
