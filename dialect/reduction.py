"""Ops that combine the elements along some axes: reductions and products."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.dialect.definition import INTS, Attribute, Operand, one_of
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.tensor_op import FERRULE, TensorOp, require_axes, require_dtype, require_same_dtype
from ferrule.dialect.types import FLOATS, NUMBERS, TensorType, format_shape, itemsize, sizes_agree


@FERRULE.op("reduce")
class Reduce(TensorOp):
    """Combines the elements along `axes`, which the result lacks. With no elements it gives the identity of `kind`."""

    x = Operand()
    kind = Attribute(one_of("sum", "prod", "max", "min", "any", "all"))
    axes = Attribute(INTS)

    @staticmethod
    def rule(x: TensorType, kind: str, axes: Sequence[int]) -> TensorType:
        require_dtype(x, ("bool",) if kind in ("any", "all") else NUMBERS)
        require_axes(axes, x)
        return TensorType(x.sizes(x.other_axes(axes)), x.dtype)


@FERRULE.op("dot_general")
class DotGeneral(TensorOp):
    """Sums products over the contracting axes. The result has the batch axes, then the other axes of each operand.

    Its element type is that of the operands, or a wider one of the same kind.
    """

    lhs = Operand()
    rhs = Operand()
    lhs_contracting = Attribute(INTS)
    rhs_contracting = Attribute(INTS)
    lhs_batch = Attribute(INTS, default=())
    rhs_batch = Attribute(INTS, default=())

    @staticmethod
    def rule(
        lhs: TensorType,
        rhs: TensorType,
        lhs_contracting: Sequence[int],
        rhs_contracting: Sequence[int],
        lhs_batch: Sequence[int],
        rhs_batch: Sequence[int],
        dtype: str,
    ) -> TensorType:
        require_dtype(lhs, NUMBERS)
        require_same_dtype(lhs, rhs)
        require_axes(lhs_paired := [*lhs_batch, *lhs_contracting], lhs)
        require_axes(rhs_paired := [*rhs_batch, *rhs_contracting], rhs)
        for role, left, right in (
            ("contracting", lhs.sizes(lhs_contracting), rhs.sizes(rhs_contracting)),
            ("batch", lhs.sizes(lhs_batch), rhs.sizes(rhs_batch)),
        ):
            if not sizes_agree(left, right):
                sizes = f"{format_shape(left)} and {format_shape(right)}"
                raise Diagnostic(f"cannot multiply {lhs} by {rhs}: the {role} sizes are {sizes}")
        widens = (dtype in FLOATS) == (lhs.dtype in FLOATS) and itemsize(dtype) > itemsize(lhs.dtype)
        if dtype != lhs.dtype and not widens:
            raise Diagnostic(f"can give {lhs.dtype} or a wider type of that kind, not {dtype}", kind=TypeError)
        free = lhs.sizes(lhs.other_axes(lhs_paired)) + rhs.sizes(rhs.other_axes(rhs_paired))
        return TensorType(lhs.sizes(lhs_batch) + free, dtype)
