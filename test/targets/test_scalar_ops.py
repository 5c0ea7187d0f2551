"""Hand-written linalg gives exact results for the scalar ops that devices are apt to get wrong."""

import itertools
import operator

import numpy as np
import pytest

import ferrule as fr
from op_table.inputs import bf16, boolean, f16, f32, f64, i32, i64

NAMES = {f16: "f16", bf16: "bf16", f32: "f32", f64: "f64", i32: "i32", i64: "i64", boolean: "i1"}


def tensor_type(shape, dtype):
    return f"tensor<{'x'.join([*map(str, shape), NAMES[dtype]])}>"


def apply(op, inputs, dtype, target):
    """Run one scalar op on vectors. `op` calls its operands %x0, %x1, ..."""
    types, result = [tensor_type(x.shape, x.dtype) for x in inputs], tensor_type(inputs[0].shape, dtype)
    text = f"""
    func.func @main({", ".join(f"%a{i}: {each}" for i, each in enumerate(types))}) -> {result} {{
      %empty = tensor.empty() : {result}
      %out = linalg.generic {{
          indexing_maps = [{", ".join(["affine_map<(i) -> (i)>"] * (len(inputs) + 1))}], iterator_types = ["parallel"]}}
          ins({", ".join(f"%a{i}" for i in range(len(inputs)))} : {", ".join(types)}) outs(%empty : {result}) {{
      ^bb0({", ".join(f"%x{i}: {NAMES[x.dtype]}" for i, x in enumerate(inputs))}, %unused: {NAMES[dtype]}):
        %y = {op}
        linalg.yield %y : {NAMES[dtype]}
      }} -> {result}
      return %out : {result}
    }}"""
    return np.asarray(fr.compile(text, target=target)(*inputs))


def convert(op, values, dtype, target):
    return apply(f"arith.{op} %x0 : {NAMES[values.dtype]} to {NAMES[dtype]}", [values], dtype, target)


def pairs(left, right, dtype):
    return [np.array(column, dtype) for column in zip(*itertools.product(left, right), strict=True)]


def edge_integers(dtype):
    limits = np.iinfo(dtype)
    return [limits.min, limits.min + 1, -(2**24) - 1, -7, -2, -1, 0, 1, 2, 7, 2**24 + 1, limits.max]


