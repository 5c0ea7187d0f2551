"""Reads the skeleton of a function with branches or loops into the plan's blocks and steps."""

from __future__ import annotations

from collections.abc import Iterable

from mlir import ir

from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import Expr
from ferrule.lowering import functions
from ferrule.lowering.buffers import callee_name
from ferrule.lowering.control.shapes import CONTROL_OPS, blocks_of, handed_values, state_arguments, step_count
from ferrule.lowering.dataflow import index_expression
from ferrule.lowering.functions import STRETCH, WEIGHT
from ferrule.runtime import plan


def plan_size(size: Expr) -> plan.Size:
    return size.constant if size.is_constant else str(size)


class SkeletonReader:
    """A tensor or a predicate is known by a number. Weights have none, since each stretch binds its own."""

    def __init__(self, module: ir.Module, skeleton: ir.Operation) -> None:
        self.stretches: list[ir.Operation] = []
        self._known = {functions.symbol(f): f for f in functions.entries(module) if STRETCH in f.attributes}
        self._block = blocks_of(skeleton)[0]
        self._shapes = dict(zip(self._block.arguments, functions.slot_shapes(skeleton), strict=True))
        slots = zip(self._block.arguments, functions.slot_attributes(skeleton), strict=True)
        self._weights = {argument for argument, slot in slots if WEIGHT in slot}
        self._numbers: dict[ir.Value, int] = {}
        self._sizes: dict[ir.Value, Expr] = {}

    def read(self) -> plan.Block:
        return self._read_block(self._block)

    def _define(self, values: Iterable[ir.Value]) -> tuple[int, ...]:
        return tuple(self._numbers.setdefault(x, len(self._numbers)) for x in values if x not in self._weights)

    def _use(self, op: ir.Operation, values: list[ir.Value]) -> tuple[int, ...]:
        if not all(value in self._numbers for value in values):
            raise Diagnostic.at(op, "cannot take a weight or a size in a skeleton")
        return tuple(self._numbers[value] for value in values)

    def _read_block(self, block: ir.Block) -> plan.Block:
        arguments, steps = self._define(state_arguments(block)), []
        *ops, last = [op.operation for op in block]
        for op in ops:
            if op.name == "func.call" or op.name in CONTROL_OPS:
                steps.append(self._read_step(op))
            else:
                self._read_scalar(op)
        return plan.Block(arguments, tuple(steps), self._use(last, list(last.operands)))

    def _read_step(self, op: ir.Operation) -> plan.Call | plan.Branch | plan.Repeat | plan.While:
        blocks, outputs, operands = list(map(self._read_block, blocks_of(op))), self._define(op.results), op.operands
        match op.name:
            case "func.call" if callee_name(op) in self._known:
                self.stretches.append(self._known[callee_name(op)])
                inputs = self._use(op, [value for value in operands if value not in self._weights])
                return plan.Call(len(self.stretches) - 1, inputs, outputs)
            case "scf.if" if len(blocks) == 2:
                return plan.Branch(self._use(op, [operands[0]])[0], blocks[0], blocks[1], outputs)
            case "scf.for" if all(bound in self._sizes for bound in operands[:3]):
                count = plan_size(step_count(*(self._sizes[bound] for bound in operands[:3])))
                return plan.Repeat(count, self._use(op, handed_values(op)), blocks[0], outputs)
            case "scf.while":
                return plan.While(self._use(op, handed_values(op)), blocks[0], blocks[1], outputs)
        raise Diagnostic.at(op, "cannot be part of a skeleton")

    def _read_scalar(self, op: ir.Operation) -> None:
        operands = list(op.operands)
        sizes = [self._sizes[value] for value in operands if value in self._sizes]
        if op.name == "tensor.extract" and len(operands) == 1:
            (self._numbers[op.result],) = self._use(op, operands)
        elif op.name == "tensor.dim" and operands[0] in self._shapes and sizes and sizes[0].is_constant:
            self._sizes[op.result] = self._shapes[operands[0]][sizes[0].constant]
        elif len(sizes) == len(operands) and (size := index_expression(op, sizes)) is not None:
            self._sizes[op.result] = size
        else:
            raise Diagnostic.at(op, "cannot be part of a skeleton")
