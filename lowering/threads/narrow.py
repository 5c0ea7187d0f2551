"""Converts between f32 and the bits of 16-bit floats with integer arithmetic, for devices that cannot."""

from __future__ import annotations

from mlir import ir

from ferrule.lowering.values import Term, integer

F32_INFINITY, SIGN_16 = 0x7F800000, 0x8000
F16_EXPONENT_SHIFT = (127 - 15) << 23
F16_SMALLEST_NORMAL, F16_OVERFLOW = 0x38800000, 0x477FF000  # As the bits of an f32.


def _round_off(bits: Term, count: int) -> Term:
    """Drop the low bits, rounding to nearest and ties to even."""
    return (bits + ((bits >> count) & 1) + ((1 << count - 1) - 1)) >> count


def to_bits(value: Term, element: ir.Type) -> Term:
    bits = value.bitcast(integer(32))
    size = bits & 0x7FFFFFFF
    if isinstance(element, ir.BF16Type):
        return (size > F32_INFINITY).select(0x7FC0, _round_off(bits, 16))
    # Adding one half leaves a subnormal's rounded count of 2^-24 in the low bits.
    subnormal = (size.bitcast(value.element) + 0.5).bitcast(integer(32)) & 0x7FF
    finite = (size < F16_SMALLEST_NORMAL).select(subnormal, _round_off(size - F16_EXPONENT_SHIFT, 13))
    rounded = (size > F32_INFINITY).select(0x7E00, (size < F16_OVERFLOW).select(finite, 0x7C00))
    return rounded | (bits >> 16) & SIGN_16


def from_bits(bits: Term, element: ir.Type) -> Term:
    """`bits` is an i32 whose upper half does not matter."""
    f32 = ir.F32Type.get()
    if isinstance(element, ir.BF16Type):
        return (bits << 16).bitcast(f32)
    size = bits & 0x7FFF
    subnormal = (size.convert("arith.uitofp", f32) * 2.0**-24).bitcast(integer(32))
    finite = (size < 0x400).select(subnormal, (size << 13) + F16_EXPONENT_SHIFT)
    return ((size < 0x7C00).select(finite, size << 13 | F32_INFINITY) | (bits & SIGN_16) << 16).bitcast(f32)
