"""Rotary position embeddings."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.context import user_error
from ferrule.creation import arange
from ferrule.dialect.expr import ONE, Expr
from ferrule.dialect.types import FLOATS
from ferrule.dimension import as_int, show_size
from ferrule.nn.precision import rounded_once
from ferrule.ops import elementwise
from ferrule.ops.assembly import concatenate, flip
from ferrule.ops.operation import operation
from ferrule.ops.shape import with_shape
from ferrule.promotion import as_array, convert, widen
from ferrule.tracer import Tracer

_STEPS_PER_TURN = 2**32


@operation("interleaved")
def rope(x: Any, cos: Any, sin: Any, interleaved: bool = False) -> Tracer:
    """Rotates the first `R` features of `x[batch, seq, heads, width]` in pairs, and keeps its type.

    The tables are `[seq, R / 2]` or `[batch, seq, R / 2]`. Feature `i` pairs with `i + R / 2`, or if `interleaved`,
    each even feature with the next.
    """
    x, cos, sin = (as_array(each, floating=True) for each in (x, cos, sin))
    if x.ndim != 4:
        raise user_error(ValueError, f"needs an input of shape [batch, seq, heads, width], not {x.type}")
    batch, seq, heads, width = x.type.shape
    if cos.type.shape != sin.type.shape or cos.type.shape[:-1] not in ((seq,), (batch, seq), (ONE, seq)):
        wanted = f"[{seq}, pairs] or [{batch}, {seq}, pairs]"
        raise user_error(ValueError, f"the tables for {x.type} must both be {wanted}, not {cos.type} and {sin.type}")
    pairs = cos.type.shape[-1]
    if (2 * pairs - width - 1).is_non_negative():
        raise user_error(ValueError, f"the tables {cos.type} rotate {2 * pairs} features, but {x.type} has {width}")

    def layout(partners: Expr) -> tuple[Expr, Expr]:
        return (pairs, partners) if interleaved else (partners, pairs)

    def rotate(x: Tracer) -> Tracer:
        cosine, sine = (
            with_shape(convert(table, x.type.dtype), [*table.type.shape[:-1], ONE, *layout(ONE)])
            for table in (cos, sin)
        )
        paired, signs = with_shape(x, [batch, seq, heads, *layout(Expr.of(2))]), arange(-1, 2, 2)
        partners = flip(paired, -1) * signs if interleaved else flip(paired, -2) * signs[:, None]
        return with_shape(paired * cosine + partners * sine, x.type.shape)

    if 2 * pairs == width:
        return rounded_once(rotate, x)
    end = show_size(2 * pairs)
    return concatenate([rounded_once(rotate, x[..., :end]), x[..., end:]], -1)


@operation("dim", "base")
def rope_tables(positions: Any, dim: int, base: float = 10000) -> tuple[Tracer, Tracer]:
    """The `(cos, sin)` of `positions[..., None] * base ** (-2 * i / dim)`, for each `i` below `dim / 2`.

    They are float32, or float64 for float64 positions. Integer positions keep full accuracy however large they are.
    """
    positions, dim = as_array(positions)[..., None], as_int(dim, "`dim`")
    if dim < 0 or dim % 2:
        raise user_error(ValueError, f"`dim` must be even and not negative, not {dim}")
    if not 0 < base < math.inf:
        raise user_error(ValueError, f"`base` must be positive and finite, not {base}")
    frequencies = float(base) ** (-np.arange(0, dim, 2) / dim)
    if positions.type.dtype in FLOATS:
        positions = widen(positions)
        angles = positions * frequencies.astype(positions.dtype)
    else:
        # A float32 angle of 100,000 radians is off by 0.004. In fixed point, the whole turns wrap away exactly.
        step = 2 * math.pi / _STEPS_PER_TURN
        whole = np.round(frequencies / step)
        wrapped = convert(positions, "int32") * (whole % _STEPS_PER_TURN).astype(np.uint32).view(np.int32)
        angles = wrapped * step + positions * (frequencies - whole * step).astype(np.float32)
    return elementwise.cos(angles), elementwise.sin(angles)
