"""Contractions under any indexing maps, with fused prologues and epilogues. Siblings share their left operand."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ferrule.dialect.expr import Expr, linearize
from ferrule.lowering.domain import DEPTH, product_loops
from ferrule.lowering.kernels.common import Kernel
from ferrule.lowering.kernels.products import Multiplier, Operand
from ferrule.lowering.nodes import Generic
from ferrule.lowering.splitting import HAS_TERMS
from ferrule.lowering.tile.builder import Axis, Frame
from ferrule.lowering.values import Term


class ContractKernel(Kernel, kind="contract"):
    @property
    def tile_counts(self) -> Sequence[Expr]:
        band = self.schedule.band if self.row_tiles.is_multiple_of(self.schedule.band) else 1
        return self.domain.batch, self.row_tiles // band, self.column_tiles, Expr.of(band)

    def build(self) -> None:
        nodes = [node for node in self.dispatch.anchors if isinstance(node, Generic)]
        products = [node for node in nodes if node.is_product]
        with self.builder.each_tile(self.tile_counts) as (batch, band, column_tile, row_in_band):
            frame = self.frame(batch, band * self.tile_counts[3] + row_in_band, column_tile)
            if products:
                self._multiply(frame, products)
            for node in nodes:
                if node not in products:
                    self.values.hold(node, self.reduce_in_order(frame, node, DEPTH, self.domain.depth))
            self.values.store_results(frame, self.every_result)

    def _multiply(self, frame: Frame, products: list[Generic]) -> None:
        size, stages = self.schedule.depth, self.schedule.stages
        multiplier = Multiplier(self.values, self.schedule, products[0].inputs[:2], products[0].results[0])

        def step(block: Expr, *totals: Term) -> list[Term]:
            depth = Axis(DEPTH, block * size, size, self.domain.depth)
            lefts: dict[object, Operand] = {}
            operands = []
            for node in products:
                loops, point = product_loops(node), self.dispatch.anchors[node]
                value, index = node.inputs[loops.left], node.operand_index(loops.left, point)
                if (key := (value, linearize(index, self.dispatch.flow.shapes[value]))) not in lefts:
                    lefts[key] = multiplier.left(stages, Frame(frame.rows, depth, frame.fixed), value, index)
                across, index = Frame(frame.columns, depth, frame.fixed), node.operand_index(loops.right, point)
                if multiplier.is_split and HAS_TERMS in node.op.attributes and node.operand_count == 5:
                    right = multiplier.stage(stages, across, node.inputs[2:5], index)
                else:
                    right = multiplier.right(stages, across, node.inputs[loops.right], index)
                operands.append((lefts[key], right))
            return [multiplier.product(*pair, total) for pair, total in zip(operands, totals, strict=True)]

        starts = [multiplier.zeros(frame.shape)] * len(products)
        totals = self.builder.loop(self.domain.depth.ceil_div(size), starts, step)
        for node, total in zip(products, totals, strict=True):
            (start,) = self.starting_values(frame, node)
            total *= multiplier.unscale
            if start.number != 0:
                total += start.cast(total.element)
            total = multiplier.repaired(total, partial(self._exactly, frame, node, total))
            self.values.hold(node, [total.cast(start.element)])

    def _exactly(self, frame: Frame, node: Generic, model: Term) -> Term:
        return self.reduce_in_order(frame, node, DEPTH, self.domain.depth)[0].cast(model.element)
