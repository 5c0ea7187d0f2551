"""Signal processing."""

from __future__ import annotations

from typing import Any

from ferrule.context import user_error
from ferrule.dialect.expr import Expr
from ferrule.dimension import as_int, as_size, show_size
from ferrule.ops.creation import count_along
from ferrule.ops.elementwise import logical_or, square, where
from ferrule.ops.operation import operation
from ferrule.ops.order import top_k
from ferrule.ops.reduction import mean
from ferrule.ops.shape import with_shape
from ferrule.promotion import as_array, convert, widen
from ferrule.tracer import Tracer

__all__ = ["welch_peaks"]


@operation("k", "segments")
def welch_peaks(spectrum: Any, k: int, segments: int) -> tuple[Tracer, Tracer]:
    """The `k` strongest frequency bins of each signal, strongest first, and their power by Welch's method.

    `spectrum` is `[signals * segments, 2 * n]`: a row holds n real parts and then n imaginary parts, and a signal's
    segments are adjacent rows. For bins 0 to n / 2, the power is the mean over segments of `re² + im²`, doubled
    except in the first and the last bin.
    """
    x, segments = as_array(spectrum, floating=True), as_int(segments, "`segments`")
    if x.ndim != 2 or segments < 1 or any(rest.is_constant and rest != 0 for rest in _remainders(x, segments)):
        raise user_error(ValueError, f"needs a spectrum of shape [signals * {segments}, 2 * n], not {x.type}")
    signals, n = x.type.shape[0] // segments, x.type.shape[1] // 2
    bins, count = n // 2 + 1, as_size(k, "`k`")
    if n == 0 or (-1 - count).is_non_negative() or (count - bins - 1).is_non_negative():
        raise user_error(ValueError, f"cannot take {count} peaks from the {bins * (n != 0)} bins of {x.type}")
    parts = widen(with_shape(x, (signals, Expr.of(segments), Expr.of(2), n)))[..., : show_size(bins)]
    power = mean(square(parts[:, :, 0]) + square(parts[:, :, 1]), axis=1)
    index = count_along(1, power.type.shape)
    power, strongest = top_k(where(logical_or(index == 0, index == show_size(bins - 1)), power, power * 2), k)
    return strongest, convert(power, x.type.dtype)


def _remainders(spectrum: Tracer, segments: int) -> tuple[Expr, Expr]:
    return spectrum.type.shape[0] % segments, spectrum.type.shape[1] % 2
