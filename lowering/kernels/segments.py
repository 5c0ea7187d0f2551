"""Segment sums. Each row of a tile is a lane of one segment, and walks it in a loop of its own.

In the schedule, `band` is how many lanes share a segment, and `depth` how many entries a lane reads at a step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from ferrule.dialect.expr import ONE, ZERO, Expr
from ferrule.dialect.segments import SegmentSum
from ferrule.lowering.domain import ROW, Domain, Whole, flatten_loops
from ferrule.lowering.functions import Shape
from ferrule.lowering.kernels.common import Kernel
from ferrule.lowering.nodes import Index, element_of
from ferrule.lowering.schedule import Schedule
from ferrule.lowering.threads.row_loops import Fold, PerRow, Share, Stack
from ferrule.lowering.tile.builder import Axis, Frame
from ferrule.lowering.tile.evaluator import Evaluator
from ferrule.lowering.values import Term, is_float, shaped

LANE = "#lane"


class Segments(Whole, op="ferrule.segment_sum", kind="segment"):
    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (*shapes[0][: self.fields.axis], *shapes[1], *shapes[0][self.fields.axis + 1 :])

    def __init__(self, op: ir.Operation, shapes: Sequence[Shape]) -> None:
        self.fields = SegmentSum(op)
        super().__init__(op, shapes)
        self.length = shapes[0][self.fields.axis]

    def equal_sizes(self) -> list[tuple[Expr, Expr]]:
        values, starts, stops, *block_sums = self.shapes
        blocks = [size // self.fields.block if axis == self.fields.axis else size for axis, size in enumerate(values)]
        return [(starts[0], stops[0]), *(pair for shape in block_sums for pair in zip(shape, blocks, strict=True))]

    def reread_operands(self) -> list[ir.Value]:
        return self.inputs[1:3]

    def locate(self) -> tuple[Domain, Index]:
        axes, after = range(len(self.space)), self.fields.axis + 1
        return flatten_loops(self.kind, self.space, [], axes[:after], axes[after:])


class SegmentKernel(Kernel, kind="segment"):
    def __init__(self, values: Evaluator, schedule: Schedule) -> None:
        super().__init__(values, schedule)
        ((node, self.point),) = self.dispatch.anchors.items()
        assert isinstance(node, Segments)
        self.node, self.op, self.lanes = node, node.fields, schedule.band
        self.element = element_of(self.op.result)
        self.addition = "addf" if is_float(self.element) else "addi"
        self.every_lane = self.domain.rows * self.lanes

    @property
    def tile_counts(self) -> Sequence[Expr]:
        # Taking one band of columns at a time keeps that band of a looked-up table in the cache.
        return self.column_tiles, self.every_lane.ceil_div(self.schedule.rows)

    def build(self) -> None:
        with self.builder.each_tile(self.tile_counts) as (column_tile, row_tile):
            lane = Expr.variable(LANE)
            rows = Axis(LANE, row_tile * self.schedule.rows, self.schedule.rows, self.every_lane)
            frame = Frame(rows, self.column_axis(column_tile), {ROW: lane // self.lanes})
            total = self._sum_segments(frame)
            if self.lanes > 1:
                shared = Share.create([total.value.type], tile=total.value, kind=self.addition, lanes=self.lanes)
                total, frame = Term(shared.result), frame.guarded(((lane % self.lanes, ONE),))
            self.values.hold(self.node, [total])
            self.values.store_results(frame, self.every_result)

    def _bounds(self, frame: Frame) -> list[Term]:
        """Each row's start and stop. A faulty segment, or a row past the last, is made empty."""
        frame, segment = Frame(frame.rows, Axis(), frame.fixed), (self.point[self.op.axis],)
        start, stop = (
            self.values.tile(frame, bound, segment).convert("arith.index_cast", ir.IndexType.get())
            for bound in (self.op.starts, self.op.stops)
        )
        is_valid = start.compare("ule", stop) & stop.compare("ule", self.builder.scalar(self.node.length))
        self.builder.fault_unless(frame, is_valid.broadcast(frame.shape))
        return [self.builder.pad(frame, is_valid.select(bound, 0), 0) for bound in (start, stop)]

    def _sum_segments(self, frame: Frame) -> Term:
        start, stop = self._bounds(frame)
        total = Term.constant(0, self.element).broadcast(frame.shape)
        if self.op.block_sums is None:
            return self._add(frame, total, self.op.values, stop - start, lambda i: self._stack(start) + i)
        block = self.op.block
        first, end = (start + (block - 1)).apply("arith.divui", block), stop.apply("arith.divui", block)
        blocks = (first < end).select(end - first, 0)
        skipped_from, skipped = first * block, blocks * block

        def around_blocks(i: Term) -> Term:
            position = self._stack(start) + i
            return (position < self._stack(skipped_from)).select(position, position + self._stack(skipped))

        total = self._add(frame, total, self.op.values, stop - start - skipped, around_blocks)
        return self._add(frame, total, self.op.block_sums, blocks, lambda i: self._stack(first) + i)

    def _stack(self, column: Term) -> Term:
        stacked = shaped(column.element, (self.schedule.rows * self.schedule.depth, 1))
        return Term(Stack.create([stacked], tile=column.value).result)

    def _add(self, frame: Frame, total: Term, source: ir.Value, count: Term, locate: Callable[[Term], Term]) -> Term:
        """Add each lane's share of the entries of `source` at `locate(i)`, for i below the row's `count`."""
        height, axis, stride = self.schedule.rows, self.op.axis, self.lanes * self.schedule.depth
        length, stack_height = self.values.flow.shapes[source][axis], height * self.schedule.depth
        row = Expr.variable(LANE, stack_height)
        fixed = {ROW: (frame.rows.origin + row % height) // self.lanes}

        def step(number: Expr, total: Term) -> list[Term]:
            # A step's entries are the layers of one tile, so that their loads are in flight together.
            stack = Frame(Axis(LANE, ZERO, stack_height, Expr.of(stack_height)), frame.columns, fixed)
            i = self.builder.index(stack, number * stride + row // height * self.lanes + row % self.lanes)
            is_wanted = i < self._stack(count)
            # Past its end, a segment reads its own first entry, which cannot fault where the sum would not.
            position = self.values.looked_up(stack, locate(is_wanted.select(i, 0)), length)
            entries = self.values.tile(stack, source, (*self.point[:axis], position, *self.point[axis + 1 :]))
            entries = is_wanted.select(entries, 0).broadcast(stack.shape)
            return [total + Term(Fold.create([total.value.type], stack=entries.value, kind=self.addition).result)]

        steps = (count + (stride - 1)).apply("arith.divui", stride)
        stop = Term(PerRow.create([steps.element], column=steps.value).result)
        return self.builder.loop(length.ceil_div(stride), [total], step, stop)[0]
