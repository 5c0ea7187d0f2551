"""Sizes at which each CUDA workgroup takes several tiles and laps its rings, where a missing wait or fence shows.

The reference is computed for a sample of rows. A race anywhere else shows as a difference between runs.
"""

import numpy as np
import pytest
from bert import encoder_layer

import ferrule as fr
from op_table import reference
from op_table.case import ATTENTION, PRODUCT, assert_accurate
from op_table.inputs import bf16, f32

RUNS = 8
each_dtype = pytest.mark.parametrize("dtype", [f32, bf16], ids=str)


@pytest.fixture
def cuda(target):
    if not target.startswith("cuda"):
        pytest.skip("too large for any target but cuda")
    return target


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, shape, dtype, scale=1.0):
    return (rng.standard_normal(shape, np.float32) * scale).astype(dtype)


def sample(rng, size, count):
    """Random positions, with the first and the last."""
    return np.unique([0, size - 1, *rng.integers(size, size=count)])


def run_repeatedly(function, inputs, target):
    executable = fr.compile(fr.trace(function, *(fr.spec(x.shape, x.dtype) for x in inputs)), target=target)
    on_device = [fr.asarray(x, target=target) for x in inputs]
    first, *others = map(np.asarray, [executable(*on_device) for _ in range(RUNS)])
    for other in others:
        assert np.array_equal(other.view(np.uint8), first.view(np.uint8)), "two runs gave different bits"
    return first


def check(got, function, inputs, tolerance, terms=1):
    want, eager = function(*map(reference.widen, inputs)), function(*inputs)
    assert (got.shape, got.dtype) == (want.shape, eager.dtype)
    assert_accurate(got, want, eager, tolerance, np.sqrt(terms))


@each_dtype
@pytest.mark.parametrize("is_bound", [False, True], ids=["passed", "bound"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(2048, 1024, 3072), (4096, 768, 4096), (3001, 1003, 2999)])
def test_product(rows, depth, columns, is_bound, dtype, cuda, rng):
    a, b = normal(rng, (rows, depth), dtype), normal(rng, (depth, columns), dtype)
    got = run_repeatedly(lambda a: a @ b, [a], cuda) if is_bound else run_repeatedly(lambda a, b: a @ b, [a, b], cuda)
    chosen = sample(rng, rows, 128)
    check(got[chosen], reference.matmul, [a[chosen], b], PRODUCT, depth)


@each_dtype
@pytest.mark.parametrize("is_causal", [False, True], ids=["masked", "causal"])
@pytest.mark.parametrize(("batch", "length", "heads", "width"), [(4, 1024, 16, 64), (4, 1100, 12, 128)])
def test_attention(batch, length, heads, width, is_causal, dtype, cuda, rng):
    q, k, v = (normal(rng, (batch, length, heads, width), dtype) for _ in range(3))
    chosen = sample(rng, length, 32)
    if is_causal:
        got = run_repeatedly(lambda q, k, v: fr.nn.attention(q, k, v, causal=True), [q, k, v], cuda)
        mask = np.tri(length, dtype=bool)[chosen]
    else:
        mask = rng.random((batch, 1, 1, length)) < 0.8
        got = run_repeatedly(lambda *operands: fr.nn.attention(*operands), [q, k, v, mask], cuda)
    check(got[:, chosen], reference.nn.attention, [q[:, chosen], k, v, mask], ATTENTION)


@each_dtype
@pytest.mark.parametrize(("batch", "length", "heads", "width"), [(32, 128, 12, 768)])
def test_bert_layer(batch, length, heads, width, dtype, cuda, rng, monkeypatch):
    shapes = {"qkv": (3 * width, width), "attention_out": (width, width), "up": (4 * width, width)}
    shapes |= {"down": (width, 4 * width), "attention_norm": (width,), "output_norm": (width,)}
    weights = []
    for shape in shapes.values():
        weights += [normal(rng, shape, dtype, width**-0.5 if len(shape) == 2 else 1), normal(rng, shape[0], dtype, 0.1)]

    def layer(x, mask, *weights):
        parts = dict(zip(shapes, zip(weights[::2], weights[1::2], strict=True), strict=True))
        return encoder_layer(x, parts, heads, 1e-12, mask)

    x = normal(rng, (batch, length, width), dtype)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1, 1, 1))
    got = run_repeatedly(lambda x, mask: layer(x, mask, *weights), [x, mask], cuda)
    chosen = sample(rng, batch, 1)
    monkeypatch.setattr("bert.fr", reference)
    check(got[chosen], layer, [x[chosen], mask[chosen], *weights], ATTENTION)
