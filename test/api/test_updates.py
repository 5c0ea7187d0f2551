"""Updates with arguments that are wrong, and indices that are out of range."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule.ops.updates import overwrite

X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda x: fr.dynamic_update_slice(x, x[:2, :3], 0, 0), ValueError, r"only in axis 0, not float32\[2, 3\]"),
        (lambda x: fr.dynamic_update_slice(x, x[0], 0, 0), ValueError, r"only in axis 0, not float32\[6\]"),
        (lambda x: fr.dynamic_update_slice(x[:2], x, 0, 0), ValueError, "has no slice of 4 entries"),
        (lambda x: fr.dynamic_update_slice(x, x, 0.5, 0), TypeError, "must hold integers"),
        (lambda x: fr.dynamic_update_slice(x, x, fr.arange(4), 0), ValueError, "must be a scalar, not"),
        (lambda x: fr.dynamic_update_slice(x, x, fr.arange(3), 1), ValueError, r"a scalar or of shape \[4\]"),
        (lambda x: fr.dynamic_update_slice(x, x, 0, 2), ValueError, "axis 2 is out of range"),
    ],
)
def test_wrong_arguments(function, kind, message):
    with pytest.raises(kind, match=r"test_updates.py:\d+:\d+: dynamic_update_slice: .*" + message):
        fr.trace(function, X)


@pytest.mark.parametrize("start", [3, 4, -1, -5, 2**31 - 1, -(2**31)])
def test_a_write_past_the_end_raises_and_writes_nothing(start, target):
    update = fr.jit(lambda x, start: fr.dynamic_update_slice(x, fr.ones((2, 6)), start), donate=0)
    result = update(fr.asarray(X, target=target), start)
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(result)
    result._faults = ()
    assert_array_equal(result, X)


@pytest.mark.parametrize("index", [4, -2, 2**32, 2**32 - 1, -(2**32) - 1])
def test_only_minus_one_is_skipped_without_a_fault(index, target):
    write = fr.jit(lambda x, indices: overwrite(x, indices, 0.0), target=target)
    assert_array_equal(write(X, np.array([-1, -1], np.int64)), X)
    with pytest.raises(IndexError):
        np.asarray(write(X, np.array([0, index], np.int64)))
