"""Lowers the ops that rearrange elements. The copies among them cost nothing once fused."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from ferrule.dialect.shape import Broadcast, Insert, Reshape, Slice, Strided, Transpose
from ferrule.lowering.to_linalg.builders import (
    Size,
    as_index,
    declared_sizes,
    emit,
    empty,
    generate,
    i64,
    lowers,
    segments,
    sizes_of,
    split_sizes,
)


@lowers(Broadcast)
def lower_broadcast(op: Broadcast) -> ir.Value:
    source, result = op.x.type, op.result.type
    access = [axis if size == result.shape[axis] else None for size, axis in zip(source.shape, op.axes, strict=True)]
    return generate(declared_sizes(op.result, op.sizes), result.element_type, [(op.x, access)], lambda x: x)


@lowers(Transpose)
def lower_transpose(op: Transpose) -> ir.Value:
    access = [op.permutation.index(axis) for axis in range(op.x.type.rank)]
    return generate(sizes_of(op.x, op.permutation), op.x.type.element_type, [(op.x, access)], lambda x: x)


def reshape(x: ir.Value, sizes: Sequence[Size]) -> ir.Value:
    values = [as_index(size) for size in sizes]
    shape = emit("tensor.from_elements", values, ir.RankedTensorType.get([len(sizes)], ir.IndexType.get()))
    return emit("tensor.reshape", [x, shape], ir.RankedTensorType.get(split_sizes(sizes)[0], x.type.element_type))


@lowers(Reshape)
def lower_reshape(op: Reshape) -> ir.Value:
    sizes = declared_sizes(op.result, op.sizes)
    if len(sizes) != 1 or isinstance(sizes[0], int):
        return reshape(op.x, sizes)
    # Upstream folds a reshape from vector to vector away, and with it the check that their lengths are equal.
    both_axes = ir.ArrayAttr.get([ir.ArrayAttr.get([i64(0), i64(1)])])
    return emit("tensor.collapse_shape", [reshape(op.x, [1, *sizes])], op.result.type, reassociation=both_axes)


def _strided(name: str, op: Strided, tensors: Sequence[ir.Value], sizes: Sequence[Size]) -> ir.Value:
    given = iter(op.sizes)
    static_starts, starts = split_sizes([next(given) if start == op.RUN_TIME else start for start in op.starts])
    static_sizes, dynamic_sizes = split_sizes(sizes)
    return emit(
        name,
        [*tensors, *starts, *dynamic_sizes],
        op.result.type,
        static_offsets=ir.DenseI64ArrayAttr.get(static_starts),
        static_sizes=ir.DenseI64ArrayAttr.get(static_sizes),
        static_strides=ir.DenseI64ArrayAttr.get(list(op.steps)),
        **segments(*[1] * len(tensors), len(starts), len(dynamic_sizes), 0),
    )


@lowers(Slice)
def lower_slice(op: Slice) -> ir.Value:
    sizes = declared_sizes(op.result, op.sizes[op.leading_sizes() :])
    if 0 in op.result.type.shape:  # Upstream's verifier wants each start inside its axis even when nothing is read.
        return empty(sizes, op.result.type.element_type)
    return _strided("tensor.extract_slice", op, [op.x], sizes)


@lowers(Insert)
def lower_insert(op: Insert) -> ir.Value:
    if 0 in op.piece.type.shape:
        return op.whole
    return _strided("tensor.insert_slice", op, [op.piece, op.whole], sizes_of(op.piece))
