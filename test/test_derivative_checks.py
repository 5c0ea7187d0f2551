"""The op table's check of derivatives catches a wrong rule, and its formula for attention is itself right."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from op_table import reference
from op_table.attention import qkv
from op_table.attention_gradients import pullback
from op_table.attention_options import attend
from op_table.case import TRANSCENDENTAL, Case
from op_table.derivatives import Derivatives, along
from op_table.inputs import bf16, f32, normal

ONE_ELEMENT = np.eye(1, 500, 123)[0]


def sine_program(flaw, x, cotangent, direction=None):
    """What the gradient program of `sin` gives, with a flaw added to the derivative for `x` of the highest order."""
    dtype, x, cotangent = x.dtype, reference.widen(x), reference.widen(cotangent)
    results = [np.sin(x), np.cos(x) * cotangent]
    if direction is not None:
        results += [-np.sin(x) * cotangent * direction, np.cos(x) * direction]
    results[len(results) // 2] = flaw(results[len(results) // 2])
    return [result.astype(dtype) for result in results]


@pytest.mark.parametrize(
    "dtype, order, flaw",
    [
        (f32, 1, lambda g: g * 1.0001),
        (f32, 1, lambda g: g + 0.01 * ONE_ELEMENT),
        (f32, 1, lambda g: np.where(ONE_ELEMENT, np.nan, g)),
        (f32, 2, lambda g: g * 1.001),
        (f32, 2, lambda g: g + 0.01 * ONE_ELEMENT),
        (bf16, 1, lambda g: g * 1.02),
    ],
)
def test_a_wrong_derivative_is_caught(dtype, order, flaw):
    case = Case("sine", lambda fr, x: fr.sin(x), [normal((500,), dtype)], TRANSCENDENTAL)
    check = Derivatives(replace(case, derivatives=order)).check
    check(partial(sine_program, lambda g: g))
    with pytest.raises(AssertionError, match=f"derivative {order}, for input 0"):
        check(partial(sine_program, flaw))


def test_the_formula_for_attention_agrees_with_differences():
    rng = np.random.default_rng(0)
    point = [rng.standard_normal(each.shape) for each in qkv(f32, 2, 5, 7, 4, 2, 3, 6)]
    extras, cotangent = (np.array([0, 2]), rng.random((2, 4, 5, 7)) < 0.7), rng.standard_normal((2, 5, 4, 6))
    options = {"causal": True, "window": 3, "softcap": 1.5, "scale": 0.7, "kept": rng.integers(0, 2, (2, 4, 5, 7)) * 2}
    for position, gradient in enumerate(pullback(*point, *extras, cotangent, **options)):
        direction = rng.standard_normal(gradient.shape)
        (change,) = along(lambda xs: [attend(reference, *xs, *extras, **options)], point, {position: direction})
        assert np.vdot(gradient, direction) == pytest.approx(np.vdot(change, cotangent), rel=1e-9)
