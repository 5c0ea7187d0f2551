"""Full-accuracy f32 products on 16-bit tensor cores.

An f32 value times 2^16 is exactly the sum of three bf16 terms, however small it is. The six largest cross products
of two such sums leave out less than 2^-25 of the whole. What overflows on the way, like an infinity or a NaN,
makes the result non-finite, and the kernel then computes that result again with ordinary arithmetic.
"""

from __future__ import annotations

from mlir import ir

from ferrule.lowering.values import Term

TERM_SCALE = 2.0**16
CROSS_PRODUCTS = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))  # Smallest first, to lose the least in the sum.
HAS_TERMS = "ferrule.terms"  # On a contraction whose last three inputs are the terms of its right operand.


def split_terms(value: Term) -> list[Term]:
    f32, bf16 = ir.F32Type.get(), ir.BF16Type.get()
    rest = value.cast(f32) * TERM_SCALE
    terms = [rest.cast(bf16)]
    for _ in range(2):
        rest = rest - terms[-1].cast(f32)
        terms.append(rest.cast(bf16))
    return terms


def tensor_core_route(operands: list[ir.Type], accumulator: ir.Type) -> str | None:
    """How tensor cores multiply these types: "direct", "split", or None if they cannot."""
    if accumulator.width > 32:
        return None
    return "direct" if len(set(operands)) == 1 and operands[0].width == 16 else "split"
