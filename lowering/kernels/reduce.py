"""Chained reductions along rows. A row that fits in registers is read once; a longer one, once per reduction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mlir import ir

from ferrule.dialect.expr import ZERO, Expr
from ferrule.lowering.domain import COLUMN
from ferrule.lowering.kernels.common import Kernel
from ferrule.lowering.nodes import Generic, element_of
from ferrule.lowering.tile.builder import Axis, Frame
from ferrule.lowering.values import Term, accumulator_type


def identity(kind: str, element: ir.Type) -> float:
    """The value that leaves any other as it is under this combiner."""
    lowest = -(1 << (getattr(element, "width", 32) - 1))
    named = {"maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan, "minnumf": math.nan}
    named |= {"mulf": 1, "muli": 1, "andi": -1, "minui": -1, "maxsi": lowest, "minsi": -1 - lowest}
    return named.get(kind, 0)


class ReduceKernel(Kernel, kind="reduce"):
    @property
    def tile_counts(self) -> Sequence[Expr]:
        return [self.row_tiles]

    def build(self) -> None:
        with self.builder.each_tile(self.tile_counts) as (row_tile,):
            self.per_row = Frame(self.row_axis(row_tile), Axis())
            self.whole_row = self.frame(ZERO, row_tile, ZERO) if self.column_tiles == 1 else None
            for node in self.dispatch.anchors:
                assert isinstance(node, Generic)
                with node.op.location:
                    self.values.hold(node, self._reduce(node))
            spanning = [i for i in self.every_result if not self.dispatch.is_per_row(i)]

            def store(frame: Frame) -> Sequence[Term]:
                self.values.store_results(frame, spanning)
                return []

            self.values.store_results(self.per_row, [i for i in self.every_result if i not in spanning])
            if spanning:
                self._sweep([], store)

    def _sweep(self, carried: Sequence[Term], step: Callable[..., Sequence[Term]]) -> Sequence[Term]:
        if self.whole_row is not None:
            return step(self.whole_row)
        return self.builder.loop(
            self.column_tiles, carried, lambda i, *rest: step(Frame(self.per_row.rows, self.column_axis(i)), *rest)
        )

    def _reduce(self, node: Generic) -> list[Term]:
        combinations, point = node.combinations, self.dispatch.anchors[node]
        if combinations is None:
            return self.reduce_in_order(self.per_row, node, COLUMN, self.domain.columns)
        elements = [accumulator_type(element_of(result)) for result in node.results]
        identities = [identity(c.kind, element) for c, element in zip(combinations, elements, strict=True)]

        def step(frame: Frame, *partial: Term) -> list[Term]:
            tiles = []
            for i, combination in enumerate(combinations):
                term = self.values.body_value(frame, node, point, combination.term).cast(elements[i])
                term = self.builder.pad(frame, term, identities[i])
                tiles.append(partial[i].apply(f"arith.{combination.kind}", term) if partial else term)
            return tiles

        shape = self.schedule.rows, self.schedule.columns
        starts = [Term.constant(*pair).broadcast(shape) for pair in zip(identities, elements, strict=True)]
        totals = zip(self._sweep(starts, step), self.starting_values(self.per_row, node), combinations, strict=True)
        return [
            self.builder.reduce(tile, c.kind).apply(f"arith.{c.kind}", start.cast(tile.element)).cast(start.element)
            for tile, start, c in totals
        ]
