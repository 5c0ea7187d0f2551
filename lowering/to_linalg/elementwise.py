"""Lowers elementwise ops."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from ferrule.dialect import elementwise as ops
from ferrule.dialect.definition import Op
from ferrule.lowering.to_linalg.builders import compare, constant, convert, emit, lowers, map_elements
from ferrule.lowering.to_linalg.signless import declared_dtype, is_unsigned
from ferrule.lowering.values import Term, accumulator_type, is_float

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
    ops.Expm1: ("math.expm1", ""),
    ops.Log: ("math.log", ""),
    ops.Log1p: ("math.log1p", ""),
    ops.Sin: ("math.sin", ""),
    ops.Cos: ("math.cos", ""),
    ops.Tanh: ("math.tanh", ""),
    ops.Erf: ("math.erf", ""),
    ops.Floor: ("math.floor", ""),
    ops.Ceil: ("math.ceil", ""),
    ops.Round: ("math.roundeven", ""),
    ops.BitwiseAnd: ("", "arith.andi"),
    ops.BitwiseOr: ("", "arith.ori"),
    ops.BitwiseXor: ("", "arith.xori"),
    ops.LeftShift: ("", "arith.shli"),
    ops.RightShift: ("", "arith.shrsi"),
    ops.LogicalAnd: ("", "arith.andi"),
    ops.LogicalOr: ("", "arith.ori"),
    ops.Select: ("arith.select", "arith.select"),
}
_UNSIGNED_OPS = {"arith.maxsi": "arith.maxui", "arith.minsi": "arith.minui", "arith.shrsi": "arith.shrui"}


def apply_scalar(cls: type[Op], *scalars: ir.Value, unsigned: bool = False) -> ir.Value:
    """What an elementwise op computes for one element."""
    if unsigned and cls is ops.Abs:
        return scalars[0]
    name = _SCALAR_OPS[cls][not is_float(scalars[-1].type)]
    return emit(_UNSIGNED_OPS.get(name, name) if unsigned else name, scalars)


def _map(op: Op, body: Callable[..., ir.Value]) -> ir.Value:
    return map_elements(list(op.operation.operands), op.result.type.element_type, body)


def _takes_unsigned(op: Op) -> bool:
    return is_unsigned(op.operation, op.operation.operands[0])


@lowers(*_SCALAR_OPS)
def lower_scalar_op(op: Op) -> ir.Value:
    return _map(op, lambda *scalars: apply_scalar(type(op), *scalars, unsigned=_takes_unsigned(op)))


@lowers(ops.Negative)
def lower_negative(op: ops.Negative) -> ir.Value:
    return _map(op, lambda x: (-Term(x)).value)


def _truncated_remainder(x: Term, y: Term) -> tuple[Term, Term]:
    """What is left when the quotient rounds towards zero, and whether that rounded it up."""
    name, below = ("arith.remf", "olt") if is_float(x.element) else ("arith.remsi", "slt")
    rest = x.apply(name, y)
    return rest, ~rest.equals(0) & (rest.compare(below, 0) ^ y.compare(below, 0))


def _remainder(x: Term, y: Term, unsigned: bool) -> Term:
    if unsigned:
        return x.apply("arith.remui", y)
    rest, is_rounded_up = _truncated_remainder(x, y)
    rest = is_rounded_up.select(rest + y, rest)
    return rest.with_sign_of(y) if is_float(x.element) else rest


def _floor_divide(x: Term, y: Term, unsigned: bool) -> Term:
    if not is_float(x.element):
        return x.apply("arith.divui" if unsigned else "arith.floordivsi", y)
    # The floor of `x / y` would be one too high where that quotient rounds up to a whole number.
    rest, is_rounded_up = _truncated_remainder(x, y)
    whole, quotient = ((x - rest) / y).apply("math.roundeven"), x / y
    return y.equals(0).select(quotient, is_rounded_up.select(whole - 1, whole).with_sign_of(quotient))


@lowers(ops.FloorDivide, ops.Remainder)
def lower_division(op: ops.Binary) -> ir.Value:
    element = op.result.type.element_type
    divide = _remainder if isinstance(op, ops.Remainder) else _floor_divide

    def body(*scalars: ir.Value) -> ir.Value:
        x, y = (Term(scalar).cast(accumulator_type(element)) for scalar in scalars)
        return divide(x, y, _takes_unsigned(op)).cast(element).value

    return _map(op, body)


@lowers(ops.Power)
def lower_power(op: ops.Power) -> ir.Value:
    def body(x: ir.Value, y: ir.Value) -> ir.Value:
        if _takes_unsigned(op):
            # The exponent must not look negative. From a quarter of its range on, wrapped powers repeat that often.
            exponent, quarter = Term(y), 1 << y.type.width - 2
            y = (exponent < quarter).select(exponent, exponent & quarter - 1 | quarter).value
        return emit("math.powf" if is_float(x.type) else "math.ipowi", [x, y])

    return _map(op, body)


@lowers(ops.LogicalNot)
def lower_logical_not(op: ops.LogicalNot) -> ir.Value:
    return _map(op, lambda x: emit("arith.xori", [x, constant(1, x.type)]))


@lowers(ops.Compare)
def lower_compare(op: ops.Compare) -> ir.Value:
    return _map(op, lambda x, y: compare(op.predicate, x, y, _takes_unsigned(op)))


@lowers(ops.Convert)
def lower_convert(op: ops.Convert) -> ir.Value:
    return _map(op, lambda x: convert(x, declared_dtype(op.operation, op.result), _takes_unsigned(op)))


@lowers(ops.Bitcast)
def lower_bitcast(op: ops.Bitcast) -> ir.Value:
    return _map(op, lambda x: Term(x).bitcast(op.result.type.element_type).value)
