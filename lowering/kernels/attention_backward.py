"""Flash attention's gradients. Each is a kernel that sums along one axis alone, so no sum needs atomics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from ferrule.dialect.attention_backward import AttentionGradient
from ferrule.lowering.domain import Domain
from ferrule.lowering.functions import Shape
from ferrule.lowering.kernels.attention import Attend
from ferrule.lowering.kernels.common import Kernel
from ferrule.lowering.kernels.scores import Scores, each_scored_tile
from ferrule.lowering.nodes import Index, Node, element_of
from ferrule.lowering.tile.builder import Frame
from ferrule.lowering.values import LOG2_E, Term, approximately


class AttendBackward(Attend, op=AttentionGradient.name, kind="attention_gradient"):
    @property
    def of(self) -> str:
        return AttentionGradient(self.op).of

    def __init__(self, op: ir.Operation, shapes: Sequence[Shape]) -> None:
        self.op = op
        super().__init__(op, shapes)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (*shapes[0][:2], *shapes[("query", "key", "value").index(self.of)][2:])

    def reread_operands(self) -> list[ir.Value]:
        return self.inputs[:3] + self.inputs[-4:]

    def locate(self) -> tuple[Domain, Index]:
        domain, point = super().locate()
        return domain if self.of == "query" else replace(domain, depth=self.shapes[0][2]), point

    def joins(self, first: Node) -> bool:
        return False


class AttentionGradientKernel(Kernel, kind="attention_gradient"):
    def build(self) -> None:
        (node,) = self.dispatch.anchors
        self.op = AttentionGradient(node.op)
        with each_scored_tile(self, by_key=self.op.of != "query") as scores:
            total = self._gradient(scores, exactly=False) * scores.multiplier.unscale
            total = scores.multiplier.repaired(total, lambda: self._gradient(scores, exactly=True))
            factor = scores.gain if self.op.of == "value" else self.op.scale
            self.values.hold(node, [(total * factor).cast(element_of(node.results[0]))])
            self.values.store_results(scores.frame, self.every_result)

    def _gradient(self, scores: Scores, exactly: bool) -> Term:
        op = self.op
        scoring = scores.pairing(op.query, op.key, exactly, stays_split=op.of == "value")
        pulling = None if op.of == "value" else scores.pairing(op.cotangent, op.value, exactly)

        def statistics(frame: Frame) -> list[Term]:
            wanted = (op.peak, op.log_total, op.projection)[: 3 if pulling else 2]
            return [self.values.tile(frame, value, scores.query_index) for value in wanted]

        of_rows = None if scores.by_key else statistics(scores.frame)

        def step(frame: Frame, total: Term) -> list[Term]:
            peak, log_total, *projection = of_rows or statistics(
                frame
            )  # Asked for first, they arrive during the product.
            capped = scores.capped(scoring.products(frame))
            below_peak = scores.masked(frame, capped) * scores.late_scale - peak
            weights = below_peak.fma(LOG2_E, log_total * -LOG2_E).apply("math.exp2", **approximately())
            if pulling is None:
                return [
                    scores.add_weighted(
                        frame, scores.dropped(frame, weights), (op.cotangent, scores.query_index), total
                    )
                ]
            weights = weights * (1 - capped * capped) if op.softcap else weights
            pulled = scores.dropped(frame, pulling.products(frame)) * scores.gain
            other = (op.query, scores.query_index) if scores.by_key else (op.key, scores.key_index)
            return [scores.add_weighted(frame, weights * (pulled - projection[0]), other, total, scoring.staged)]

        return scores.sweep([scores.multiplier.zeros(scores.frame.shape)], step, exactly)[0]
