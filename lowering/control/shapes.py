"""Follows symbolic shapes through branches and loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlir import ir

from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import ONE, Expr
from ferrule.lowering.dataflow import Dataflow
from ferrule.lowering.functions import Shape
from ferrule.lowering.nodes import Node

CONTROL_OPS = ("scf.if", "scf.for", "scf.while")
PREDICATED = ("scf.if", "scf.condition")  # Their first operand is an `i1`.
MAX_STEPS = 2**31 - 1  # A counted loop numbers its steps in 32 bits.


def blocks_of(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def control_ops(parent: ir.Operation) -> Iterator[ir.Operation]:
    """The branches and loops in a function, outermost first, leaving out any inside a linalg body."""
    for op in [op.operation for block in blocks_of(parent) for op in block if op.operation.name in CONTROL_OPS]:
        yield op
        yield from control_ops(op)


def handed_operands(op: ir.Operation) -> range:
    """The positions of the operands that a loop or a terminator passes on."""
    return range(3 if op.name == "scf.for" else int(op.name in PREDICATED), len(op.operands))


def handed_values(op: ir.Operation) -> list[ir.Value]:
    return [op.operands[position] for position in handed_operands(op)]


def state_arguments(block: ir.Block) -> list[ir.Value]:
    return list(block.arguments)[block.owner.operation.name == "scf.for" :]


def step_count(start: Expr, stop: Expr, step: Expr) -> Expr:
    return (stop - start).ceil_div(step)


class NestedDataflow(Dataflow):
    """Reads the regions too. Of what their ops require of the sizes it keeps nothing, as they may never run."""

    def _read(self, op: ir.Operation) -> Node | None:
        if op.name in CONTROL_OPS:
            self._read_control(op)
            return None
        kept = len(self.conditions)
        node = super()._read(op)
        if op.block != self.block:
            del self.conditions[kept:]
        return node

    def _read_control(self, op: ir.Operation) -> None:
        given = self._shapes_handed_by(op)
        first, *others = blocks_of(op)
        gives = self._read_block(first, given)
        if op.name == "scf.for":
            self._read_bounds(op)
            self._require_alike(op, given, gives, "a state that keeps its sizes")
            gives = given
        elif op.name == "scf.while":
            self._require_alike(op, given, self._read_block(others[0], gives), "a state that keeps its sizes")
        elif others:
            self._require_alike(op, gives, self._read_block(others[0], []), "branches whose sizes agree")
        self.shapes.update(zip(op.results, gives, strict=True))

    def _read_bounds(self, op: ir.Operation) -> None:
        bounds = list(op.operands)[:3]
        if not all(bound in self.sizes for bound in bounds):
            message = "needs `index` bounds that follow from the arguments' shapes; use scf.while for others"
            raise Diagnostic.at(op, message, NotImplementedError)
        start, stop, step = (self.sizes[bound] for bound in bounds)
        self._require(op, ONE, "<=", step, "a positive step")
        self._require(op, step_count(start, stop, step), "<=", Expr.of(MAX_STEPS), "fewer than 2^31 steps")

    def _read_block(self, block: ir.Block, shapes: Sequence[Shape]) -> list[Shape]:
        self.shapes.update(zip(state_arguments(block), shapes, strict=True))
        *ops, last = [op.operation for op in block]
        for op in ops:
            if (node := self._read(op)) is not None:
                self._add(node)
        return self._shapes_handed_by(last)

    def _shapes_handed_by(self, op: ir.Operation) -> list[Shape]:
        if not all(value in self.shapes for value in handed_values(op)):
            raise Diagnostic.at(op, "passes on a list of sizes, which only 'tensor.reshape' can read")
        return [self.shapes[value] for value in handed_values(op)]

    def _require_alike(self, op: ir.Operation, firsts: Sequence[Shape], seconds: Sequence[Shape], what: str) -> None:
        for first, second in zip(firsts, seconds, strict=True):
            for left, right in zip(first, second, strict=True):
                self._require(op, left, "==", right, what)
