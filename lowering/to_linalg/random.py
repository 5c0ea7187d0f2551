"""Lowers the source of random bits."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.random import Threefry
from ferrule.lowering.threefry import threefry
from ferrule.lowering.to_linalg.builders import emit, generate, i64, lowers, sizes_of
from ferrule.lowering.values import Term


@lowers(Threefry)
def lower_threefry(op: Threefry) -> ir.Value:
    element, loops = op.result.type.element_type, range(op.counter0.type.rank)

    def word(*scalars: ir.Value) -> ir.Value:
        # A thread that holds both words of a counter computes equal rounds for them, which are merged later.
        position = emit(
            "arith.index_cast", [emit("linalg.index", [], ir.IndexType.get(), dim=i64(len(loops)))], element
        )
        return Term(position).equals(0).select(*threefry(*map(Term, scalars))).value

    inputs = [(op.key0, ()), (op.key1, ()), (op.counter0, loops), (op.counter1, loops)]
    return generate([*sizes_of(op.counter0), 2], element, inputs, word)
