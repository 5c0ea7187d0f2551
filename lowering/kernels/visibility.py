"""Which keys a tile of queries can see, by their positions alone."""

from __future__ import annotations

import math
import operator
from functools import reduce

from mlir import ir

from ferrule.dialect.attention import FARTHEST_POSITION, Attention
from ferrule.dialect.expr import Expr
from ferrule.lowering.nodes import Index
from ferrule.lowering.tile.builder import Axis, Frame
from ferrule.lowering.tile.evaluator import Evaluator
from ferrule.lowering.values import Term


def _clamp(x: Term, low: Term | int, high: Term | int) -> Term:
    return x.apply("arith.maxsi", low).apply("arith.minsi", high)


class Visibility:
    """Query `i` sees the keys from `i + earliest` to `i + latest`. None stands for no limit."""

    def __init__(self, values: Evaluator, op: Attention, frame: Frame, index: Index) -> None:
        self.builder, self.rows = values.builder, frame.rows
        batch, _, self.query, self.key = index
        offset = self.builder.scalar(0)
        if op.offset is not None:
            offset = self.builder.to_scalar(values.tile(Frame(Axis(), Axis(), frame.fixed), op.offset, (batch,)))
            offset = _clamp(offset, -FARTHEST_POSITION, FARTHEST_POSITION).convert(
                "arith.index_cast", ir.IndexType.get()
            )
        reach = min(op.window or 1, FARTHEST_POSITION) - 1
        self.earliest = offset - reach if op.window else None
        self.latest = offset if op.causal else offset + reach if op.window else None

    def blocks(self, size: int, count: Expr) -> tuple[Term | None, Term | None]:
        """The first block of keys that any query sees, and the one after the last."""
        scalar, first, last = self.builder.scalar, self.rows.origin, self.rows.origin + self.rows.size - 1

        def block_of(key: Term) -> Term:
            return _clamp(key, 0, scalar(count * size)).apply("arith.divui", size)

        start = self.earliest and block_of(self.earliest + scalar(first))
        return start, self.latest and block_of(self.latest + scalar(last + size))

    def reaches_hidden_keys(self, keys: Axis) -> Term | None:
        """Whether some query does not see some key of this block; None if that cannot be."""
        scalar, last_key = self.builder.scalar, keys.origin + keys.size - 1
        crossings = [scalar(last_key + 1) > scalar(keys.extent)] if keys.is_ragged else []
        if self.latest:
            crossings.append(scalar(last_key - self.rows.origin).compare("sgt", self.latest))
        if self.earliest:
            crossings.append(scalar(keys.origin - self.rows.origin - self.rows.size + 1).compare("slt", self.earliest))
        return reduce(operator.or_, crossings) if crossings else None

    def hide(self, frame: Frame, scores: Term) -> Term:
        for limit, predicate in ((self.latest, "sgt"), (self.earliest, "slt")):
            if limit:
                farthest = self.builder.index(frame, self.query) + limit
                scores = self.builder.index(frame, self.key).compare(predicate, farthest).select(-math.inf, scores)
        inside = self.builder.inside(frame, (1, frame.columns.size))
        return scores if inside is None else inside.select(scores, -math.inf)
