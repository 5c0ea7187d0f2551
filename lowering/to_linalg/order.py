"""Lowers `argsort` to a merge sort: one op that sorts short runs, then one for each doubling of their length."""

from __future__ import annotations

from typing import Any

from mlir import ir
from mlir.dialects import tensor

from ferrule.dialect.order import FIRST_RUN, MAX_SORTED_LENGTH, Argsort, MergeRuns, MergeRunsInto, SortRuns
from ferrule.dialect.tensor_op import TensorOp
from ferrule.dialect.types import TensorType
from ferrule.lowering.to_linalg.builders import lowers, sizes_of, split_sizes


def _step(op: type[TensorOp], **fields: Any) -> ir.Value:
    types = {name: TensorType.from_ir(value.type) for name, value in fields.items() if isinstance(value, ir.Value)}
    return op.create([op.infer(**fields | types).to_ir()], **fields).result


def _runs_below(length: int) -> list[int]:
    return [FIRST_RUN << i for i in range((max(length - 1, 0) // FIRST_RUN).bit_length())]


@lowers(Argsort)
def lower_argsort(op: Argsort) -> ir.Value:
    length = op.type_of(op.x).shape[-1]
    runs = _runs_below(length.constant if length.is_constant else MAX_SORTED_LENGTH)
    records = _step(SortRuns, x=op.x, descending=op.descending, indices_only=not runs)
    if length.is_constant:
        for run in runs:
            records = _step(MergeRuns, records=records, run=run, idle_up_to=0, indices_only=run == runs[-1])
        return records
    # Each call skips the merges that it does not need. They come in pairs that end in the buffer where they began,
    # so the records are in the same place however many have run.
    for run in runs[::2]:
        common = {"idle_up_to": run, "indices_only": False}
        merged = _step(MergeRuns, records=records, run=run, **common)
        records = _step(MergeRunsInto, records=merged, destination=records, run=2 * run, **common)
    return _last_word(records, op)


def _last_word(records: ir.Value, op: Argsort) -> ir.Value:
    static, dynamic = split_sizes([1, *sizes_of(op.x)])
    starts = [records.type.shape[0] - 1] + [0] * op.x.type.rank
    return tensor.extract_slice(op.result.type, records, [], dynamic, [], starts, static, [1] * len(static))
