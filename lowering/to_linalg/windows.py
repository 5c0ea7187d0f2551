"""Lowers convolution and window reductions, each to a generic that reads `position * stride + tap * dilation`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from ferrule.dialect import elementwise as ops
from ferrule.dialect.expr import Expr
from ferrule.dialect.types import UNSIGNED, accumulator
from ferrule.dialect.windows import Convolution, ReduceWindow, window_count
from ferrule.lowering.affine import materialize, to_affine_map
from ferrule.lowering.to_linalg.builders import Size, convert, empty, filled, generic, lowers, size_of, sizes_of
from ferrule.lowering.to_linalg.elementwise import apply_scalar
from ferrule.lowering.to_linalg.reduction import COMBINERS, identity, narrow
from ferrule.lowering.to_linalg.signless import declared_dtype


def _window_counts(op: Convolution | ReduceWindow, window: Sequence[int]) -> list[Size]:
    def count(axis: int, *sliding: int) -> Size:
        length = size_of(op.x, axis)
        if isinstance(length, int):
            return window_count(Expr.of(length), *sliding).constant
        return materialize(window_count(Expr.variable("length"), *sliding), {"length": length})

    return list(map(count, range(op.x.type.rank - len(window), op.x.type.rank), window, op.strides, op.dilations))


def _slide(
    op: Convolution | ReduceWindow,
    leading: Sequence[int],
    taps: tuple[ir.Value, Sequence[int]],
    start: ir.Value,
    body: Callable[..., ir.Value],
) -> ir.Value:
    """A generic over `op.x`, whose axes before the sliding ones follow the loops `leading`, and the tensor `taps`.

    The loops are the result's axes, then the reduced ones. Each of the two runs ends with the sliding axes.
    """
    sliding, kept = len(op.strides), range(start.type.rank)
    positions, offsets = kept[len(kept) - sliding :], taps[1][len(taps[1]) - sliding :]
    result = generic([(op.x, [*leading, *positions]), taps], (start, kept), body)
    attributes = result.owner.attributes
    names = [f"loop{loop}" for loop in range(len(attributes["iterator_types"]))]
    loops = [Expr.variable(name) for name in names]
    index = [loops[loop] for loop in leading] + [
        loops[position] * stride + loops[offset] * dilation
        for position, stride, offset, dilation in zip(positions, op.strides, offsets, op.dilations, strict=True)
    ]
    _, *other_maps = attributes["indexing_maps"]
    attributes["indexing_maps"] = ir.ArrayAttr.get([ir.AffineMapAttr.get(to_affine_map(index, names, [])), *other_maps])
    return result


@lowers(Convolution)
def lower_convolution(op: Convolution) -> ir.Value:
    result = op.type_of(op.result)
    wide, rank = accumulator(result.dtype), result.rank
    sizes = [*sizes_of(op.x, [0, 1]), size_of(op.filters, 1), *_window_counts(op, op.filters.type.shape[3:])]

    def multiply_add(a: ir.Value, b: ir.Value, so_far: ir.Value) -> ir.Value:
        return apply_scalar(ops.Add, so_far, apply_scalar(ops.Multiply, convert(a, wide), convert(b, wide)))

    filters = op.filters, [1, 2, *range(rank, 2 * rank - 2)]
    return narrow(_slide(op, [0, 1, rank], filters, filled(sizes, identity("sum", wide)), multiply_add), result.dtype)


@lowers(ReduceWindow)
def lower_reduce_window(op: ReduceWindow) -> ir.Value:
    dtype, rank = declared_dtype(op.operation, op.x), op.x.type.rank
    wide, leading = accumulator(dtype), range(rank - len(op.window))

    def combine(x: ir.Value, _: ir.Value, so_far: ir.Value) -> ir.Value:
        return apply_scalar(COMBINERS[op.kind], so_far, convert(x, wide), unsigned=dtype in UNSIGNED)

    # As in upstream's pooling, an operand that is never read gives the window's loops their sizes.
    window = empty(op.window, op.x.type.element_type), range(rank, rank + len(op.window))
    start = filled([*sizes_of(op.x, leading), *_window_counts(op, op.window)], identity(op.kind, wide))
    return narrow(_slide(op, leading, window, start, combine), dtype)
