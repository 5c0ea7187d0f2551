"""Flash attention."""

from __future__ import annotations

from typing import Any

from ferrule.context import user_error
from ferrule.dialect.attention import Attention
from ferrule.ops.operation import operation
from ferrule.ops.shape import swapaxes
from ferrule.promotion import as_array, broadcast, promote
from ferrule.tracer import Tracer


@operation("causal", "scale", "layout")
def attention(
    q: Any, k: Any, v: Any, mask: Any = None, *, causal: bool = False, scale: float | None = None, layout: str = "bshd"
) -> Tracer:
    """`softmax(q @ k.T * scale + mask) @ v` for each head, without the scores ever reaching memory.

    `layout` orders the axes: batch, sequence, heads and width ("bshd"), or "bhsd". Each key head serves a run of
    consecutive query heads. `scale` defaults to `1 / sqrt(width)`. With `causal`, query `i` sees keys `j <= i`.
    `mask` has rank 4 and broadcasts to `[batch, heads, queries, keys]`; a boolean one shows where it is true, and a
    floating one is added. A query that sees no key gives zeros.
    """
    if layout not in ("bshd", "bhsd"):
        raise user_error(ValueError, f"`layout` must be 'bshd' or 'bhsd', not {layout!r}")
    q, k, v = promote(q, k, v)
    if any(x.ndim != 4 for x in (q, k, v)):
        raise user_error(ValueError, f"needs q, k and v of rank 4 ({layout}), not {q.type}, {k.type} and {v.type}")
    if layout == "bshd":
        q, k, v = (swapaxes(x, 1, 2) for x in (q, k, v))
    if mask is not None:
        mask = as_array(mask)
        if mask.ndim != 4 or mask.dtype.kind == "i":
            advice = "for a 0/1 padding mask [batch, keys], pass (mask != 0)[:, None, None, :]"
            kind = ValueError if mask.ndim != 4 else TypeError
            raise user_error(kind, f"the mask must be boolean or floating, and of rank 4, not {mask.type}; {advice}")
        mask = broadcast(mask, (*q.type.shape[:3], k.type.shape[2]))
    if scale is None:
        scale = max(q.type.shape[3].constant, 1) ** -0.5  # The op's rule refuses a width that is named or zero.
    elif not hasattr(scale, "__index__") and not hasattr(scale, "__float__"):
        raise user_error(TypeError, f"`scale` must be a number, not {scale!r}")
    result = q.trace.apply(Attention, query=q, key=k, value=v, mask=mask, scale=float(scale), causal=bool(causal))
    return swapaxes(result, 1, 2) if layout == "bshd" else result
