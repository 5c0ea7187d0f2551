"""Promotion among the integer types, and what the arithmetic and logic ops refuse."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr


def traced_dtype(function, *dtypes):
    seen = []
    fr.trace(lambda *x: seen.append(function(*x)) or seen[0], *(fr.spec((3,), dtype) for dtype in dtypes))
    return seen[0].dtype.name


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "uint8", "int32"),
        ("int8", "int32", "int32"),
        ("int8", "uint32", "int64"),
        ("uint8", "int32", "int32"),
        ("uint8", "uint32", "uint32"),
        ("int32", "uint32", "int64"),
        ("uint32", "int64", "int64"),
        ("uint32", "float16", "float16"),
        ("bool", "uint8", "uint8"),
    ],
)
def test_promotion(left, right, result):
    assert traced_dtype(fr.add, left, right) == traced_dtype(fr.add, right, left) == result


def test_run_time_scalars_keep_their_value(target):
    def program(x, low, high):
        return x > low, x == high, fr.clip(x, low, high), x // high, x >> high

    x = np.uint8([0, 1, 255])
    results = fr.jit(program, target=target)(x, -1, 257)
    for got, want in zip(results, (x >= 0, x != x, x, 0 * x, 0 * x), strict=True):
        assert_array_equal(got, want, strict=True)


def test_powers_run_at_once():
    x = np.float32([1, 2, 4])
    assert_array_equal(fr.power(x, 2), x * x)
    assert_array_equal(fr.power(2, x), [2, 4, 16])
    assert_array_equal(fr.power(np.int32([2, -3]), 11), [2048, -177147])


@pytest.mark.parametrize(
    ("function", "dtype", "kind", "message"),
    [
        (lambda x: x & 1, "float32", TypeError, "bitwise_and: needs operands of type int8"),
        (lambda x: ~x, "float16", TypeError, "bitwise_not: needs operands of type int8"),
        (lambda x: x << 1.5, "int32", TypeError, "left_shift: needs operands of type int8"),
        (lambda x: x + 256, "uint8", ValueError, "256, which does not fit uint8"),
        (lambda x: x * -1, "uint32", ValueError, "-1, which does not fit uint32"),
        (lambda x: x**-1, "int8", ValueError, "power: cannot raise int8 to the negative power -1"),
        (lambda x: x**-20, "int32", ValueError, "negative power -20"),
        (lambda x: fr.bitcast(x, fr.int32), "float16", TypeError, "one size, not float16 and int32"),
        (lambda x: fr.bitcast(x, fr.bool), "uint8", TypeError, "one size, not uint8 and bool"),
        (lambda x: fr.sign(x), "bool", TypeError, "sign: needs numbers"),
        (lambda x: fr.round(x, 0.5), "float32", TypeError, "decimals"),
        (lambda x: fr.round(x, 40), "float32", ValueError, "cannot scale float32 to 40 decimals"),
    ],
)
def test_refusal(function, dtype, kind, message):
    with pytest.raises(kind, match=message) as caught:
        traced_dtype(function, dtype)
    assert isinstance(caught.value, fr.Error)
    assert "test_scalars.py" in str(caught.value)
