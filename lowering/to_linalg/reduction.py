"""Lowers reductions and products. Sums of 16-bit floats are kept in f32 and rounded once, by a second generic."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from ferrule.dialect import elementwise as ops
from ferrule.dialect.definition import Op
from ferrule.dialect.reduction import DotGeneral, Reduce
from ferrule.dialect.types import FLOATS, accumulator, element_type, itemsize
from ferrule.lowering.to_linalg.builders import constant, convert, filled, generic, lowers, map_elements, sizes_of
from ferrule.lowering.to_linalg.elementwise import apply_scalar

_COMBINERS: dict[str, type[Op]] = {
    "sum": ops.Add,
    "prod": ops.Multiply,
    "max": ops.Maximum,
    "min": ops.Minimum,
    "any": ops.LogicalOr,
    "all": ops.LogicalAnd,
}


def _identity(kind: str, dtype: str) -> ir.Value:
    limit = math.inf if dtype in FLOATS else 2 ** (8 * itemsize(dtype) - 1)
    value = {"sum": 0, "prod": 1, "max": -limit, "min": limit - 1, "any": 0, "all": 1}[kind]
    return constant(value, element_type(dtype))


def _narrow(total: ir.Value, dtype: str) -> ir.Value:
    if total.type.element_type == element_type(dtype):
        return total
    return map_elements([total], element_type(dtype), lambda x: convert(x, dtype))


@lowers(Reduce)
def lower_reduce(op: Reduce) -> ir.Value:
    source = op.type_of(op.x)
    wide, kept = accumulator(source.dtype), source.other_axes(op.axes)
    total = generic(
        [(op.x, range(source.rank))],
        (filled(sizes_of(op.x, kept), _identity(op.kind, wide)), kept),
        lambda x, so_far: apply_scalar(_COMBINERS[op.kind], so_far, convert(x, wide)),
    )
    return _narrow(total, source.dtype)


@lowers(DotGeneral)
def lower_dot_general(op: DotGeneral) -> ir.Value:
    result = op.type_of(op.result)
    wide = accumulator(result.dtype)
    lhs_free = op.type_of(op.lhs).other_axes([*op.lhs_batch, *op.lhs_contracting])
    rhs_free = op.type_of(op.rhs).other_axes([*op.rhs_batch, *op.rhs_contracting])

    # The loops are the result's axes, then the contracting ones.
    def access(batch: Sequence[int], free: Sequence[int], first_free: int, contracting: Sequence[int]) -> list[int]:
        runs = ((batch, 0), (free, first_free), (contracting, result.rank))
        loops = {axis: loop for axes, first in runs for loop, axis in enumerate(axes, first)}
        return [loops[axis] for axis in sorted(loops)]

    def multiply_add(a: ir.Value, b: ir.Value, so_far: ir.Value) -> ir.Value:
        return apply_scalar(ops.Add, so_far, apply_scalar(ops.Multiply, convert(a, wide), convert(b, wide)))

    sizes = sizes_of(op.lhs, [*op.lhs_batch, *lhs_free]) + sizes_of(op.rhs, rhs_free)
    inputs = [
        (op.lhs, access(op.lhs_batch, lhs_free, len(op.lhs_batch), op.lhs_contracting)),
        (op.rhs, access(op.rhs_batch, rhs_free, result.rank - len(rhs_free), op.rhs_contracting)),
    ]
    total = generic(inputs, (filled(sizes, _identity("sum", wide)), range(result.rank)), multiply_add)
    return _narrow(total, result.dtype)
