"""Normalisation layers."""

from __future__ import annotations

from typing import Any

from ferrule.context import user_error
from ferrule.custom_gradients import stop_gradient
from ferrule.dialect.expr import product
from ferrule.dimension import show_size
from ferrule.nn.parameters import along
from ferrule.nn.precision import rounded_once
from ferrule.ops.elementwise import rsqrt, square
from ferrule.ops.operation import operation
from ferrule.ops.reduction import mean
from ferrule.ops.shape import with_shape
from ferrule.promotion import as_array, as_operand, convert, widen
from ferrule.tracer import Tracer


def _rescale(x: Tracer, variance: Tracer, weight: Any, bias: Any, eps: Any, axis: int) -> Tracer:
    x = x * rsqrt(variance + eps)
    x = x if weight is None else x * along(weight, "weight", x, axis)
    return x if bias is None else x + along(bias, "bias", x, axis)


def _normalize_rows(x: Tracer, weight: Any, bias: Any, eps: Any) -> Tracer:
    return _rescale(x, mean(square(x), -1, keepdims=True), weight, bias, eps, -1)


@operation()
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Tracer:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis, in the type of `x`."""
    return rounded_once(lambda x: _normalize_rows(x - mean(x, -1, keepdims=True), weight, bias, eps), x)


@operation()
def rms_norm(x: Any, weight: Any = None, eps: Any = 1e-5) -> Tracer:
    """`x / sqrt(mean(x * x) + eps) * weight` over the last axis, in the type of `x`."""
    return rounded_once(lambda x: _normalize_rows(x, weight, None, eps), x)


def _moved_towards(running: Any, role: str, observed: Tracer, momentum: Any) -> Tracer | None:
    if running is None:
        return None
    running, observed = as_array(running, floating=True), with_shape(observed, observed.type.shape[1:2])
    return convert(along(running, role, observed) * (1 - momentum) + observed * momentum, running.type.dtype)


@operation("training")
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Tracer | tuple[Tracer, Tracer | None, Tracer | None]:
    """Normalises each channel of `x[batch, channels, ...]` by its running mean and variance, in the type of `x`.

    In `training` it uses the batch's own statistics, and gives `(y, running_mean, running_var)` with the running ones
    moved by `momentum` towards the batch's mean and unbiased variance. They may then be None, and stay so.
    """
    x = as_array(x, floating=True)
    if x.ndim < 2:
        raise user_error(ValueError, f"needs an input of shape [batch, channels, ...], not {x.type}")
    wide, others = widen(x), x.type.other_axes([1])
    if not training:
        if running_mean is None or running_var is None:
            raise user_error(ValueError, "needs a running mean and variance, unless it is training")
        centre, variance = along(running_mean, "running mean", wide, 1), along(running_var, "running variance", wide, 1)
        return convert(_rescale(wide - centre, variance, weight, bias, eps, 1), x.type.dtype)

    count = product(x.type.sizes(others))
    if count.is_constant and count.constant < 2:
        raise user_error(ValueError, f"needs more than one value per channel to train, not {x.type}")
    # The drift is zero, but carries the mean's gradient. With it, and with one scale and one shift for each channel,
    # the backward pass needs only two sums over the batch, and neither waits for the other.
    centre = mean(wide, others, keepdims=True)
    centred, drift = wide - stop_gradient(centre), centre - stop_gradient(centre)
    variance = mean(square(centred), others, keepdims=True) - square(drift)
    scale = rsqrt(variance + eps) * (1 if weight is None else along(weight, "weight", wide, 1))
    shift = (0 if bias is None else along(bias, "bias", wide, 1)) - drift * scale
    unbiased = variance + variance / convert(as_operand(show_size(count - 1)), wide.type.dtype)
    return (
        convert(centred * scale + shift, x.type.dtype),
        _moved_towards(running_mean, "running mean", centre, momentum),
        _moved_towards(running_var, "running variance", unbiased, momentum),
    )
