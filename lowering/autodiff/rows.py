"""Between a loop that gathers and scatters one row in each step, and one that is given and gives rows.

In the second form a step's cotangents are rows too, which keeps the backward loop's cost linear in its length.
"""

from __future__ import annotations

from collections import Counter

from ferrule.dialect.expr import Expr
from ferrule.dialect.types import INDICES
from ferrule.dialect.values import Value, apply, full, size_value
from ferrule.lowering.autodiff.nodes import Loop, inserting, rename


def _as_size(index: Value) -> Expr | None:
    """What an index with one element is known to be."""
    if index.dtype not in INDICES or any(size != 1 for size in index.shape):
        return None
    if index.number is not None:
        return Expr.of(int(index.number))
    if fields := index.made_by("size"):
        return fields["size"]
    if fields := index.made_by("reshape", "broadcast", "convert"):
        return _as_size(fields["x"])
    if fields := index.made_by("subtract"):
        left, right = _as_size(fields["x"]), _as_size(fields["y"])
        return None if left is None or right is None else left - right
    return None


def lift_rows(loop: Loop) -> None:
    (body,), choices = loop.blocks, [loop.index, loop.count - 1 - loop.index]

    def row_access(value: Value, op: str) -> dict[str, Value] | None:
        fields = value.made_by(op)
        if not fields or fields["axis"] != 0 or fields["x"].shape[0] != loop.count or value.block is not body:
            return None
        if (row := _as_size(fields["indices"])) is None or row not in choices:
            return None
        choices[:] = [row]
        return fields

    for node in list(body.nodes):
        for value in node.results:
            if (read := row_access(value, "gather")) and read["x"].block is not body and not read["indices"].rank:
                body.nodes.remove(node)
                value.node = None
                body.arguments.append(value)
                loop.operands.append(read["x"])
    uses = Counter([*(x for node in body.nodes for x in node.inputs()), *body.outputs])
    for position in reversed(range(loop.carried)):
        stack, output = body.arguments[position], body.outputs[position]
        if uses[stack] == uses[output] == 1 and (write := row_access(output, "scatter")) and write["x"] is stack:
            body.nodes = [node for node in body.nodes if node is not output.node]
            del body.arguments[position], body.outputs[position], loop.operands[position]
            with body.opened():
                body.outputs.append(write["updates"].reshape(stack.shape[1:]))
            loop.results.append(loop.results.pop(position))
            loop.carried -= 1
    loop.row = choices[0]


def lower_rows(loop: Loop) -> None:
    """Leave the loop with state alone. The blank stacks are added to the current block."""
    (body,), carried = loop.blocks, loop.carried
    rows, sequences = body.arguments[carried:], loop.operands[carried:]
    del body.arguments[carried:]
    loop.operands[carried:] = [full(stack.shape, 0, stack.dtype) for stack in loop.results[carried:]]
    if not rows and len(loop.operands) == carried:
        return
    with inserting(body, 0):
        position = size_value(loop.row, "int32")
        read = [apply("gather", x=sequence, indices=position) for sequence in sequences]
    rename(body, dict(zip(rows, read, strict=True)))
    with body.opened():
        body.outputs[carried:] = [
            apply("scatter", x=Value(blank.type), indices=position.reshape([1]), updates=row.reshape([1, *row.shape]))
            for blank, row in zip(loop.operands[carried:], body.outputs[carried:], strict=True)
        ]
    loop.carried = len(loop.operands)
