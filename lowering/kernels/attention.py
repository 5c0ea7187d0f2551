"""Flash attention: keys stream past a tile of queries, and the scores never reach memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir

from ferrule.dialect.attention import Attention
from ferrule.dialect.expr import ZERO, Expr, linearize
from ferrule.lowering.domain import DEPTH, Domain, Whole, flatten_loops
from ferrule.lowering.functions import Shape
from ferrule.lowering.kernels.common import Kernel
from ferrule.lowering.kernels.products import Multiplier
from ferrule.lowering.kernels.visibility import Visibility
from ferrule.lowering.nodes import Index, element_of
from ferrule.lowering.schedule import Schedule
from ferrule.lowering.threefry import threefry
from ferrule.lowering.tile.builder import Axis, Frame
from ferrule.lowering.tile.evaluator import Evaluator
from ferrule.lowering.values import Term, approximately, integer, is_float

FEATURE = "#feature"
LOG2_E = math.log2(math.e)


class Attend(Whole, op="ferrule.attention", kind="attention"):
    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        self.key_heads, self.keys, self.head_width = shapes[1][1:]
        return (*shapes[0][:3], shapes[2][3])

    def equal_sizes(self) -> list[tuple[Expr, Expr]]:
        query, key, value, *_ = self.shapes
        shapes, op = dict(zip(self.inputs, self.shapes, strict=True)), Attention(self.op)
        pairs = [(query[0], key[0]), *zip(key[:3], value[:3], strict=True)]
        for operand in filter(None, (op.mask, op.offset)):
            pairs += zip(shapes[operand], (*query[:3], key[2]), strict=False)
        return pairs

    def reread_operands(self) -> list[ir.Value]:
        return self.inputs[:3]

    def locate(self) -> tuple[Domain, Index]:
        domain, point = flatten_loops(self.kind, self.space, [0, 1], [2], [3])
        return replace(domain, depth=self.keys), point


class AttentionKernel(Kernel, kind="attention"):
    """Its running state is, for each query, the largest score, the sum of the weights, and the weighted values."""

    def __init__(self, values: Evaluator, schedule: Schedule) -> None:
        super().__init__(values, schedule)
        ((node, (batch, head, self.row, column)),) = self.dispatch.anchors.items()
        assert isinstance(node, Attend)
        self.node, self.op = node, Attention(node.op)
        self.multiplier = Multiplier(values, schedule, node.inputs[:3], node.results[0])
        self.key_position, feature = self.domain.coordinates[3], Expr.variable(FEATURE, node.head_width)
        key_head = head // (node.space[1] // node.key_heads) if node.space[1] != 0 else ZERO
        self.query = self.op.query, (batch, head, self.row, feature)
        self.key = self.op.key, (batch, key_head, self.key_position, feature)
        self.value = self.op.value, (batch, key_head, self.key_position, column)
        self.mask_index = batch, head, self.row, self.key_position
        adds_mask = self.op.mask is not None and is_float(element_of(self.op.mask))
        # A positive scale does not change which score is largest, so it can wait for the exponent.
        self.last_factor = self.op.softcap or self.op.scale
        self.late_scale = self.last_factor if 0 < self.last_factor <= 2**10 and not adds_mask else 1.0

    def build(self) -> None:
        with self.builder.each_tile(self.tile_counts) as (batch, row_tile, column_tile):
            if self.op.causal and not self.op.window:
                # Late queries see more keys. Alternating the order evens out what each workgroup gets.
                mirrored = self.row_tiles - 1 - row_tile
                row_tile = self.builder.bind(mirrored + batch % 2 * (row_tile - mirrored), self.row_tiles)
            frame = self.frame(batch, row_tile, column_tile)
            self.visibility = Visibility(self.values, self.op, frame, self.mask_index)
            result = self.multiplier.repaired(self._by_blocks(frame), lambda: self._key_by_key(frame))
            self.values.hold(self.node, [result.cast(element_of(self.node.results[0]))])
            self.values.store_results(frame, self.every_result)

    def _by_blocks(self, frame: Frame) -> Term:
        builder, multiplier, schedule = self.builder, self.multiplier, self.schedule
        chunks = self.node.head_width.ceil_div(schedule.features)

        def across(axis: Axis, chunk: Expr) -> Frame:
            features = Axis(FEATURE, chunk * schedule.features, schedule.features, self.node.head_width)
            return Frame(axis, features, frame.fixed)

        query = multiplier.left(1, across(frame.rows, ZERO), *self.query) if chunks == 1 else None

        def step(block: Expr, *state: Term) -> Sequence[Term]:
            keys = Axis(DEPTH, block * schedule.depth, schedule.depth, self.domain.depth)
            scoring = Frame(frame.rows, keys, frame.fixed)

            def add_chunk(chunk: Expr, total: Term | None = None) -> list[Term]:
                left = query or multiplier.left(schedule.stages, across(frame.rows, chunk), *self.query)
                right = multiplier.right(schedule.stages, across(keys, chunk), *self.key)
                return [multiplier.product(left, right, total)]

            (scores,) = add_chunk(ZERO) if query else builder.loop(chunks, [multiplier.zeros(scoring.shape)], add_chunk)
            if multiplier.is_split:  # An overflow must end as NaN: minus infinity would pass for a hidden key.
                scores = scores.fma(0, scores * multiplier.unscale)
            scores = self._mask(scoring, scores)
            edge = self.visibility.reaches_hidden_keys(scoring.columns)
            if edge is not None:
                shown = scores
                scores = builder.change_if(edge, shown, lambda: self.visibility.hide(scoring, shown))

            def add_values(weights: Term, total: Term) -> Term:
                left = multiplier.left_from(self._drop(scoring, weights))
                right = multiplier.right(schedule.stages, Frame(frame.columns, keys, frame.fixed), *self.value)
                return multiplier.product(left, right, total)

            return self._absorb(scores, state, add_values)

        return self._run(frame, schedule.depth, step) * multiplier.unscale

    def _key_by_key(self, frame: Frame) -> Term:
        element = self.multiplier.element

        def step(key: Expr, *state: Term) -> Sequence[Term]:
            fixed = {**frame.fixed, DEPTH: key}

            def add_feature(feature: Expr, total: Term) -> list[Term]:
                inner = Frame(frame.rows, Axis(), fixed | {FEATURE: feature})
                query, key = (self.values.tile(inner, *operand).cast(element) for operand in (self.query, self.key))
                return [query.fma(key, total)]

            scoring = Frame(frame.rows, Axis(), fixed)
            (scores,) = self.builder.loop(self.node.head_width, [self.multiplier.zeros(scoring.shape)], add_feature)
            value = self.values.tile(Frame(frame.rows, frame.columns, fixed), *self.value).cast(element)
            scores = self.visibility.hide(scoring, self._mask(scoring, scores))
            return self._absorb(scores, state, lambda weights, total: self._drop(scoring, weights).fma(value, total))

        return self._run(frame, 1, step)

    def _run(self, frame: Frame, keys_per_step: int, step: Callable[..., Sequence[Term]]) -> Term:
        steps = self.domain.depth.ceil_div(keys_per_step)
        first, stop = self.visibility.blocks(keys_per_step, steps)
        per_query = frame.rows.size, 1
        lowest = Term.constant(-math.inf, self.multiplier.element).broadcast(per_query)
        start = lowest, self.multiplier.zeros(per_query), self.multiplier.zeros(frame.shape)
        _, weight, weighted = self.builder.loop(steps, start, step, stop, first)
        kept = 1 - (self.op.dropout or 0)
        return weighted * weight.equals(0).select(0, weight.like(1 / kept if kept else 0) / weight)

    def _mask(self, frame: Frame, scores: Term) -> Term:
        if self.op.softcap:
            scores = (scores * (self.op.scale / self.op.softcap)).apply("math.tanh")
        scores *= self.last_factor / self.late_scale
        if self.op.mask is None:
            return scores
        mask = self.values.tile(frame, self.op.mask, self.mask_index)
        return scores + mask.cast(scores.element) if is_float(mask.element) else mask.select(scores, -math.inf)

    def _drop(self, frame: Frame, weights: Term) -> Term:
        if not self.op.dropout:
            return weights
        seed = [self.values.tile(frame, self.op.seed, (Expr.of(i),)) for i in (0, 1)]
        query = linearize(self.mask_index[:3], self.node.space[:3])
        counters = (query, self.key_position // 2, self.key_position % 2)
        row, pair, half = (self.builder.index(frame, x).convert("arith.index_cast", integer(32)) for x in counters)
        even, odd = threefry(seed[0], seed[1], row, pair)
        threshold = min(round(self.op.dropout * 2**32), 2**32 - 1)
        return (half.equals(0).select(even, odd) < threshold).select(0, weights)

    def _absorb(self, scores: Term, state: Sequence[Term], add_values: Callable[[Term, Term], Term]) -> list[Term]:
        """One step of the online softmax. A NaN score is left to reach the result through its weight."""
        largest, weight, weighted = state
        new_largest = largest.apply("arith.maxnumf", self.builder.reduce(scores, "maxnumf"))
        shift = new_largest.equals(-math.inf).select(0, new_largest)

        def exponential(x: Term) -> Term:
            return ((x - shift) * (self.late_scale * LOG2_E)).apply("math.exp2", **approximately())

        weights, decay = exponential(scores), exponential(largest)
        weight = weight.fma(decay, self.builder.reduce(weights, "addf"))
        return [new_largest, weight, add_values(weights, weighted * decay)]
