"""Computes a product's operand again, where it would otherwise wait in memory beside all that it follows from.

The usual case is a norm's result, which the backward pass needs for a weight's gradient, along with the norm's input.
"""

from __future__ import annotations

from itertools import accumulate

from mlir import ir

from ferrule.lowering.dataflow import Dataflow
from ferrule.lowering.domain import typical
from ferrule.lowering.nodes import TRANSCENDENTAL_COST, Generic, Node

LONG_WAIT = 32  # In reductions and products that run meanwhile.
STEPS_BACK = 6
LARGE_OPERAND, NEGLIGIBLE_SHARE = 1 << 20, 16


class Remaker:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._positions = {node: position for position, node in enumerate(flow.nodes)}
        self._times = dict(zip(flow.nodes, accumulate(int(node.is_anchor) for node in flow.nodes), strict=True))
        self._last_users = {value: node for node in flow.nodes for value in node.inputs}
        self._copies: dict[ir.Value, ir.Value] = {}

    def remake(self, product: Node, operand: int) -> None:
        """Let the product read a fresh copy of this operand, if that is cheap and shortens a long wait."""
        producers, views, source = self._flow.producers, list[Node](), product.inputs[operand]
        while source in producers and producers[source].is_view and len(producers[source].inputs) == 1:
            views.append(producers[source])
            (source,) = views[-1].inputs
        recipe = set() if source in self._copies else self._recipe(source, product)
        if recipe is None:
            return
        copies = {source: self._copies[source]} if source in self._copies else {}
        for node in sorted([*recipe, *views], key=self._positions.__getitem__):
            clone = node.op.clone(ir.InsertionPoint(product.op)).operation
            for i, value in enumerate(clone.operands):
                clone.operands[i] = copies.get(value, value)
            copies.update(zip(node.results, clone.results, strict=True))
        self._copies[source] = copies[source]
        product.op.operands[operand] = copies[product.inputs[operand]]

    def _recipe(self, source: ir.Value, product: Node) -> set[Node] | None:
        """The nodes that lead to a value from others that are small, or needed later in any case."""
        flow, size = self._flow, typical(self._flow.elements(source))
        if source not in flow.producers or source in flow.fixed or source in flow.returned or size < LARGE_OPERAND:
            return None
        last_user = self._last_users[source]
        has_waited = self._times[product] - self._times[flow.producers[source]] >= LONG_WAIT
        if not has_waited or (self._is_after(last_user, product) and not (last_user.is_anchor or last_user.is_view)):
            return None
        if self._is_costly(source, size):
            return None
        recipe, pending = set[Node](), [source]
        while pending:
            if (node := flow.producers[pending.pop()]) in recipe:
                continue
            recipe.add(node)
            is_plain = not node.captured and not node.is_anchor if isinstance(node, Generic) else node.is_view
            if not is_plain or sum(each.cost for each in recipe) >= TRANSCENDENTAL_COST:
                return None
            pending += [
                value
                for value in node.inputs
                if value in flow.producers
                and typical(flow.elements(value)) * NEGLIGIBLE_SHARE > size
                and not self._is_after(self._last_users[value], product)
            ]
        return recipe

    def _is_costly(self, value: ir.Value, size: int, steps: int = STEPS_BACK) -> bool:
        """Whether a transcendental comes shortly before it. Fusion would repeat that too, rather than keep it."""
        node = self._flow.producers.get(value)
        if node is None or node.is_anchor or typical(self._flow.elements(value)) * NEGLIGIBLE_SHARE <= size:
            return False
        earlier = (self._is_costly(source, size, steps - 1) for source in node.inputs if steps)
        return node.cost >= TRANSCENDENTAL_COST or any(earlier)

    def _is_after(self, node: Node, other: Node) -> bool:
        return self._positions[node] > self._positions[other]
