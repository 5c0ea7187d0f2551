"""Writes a graph as the body of a function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from ferrule.dialect.definition import walk
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.differentiation import StopGradient, Watch
from ferrule.dialect.expr import ONE, ZERO, Expr
from ferrule.dialect.graph import Apply, Block, Constant, Node
from ferrule.dialect.types import scalar_constant
from ferrule.dialect.values import Value
from ferrule.lowering.affine import materialize
from ferrule.lowering.autodiff.nodes import Branch, Checkpoint, Custom, Foreign, Loop, While, is_tensor
from ferrule.lowering.autodiff.rows import lower_rows
from ferrule.lowering.functions import attributes_of, signature
from ferrule.lowering.to_linalg.builders import emit


def rewrite(function: ir.Operation, body: Block) -> None:
    """Put a function with this body in place of the one that it was read from."""
    twin = ir.Operation.create(
        "func.func", attributes=attributes_of(function), regions=1, ip=ir.InsertionPoint(function)
    )
    writer = _Writer()
    with writer.block(twin.regions[0], signature(function).inputs) as arguments:
        outputs = writer.write(body, arguments)
        ir.Operation.create("func.return", operands=list(map(_cast, outputs, signature(function).results)))
    function.erase()


def _cast(value: ir.Value, type_: ir.Type) -> ir.Value:
    """A size that the IR left open may have turned out to be constant."""
    return value if value.type == type_ else emit("tensor.cast", [value], type_)


class _Writer:
    def __init__(self) -> None:
        self._values: dict[Value, ir.Value] = {}
        self._sizes: dict[Expr, ir.Value] = {}
        self._axes: dict[Expr, tuple[ir.Value, int]] = {}  # Where each size can be read.
        self._steps: list[str] = []  # The variables of the loops that are open.

    @contextmanager
    def block(self, region: ir.Region, types: Sequence[ir.Type]) -> Iterator[list[ir.Value]]:
        outer = self._sizes, self._axes, self._steps
        self._sizes, self._axes, self._steps = dict(self._sizes), dict(self._axes), list(self._steps)
        with ir.InsertionPoint(block := region.blocks.append(*types)):
            yield list(block.arguments)
        self._sizes, self._axes, self._steps = outer

    def write(self, block: Block, arguments: Sequence[ir.Value] = ()) -> list[ir.Value]:
        self._define(block.arguments, arguments)
        for node in block.nodes:
            with node.location:
                self._define(node.results, self._write(node))
        return self._read(block.outputs)

    def _read(self, values: Sequence[Value]) -> list[ir.Value]:
        return [self._values[value] for value in values]

    def _define(self, values: Sequence[Value], written: Sequence[ir.Value]) -> None:
        for value, tensor in zip(values, written, strict=True):
            self._values[value] = tensor
            for axis, size in enumerate(value.shape):
                if not size.is_constant:
                    self._axes.setdefault(size, (tensor, axis))

    def _index(self, size: Expr) -> ir.Value:
        if size not in self._sizes:
            self._sizes[size] = self._compute_index(size)
        return self._sizes[size]

    def _compute_index(self, size: Expr) -> ir.Value:
        if size.names == {str(size)}:
            if size not in self._axes:
                message = "needs a size that is not that of an argument, or is known only inside a branch or loop"
                raise Diagnostic(f"the backward pass {message}", ir.Location.current)
            tensor, axis = self._axes[size]
            return emit("tensor.dim", [tensor, self._index(Expr.of(axis))])
        for name in self._steps:  # Only `arith` ops can compute with the number of a step.
            if name in size.names and (stride := size.stride_of(name)) is not None:
                offset = emit("arith.muli", [self._index(Expr.variable(name)), self._index(stride)])
                return emit("arith.addi", [self._index(size.substitute({name: 0})), offset])
        return materialize(size, {name: self._index(Expr.variable(name)) for name in sorted(size.names)})

    def _flag(self, predicate: Value) -> ir.Value:
        value = self._values[predicate]
        return emit("tensor.extract", [value], value.type.element_type) if is_tensor(predicate) else value

    def _write(self, node: Node) -> Sequence[ir.Value]:
        match node:
            case Apply():
                return [self._write_op(node)]
            case Constant():
                return [scalar_constant(node.number, node.results[0].dtype)]
            case Foreign():
                return self._write_foreign(node)
            case Custom():
                return self._read(node.operands[: len(node.results)])
            case Checkpoint():
                return self.write(node.blocks[0])
            case Branch():
                op = self._create("scf.if", node, [self._flag(node.operands[0])])
                for block, region in zip(node.blocks, op.regions, strict=True):
                    with self.block(region, []):
                        ir.Operation.create("scf.yield", operands=self.write(block))
                return op.results
            case While():
                return self._write_while(node)
        assert isinstance(node, Loop)
        return self._write_loop(node)

    @staticmethod
    def _create(name: str, node: Node, operands: list[ir.Value]) -> ir.Operation:
        return ir.Operation.create(name, [x.type.to_ir() for x in node.results], operands, regions=len(node.blocks))

    def _write_op(self, node: Apply) -> ir.Value:
        fields = node.fields
        if "result" in fields or node.op in (Watch, StopGradient):
            return self._values[fields["result" if "result" in fields else "x"]]
        for name in node.op.operands.keys() & fields.keys():
            if (operand := fields[name]) is not None:
                fields[name] = self._index(operand) if isinstance(operand, Expr) else self._values[operand]
        return node.op.build(node.results[0].type, self._index, **fields)

    def _write_foreign(self, node: Foreign) -> Sequence[ir.Value]:
        copies = {source: self._index(size) for source, size in node.sizes.items()}
        copies |= {x: _cast(copy, x.type) for x, copy in zip(node.sources, self._read(node.operands), strict=True)}
        clone = node.op.clone(ir.InsertionPoint.current).operation
        for user in (clone, *walk(clone)):
            for position, operand in enumerate(user.operands):
                user.operands[position] = copies.get(operand, operand)
        return clone.results

    def _write_while(self, node: While) -> Sequence[ir.Value]:
        (test, step), state = node.blocks, self._read(node.operands)
        op = self._create("scf.while", node, state)
        with self.block(op.regions[0], [x.type for x in state]) as arguments:
            _, *passed = self.write(test, arguments)
            ir.Operation.create("scf.condition", operands=[self._flag(test.outputs[0]), *passed])
        with self.block(op.regions[1], list(op.results.types)) as arguments:
            ir.Operation.create("scf.yield", operands=self.write(step, arguments))
        return op.results

    def _write_loop(self, loop: Loop) -> Sequence[ir.Value]:
        with Block().opened() as blanks:
            lower_rows(loop)
        self.write(blanks)
        op = self._create("scf.for", loop, [*map(self._index, (ZERO, loop.count, ONE)), *self._read(loop.operands)])
        with self.block(op.regions[0], [ir.IndexType.get(), *op.results.types]) as (step, *state):
            self._sizes[loop.index] = (
                emit("arith.subi", [self._index(loop.count - 1), step]) if loop.descending else step
            )
            self._steps.append(str(loop.index))
            ir.Operation.create("scf.yield", operands=self.write(loop.blocks[0], state))
        return op.results
