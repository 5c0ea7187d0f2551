"""Losses."""

from __future__ import annotations

from typing import Any

from ferrule.context import user_error
from ferrule.custom_gradients import stop_gradient
from ferrule.dialect.types import FLOATS, format_shape
from ferrule.dimension import as_int
from ferrule.nn.activations import log_softmax
from ferrule.nn.layers import as_classes, without_wrapping
from ferrule.nn.parameters import along, require_choice
from ferrule.nn.precision import rounded_once
from ferrule.ops.elementwise import exp, log, square, where
from ferrule.ops.indexing import take, take_along_axis
from ferrule.ops.operation import operation
from ferrule.ops.reduction import mean, reduce, sum
from ferrule.ops.shape import expand_dims
from ferrule.promotion import as_array, convert, promote, widen
from ferrule.tracer import Tracer


def _reduced(losses: Tracer, reduction: str, divisor: Tracer | None = None) -> Tracer:
    require_choice(reduction, "reduction", ("mean", "sum", "none"))
    if reduction == "mean":
        return mean(losses) if divisor is None else sum(losses) / divisor
    return sum(losses) if reduction == "sum" else losses


@operation("reduction")
def mse_loss(x: Any, target: Any, *, reduction: str = "mean") -> Tracer:
    """`(x - target) ** 2` for arrays of one shape: its "mean", its "sum", or with "none" each element."""
    x, target = promote(x, target, floating=True)
    if x.type.shape != target.type.shape:  # Broadcasting [n, 1] against [n] would compare every pair.
        raise user_error(ValueError, f"needs an input and a target of one shape, not {x.type} and {target.type}")
    return rounded_once(lambda x: _reduced(square(x - widen(target)), reduction), x)


def _against_probabilities(logits: Tracer, axis: int, target: Tracer, weight: Any, smoothing: float) -> Tracer:
    shares = convert(target, logits.type.dtype)
    shares = shares * (1 - smoothing) + smoothing / logits.shape[axis] if smoothing else shares
    shares = shares if weight is None else shares * along(weight, "weight", logits, axis)
    return -sum(log_softmax(logits, axis) * shares, axis)


def _against_classes(
    logits: Tracer, axis: int, target: Tracer, weight: Any, smoothing: float, ignored: int
) -> tuple[Tracer, Tracer]:
    """Each position's loss, and the divisor of their mean."""
    counts = target != ignored
    classes = without_wrapping(where(counts, target, 0), logits.shape[axis])
    weights = None if weight is None else along(weight, "weight", logits, axis)
    share = convert(1, logits.type.dtype) if weights is None else take(weights, classes)
    divisor = sum(where(counts, share, 0))  # It comes first, so that the gradient can join the kernel over the rows.
    # The logit is looked up in the input, so that no array of log-probabilities is ever stored.
    chosen = take_along_axis(logits, expand_dims(classes, axis), axis).squeeze(axis)
    peak = reduce("max", stop_gradient(logits), axis, keepdims=False)
    shifted = logits - expand_dims(peak, axis)
    log_total = log(sum(exp(shifted), axis))
    losses = (log_total - (chosen - peak)) * share
    if smoothing:
        surprises = expand_dims(log_total, axis) - shifted
        losses = (
            losses * (1 - smoothing) + mean(surprises if weights is None else surprises * weights, axis) * smoothing
        )
    return where(counts, losses, 0), divisor


@operation("ignore_index", "reduction", "label_smoothing")
def cross_entropy(
    logits: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tracer:
    """`-log_softmax(logits)` at the target class, for `logits[batch, classes, ...]` or `logits[classes]`.

    `target` holds a class for each position, or probabilities in the shape of the logits. `weight` scales each class.
    `reduction` is "mean", "sum" or "none". Positions whose class is `ignore_index` add nothing, and do not count in
    the mean. Any other class outside `[0, classes)` raises IndexError when a result of the call is read.
    """
    logits, target = as_array(logits, floating=True), as_array(target)
    axis = min(logits.ndim - 1, 1)
    if not logits.ndim or logits.type.shape[axis] == 0:
        raise user_error(ValueError, f"needs logits [batch, classes, ...] with at least one class, not {logits.type}")
    if not 0 <= label_smoothing <= 1:
        raise user_error(ValueError, f"`label_smoothing` must lie between 0 and 1, not {label_smoothing}")
    positions, has_probabilities = logits.type.sizes(logits.type.other_axes([axis])), target.type.dtype in FLOATS
    if target.type.shape != (logits.type.shape if has_probabilities else positions):
        wanted = f"integer classes {format_shape(positions)} or probabilities {format_shape(logits.type.shape)}"
        raise user_error(ValueError, f"the target of {logits.type} must be {wanted}, not {target.type}")

    def compute(logits: Tracer) -> Tracer:
        if has_probabilities:
            return _reduced(_against_probabilities(logits, axis, target, weight, label_smoothing), reduction)
        ignored = as_int(ignore_index, "`ignore_index`")
        losses, divisor = _against_classes(logits, axis, as_classes(target), weight, label_smoothing, ignored)
        return _reduced(losses, reduction, divisor)

    return rounded_once(compute, logits)
