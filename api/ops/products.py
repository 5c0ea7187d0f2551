"""Matrix products. Each is one `dot_general`, and no operand is copied to broadcast it."""

from __future__ import annotations

from typing import Any

from ferrule.context import user_error
from ferrule.dialect.reduction import DotGeneral
from ferrule.ops.operation import as_axes, operation
from ferrule.ops.shape import permute, with_shape
from ferrule.promotion import broadcast_shapes, convert, promote
from ferrule.tracer import Tracer, supported_dtype


def _axis_pair(pair: Any, role: str, a: Tracer, b: Tracer) -> tuple[list[int], list[int]]:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2 or None in pair:
        raise user_error(TypeError, f"`{role}` must be a pair, (axes of a, axes of b), not {pair!r}")
    return as_axes(pair[0], a), as_axes(pair[1], b)


@operation("contracting", "batch", "dtype")
def dot_general(a: Any, b: Any, contracting: Any, batch: Any = ((), ()), *, dtype: Any = None) -> Tracer:
    """Sum products over pairs of axes, as in StableHLO. The result has the batch axes, then the rest of `a` and of `b`.

    `dtype` widens the result.
    """
    a, b = promote(a, b)
    if a.type.dtype == "bool":
        counts = dot_general(convert(a, "int32"), convert(b, "int32"), contracting, batch, dtype=dtype)
        return convert(counts, "bool") if dtype is None else counts
    lhs_contracting, rhs_contracting = _axis_pair(contracting, "contracting", a, b)
    lhs_batch, rhs_batch = _axis_pair(batch, "batch", a, b)
    return a.trace.apply(
        DotGeneral,
        lhs=a,
        rhs=b,
        lhs_contracting=lhs_contracting,
        rhs_contracting=rhs_contracting,
        lhs_batch=tuple(lhs_batch),
        rhs_batch=tuple(rhs_batch),
        dtype=a.type.dtype if dtype is None else supported_dtype(dtype),
    )


@operation("dtype")
def matmul(a: Any, b: Any, *, dtype: Any = None) -> Tracer:
    """`a @ b`, with NumPy's rules for vectors and for leading axes. `dtype` widens the result."""
    a, b = promote(a, b)
    if not a.ndim or not b.ndim:
        raise user_error(ValueError, f"cannot multiply {a.type} by {b.type}: a scalar has no axis to sum over")
    if a.ndim == 1 or b.ndim <= 2:
        return dot_general(a, b, (-1, max(b.ndim - 2, 0)), dtype=dtype)
    if a.type.shape[-1] != b.type.shape[-2]:
        sizes = f"[{a.type.shape[-1]}] and [{b.type.shape[-2]}]"
        raise user_error(ValueError, f"cannot multiply {a.type} by {b.type}: the contracting sizes are {sizes}")

    # A leading axis that only one operand has is a free axis of that operand. Axes are numbered from the end.
    leading = broadcast_shapes([a.type.shape[:-2], b.type.shape[:-2]])
    full = (*leading, None, None)
    of_a, of_b = ([axis for axis in range(-x.ndim, -2) if x.type.shape[axis] == full[axis]] for x in (a, b))
    shared = [axis for axis in of_a if axis in of_b]
    a, b = with_shape(a, a.type.sizes([*of_a, -2, -1])), with_shape(b, b.type.sizes([*of_b, -2, -1]))
    batch = [of_a.index(axis) for axis in shared], [of_b.index(axis) for axis in shared]
    result = dot_general(a, b, (-1, -2), batch, dtype=dtype)
    order = shared + [axis for axis in (*of_a, -2, *of_b, -1) if axis not in shared]
    return permute(result, [order.index(axis) for axis in sorted(order)])
