"""Ops that combine the elements along some axes: reductions and products."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.dialect.definition import INTS, Attribute, Operand, one_of
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import product
from ferrule.dialect.scanning import Running
from ferrule.dialect.tensor_op import FERRULE, TensorOp, require_axes, require_dtype, require_same_dtype
from ferrule.dialect.types import FLOATS, NUMBERS, TensorType, format_shape, itemsize, sizes_agree
from ferrule.dialect.values import Cotangents, Value, dot, inverse, where

_Axes = tuple[Sequence[int], Sequence[int], Sequence[int]]  # A factor's batch, free and contracting axes.


def _product_of_others(x: Value, axes: Sequence[int]) -> Value:
    """What comes before each element times what comes after: dividing the whole product would fail on zeros."""
    kept = x.type.other_axes(axes)
    moved = x.transpose(order := [*kept, *axes])
    rows = moved.reshape([*x.type.sizes(kept), product(x.type.sizes(axes))])
    before, after = (Running(len(kept), exclusive=True, reverse=back).scan("prod", rows) for back in (False, True))
    return (before * after).reshape(moved.shape).transpose(inverse(order))


def _factor_gradient(g: Value, g_axes: _Axes, own: _Axes, other: Value, others: _Axes) -> Value:
    """`g_axes` are the batch axes of `g`, those that come from this factor, and those that come from the other."""
    batch, free, contracting = own
    paired = [axis for _, axis in sorted(zip(others[2], contracting, strict=True))]
    if free and paired and paired[0] < free[0]:  # In this order the result most often needs no transposing.
        total = dot(other, g, (others[1], g_axes[2]), (others[0], g_axes[0]))
        return total.transpose(inverse([*batch, *paired, *free]))
    total = dot(g, other, (g_axes[2], others[1]), (g_axes[0], others[0]))
    return total.transpose(inverse([*batch, *free, *paired]))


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

    @staticmethod
    def gradient(g: Value, x: Value, result: Value, kind: str, axes: Sequence[int]) -> Value:
        def spread(value: Value) -> Value:
            return value.broadcast(x.shape, x.type.other_axes(axes))

        if kind == "sum":
            return spread(g)
        if kind == "prod":
            return spread(g.widen()) * _product_of_others(x.widen(), axes)
        is_extreme, g = (x == spread(result)) | (x != x), g.widen()
        return where(is_extreme, spread(g / is_extreme.astype(g.dtype).sum(axes)), 0)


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

    @staticmethod
    def gradient(
        g: Value,
        lhs: Value,
        rhs: Value,
        lhs_contracting: Sequence[int],
        rhs_contracting: Sequence[int],
        lhs_batch: Sequence[int],
        rhs_batch: Sequence[int],
    ) -> Cotangents:
        left = (lhs_batch, lhs.type.other_axes([*lhs_batch, *lhs_contracting]), lhs_contracting)
        right = (rhs_batch, rhs.type.other_axes([*rhs_batch, *rhs_contracting]), rhs_contracting)
        g, first_column = g.astype(lhs.dtype), g.rank - len(right[1])
        batch, rows, columns = range(len(lhs_batch)), range(len(lhs_batch), first_column), range(first_column, g.rank)
        return {
            "lhs": _factor_gradient(g, (batch, rows, columns), left, rhs, right),
            "rhs": _factor_gradient(g, (batch, columns, rows), right, lhs, left),
        }
