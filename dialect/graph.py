"""The form in which a function is differentiated: nodes in blocks, with sizes as expressions instead of operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from mlir import ir

if TYPE_CHECKING:
    from ferrule.dialect.tensor_op import TensorOp
    from ferrule.dialect.values import Value

current_block: ContextVar[Block] = ContextVar("current_block")


class Block:
    """Nodes in the order in which they run. They may read the values of the blocks around this one."""

    def __init__(self) -> None:
        self.arguments: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []

    @contextmanager
    def opened(self) -> Iterator[Self]:
        """New nodes go to the end of this block."""
        token = current_block.set(self)
        try:
            yield self
        finally:
            current_block.reset(token)

    def free_values(self) -> list[Value]:
        """What it reads from outside, in the order of first use."""
        own = {*self.arguments, *(result for node in self.nodes for result in node.results)}
        read = [*(value for node in self.nodes for value in node.inputs()), *self.outputs]
        return [value for value in dict.fromkeys(read) if value not in own]


class Node:
    """Making one adds it to the current block, at MLIR's current location."""

    def __init__(self, operands: Sequence[Value] = (), blocks: Sequence[Block] = ()) -> None:
        self.operands, self.blocks = list(operands), list(blocks)
        self.results: list[Value] = []
        self.location = ir.Location.current
        current_block.get().nodes.append(self)

    def inputs(self) -> list[Value]:
        """Its operands, and what its blocks read from outside."""
        return [*self.operands, *(value for block in self.blocks for value in block.free_values())]


class Constant(Node):
    """A tensor of rank 0."""

    def __init__(self, number: float) -> None:
        super().__init__()
        self.number = number


class Apply(Node):
    """A `ferrule` op. `names` are those of its tensor operands; `settings` holds the rest of what it is built from."""

    def __init__(self, op: type[TensorOp], operands: dict[str, Value], settings: dict[str, Any]) -> None:
        super().__init__(list(operands.values()))
        self.op, self.names, self.settings = op, list(operands), settings

    @property
    def fields(self) -> dict[str, Any]:
        return self.settings | dict(zip(self.names, self.operands, strict=True))
