"""Sizes past what one launch, one binding or a 32-bit index can cover."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule.runtime.devices import open_device
from ferrule.runtime.sizes import evaluate

MAX_WORKGROUPS = 65535
ROWS, COLUMNS = 2**16 + 64, 2**15  # A little over 2^31 elements.


@pytest.fixture
def only(target):
    return lambda family: target if target.startswith(family) else pytest.skip(f"a limit of {family} alone")


def compile_for(target, function, *args):
    return fr.compile(fr.trace(function, *args), target)


def test_more_tiles_than_a_launch_has_workgroups(target):
    a, b = (np.random.default_rng(seed).integers(-9, 9, (70_000, 2, 2)).astype(np.float32) for seed in (0, 1))
    product = compile_for(target, fr.matmul, a, b)
    assert max(evaluate(kernel.tiles, {}) for kernel in product.program.kernels) > MAX_WORKGROUPS
    assert_array_equal(product(a, b), a @ b)


def test_70000_rows(target):
    def each_kernel(x, w, order):
        return x - x.max(axis=1, keepdims=True), x.sum(axis=0), x @ w, x[order]

    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((70_000, 33), (33, 5)))
    inputs = x, w, rng.permutation(70_000).astype(np.int32)
    for got, want in zip(fr.jit(each_kernel, target=target)(*inputs), each_kernel(*inputs), strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize(
    "function",
    [
        lambda fr, xs: [sum(xs)],
        lambda fr, xs: [xs[0] + i for i in range(40)],
        lambda fr, xs: [fr.concatenate(xs)],
        lambda fr, xs: [(sum(xs[:20]) @ xs[0].T).sum() + sum(xs[20:]).max()],
    ],
    ids=["inputs", "outputs", "concatenation", "anchors"],
)
def test_more_buffers_than_a_kernel_may_bind(function, target):
    xs = list(np.random.default_rng(0).integers(-3, 4, (40, 3, 7)).astype(np.float32))
    program = compile_for(target, lambda xs: function(fr, xs), xs)
    assert target != "wgpu" or max(len(launch.buffers) for launch in program.launches) <= 14
    for got, want in zip(program(xs), function(np, xs), strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize("is_returned", [True, False], ids=["result", "temporary"])
def test_a_tensor_larger_than_the_adapter_can_bind(is_returned, only):
    def outer(x):
        square = fr.dynamic_update_slice(x[:, None] + x, x[None], 0)
        return square if is_returned else square.sum(axis=1)

    target = only("wgpu")
    limit = open_device(target).max_buffer_bytes
    program = compile_for(target, outer, fr.spec(("n",)))
    with pytest.raises(fr.Error, match=rf"more than the adapter's max-\S+-size, {limit} bytes"):
        program(np.zeros(int((limit / 4) ** 0.5) + 1, np.float32))
    assert np.asarray(program(np.ones(2, np.float32))).sum() == 6


def test_conflicting_sizes_for_one_name(target):
    add = fr.jit(lambda x, y: x + y.T, target=target, specs=[fr.spec(("m", "n")), fr.spec(("n", "m"))])
    add(np.ones((2, 3), np.float32), np.ones((3, 2), np.float32))
    with pytest.raises(ValueError, match="conflicting sizes for dimension 'n': 3 in axis 1 of x, but 4 in axis 0 of y"):
        add(np.ones((2, 3), np.float32), np.ones((4, 2), np.float32))


def pattern(rows, columns):
    """Small integers, so that every sum of them is exact, and with odd periods, so that a wrapped index shows."""
    return rows[:, None] % 13 + columns % 11 - 11


@pytest.mark.parametrize("rows", [ROWS, "rows"], ids=["fixed", "named"])
def test_more_than_2_to_the_31_elements(rows, only):
    target, spec = only("cuda"), fr.spec((rows, COLUMNS), fr.bfloat16)
    chosen = np.array([0, 1, 2**15, 2**16 - 1, 2**16, ROWS - 1], np.int32)
    want = pattern(chosen, np.arange(COLUMNS)) + 1
    w = (np.arange(COLUMNS)[:, None] % 1021 == np.arange(16)).astype(fr.bfloat16)
    take = compile_for(target, lambda x, chosen: x[chosen].astype(fr.float32), spec, chosen)

    x = fr.jit(lambda: pattern(fr.arange(ROWS), fr.arange(COLUMNS)).astype(fr.bfloat16), target=target)()
    x = compile_for(target, fr.jit(lambda x: x + 1, donate=0), spec)(x)
    assert_array_equal(take(x, chosen), want)

    def sums(x):
        return x.astype(fr.float32).sum(axis=1), x.astype(fr.float32).sum(axis=0), x.max()

    of_rows, of_columns, largest = map(np.asarray, compile_for(target, sums, spec)(x))
    assert_array_equal(of_rows[chosen], want.sum(axis=1))
    assert_array_equal(of_columns[:11], (pattern(np.arange(ROWS), np.arange(11)) + 1).sum(axis=0))
    assert largest == 12

    product = np.asarray(compile_for(target, fr.matmul, spec, w)(x, w))
    assert_array_equal(
        product[chosen].astype(np.float32), (want @ w.astype(np.int64)).astype(fr.bfloat16).astype(np.float32)
    )

    clear_row = fr.jit(lambda x, at: fr.dynamic_update_slice(x, fr.zeros((1, COLUMNS)), at), donate=0)
    want[-1] = 0
    assert_array_equal(take(compile_for(target, clear_row, spec, 0)(x, ROWS - 1), chosen), want)
