"""The backward passes of branches and loops, and what the forward ones must keep for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.graph import Block, Constant
from ferrule.dialect.types import accumulator, itemsize, unknown_size
from ferrule.dialect.values import Value, full, zeros_like
from ferrule.lowering.autodiff.nodes import (
    Branch,
    Loop,
    Renaming,
    While,
    copy_node,
    inline,
    inserting,
    is_tensor,
    rename,
)
from ferrule.lowering.autodiff.sweep import Sweep

_FREE_OPS = ("broadcast", "reshape", "transpose", "iota", "size", "watch", "stop_gradient")


def _is_free(value: Value) -> bool:
    """Whether making it again costs nothing, and needs no more to be kept than it takes itself."""
    if converted := value.made_by("convert"):
        return itemsize(converted["x"].dtype) <= itemsize(value.dtype)
    return isinstance(value.node, Constant) or not is_tensor(value) or value.made_by(*_FREE_OPS) is not None


def _detach(backward: Block, forward: Block, keep: Callable[[Value], Value], redone: Set[Value] = frozenset()) -> None:
    """Make `backward` stop reading the values inside `forward`: each is made again, or is handed over by `keep`."""
    renaming: Renaming = {}

    def reach(value: Value) -> None:
        if value.block is not forward or value in renaming:
            return
        if value.node is None or not (value in redone or _is_free(value)):
            renaming[value] = keep(value)
            return
        for operand in value.node.inputs():
            reach(operand)
        copy_node(value.node, renaming)

    read = backward.free_values()
    with inserting(backward, 0):
        for value in read:
            reach(value)
    rename(backward, renaming)


def _position(value: Value, values: Sequence[Value]) -> int | None:
    return next((position for position, each in enumerate(values) if each is value), None)


def _keep_from_branch(branch: Branch, value: Value) -> Value:
    if (position := _position(value, value.block.outputs)) is not None:
        return branch.results[position]
    for block in branch.blocks:
        with block.opened():
            block.outputs.append(value if block is value.block else zeros_like(value))
    with branch.results[0].block.opened():
        return Value(value.type, branch)


@Sweep.through(Branch)
def _through_branch(sweep: Sweep, branch: Branch) -> None:
    cotangents = [sweep.total(result) for result in branch.results]
    blocks, sweeps = [Block(), Block()], []
    for forward, backward in zip(branch.blocks, blocks, strict=True):
        with backward.opened():
            sweeps.append(sweep.nested(forward.nodes, forward.outputs, cotangents))
    reached = [x for x in dict.fromkeys(branch.inputs()) if any(x in inner.sums for inner in sweeps)]
    for forward, backward, inner in zip(branch.blocks, blocks, sweeps, strict=True):
        with backward.opened():
            backward.outputs = [inner.total_or_zeros(x) for x in reached]
        _detach(backward, forward, lambda value: _keep_from_branch(branch, value))
    for x, term in zip(reached, Branch(branch.operands[0], blocks).results, strict=True):
        sweep.add(x, term)


def _stack(loop: Loop, value: Value) -> Value:
    """What a value of the body was in every step."""
    (body,), carried = loop.blocks, loop.carried
    if (position := _position(value, body.arguments[carried:])) is not None:
        return loop.operands[carried + position]
    if (position := _position(value, body.outputs[carried:])) is not None:
        return loop.results[carried + position]
    body.outputs.append(value)
    with loop.results[0].block.opened():
        return Value(loop.stacked(value), loop)


def _independent_of_arguments(body: Block) -> set[Value]:
    """Such values follow from the step's number, so they are made again rather than kept once for each step."""
    found: set[Value] = set()
    for node in body.nodes:
        if not node.blocks and all(x in found or x.block is not body for x in node.operands):
            found.update(node.results)
    return found


def _backward_step(sweep: Sweep, loop: Loop) -> tuple[Block, Sweep, list[int]]:
    """The backward of the body, its cotangents, and the positions of the outputs whose cotangents it takes.

    Those are the results that have one, and the parts of the state that a later step passes one back to.
    """
    (body,) = loop.blocks
    seeded = {position for position, result in enumerate(loop.results) if result in sweep.sums}
    while True:
        outputs = [body.outputs[position] for position in sorted(seeded)]
        with Block().opened() as backward:
            inner = sweep.nested(body.nodes, outputs, [Value(output.type) for output in outputs])
        reached = {position for position in range(loop.carried) if body.arguments[position] in inner.sums}
        if reached <= seeded:
            return backward, inner, sorted(seeded)
        seeded |= reached


@Sweep.through(Loop)
def _through_loop(sweep: Sweep, loop: Loop) -> None:
    (body,), (backward, inner, seeded) = loop.blocks, _backward_step(sweep, loop)
    state = [position for position in seeded if position < loop.carried]
    rows = [position for position in range(loop.carried, len(loop.operands)) if body.arguments[position] in inner.sums]
    shared = [x for x in body.free_values() if x in inner.sums]  # Their cotangents are summed over the steps.
    blanks = [full(x.shape, 0, accumulator(x.dtype)) for x in shared]
    operands = [*blanks, *(sweep.total_or_zeros(loop.results[position]) for position in seeded)]
    with backward.opened():
        given, backward.arguments = backward.arguments, []
        sums = [
            Value(blank.type) + inner.total_or_zeros(x, blank.dtype) for x, blank in zip(shared, blanks, strict=True)
        ]
        backward.arguments += given
        backward.outputs = [*sums, *(inner.total_or_zeros(body.arguments[position]) for position in state + rows)]

    def keep(value: Value) -> Value:
        position = _position(value, body.arguments[: loop.carried])
        if position is not None and body.outputs[position] is value:
            return loop.operands[position]
        operands.append(_stack(loop, value))
        return Value(value.type)

    _detach(backward, body, keep, _independent_of_arguments(body))
    back = Loop(operands, backward, len(shared) + len(state), loop.index, loop.count)
    back.row, back.descending = loop.row, not loop.descending
    for x, term in zip([*shared, *(loop.operands[position] for position in state + rows)], back.results, strict=True):
        sweep.add(x, term)


@Sweep.through(While)
def _through_while(sweep: Sweep, node: While) -> None:
    """It becomes a loop of as many steps as it may take, in which those after its end change nothing."""
    (test, step), home = node.blocks, node.results[0].block
    if node.limit is None or not all(map(is_tensor, test.outputs)):
        advice = "give max_iterations as an integer or a named size, or use scan"
        message = f"cannot differentiate an open-ended while loop, since each step's values must be kept: {advice}"
        raise Diagnostic(message, node.location, NotImplementedError)
    with inserting(home, home.nodes.index(node)) as added:
        first = inline(test, node.operands)
        with Block().opened() as body:
            state = [Value(x.type) for x in first]
            with Block().opened() as busy:
                busy.outputs = inline(test, inline(step, state[1:]))
            idle = Block()
            idle.outputs = list(state)
            body.outputs = list(Branch(state[0], [busy, idle]).results)
        loop = Loop(first, body, len(first), unknown_size(), node.limit)
    home.nodes.remove(node)
    loop.results[1:] = node.results
    for result in node.results:
        result.node = loop
    sweep.activate(added)
    sweep.run(added)
