"""Reductions, softmax and the norms."""

from functools import partial

import numpy as np

from op_table.case import EXACT, REDUCTION, Case
from op_table.inputs import FLOATS, any_integers, bf16, booleans, f32, i32, i64, normal, uniform

AXES = {
    "rows": ((37, 301), -1),
    "short-rows": ((3001, 3), 1),
    "long-rows": ((3, 131075), 1),
    "columns": ((1030, 67), 0),
    "long-columns": ((70001, 3), 0),
    "middle": ((5, 129, 33), 1),
    "apart": ((9, 5, 31), (0, 2)),
    "all": ((301, 257), None),
    "unit": ((5, 1), 1),
}


def total(fr, x, **options):
    return fr.sum(x, **options)


def moments(fr, x, **options):
    return fr.mean(x, **options), fr.var(x, **options), fr.std(x, **options)


def extremes(fr, x, **options):
    return fr.max(x, **options), fr.min(x, **options)


def softmaxes(fr, x, axis=-1):
    return fr.nn.softmax(x, axis=axis), fr.nn.log_softmax(x, axis=axis)


def norms(fr, x, weight, bias):
    return fr.nn.layer_norm(x, weight, bias), fr.nn.rms_norm(x, weight)


def norm_inputs(shape, dtype=f32):
    return [normal(shape, dtype), normal(shape[-1:], dtype), normal(shape[-1:], dtype)]


def reduction_cases():
    for label, (shape, axis) in AXES.items():
        terms = np.zeros(shape).size // np.zeros(shape).sum(axis).size
        yield Case(f"sum-{label}", partial(total, axis=axis), [normal(shape)], REDUCTION, terms)
        yield Case(f"extremes-{label}", partial(extremes, axis=axis), [normal(shape)], EXACT)
    for label in ("rows", "long-rows", "columns", "apart"):
        shape, axis = AXES[label]
        yield Case(f"moments-{label}", partial(moments, axis=axis, keepdims=True), [normal(shape)], REDUCTION)
    for dtype in FLOATS[1:]:
        yield Case(
            f"reductions-{dtype}",
            lambda fr, x: (fr.sum(x, axis=1), *moments(fr, x, axis=1), *extremes(fr, x, axis=0)),
            [normal((67, 1001), dtype, mean=1)],
            REDUCTION,
        )
    for dtype in (i32, i64):
        yield Case(
            f"reductions-{dtype}",
            lambda fr, x: (fr.sum(x, axis=1), fr.prod(x[:, :5], axis=1), *extremes(fr, x, axis=0)),
            [any_integers((37, 301), dtype)],
            EXACT,
        )
    yield Case("prod", lambda fr, x: fr.prod(x, axis=1), [uniform((9, 45), 0.7, 1.4)], REDUCTION)
    yield Case(
        "any-all",
        lambda fr, x: (fr.any(x, axis=1), fr.all(fr.logical_not(x), axis=0), fr.any(x), fr.all(x), fr.sum(x, axis=1)),
        [booleans((67, 131), share=0.01)],
        EXACT,
    )
    yield Case(
        "reductions-empty",
        lambda fr, x: (fr.sum(x, axis=1), fr.prod(x, axis=1), fr.mean(x, axis=1), fr.max(x, axis=0), fr.all(x > 0)),
        [normal((4, 0))],
        EXACT,
    )
    yield Case("var-ddof", lambda fr, x: fr.var(x, axis=1, ddof=1), [normal((5, 9))], REDUCTION)
    yield Case("var-large-mean", partial(moments, axis=1), [normal((9, 1000), mean=1000)], REDUCTION)
    special = normal((6, 300)).with_values(
        ((0, 299), np.nan), ((1, 7), np.inf), ((2, 100), -np.inf), ((3, [0, 200]), [np.inf, -np.inf]), (4, -np.inf)
    )
    yield Case(
        "reductions-special", lambda fr, x: (fr.sum(x, axis=1), *extremes(fr, x, axis=1)), [special], REDUCTION, 300
    )
    yield Case("softmax-special", softmaxes, [special], REDUCTION)
    sizes = [{"m": 3, "n": 5}, {"m": 1, "n": 1}, {"m": 67, "n": 1024}, {"m": 2, "n": 20001}]
    named = [normal(("m", "n"))]
    yield Case("named-sum-rows", partial(total, axis=1), named, REDUCTION, "n", sizes=[*sizes, {"m": 2, "n": 0}])
    yield Case("named-mean-columns", lambda fr, x: fr.mean(x, axis=0), named, REDUCTION, sizes=sizes)
    yield Case("named-softmax", softmaxes, named, REDUCTION, sizes=sizes)


def normalisation_cases():
    shapes = {"ragged": (3, 5, 77), "unit": (4, 1), "empty": (0, 9), "wide": (5, 8192), "long": (2, 131072)}
    for label, shape in shapes.items():
        yield Case(f"softmax-{label}", softmaxes, [normal(shape, scale=3)], REDUCTION)
        yield Case(f"norms-{label}", norms, norm_inputs(shape), REDUCTION)
    yield Case("softmax-columns", partial(softmaxes, axis=0), [normal((300, 45))], REDUCTION)
    yield Case("softmax-large", softmaxes, [normal((9, 200), scale=1e4)], REDUCTION)
    yield Case("softmax-huge", softmaxes, [normal((9, 200), scale=1e36)], REDUCTION)
    yield Case("softmax-offset", softmaxes, [normal((9, 200), mean=-1e4)], REDUCTION)
    for dtype in FLOATS[1:]:
        yield Case(f"softmax-{dtype}", softmaxes, [normal((33, 1001), dtype)], REDUCTION)
        yield Case(f"norms-{dtype}", norms, norm_inputs((33, 384), dtype), REDUCTION)
    yield Case("norms-odd-bfloat16", norms, norm_inputs((33, 25), bf16), REDUCTION)
    yield Case(
        "norms-plain",
        lambda fr, x: (fr.nn.layer_norm(x, eps=0.5), fr.nn.rms_norm(x, eps=0.5)),
        [normal((7, 200))],
        REDUCTION,
    )
    x, weight, bias = norm_inputs(("m", 384))
    yield Case("named-norms", norms, [x, weight.bound(), bias.bound()], REDUCTION, sizes=[{"m": 1}, {"m": 131}])


def cases():
    return [*reduction_cases(), *normalisation_cases()]
