"""What `jit` takes, gives, and traces again for."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def counting(function, **options):
    """The jitted function, and a list that grows at each trace."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    return fr.jit(counted, **options), traces


def test_nested_arguments_and_results():
    @fr.jit
    def f(params, x, *, shift):
        return {"y": [x * params["w"][0] + shift], "same": (x, None, "label"), "count": 3}

    result = f({"w": (X, X)}, fr.asarray(X), shift=1)
    assert isinstance(result["y"], list) and isinstance(result["y"][0], fr.Array)
    assert_array_equal(result["y"][0], X * X + 1)
    assert_array_equal(result["same"][0], X)
    assert result["same"][1:] == (None, "label") and int(result["count"]) == 3


def test_only_new_shapes_and_types_trace_again():
    f, traces = counting(lambda x: x + 1)
    for x in (X, X * 2, fr.asarray(X), np.asfortranarray(X)):
        assert_array_equal(f(x), np.asarray(x) + 1)
    assert len(traces) == 1
    f(X.T), f(X.astype(np.int32))
    assert len(traces) == 3


def test_scalars_are_run_time_values():
    f, traces = counting(lambda x, scale, shift, negate: fr.where(negate, -x, x) * (1 - scale) + shift)
    for scale, shift, negate in [(0.5, 1, False), (3.0, -7, True)]:
        result = f(X.astype(np.float16), scale, shift, negate)
        assert result.dtype == fr.float16
        assert_array_equal(result, np.where(negate, -X, X) * (1 - scale) + shift)
    assert len(traces) == 1


def test_scalars_keep_their_precision_beside_64_bit_arrays():
    assert_array_equal(fr.jit(lambda x, s: x.astype(fr.float64) * (s / 3))(X, 0.1), X.astype(np.float64) * (0.1 / 3))
    assert_array_equal(fr.jit(lambda x, n: x + n * n)(np.int64([1]), 2**20), [2**40 + 1])
    assert_array_equal(fr.jit(lambda x, n: x + n)(np.int32([1]), 2**40), [2**40 + 1])
    assert "f64" not in str(fr.trace(lambda x, s: x * (s / 3), X, 0.1))


@pytest.mark.parametrize("static", ["axis", ("axis",), 1])
def test_static_arguments(static):
    @fr.jit(static=static)
    def f(x, axis):
        return x.sum(axis)

    assert_array_equal(f(X, 0), X.sum(0))
    assert_array_equal(f(X, axis=1), X.sum(1))
    assert_array_equal(f(axis=(0, 1), x=X), X.sum())


def test_static_values_that_only_look_equal_trace_again():
    f, traces = counting(lambda x, value, mode: x * value, static=1)
    for value in (1, 1.0, True, 0.0, -0.0, 1):
        f(np.int32([2]), value, "a")
    assert len(traces) == 5
    f(np.int32([2]), 1, "b"), f(np.int32([2]), 1, None)
    assert len(traces) == 7


def test_specs_by_position_name_and_tree():
    rows = fr.spec(("rows", 3))
    for specs in ([{"x": rows, "bias": None}], {"p": {"x": rows, "bias": None}}):
        traces = []

        def f(p, scale, traces=traces):
            traces.append(p)
            return (p["x"] + p["bias"]) * scale

        jitted = fr.jit(f, specs=specs)
        for x in (X, X[:1], np.tile(X, (4, 1))):
            assert_array_equal(jitted({"x": x, "bias": X[0]}, 2), (x + X[0]) * 2)
        assert len(traces) == 1


def test_a_jitted_function_is_inlined_in_another():
    inner = fr.jit(lambda x, table, axis: table[x].sum(axis), static="axis")
    assert_array_equal(fr.jit(lambda x: inner(x, X, 1))(np.int32([1, 0])), X[[1, 0]].sum(1))


def test_methods():
    class Model:
        weight = X

        @fr.jit(static="self")
        def apply(self, x):
            return x + self.weight

    assert_array_equal(Model().apply(X), X * 2)


def test_calls_from_several_threads_compile_once():
    f, traces = counting(lambda x: x * 3)
    with ThreadPoolExecutor(4) as pool:
        for step, result in enumerate(pool.map(f, [X + step for step in range(8)])):
            assert_array_equal(result, (X + step) * 3)
    assert len(traces) == 1


def test_a_device_array_chooses_the_target(monkeypatch):
    x = fr.asarray(X)
    monkeypatch.setenv("FERRULE_TARGET", "wgpu")
    assert fr.jit(lambda x: -x)(x).target == "cpu"


def test_ops_run_at_once_outside_jit():
    x = fr.asarray(X)
    for got, want in [
        (fr.maximum([1.0, 5.0], 2), [2, 5]),
        (X - x * 2, -X),
        (np.float32(2) * x, 2 * X),
        (x.T @ x, X.T @ X),
        (x[1, ::-1], X[1, ::-1]),
        (x[[1, 1]], X[[1, 1]]),
        (x.reshape([3, -1]).max(axis=1), [1, 3, 5]),
        (fr.split(x, np.array([1]), axis=1)[1], X[:, 1:]),
        (list(x)[1], X[1]),
        (fr.nn.relu(x - 2), np.maximum(X - 2, 0)),
    ]:
        assert isinstance(got, fr.Array)
        assert_array_equal(got, want)
    assert np.sum(x) == 15 and np.allclose(x, X) and x != None  # noqa: E711


def test_creation_agrees_inside_and_outside_a_trace():
    def make():
        filled = [fr.zeros(2), fr.ones((1, 2), fr.int64), fr.full((2, 3), X[0]), fr.full(2, 7), fr.full((), True)]
        ranges = [fr.arange(4), fr.arange(9, 0, -4), fr.arange(3, 1), fr.arange(0, 1, 0.25), fr.arange(3, dtype="f2")]
        return [*filled, *ranges, fr.asarray([1, 2]), fr.asarray(0.5), fr.asarray([0.1], fr.float64)]

    outside = make()
    assert [x.dtype.str[1:] for x in outside] == "f4 i8 f4 i4 b1 i4 i4 i4 f4 f2 i4 f4 f8".split()  # noqa: SIM905
    for inner, outer in zip(fr.jit(make)(), outside, strict=True):
        assert_array_equal(np.asarray(inner), np.asarray(outer), strict=True)


def test_the_runtime_names_load_no_mlir():
    script = "import sys, ferrule as fr; fr.ones(2).tolist(), fr.arange(3), fr.spec('n'), fr.load; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "ferrule.runtime.array" in modules and not re.search(r"\bmlir\b", modules)


def test_every_public_name_exists():
    assert all(hasattr(fr, name) for name in fr.__all__) and all(hasattr(fr.nn, name) for name in fr.nn.__all__)
