"""Converts between `Expr` and MLIR's affine maps, which is how index arithmetic is stored in the IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mlir import ir

from ferrule.dialect.expr import Expr


def to_affine_map(results: Sequence[Expr], dims: Sequence[str], symbols: Sequence[str]) -> ir.AffineMap:
    leaves = {name: ir.AffineDimExpr.get(i) for i, name in enumerate(dims)}
    leaves |= {name: ir.AffineSymbolExpr.get(i) for i, name in enumerate(symbols)}

    def lift(value: ir.AffineExpr | int) -> ir.AffineExpr:
        return ir.AffineConstantExpr.get(value) if isinstance(value, int) else value

    def divide(numerator: ir.AffineExpr | int, divisor: ir.AffineExpr | int) -> ir.AffineExpr:
        return ir.AffineFloorDivExpr.get(lift(numerator), lift(divisor))

    exprs = [lift(result.fold(lambda variable: leaves[variable.name], divide)) for result in results]
    return ir.AffineMap.get(len(dims), len(symbols), exprs)


def apply_affine_map(affine_map: ir.AffineMap, operands: Sequence[Expr]) -> tuple[Expr, ...]:
    """The map's results for these dimensions and, after them, symbols."""

    def read(expr: ir.AffineExpr) -> Expr:
        match expr := expr.maybe_downcast():
            case ir.AffineConstantExpr():
                return Expr.of(expr.value)
            case ir.AffineDimExpr():
                return operands[expr.position]
            case ir.AffineSymbolExpr():
                return operands[affine_map.n_dims + expr.position]
        left, right = read(expr.lhs), read(expr.rhs)
        match expr:
            case ir.AffineAddExpr():
                return left + right
            case ir.AffineMulExpr():
                return left * right
            case ir.AffineModExpr():
                return left % right
            case ir.AffineFloorDivExpr():
                return left // right
        return left.ceil_div(right)

    return tuple(read(result) for result in affine_map.results)


def materialize(expr: Expr, values: Mapping[str, ir.Value]) -> ir.Value:
    """Build an `index` value from an expression over named values."""
    index, names = ir.IndexType.get(), sorted(expr.names)
    if expr.is_constant:
        attributes = {"value": ir.IntegerAttr.get(index, expr.constant)}
        return ir.Operation.create("arith.constant", [index], attributes=attributes).result
    if str(expr) in values:
        return values[str(expr)]
    attributes = {"map": ir.AffineMapAttr.get(to_affine_map([expr], [], names))}
    return ir.Operation.create("affine.apply", [index], [values[name] for name in names], attributes).result
