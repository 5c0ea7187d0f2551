"""Lowers elementwise ops."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from ferrule.dialect import elementwise as ops
from ferrule.dialect.definition import Op
from ferrule.dialect.types import dtype_name
from ferrule.lowering.to_linalg.builders import compare, constant, convert, emit, lowers, map_elements

# The scalar op for floats, and the one for integers and booleans.
_SCALAR_OPS: dict[type[Op], tuple[str, str]] = {
    ops.Add: ("arith.addf", "arith.addi"),
    ops.Subtract: ("arith.subf", "arith.subi"),
    ops.Multiply: ("arith.mulf", "arith.muli"),
    ops.Divide: ("arith.divf", ""),
    ops.Maximum: ("arith.maximumf", "arith.maxsi"),
    ops.Minimum: ("arith.minimumf", "arith.minsi"),
    ops.Abs: ("math.absf", "math.absi"),
    ops.Sqrt: ("math.sqrt", ""),
    ops.Rsqrt: ("math.rsqrt", ""),
    ops.Exp: ("math.exp", ""),
    ops.Log: ("math.log", ""),
    ops.Tanh: ("math.tanh", ""),
    ops.Erf: ("math.erf", ""),
    ops.LogicalAnd: ("", "arith.andi"),
    ops.LogicalOr: ("", "arith.ori"),
    ops.Select: ("arith.select", "arith.select"),
}


def apply_scalar(cls: type[Op], *scalars: ir.Value) -> ir.Value:
    """What an elementwise op computes for one element."""
    for_floats, for_integers = _SCALAR_OPS[cls]
    return emit(for_floats if isinstance(scalars[-1].type, ir.FloatType) else for_integers, scalars)


def _map(op: Op, body: Callable[..., ir.Value]) -> ir.Value:
    return map_elements(list(op.operation.operands), op.result.type.element_type, body)


@lowers(*_SCALAR_OPS)
def lower_scalar_op(op: Op) -> ir.Value:
    return _map(op, lambda *scalars: apply_scalar(type(op), *scalars))


@lowers(ops.Negative)
def lower_negative(op: ops.Negative) -> ir.Value:
    if isinstance(op.result.type.element_type, ir.FloatType):
        return _map(op, lambda x: emit("arith.negf", [x]))
    return _map(op, lambda x: emit("arith.subi", [constant(0, x.type), x]))


@lowers(ops.LogicalNot)
def lower_logical_not(op: ops.LogicalNot) -> ir.Value:
    return _map(op, lambda x: emit("arith.xori", [x, constant(1, x.type)]))


@lowers(ops.Compare)
def lower_compare(op: ops.Compare) -> ir.Value:
    return _map(op, lambda x, y: compare(op.predicate, x, y))


@lowers(ops.Convert)
def lower_convert(op: ops.Convert) -> ir.Value:
    return _map(op, lambda x: convert(x, dtype_name(op.result.type.element_type)))