def wrapped(number, dtype):
    half = 1 << 8 * dtype.itemsize - 1
    return (number + half) % (2 * half) - half


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# As in NumPy, a zero divisor gives zero, and the lowest integer divided by -1 wraps.
INTEGER_OPS = {
    "divsi": lambda a, b: b and toward_zero(a, b),
    "remsi": lambda a, b: b and a - toward_zero(a, b) * b,
    "floordivsi": lambda a, b: b and a // b,
    "ceildivsi": lambda a, b: b and -(-a // b),
    "maxsi": max,
    "minsi": min,
    "muli": operator.mul,
    "shrsi": operator.rshift,
}


@pytest.mark.parametrize("dtype", [i32, i64], ids=str)
@pytest.mark.parametrize("op", INTEGER_OPS)
def test_signed_arithmetic(op, dtype, target):
    values = edge_integers(dtype)
    a, b = pairs(values, [0, 1, 5, 8 * dtype.itemsize - 1] if op == "shrsi" else values, dtype)
    got = apply(f"arith.{op} %x0, %x1 : {NAMES[dtype]}", [a, b], dtype, target)
    assert got.tolist() == [wrapped(each, dtype) for each in map(INTEGER_OPS[op], a.tolist(), b.tolist())]


@pytest.mark.parametrize(
    ("op", "divide"),
    [("divui", np.floor_divide), ("remui", np.remainder), ("ceildivui", lambda a, b: a // b + (a % b > 0))],
)
def test_unsigned_division(op, divide, target):
    a, b = pairs(edge_integers(i32), edge_integers(i32), i32)
    with np.errstate(divide="ignore"):
        want = divide(a.view(np.uint32), b.view(np.uint32)).view(i32)
    np.testing.assert_array_equal(apply(f"arith.{op} %x0, %x1 : i32", [a, b], i32, target), want)


@pytest.mark.parametrize("dtype", [i32, i64], ids=str)
@pytest.mark.parametrize("relation", ["lt", "le", "gt", "ge"])
def test_signed_comparison(relation, dtype, target):
    a, b = pairs(edge_integers(dtype), edge_integers(dtype), dtype)
    got = apply(f"arith.cmpi s{relation}, %x0, %x1 : {NAMES[dtype]}", [a, b], boolean, target)
    np.testing.assert_array_equal(got, getattr(operator, relation)(a, b))


@pytest.mark.parametrize(
    ("op", "source", "dtype"),
    [("extsi", i32, i64), ("trunci", i64, i32), *itertools.product(["sitofp"], [i32, i64], [f32, f64])],
    ids=str,
)
def test_conversion_of_signed_integers(op, source, dtype, target):
    values = np.array(edge_integers(source), source)
    np.testing.assert_array_equal(convert(op, values, dtype, target), values.astype(dtype))


@pytest.mark.parametrize(("source", "dtype"), list(itertools.product([f32, f64], [i32, i64])), ids=str)
def test_conversion_to_signed_integers(source, dtype, target):
    values = np.array([np.iinfo(dtype).min, -1e9, -2.5, -1, -0.9, -0.0, 0.9, 2.5, 2**31 - 128], source)
    np.testing.assert_array_equal(convert("fptosi", values, dtype, target), values.astype(dtype))


def test_true_extends_to_minus_one(target):
    assert convert("extsi", np.array([True, False]), i32, target).tolist() == [-1, 0]


SPECIAL_FLOATS = [np.nan, -np.nan, -np.inf, -1.5, -0.0, 0.0, 1.5, np.inf]
RELATIONS = ["eq", "ne", "lt", "le", "gt", "ge"]


@pytest.mark.parametrize(
    ("predicate", "dtype"),
    [
        *((kind + relation, f32) for kind in "ou" for relation in RELATIONS),
        *itertools.product(["ord", "uno"], [f32]),
        *itertools.product(["olt", "une"], [f64, f16, bf16]),
    ],
    ids=str,
)
def test_comparison_with_nan(predicate, dtype, target):
    a, b = pairs(SPECIAL_FLOATS, SPECIAL_FLOATS, f64)
    is_unordered = np.isnan(a) | np.isnan(b)
    holds = getattr(operator, predicate[1:])(a, b) if predicate[1:] in RELATIONS else predicate == "ord"
    inputs = [a.astype(dtype), b.astype(dtype)]
    got = apply(f"arith.cmpf {predicate}, %x0, %x1 : {NAMES[dtype]}", inputs, boolean, target)
    np.testing.assert_array_equal(got, np.where(is_unordered, predicate[0] == "u", holds))


def test_only_nan_differs_from_itself(target):
    values = np.array(SPECIAL_FLOATS, f32)
    np.testing.assert_array_equal(apply("arith.cmpf une, %x0, %x0 : f32", [values], boolean, target), np.isnan(values))


@pytest.mark.parametrize(
    ("op", "extreme"), [("maximumf", np.maximum), ("minimumf", np.minimum), ("maxnumf", np.fmax), ("minnumf", np.fmin)]
)
def test_extremes_with_nan(op, extreme, target):
    a, b = pairs(SPECIAL_FLOATS, SPECIAL_FLOATS, f32)
    np.testing.assert_array_equal(apply(f"arith.{op} %x0, %x1 : f32", [a, b], f32, target), extreme(a, b))


# MLIR prints a constant of more than 100 elements in another form.
@pytest.mark.parametrize("shape", [(3,), (2, 5), (7, 43)], ids=str)
@pytest.mark.parametrize("dtype", NAMES, ids=str)
def test_constant_keeps_its_bits(dtype, shape, target):
    rng = np.random.default_rng(0)
    if dtype == boolean:
        values = rng.random(shape) < 0.5
        values.flat[:2] = True, False
        literals = np.where(values, "true", "false")
    elif dtype.kind == "i":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        literals = values.astype(str)
    else:
        values = rng.standard_normal(shape).astype(dtype)
        values.flat[:2] = -np.inf, -0.0
        literals = np.char.mod("0x%X", values.view(f"u{dtype.itemsize}"))
    elements, result = str(literals.tolist()).replace("'", ""), tensor_type(shape, dtype)
    text = f"""
    func.func @main() -> {result} {{
      %out = arith.constant dense<{elements}> : {result}
      return %out : {result}
    }}"""
    got = np.asarray(fr.compile(text, target=target)())
    assert (got.dtype, got.shape, got.tobytes()) == (dtype, shape, values.tobytes())


def assert_same_bits(got, want):
    """A NaN must stay one, but its payload is the device's affair."""
    is_nan, bits = np.isnan(want.astype(f32)), f"u{want.itemsize}"
    np.testing.assert_array_equal(np.isnan(got.astype(f32)), is_nan)
    np.testing.assert_array_equal(got.view(bits)[~is_nan], want.view(bits)[~is_nan])


def every_code(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


@pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
def test_every_16_bit_float_widens_exactly(dtype, target):
    codes = every_code(dtype)
    assert_same_bits(convert("extf", codes, f32, target), codes.astype(f32))


@pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
def test_narrowing_rounds_to_nearest_even(dtype, target):
    """Every 16-bit value, every midpoint (the one that overflows too), and the f32 on each side of those."""
    with np.errstate(all="ignore"):
        exact = every_code(dtype).astype(f32)
        sizes = np.unique(np.abs(exact[np.isfinite(exact)])).astype(f64)
        gaps = np.diff(sizes)
        midpoints = (sizes + np.append(gaps, gaps[-1]) / 2).astype(f32)
        low_payload_nan = np.array([0x7F800001], np.uint32).view(f32)
        centres = np.concatenate([exact, midpoints, -midpoints, low_payload_nan])
        values = np.concatenate([centres, np.nextafter(centres, np.inf), np.nextafter(centres, -np.inf)])
        want = values.astype(dtype)
    assert_same_bits(convert("truncf", values, dtype, target), want)


@pytest.mark.parametrize(("dtype", "precision"), [(f16, 11), (bf16, 8)], ids=str)
def test_narrowing_a_double_rounds_once(dtype, precision, target):
    """Rounded to f32 first, these would land on a midpoint and go to the even side."""
    half_step = 2.0**-precision
    values = np.array([1 + half_step + 2.0**-40, 1 + 3 * half_step - 2.0**-40])
    assert convert("truncf", values, dtype, target).astype(f64).tolist() == [1 + 2 * half_step] * 2


@pytest.mark.parametrize(("source", "dtype"), [(f16, bf16), (bf16, f16)], ids=str)
def test_bitcast_keeps_every_16_bit_code(source, dtype, target):
    codes = every_code(source)
    assert convert("bitcast", codes, dtype, target).tobytes() == codes.tobytes()
