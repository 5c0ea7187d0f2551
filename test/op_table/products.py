"""Matrix products and general contractions."""

import numpy as np

from op_table.case import EXACT, PRODUCT, Case
from op_table.inputs import TENSOR_CORE_FLOATS, any_integers, around, bf16, f32, f64, i32, i64, normal, uniform

LARGEST = float(np.finfo(f32).max)
SIZES = {"tiles": (300, 520, 700), "aligned": (256, 512, 384), "odd": (67, 45, 131)}
F32_SIZES = {
    "unit": (1, 1, 1),
    "one-row": (1, 384, 200),
    "deep": (9, 8200, 17),
    "no-rows": (0, 5, 3),
    "no-terms": (4, 0, 3),
}
TRANSPOSED = {
    "left": (lambda fr, a, b: fr.matmul(a.T, b), (136, 200), (136, 72)),
    "right": (lambda fr, a, b: fr.matmul(a, b.T), (200, 136), (72, 136)),
    "both": (lambda fr, a, b: fr.matmul(a.T, b.T), (136, 200), (72, 136)),
    "result": (lambda fr, a, b: fr.matmul(a, b).T, (200, 136), (136, 72)),
}
BATCHES = {
    "batched": ((3, 70, 40), (3, 40, 50)),
    "broadcast": ((2, 1, 33, 40), (3, 40, 17)),
    "shared-right": ((3, 37, 40), (40, 24)),
    "vector-matrix": ((40,), (3, 40, 50)),
    "matrix-vector": ((70, 40), (40,)),
    "vectors": ((40,), (40,)),
}


def matmul(fr, a, b):
    return fr.matmul(a, b)


def linear(fr, x, weight, bias):
    return fr.nn.linear(x, weight, bias)


def size_cases():
    for dtype in TENSOR_CORE_FLOATS:
        for label, (m, k, n) in (SIZES | F32_SIZES if dtype == f32 else SIZES).items():
            yield Case(f"matmul-{label}-{dtype}", matmul, [normal((m, k), dtype), normal((k, n), dtype)], PRODUCT, k)
        weights = [normal((200, 136), dtype).bound(), normal((200,), dtype).bound()]
        yield Case(f"linear-bound-{dtype}", linear, [normal((2, 75, 136), dtype), *weights], PRODUCT, 136)

    for dtype in (f32, bf16):
        for label, (function, *shapes) in TRANSPOSED.items():
            yield Case(f"matmul-transposed-{label}-{dtype}", function, [normal(s, dtype) for s in shapes], PRODUCT, 136)
        a, b = normal((67, 45), dtype), normal((45, 131), dtype)
        yield Case(f"matmul-bound-right-{dtype}", matmul, [a, b.bound()], PRODUCT, 45)
        yield Case(
            f"matmul-slices-{dtype}",
            lambda fr, a, b: fr.matmul(a[1:, 3:67], b[::2, 8:]),
            [normal((71, 80), dtype), normal((128, 80), dtype)],
            PRODUCT,
            64,
        )
        yield Case(
            f"named-linear-{dtype}",
            linear,
            [normal(("batch", "seq", 96), dtype), normal((200, 96), dtype).bound(), normal((200,), dtype)],
            PRODUCT,
            96,
            sizes=[{"batch": 1, "seq": 1}, {"batch": 3, "seq": 67}, {"batch": 0, "seq": 4}],
        )
        yield Case(
            f"named-matmul-{dtype}",
            matmul,
            [normal(("m", "k"), dtype), normal(("k", "n"), dtype)],
            PRODUCT,
            "k",
            sizes=[{"m": 130, "k": 64, "n": 72}, {"m": 5, "k": 131, "n": 3}, {"m": 2, "k": 0, "n": 2}],
        )
    yield Case("matmul-bound-left", matmul, [normal((67, 45)).bound(), normal((45, 131))], PRODUCT, 45)
    for label, shapes in BATCHES.items():
        yield Case(f"matmul-{label}", matmul, [normal(shape) for shape in shapes], PRODUCT, 40)
    yield Case("matmul-batched-bfloat16", matmul, [normal(shape, bf16) for shape in BATCHES["batched"]], PRODUCT, 40)
    yield Case("matmul-self", lambda fr, a: fr.matmul(a, a.T), [normal((70, 48))], PRODUCT, 48)


def type_cases():
    yield Case("matmul-float64", matmul, [normal((67, 45), f64), normal((45, 35), f64)], PRODUCT, 45)
    for dtype in (i32, i64):
        yield Case(f"matmul-{dtype}", matmul, [any_integers((19, 45), dtype), any_integers((45, 35), dtype)], EXACT)
    halves = [normal((70, 264), bf16), normal((264, 72), bf16)]
    yield Case("matmul-widened", lambda fr, a, b: fr.matmul(a, b, dtype=f32), halves, PRODUCT, 264)
    yield Case(
        "dot-general-two-axes",
        lambda fr, a, b: fr.dot_general(a, b, contracting=((0, 3), (2, 0)), batch=((2,), (1,))),
        [normal((5, 33, 3, 8)), normal((8, 3, 5, 7, 2))],
        PRODUCT,
        40,
    )
    yield Case(
        "dot-general-outer",
        lambda fr, a, b: fr.dot_general(a, b, contracting=((), ())),
        [normal((5, 3)), normal((7,))],
        PRODUCT,
    )


def range_cases():
    """A float32 product is as good as FMA accumulation over the whole exponent range."""
    left, right = (70, 136), (136, 72)
    yield Case("matmul-positive", matmul, [uniform((64, 4096), 0, 1), uniform((4096, 64), 0, 1)], PRODUCT, 4096)
    special_left = normal(left).with_values(((0, 0), np.inf), ((1, 135), -np.inf), ((2, 70), np.nan), ((69, 5), 0))
    special_right = normal(right).with_values(((0, 3), 0), ((0, 4), 1), ((5, 71), np.inf), ((9, 9), np.nan))
    huge = around(left, 2.0**127).with_values(((0, 0), LARGEST), ((1, 1), -LARGEST))
    row_sizes = 2.0 ** np.linspace(-120, 120, left[0]).round()[:, None]
    pairs = {
        "special": (special_left, special_right, 1.0),
        "huge-tiny": (huge, around(right, 2.0**-120), 2.0**7),
        "tiny-left": (around(left, 2.0**-120), around(right, 2.0**20), 2.0**-100),
        "tiny-right": (around(left, 2.0**20), around(right, 2.0**-120), 2.0**-100),
        "tiny-terms": (around(left, 2.0**-58), around(right, 2.0**-58), 2.0**-116),
        "every-exponent": (around(left, row_sizes), around(right, 0.25), row_sizes / 4),
    }
    for label, (a, b, unit) in pairs.items():
        yield Case(f"matmul-{label}", matmul, [a, b], PRODUCT, 136, unit)
    for label in ("special", "huge-tiny"):
        a, b, unit = pairs[label]
        yield Case(f"matmul-{label}-bound", matmul, [a, b.bound()], PRODUCT, 136, unit)
    yield Case("matmul-overflow", matmul, [uniform(left, 1e30, 2e30), uniform(right, 1e30, 2e30)], PRODUCT, 136)


def cases():
    return [*size_cases(), *type_cases(), *range_cases()]
