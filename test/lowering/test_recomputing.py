"""The limit on recomputation must cut what explodes, and nothing else."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr

SORTED = np.arange(1024, dtype=np.int32) * 3


def chain(fr, x):
    for _ in range(40):
        x = (x * x + x)[::-1]
    return x


def binary_search(fr, x):
    low = x * 0
    for bit in [*range(9, -1, -1)] * 2:
        ahead = fr.minimum(low + (1 << bit), 1023)
        low = fr.where(fr.take(x, ahead) <= 2000 - x, ahead, low)
    return low


def filter_taps(fr, x):
    squares = x * x
    return sum(squares[i : i + 900] for i in range(60))


def stencil(fr, x):
    for _ in range(7):
        x = x + fr.pad(x, (3, 0))[:-3] - fr.pad(x, (0, 7))[7:]
    return x


@pytest.mark.parametrize(("function", "launches"), [(chain, 1), (binary_search, 1), (filter_taps, 2), (stencil, 2)])
def test_launches_and_results(function, launches):
    program = fr.compile(fr.trace(lambda x: function(fr, x), SORTED), "cpu")
    assert len(program.launches) == launches
    assert_array_equal(program(SORTED), function(np, SORTED))
