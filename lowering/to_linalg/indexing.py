"""Lowers the ops that make and follow indices."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.indexing import Gather, Iota, Size
from ferrule.lowering.to_linalg.builders import (
    as_index,
    compare,
    constant,
    declared_sizes,
    emit,
    generate,
    i64,
    lowers,
    sizes_of,
)


def _loop_index(loop: int) -> ir.Value:
    return emit("linalg.index", [], ir.IndexType.get(), dim=i64(loop))


@lowers(Iota)
def lower_iota(op: Iota) -> ir.Value:
    element, sizes = op.result.type.element_type, declared_sizes(op.result, op.sizes)
    return generate(sizes, element, [], lambda: emit("arith.index_cast", [_loop_index(op.axis)], element))


@lowers(Size)
def lower_size(op: Size) -> ir.Value:
    element = op.result.type.element_type
    return generate([], element, [], lambda: emit("arith.index_cast", [op.size], element))


@lowers(Gather)
def lower_gather(op: Gather) -> ir.Value:
    axis, element, source = op.axis, op.x.type.element_type, sizes_of(op.x)
    end = axis + op.indices.type.rank
    sizes = [*source[:axis], *sizes_of(op.indices), *source[axis + 1 :]]

    def read(index: ir.Value) -> ir.Value:
        length = emit("arith.index_cast", [as_index(source[axis])], index.type)
        is_negative = compare("lt", index, constant(0, index.type))
        wrapped = emit("arith.select", [is_negative, emit("arith.addi", [index, length]), index])
        position = emit("arith.index_cast", [wrapped], ir.IndexType.get())
        before, after = map(_loop_index, range(axis)), map(_loop_index, range(end, len(sizes)))
        return emit("tensor.extract", [op.x, *before, position, *after], element)

    return generate(sizes, element, [(op.indices, range(axis, end))], read)
