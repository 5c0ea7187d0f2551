"""Expands the arithmetic that devices lack, or do inaccurately, into what all of them do well."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from mlir import ir

from ferrule.dialect.definition import walk
from ferrule.lowering.functions import attributes_of
from ferrule.lowering.nodes import element_of
from ferrule.lowering.passes import register
from ferrule.lowering.tile.programs import program_modules
from ferrule.lowering.values import Term, accumulator_type, approximately, elementwise, is_narrow_float

LOG2_E = math.log2(math.e)
LN2_HIGH = 0.693145751953125
# Minimax fits, highest power first: log2(erfc(x)) / x on [1/4, 4], to 4e-8 in erf; erf(x) / x and
# (tanh(x) / x - 1) / x² as functions of x², on [0, 1/4] and [0, 1/2], to 2e-7 and 2e-8 of the function.
LOG_ERFC = (6.46076669e-05, -0.0002100552, -0.00298786303, 0.0303674174, -0.149587079, -0.918125622, -1.62793807)
SMALL_ERF = (0.110355779, -0.376068537, 1.12837897)
SMALL_TANH = (0.0172569885, -0.0530529496, 0.133259873, -0.333331484)
MOVES_ONLY = ("arith.constant", "arith.select", "arith.extf", "arith.truncf", "arith.bitcast")


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    return reduce(lambda total, coefficient: total.fma(x, coefficient), coefficients[1:], x.like(coefficients[0]))


def _exp(x: Term) -> Term:
    exponent = x * LOG2_E
    # What rounding the exponent lost. The bounds also replace the NaN that an infinite x gives here.
    lost = exponent.fma(LN2_HIGH - math.log(2), exponent.fma(-LN2_HIGH, x))
    return exponent.apply("math.exp2") * (lost.apply("arith.maxnumf", -0.5).apply("arith.minnumf", 0.5) + 1)


def _erf(x: Term) -> Term:
    size = (abs(x) > 4).select(4, abs(x))
    large = 1 - (_polynomial(size, LOG_ERFC) * size).apply("math.exp2", **approximately())
    return (size < 0.25).select(_polynomial(x * x, SMALL_ERF) * x, large.apply("math.copysign", x))


def _tanh(x: Term) -> Term:
    decay = (abs(x) * (-2 * LOG2_E)).apply("math.exp2", **approximately())
    large = (1 - decay).apply("arith.divf", decay + 1, **approximately())
    square = x * x
    small = (_polynomial(square, SMALL_TANH) * square).fma(x, x)
    return (abs(x) < 0.5).select(small, large).apply("math.copysign", x)


def _divide(name: str, a: Term, b: Term) -> Term:
    """A processor traps on dividing by zero or the lowest integer by -1, and a tile's padding is full of zeros."""
    is_minus_one = b.equals(-1) if name.endswith("si") else b.equals(0)
    safe = (b.equals(0) | is_minus_one).select(1, b)
    if "rem" in name:
        return a.apply(name, safe)
    quotient = a.apply("arith.divsi" if name.endswith("si") else name, safe)
    if name == "arith.floordivsi":
        rounded_up = ~(quotient * safe).equals(a) & (a ^ safe).compare("slt", 0)
        quotient = rounded_up.select(quotient - 1, quotient)
    return b.equals(0).select(0, is_minus_one.select(-a, quotient))


F32_EXPANSIONS: dict[str, Callable[[Term], Term]] = {"math.exp": _exp, "math.erf": _erf, "math.tanh": _tanh}
DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui", "arith.floordivsi")


def _expansion(name: str, operands: list[Term]) -> Term | None:
    if name == "math.rsqrt":
        return operands[0].like(1) / operands[0].apply("math.sqrt")
    if name in F32_EXPANSIONS and isinstance(operands[0].element, ir.F32Type):
        return F32_EXPANSIONS[name](operands[0])
    return _divide(name, *operands) if name in DIVISIONS else None


EXPANDED = "ferrule.expanded"


@register("ferrule-expand-math")
def expand_math(module: ir.Module) -> None:
    """In tile programs, compute on 16-bit floats in f32, and write out exp, erf, tanh and safe integer division."""
    for programs in program_modules(module):
        if EXPANDED in programs.attributes:
            continue
        programs.attributes[EXPANDED] = ir.UnitAttr.get()
        for op in list(walk(programs)):
            if not op.name.startswith(("arith.", "math.")) or op.name in MOVES_ONLY:
                continue
            element, operands = element_of(op.result), list(map(Term, op.operands))
            is_narrow = any(is_narrow_float(element_of(value)) for value in (op.result, *op.operands))
            with ir.InsertionPoint(op), op.location:
                operands = [operand.cast(accumulator_type(operand.element)) for operand in operands]
                expanded = _expansion(op.name, operands)
                if expanded is None and is_narrow:
                    expanded = elementwise(op.name, accumulator_type(element), operands, attributes_of(op))
                if expanded is not None:
                    op.result.replace_all_uses_with(expanded.cast(element).value)
                    op.erase()
