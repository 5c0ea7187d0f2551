"""Checks the arguments that several families of layers share."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ferrule.context import user_error
from ferrule.dialect.expr import ONE
from ferrule.dialect.types import accumulator
from ferrule.dimension import as_int, as_sequence
from ferrule.ops.operation import as_axis
from ferrule.ops.shape import with_shape
from ferrule.promotion import as_array, common_dtype, convert
from ferrule.tracer import Tracer


def require_choice(value: Any, role: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise user_error(ValueError, f"`{role}` must be one of {list(choices)}, not {value!r}")


def along(parameter: Any, role: str, x: Tracer, axis: int = -1) -> Tracer:
    """A vector with one entry for each position of an axis of `x`, in the type of `x` and shaped to broadcast to it."""
    vector, axis = as_array(parameter), as_axis(axis, x)
    if vector.type.shape != (length := x.type.shape[axis],):
        raise user_error(ValueError, f"the {role} must have shape [{length}], but is {vector.type}")
    return with_shape(convert(vector, x.type.dtype), [length, *[ONE] * (x.ndim - axis - 1)])


def add_bias(total: Tracer, bias: Any, operand: Tracer, axis: int = -1) -> Tracer:
    """An unrounded sum of products plus a bias, if any, rounded once to the type of the operand and the bias."""
    if bias is None:
        return convert(total, operand.type.dtype)
    dtype = common_dtype(operand, bias := as_array(bias))
    total = convert(total, accumulator(dtype))
    return convert(total + along(bias, "bias", total, axis), dtype)


def per_axis(value: Any, role: str, axes: int, least: int) -> list[int]:
    """One integer for all the spatial axes, or one for each."""
    numbers = [as_int(number, f"`{role}`") for number in as_sequence(value)]
    if len(numbers) not in (1, axes) or min(numbers) < least:
        count = "an integer" if axes == 1 else f"one integer or {axes}, each"
        raise user_error(ValueError, f"`{role}` must be {count} of at least {least}, not {value!r}")
    return numbers * (axes // len(numbers))


def require_spatial(x: Tracer, axes: int) -> None:
    if x.ndim not in (axes + 1, axes + 2):
        layout = ", ".join(["channels", *(["length"] if axes == 1 else ["depth", "height", "width"][-axes:])])
        raise user_error(ValueError, f"needs an input of shape [batch, {layout}] or [{layout}], not {x.type}")
