"""Lowers reductions and products. Sums of 16-bit floats are kept in f32 and rounded once, by a second generic."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from ferrule.dialect import elementwise as ops
from ferrule.dialect.definition import Op
from ferrule.dialect.reduction import DotGeneral, Reduce
from ferrule.dialect.types import FLOATS, UNSIGNED, accumulator, integer_range
from ferrule.lowering.to_linalg.builders import constant, convert, filled, generic, lowers, map_elements, sizes_of
from ferrule.lowering.to_linalg.elementwise import apply_scalar
from ferrule.lowering.to_linalg.signless import declared_dtype, is_unsigned, signless_type

COMBINERS: dict[str, type[Op]] = {
    "sum": ops.Add,
    "prod": ops.Multiply,
    "max": ops.Maximum,
    "min": ops.Minimum,
    "any": ops.LogicalOr,
    "all": ops.LogicalAnd,
}


def identity(kind: str, dtype: str) -> ir.Value:
    limits = (-math.inf, math.inf) if dtype in FLOATS else (0, 1) if dtype == "bool" else integer_range(dtype)
    lowest, highest = (0, -1) if dtype in UNSIGNED else limits  # A signless constant spells all ones as -1.
    value = {"sum": 0, "prod": 1, "max": lowest, "min": highest, "any": 0, "all": 1}[kind]
    return constant(value, signless_type(dtype))


def narrow(total: ir.Value, dtype: str) -> ir.Value:
    if total.type.element_type == signless_type(dtype):
        return total
    return map_elements([total], signless_type(dtype), lambda x: convert(x, dtype))


@lowers(Reduce)
def lower_reduce(op: Reduce) -> ir.Value:
    source, dtype = op.type_of(op.x), declared_dtype(op.operation, op.x)
    wide, kept = accumulator(dtype), source.other_axes(op.axes)
    total = generic(
        [(op.x, range(source.rank))],
        (filled(sizes_of(op.x, kept), identity(op.kind, wide)), kept),
        lambda x, so_far: apply_scalar(COMBINERS[op.kind], so_far, convert(x, wide), unsigned=dtype in UNSIGNED),
    )
    return narrow(total, dtype)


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
        factors = (convert(x, wide, is_unsigned(op.operation, op.lhs)) for x in (a, b))
        return apply_scalar(ops.Add, so_far, apply_scalar(ops.Multiply, *factors))

    sizes = sizes_of(op.lhs, [*op.lhs_batch, *lhs_free]) + sizes_of(op.rhs, rhs_free)
    inputs = [
        (op.lhs, access(op.lhs_batch, lhs_free, len(op.lhs_batch), op.lhs_contracting)),
        (op.rhs, access(op.rhs_batch, rhs_free, result.rank - len(rhs_free), op.rhs_contracting)),
    ]
    total = generic(inputs, (filled(sizes, identity("sum", wide)), range(result.rank)), multiply_add)
    return narrow(total, result.dtype)
