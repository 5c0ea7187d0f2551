"""The nodes that are not `ferrule` ops, and ways to copy and edit a graph."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from ferrule.dialect.expr import Expr
from ferrule.dialect.graph import Block, Node, current_block
from ferrule.dialect.types import DTYPES, FLOATS, TensorType
from ferrule.dialect.values import Value

Renaming = dict[Value, Value]
_FLOAT_SCALARS = ("f16", "bf16", "f32", "f64")


def is_tensor(value: Value) -> bool:
    """Any other value has MLIR's spelling of its type for a dtype."""
    return value.dtype in DTYPES


def is_float(value: Value) -> bool:
    return value.dtype in FLOATS or value.dtype in _FLOAT_SCALARS


class Foreign(Node):
    """An op of another dialect, which is copied as it is. Its operands stand for the `sources` that it reads."""

    def __init__(self, op: ir.Operation, tensors: dict[ir.Value, Value], sizes: dict[ir.Value, Expr]) -> None:
        super().__init__(list(tensors.values()))
        self.op, self.sources, self.sizes = op, list(tensors), sizes


class Branch(Node):
    """Runs its first block if its operand is true, and else its second."""

    def __init__(self, predicate: Value, blocks: Sequence[Block]) -> None:
        super().__init__([predicate], blocks)
        for output in blocks[0].outputs:
            Value(output.type, self)


class Loop(Node):
    """Runs its block for each `index` below `count`, upwards or `descending`.

    The first `carried` operands, arguments, outputs and results are the state. Each step gets one `row` of the other
    operands, and its other outputs become that row of the other results.
    """

    def __init__(self, operands: Sequence[Value], body: Block, carried: int, index: Expr, count: Expr) -> None:
        super().__init__(operands, [body])
        self.carried, self.index, self.count, self.row, self.descending = carried, index, count, index, False
        for position, output in enumerate(body.outputs):
            Value(operands[position].type if position < carried else self.stacked(output), self)

    def stacked(self, row: Value) -> TensorType:
        return TensorType((self.count, *row.shape), row.dtype)


class While(Node):
    """Its first block gives a predicate and values: the results if it is false, and else the second's arguments."""

    def __init__(self, operands: Sequence[Value], blocks: Sequence[Block], limit: Expr | None) -> None:
        super().__init__(operands, blocks)
        self.limit = limit
        for output in blocks[0].outputs[1:]:
            Value(output.type, self)


class Checkpoint(Node):
    """Runs its block, and keeps nothing of it for the backward pass."""

    def __init__(self, body: Block) -> None:
        super().__init__([], [body])
        for output in body.outputs:
            Value(output.type, self)


class Custom(Node):
    """Gives its first operands unchanged. Its block turns their cotangents into those of the next operands.

    The last operands are those that went into the first without the block's author knowing.
    """

    def __init__(self, given: Sequence[Value], inputs: Sequence[Value], hidden: Sequence[Value], rule: Block) -> None:
        super().__init__([*given, *inputs, *hidden], [rule])
        for value in given:
            Value(value.type, self)


def copy_node(node: Node, renaming: Renaming) -> None:
    """Add a copy to the current block, and its results to the renaming."""
    twin = copy.copy(node)
    twin.operands = [renaming.get(value, value) for value in node.operands]
    twin.blocks, twin.results = [Block() for _ in node.blocks], []
    for block, inner in zip(node.blocks, twin.blocks, strict=True):
        with inner.opened():
            inner.outputs = inline(block, [Value(argument.type) for argument in block.arguments], renaming)
    current_block.get().nodes.append(twin)
    renaming.update((result, Value(result.type, twin)) for result in node.results)


def inline(block: Block, arguments: Sequence[Value], renaming: Renaming | None = None) -> list[Value]:
    """Copy a block's nodes to the current one, and give its outputs."""
    renaming = (renaming or {}) | dict(zip(block.arguments, arguments, strict=True))
    for node in block.nodes:
        copy_node(node, renaming)
    return [renaming.get(value, value) for value in block.outputs]


def rename(block: Block, renaming: Renaming) -> None:
    block.outputs = [renaming.get(value, value) for value in block.outputs]
    for node in block.nodes:
        node.operands = [renaming.get(value, value) for value in node.operands]
        for inner in node.blocks:
            rename(inner, renaming)


@contextmanager
def inserting(block: Block, position: int) -> Iterator[list[Node]]:
    """New nodes go to this position in the block. Afterwards the list that this gives holds them."""
    later, added = block.nodes[position:], list[Node]()
    del block.nodes[position:]
    with block.opened():
        yield added
    added += block.nodes[position:]
    block.nodes += later
