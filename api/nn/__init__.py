"""Neural-network functions, as in `torch.nn.functional`. 16-bit inputs are computed in float32 and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ferrule.context import user_error
from ferrule.dialect.types import accumulator
from ferrule.nn.attending import attention
from ferrule.nn.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ferrule.ops.elementwise import erf, exp, log, maximum, rsqrt, square
from ferrule.ops.indexing import take
from ferrule.ops.operation import as_axis, operation
from ferrule.ops.products import dot_general
from ferrule.ops.reduction import mean, reduce
from ferrule.promotion import as_array, common_dtype, convert, promote, widen
from ferrule.tracer import Tracer

__all__ = ["attention", "embedding", "gelu", "layer_norm", "linear", "log_softmax", "relu", "rms_norm", "sigmoid"]
__all__ += ["silu", "softmax"]
__all__ += ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def _rounded_once(function: Callable[[Tracer], Tracer], x: Any) -> Tracer:
    x = as_array(x, floating=True)
    return convert(function(widen(x)), x.type.dtype)


@operation()
def relu(x: Any) -> Tracer:
    """`max(x, 0)`."""
    return maximum(x, 0)


@operation()
def sigmoid(x: Any) -> Tracer:
    """`1 / (1 + exp(-x))`."""
    return _rounded_once(lambda x: 1 / (1 + exp(-x)), x)


@operation()
def silu(x: Any) -> Tracer:
    """`x * sigmoid(x)`."""
    return _rounded_once(lambda x: x / (1 + exp(-x)), x)


_GELUS: dict[str, Callable[[Tracer], Tracer]] = {
    "none": lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel where x is negative.
    "tanh": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * square(x))),
    "sigmoid": lambda x: x * sigmoid(1.702 * x),
}


@operation("approximate")
def gelu(x: Any, approximate: str = "none") -> Tracer:
    """`x` times the normal distribution function of `x`, exactly or by the "tanh" or "sigmoid" approximation."""
    if not isinstance(approximate, str) or approximate not in _GELUS:
        raise user_error(ValueError, f"`approximate` must be one of {list(_GELUS)}, not {approximate!r}")
    return _rounded_once(_GELUS[approximate], x)


def _below_maximum(x: Tracer, axis: int) -> Tracer:
    return x - reduce("max", x, as_axis(axis, x), keepdims=True)


@operation("axis")
def softmax(x: Any, axis: int = -1) -> Tracer:
    """`exp(x)`, scaled to sum to one along an axis."""

    def compute(x: Tracer) -> Tracer:
        weights = exp(_below_maximum(x, axis))
        return weights / reduce("sum", weights, axis, keepdims=True)

    return _rounded_once(compute, x)


@operation("axis")
def log_softmax(x: Any, axis: int = -1) -> Tracer:
    """The logarithm of `softmax`, without its underflow."""

    def compute(x: Tracer) -> Tracer:
        shifted = _below_maximum(x, axis)
        return shifted - log(reduce("sum", exp(shifted), axis, keepdims=True))

    return _rounded_once(compute, x)


def _per_feature(parameter: Any, role: str, x: Tracer) -> Tracer:
    """A vector with one entry for each position of the last axis of `x`, in the type of `x`."""
    vector = as_array(parameter)
    if vector.type.shape != x.type.shape[-1:]:
        raise user_error(ValueError, f"the {role} must have shape [{x.type.shape[-1]}], but is {vector.type}")
    return convert(vector, x.type.dtype)


def _normalize(x: Tracer, weight: Any, bias: Any, eps: Any) -> Tracer:
    x = x * rsqrt(mean(square(x), -1, keepdims=True) + eps)
    x = x if weight is None else x * _per_feature(weight, "weight", x)
    return x if bias is None else x + _per_feature(bias, "bias", x)


@operation()
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Tracer:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis, in the type of `x`."""
    return _rounded_once(lambda x: _normalize(x - mean(x, -1, keepdims=True), weight, bias, eps), x)


@operation()
def rms_norm(x: Any, weight: Any = None, eps: Any = 1e-5) -> Tracer:
    """`x / sqrt(mean(x * x) + eps) * weight` over the last axis, in the type of `x`."""
    return _rounded_once(lambda x: _normalize(x, weight, None, eps), x)


@operation()
def linear(x: Any, weight: Any, bias: Any = None) -> Tracer:
    """`x @ weight.T + bias`, for a weight of shape `[outputs, inputs]`."""
    x, weight = promote(x, weight)
    if weight.ndim != 2:
        raise user_error(ValueError, f"the weight must have shape [outputs, inputs], but is {weight.type}")
    if bias is None:
        return dot_general(x, weight, (-1, 1))
    dtype = common_dtype(x, bias := as_array(bias))
    total = convert(dot_general(x, weight, (-1, 1), dtype=accumulator(x.type.dtype)), accumulator(dtype))
    return convert(total + _per_feature(bias, "bias", total), dtype)


@operation()
def embedding(indices: Any, weight: Any) -> Tracer:
    """The rows of `weight` at `indices`."""
    weight = as_array(weight)
    if weight.ndim != 2:
        raise user_error(ValueError, f"takes indices, then a table of shape [rows, width], not {weight.type}")
    return take(weight, indices, axis=0)
