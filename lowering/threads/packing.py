"""How elements narrower than 32 bits pass between registers and the words that hold them in memory."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from ferrule.lowering.threads.machine import Machine
from ferrule.lowering.values import Term, is_narrow_float, is_narrow_integer


def zero_extended(register: Term, width: int) -> Term:
    return register & (1 << width) - 1


def sign_extended(register: Term, width: int) -> Term:
    """How a register holds a narrow integer. That keeps both its signed and its unsigned order."""
    return (zero_extended(register, width) ^ 1 << width - 1) - (1 << width - 1)


def _joined(fields: Sequence[Term], width: int) -> ir.Value:
    word = fields[0]
    for i, field in enumerate(fields[1:], 1):
        word |= field << i * width
    return word.value


class Packer:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.indices = machine, machine.indices
        self._words: dict[tuple[ir.Value, ir.Type], tuple[ir.Value, int]] = {}

    def unpack(self, word: ir.Value, half: int, element: ir.Type) -> ir.Value:
        value = self.indices.once((word, half, element), lambda: self.machine.unpack(word, half, element))
        self._words[value, element] = word, half
        return value

    def bits(self, value: ir.Value, element: ir.Type) -> Term:
        """The bits of a 16-bit float. Those that it was unpacked from keep a NaN's payload."""
        word, half = self._words.get((value, element)) or (self.pack([value], element), 0)
        return Term(word) >> 16 if half else zero_extended(Term(word), 16)

    def pack(self, values: Sequence[ir.Value], element: ir.Type) -> ir.Value:
        """The word for one or two 16-bit floats, which is free if that is where they came from."""
        sources = [self._words.get((value, element)) for value in values]
        if len(values) == 2 and sources[0] and sources == [(sources[0][0], 0), (sources[0][0], 1)]:
            return sources[0][0]
        if all(sources):
            return _joined([self.bits(value, element) for value in values], 16)
        return self.indices.once((*values, element), lambda: self.machine.pack(values, element))

    def to_units(self, values: Sequence[ir.Value], element: ir.Type) -> list[ir.Value]:
        if is_narrow_float(element):
            return [self.pack(values[i : i + 2], element) for i in range(0, len(values), 2)]
        if is_narrow_integer(element):
            fields, count = [zero_extended(Term(value), element.width) for value in values], 32 // element.width
            return [_joined(fields[i : i + count], element.width) for i in range(0, len(fields), count)]
        if element.width > 1:
            return list(values)
        flags = [Term(value).select(Term(self.indices.int32(1 << i % 4 * 8)), 0) for i, value in enumerate(values)]
        return [sum(flags[i + 1 : i + 4], flags[i]).value for i in range(0, len(flags), 4)]

    def from_units(self, units: Sequence[ir.Value], i: int, element: ir.Type) -> ir.Value:
        if is_narrow_float(element):
            return self.unpack(units[i // 2], i % 2, element)
        if is_narrow_integer(element):
            unit, shift = divmod(i * element.width, 32)
            return sign_extended(Term(units[unit]) >> shift, element.width).value
        return units[i] if element.width > 1 else (Term(units[i // 4]) & 0xFF << i % 4 * 8).compare("ne", 0).value
