"""Lowers `argsort` to a merge sort, or for rows that may be long to a radix sort."""

from __future__ import annotations

from typing import Any

from mlir import ir

from ferrule.dialect.order import DIGIT_BITS, FIRST_RUN, Argsort, CountDigits, MergeRuns, Scan, SortByDigit, SortRuns
from ferrule.dialect.tensor_op import TensorOp
from ferrule.dialect.types import TensorType
from ferrule.lowering.fusion.groups import FROM_MEMORY
from ferrule.lowering.to_linalg.builders import lowers

LONGEST_MERGED_ROW = 1 << 17  # Merging takes a launch for each doubling, and a radix sort three for each byte of a key.


def _step(op: type[TensorOp], **fields: Any) -> ir.Value:
    types = {name: TensorType.from_ir(value.type) for name, value in fields.items() if isinstance(value, ir.Value)}
    return op.create([op.infer(**fields | types).to_ir()], **fields).result


@lowers(Argsort)
def lower_argsort(op: Argsort) -> ir.Value:
    length = op.type_of(op.x).shape[-1]
    is_short = length.is_constant and length.constant <= LONGEST_MERGED_ROW
    return _merge_sort(op, length.constant) if is_short else _radix_sort(op)


def _merge_sort(op: Argsort, length: int) -> ir.Value:
    runs = [FIRST_RUN << i for i in range((max(length - 1, 0) // FIRST_RUN).bit_length())]
    records = _step(SortRuns, x=op.x, descending=op.descending, indices_only=not runs)
    for run in runs:
        records = _step(MergeRuns, records=records, run=run, indices_only=run == runs[-1])
    return records


def _radix_sort(op: Argsort) -> ir.Value:
    x, passes, axis = op.x, op.x.type.element_type.width // DIGIT_BITS, op.x.type.rank - 1
    for number in range(passes):
        source = {"x": x, "descending": op.descending and number == 0, "is_records": number > 0}
        counts = _step(CountDigits, **source)
        # Keys that were computed twice might be rounded in two ways, and then the counts would not fit them.
        counts.owner.attributes[FROM_MEMORY] = ir.UnitAttr.get()
        remaining = Scan.create([counts.type], x=counts, kind="sum", axis=axis, reverse=True).result
        x = _step(SortByDigit, remaining=remaining, indices_only=number == passes - 1, **source)
    return x
