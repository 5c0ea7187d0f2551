"""Sums over ranges that the data chooses, which sparse products and `scatter_add` are made of."""

from __future__ import annotations

from ferrule.dialect.definition import BOOL, INT, Attribute, Operand
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.lookups import extended, positions, take
from ferrule.dialect.scanning import Running
from ferrule.dialect.tensor_op import (
    FERRULE,
    TensorOp,
    require_axes,
    require_dtype,
    require_same_dtype,
    require_same_shape,
)
from ferrule.dialect.types import TensorType, sizes_agree
from ferrule.dialect.values import Cotangents, Value, apply, full, where

SUMMABLE = ("float32", "float64", "int32", "int64")


@FERRULE.op("segment_sum")
class SegmentSum(TensorOp):
    """Along `axis`, entry `r` is the sum of `values[starts[r]:stops[r]]`, in a fixed order.

    A segment that runs backwards or leaves the axis faults. `block_sums` shortens long segments: where a segment
    covers all of `values[b * block:(b + 1) * block]`, entry `b` of it stands for those values.

    `in_order` promises that segments that are not empty follow each other without overlap. The gradient needs that.
    """

    values = Operand()
    starts = Operand()
    stops = Operand()
    block_sums = Operand(arity="optional")
    axis = Attribute(INT, default=0)
    block = Attribute(INT, default=1)
    in_order = Attribute(BOOL, default=False)

    @staticmethod
    def rule(
        values: TensorType, starts: TensorType, stops: TensorType, block_sums: TensorType | None, axis: int, block: int
    ) -> TensorType:
        require_dtype(values, SUMMABLE, "values")
        require_axes([axis], values)
        for bounds in (starts, stops):
            require_dtype(bounds, ("int32", "int64"), "bounds")
        require_same_shape(starts, stops)
        if starts.rank != 1:
            raise Diagnostic(f"needs bounds of rank 1, not {starts}")
        if not 1 <= block < 2**31:
            raise Diagnostic(f"needs a block from 1 to 2^31 - 1, not {block}")
        before, length, after = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
        if block_sums is not None:
            require_same_dtype(values, block_sums)
            if not sizes_agree(block_sums.shape, (*before, length // block, *after)):
                raise Diagnostic(f"needs one sum for each whole block of {block} in {values}, not {block_sums}")
        return TensorType((*before, *starts.shape, *after), values.dtype)

    @staticmethod
    def gradient(g: Value, values: Value, starts: Value, stops: Value, axis: int, in_order: bool) -> Cotangents:
        if not in_order:
            raise Diagnostic("can be differentiated only with `in_order`")
        # Each segment marks its start, and a running maximum carries the mark along. Before the first, it is -1.
        (count,), length = starts.shape, values.shape[axis]
        numbers, firsts = positions(count), where(starts < stops, starts, -1)
        marks = apply("scatter", x=full([length], -1, numbers.dtype), indices=firsts, updates=numbers)
        owners = Running(0).scan("max", marks)
        is_inside = positions(length, stops.dtype) < take(extended(stops, 0, count + 1, 0), owners)
        shares = take(g if count.is_constant and count != 0 else extended(g, axis, count + 1, 0), owners, axis)
        return {"values": where(is_inside.broadcast(values.shape, [axis]), shares, 0), "block_sums": None}
