"""Emits `arith` and `math` ops for each element that a thread holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from ferrule.dialect.diagnostics import Diagnostic
from ferrule.lowering.functions import attributes_of
from ferrule.lowering.nodes import element_of
from ferrule.lowering.threads.layout import Layout
from ferrule.lowering.threads.packing import Packer
from ferrule.lowering.threads.registers import Place, Registers
from ferrule.lowering.values import Term, accumulator_type, is_narrow_float


class Elementwise:
    def __init__(self, packer: Packer) -> None:
        self.packer, self.machine, self.indices = packer, packer.machine, packer.indices

    def register_type(self, element: ir.Type) -> ir.Type:
        return self.indices.type if isinstance(element, ir.IndexType) else accumulator_type(element)

    def computing(self, op: ir.Operation, sources: Sequence[Registers], layout: Layout) -> Callable[[Place], ir.Value]:
        """A function that emits the op at one place."""
        if len(op.results) != 1:
            raise Diagnostic.at(op, "cannot be compiled in a tile program on this target", NotImplementedError)
        element, name, at = element_of(op.result), op.name, op.location
        result = self.register_type(element)
        if name == "arith.constant":
            value = op.attributes["value"]
            number = (value.get_splat_value() if isinstance(value, ir.DenseElementsAttr) else value).value
            return lambda place: self.indices.constant(number, result)
        if name == "arith.truncf" and is_narrow_float(element):
            return lambda place: self._rounded(sources[0], place, element, layout)
        if name == "arith.bitcast" and any(is_narrow_float(element_of(v)) for v in (op.result, *op.operands)):
            raise Diagnostic.at(op, "cannot be compiled for 16-bit floats", NotImplementedError)
        attributes, known = attributes_of(op), dict[tuple[ir.Value, ...], ir.Value]()

        def compute(place: Place) -> ir.Value:
            operands = tuple([source.at(place) for source in sources])
            if operands not in known:
                if name.startswith("arith.index_cast"):
                    known[operands] = self._resized(Term(operands[0]), result, name, isinstance(element, ir.IndexType))
                elif name == "arith.extf" and operands[0].type == result:
                    known[operands] = operands[0]
                else:
                    known[operands] = self.machine.scalar(name, result, operands, attributes, at)
            return known[operands]

        return compute

    def _rounded(self, source: Registers, place: Place, element: ir.Type, layout: Layout) -> ir.Value:
        """Neighbours are rounded together: that is one instruction, and how they are stored."""
        half, run = place[layout.along] % 2, [place]
        if layout[layout.along].run % 2 or source.shape[layout.along] == 1:
            half = 0
        else:
            run = [(place[0], place[1] - half + k) if layout.along else (place[0] - half + k, place[1]) for k in (0, 1)]
        values = [Term(source.at(member)).cast(ir.F32Type.get()).value for member in run]
        return self.packer.unpack(self.packer.pack(values, element), half, element)

    @staticmethod
    def _resized(value: Term, result: ir.Type, name: str, is_index: bool) -> ir.Value:
        if result.width > value.element.width and name == "arith.index_cast":
            return value.convert("arith.extsi", result).value
        if result.width < value.element.width and is_index:  # An index that does not fit must stay out of range.
            return (value + (1 << 31) < 1 << 32).select(value.cast(result), (1 << 31) - 1).value
        return value.cast(result).value
