"""Finds where fusing would compute one value at so many indices that the kernel's code explodes, as in a stencil."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable

from mlir import ir

from ferrule.dialect.expr import Expr
from ferrule.lowering.dataflow import Dataflow
from ferrule.lowering.nodes import Index, Node

RECOMPUTATION_LIMIT = 16


class Recomputation:
    """`is_inlined` says whether a consumer would compute a value itself, rather than read it."""

    def __init__(self, flow: Dataflow, is_inlined: Callable[[ir.Value], bool]) -> None:
        self._flow, self._is_inlined = flow, is_inlined
        self._bounds: dict[ir.Value, int] = {}  # On the largest count, so that most nodes need no counting.
        self._names = (f"#any{number}" for number in itertools.count())

    def excess(self, node: Node) -> Counter[ir.Value]:
        """At how many indices one element of the node needs each computed value; empty if that is within the limit."""
        bound = sum(self._bounds.get(value, 0) for value in node.inputs if self._is_inlined(value))
        counts: Counter[ir.Value] = Counter()
        if bound > RECOMPUTATION_LIMIT:
            counts = self._count(node)
            bound = max(counts.values(), default=0)
        self._bounds.update(dict.fromkeys(node.results, max(bound, int(not node.is_view))))
        return counts if bound > RECOMPUTATION_LIMIT else Counter()

    def _anywhere(self, shape: tuple[Expr, ...]) -> Index:
        return tuple(Expr.variable(next(self._names), size) for size in shape)

    def _count(self, node: Node) -> Counter[ir.Value]:
        flow, seen = self._flow, set()
        pending = node.reads(self._anywhere(node.space))
        while pending:
            value, index = pending.pop()
            if not self._is_inlined(value):
                continue
            if index is None:
                index = self._anywhere(flow.shapes.get(value, ()))
            if (value, index) not in seen:
                seen.add((value, index))
                producer = flow.producers[value]
                pending += producer.reads(producer.point_of(producer.results.index(value), index))
        return Counter(value for value, _ in seen if not flow.producers[value].is_view)
