"""Removes what no result needs, down to single residuals and parts of a loop's state."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from itertools import compress

from ferrule.dialect.graph import Apply, Block, Node
from ferrule.dialect.values import Value
from ferrule.lowering.autodiff.nodes import Branch, Checkpoint, Custom, Foreign, Loop


def prune(block: Block) -> None:
    live, kept = set(block.outputs), []
    for node in reversed(block.nodes):
        if _is_needed(node, live):
            _trim(node, live)
            live.update(_reads(node, live))
            kept.append(node)
    block.nodes = kept[::-1]


def _is_needed(node: Node, live: Set[Value]) -> bool:
    if isinstance(node, Foreign) and (not node.results or any(s.names for x in node.results for s in x.shape)):
        return True  # It may have effects, or be the only source of a size.
    return not live.isdisjoint(node.results)


def _needs(block: Block, outputs: Iterable[Value]) -> set[Value]:
    live = set(outputs)
    for node in reversed(block.nodes):
        if _is_needed(node, live):
            live.update(_reads(node, live))
    return live


def _reads(node: Node, live: Set[Value]) -> Iterable[Value]:
    wanted = [result in live for result in node.results]
    match node:
        case Apply() if "result" in node.names:
            return [node.fields["result"]]
        case Custom():
            return node.operands[: len(wanted)]
        case Branch() | Checkpoint():
            return set(node.operands).union(*(_needs(block, compress(block.outputs, wanted)) for block in node.blocks))
        case Loop():
            _, read, needs = _loop_needs(node, wanted)
            return needs.union(compress(node.operands, read))
    return node.inputs()


def _loop_needs(loop: Loop, wanted: Sequence[bool]) -> tuple[list[bool], list[bool], set[Value]]:
    """Which outputs of the body are needed, which operands, and which values."""
    (body,), carried, kept = loop.blocks, loop.carried, list(wanted)
    while True:
        needs = _needs(body, compress(body.outputs, kept))
        read = [argument in needs for argument in body.arguments]
        state = [is_kept or is_read for is_kept, is_read in zip(kept[:carried], read, strict=False)]
        if state == kept[:carried]:
            return kept, state + read[carried:], needs
        kept[:carried] = state


def _trim(node: Node, live: Set[Value]) -> None:
    wanted = [result in live for result in node.results]
    if isinstance(node, Loop):
        wanted, read, _ = _loop_needs(node, wanted)
        node.operands, node.carried = list(compress(node.operands, read)), sum(read[: node.carried])
        node.blocks[0].arguments = list(compress(node.blocks[0].arguments, read))
    if isinstance(node, (Branch, Checkpoint, Loop)):
        node.results = list(compress(node.results, wanted))
        for block in node.blocks:
            block.outputs = list(compress(block.outputs, wanted))
    for block in node.blocks:
        prune(block)
