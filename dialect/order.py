"""Ops that depend on the order along an axis: scans and sorting."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.dialect.definition import BOOL, INT, Attribute, Operand, one_of
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import Expr
from ferrule.dialect.scanning import Running, scan_gradient
from ferrule.dialect.tensor_op import DISCRETE, FERRULE, TensorOp, require_axes, require_dtype, require_same_dtype
from ferrule.dialect.types import Shape, TensorType, format_shape, itemsize, sizes_agree
from ferrule.dialect.values import Cotangents, Value

WORD_TYPES = ("float32", "float64", "int32", "int64")  # Every other type converts to one of these, keeping its order.
MAX_SORTED_LENGTH = 1 << 30
FIRST_RUN = 1024  # As many records as fit in the smallest shared memory of any target.
DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
RADIX_SPAN = 4096  # How many elements of a row one workgroup counts, and then moves, in a pass of a radix sort.


@FERRULE.op("scan")
class Scan(TensorOp):
    """Each element combined with all before it on `axis`, or with `reverse` all after it; `exclusive` omits its own.

    With a `span`, each part of that many elements is scanned by itself, beginning with its entry of `starts`.
    That must combine all the elements before the part, so the gradient goes to `x` alone.
    """

    x = Operand()
    starts = Operand(arity="optional")
    kind = Attribute(one_of("sum", "prod", "max", "min", "logsumexp"))
    axis = Attribute(INT, default=0)
    exclusive = Attribute(BOOL, default=False)
    reverse = Attribute(BOOL, default=False)
    span = Attribute(INT, default=0)

    @staticmethod
    def rule(x: TensorType, starts: TensorType | None, kind: str, axis: int, span: int) -> TensorType:
        require_dtype(x, WORD_TYPES[:2] if kind == "logsumexp" else WORD_TYPES)
        require_axes([axis], x)
        if (starts is None) != (span == 0) or span < 0 or span.bit_count() > 1:
            raise Diagnostic(f"needs starts and a span that is a power of two, or neither; the span is {span}")
        if starts is not None:
            require_same_dtype(x, starts)
            parts = (*x.shape[:axis], x.shape[axis].ceil_div(span), *x.shape[axis + 1 :])
            if not sizes_agree(starts.shape, parts):
                raise Diagnostic(f"needs starts of shape {format_shape(parts)}, not {starts}")
        return x

    @staticmethod
    def gradient(g: Value, x: Value, result: Value, kind: str, axis: int, exclusive: bool, reverse: bool) -> Cotangents:
        return {"x": scan_gradient(Running(axis, exclusive, reverse), kind, g, x, result), "starts": None}


@FERRULE.op("argsort")
class Argsort(TensorOp):
    """The indices that sort the last axis. Equal elements keep their order, NaN is largest, and -0.0 equals 0.0."""

    x = Operand()
    descending = Attribute(BOOL, default=False)
    gradient = DISCRETE

    @staticmethod
    def rule(x: TensorType) -> TensorType:
        require_dtype(x, WORD_TYPES)
        if x.rank == 0:
            raise Diagnostic(f"needs an axis to sort, and {x} has none")
        if x.shape[-1].is_constant and x.shape[-1].constant > MAX_SORTED_LENGTH:
            raise Diagnostic(f"can sort at most {MAX_SORTED_LENGTH} elements along an axis, not {x.shape[-1]}")
        return TensorType(x.shape, "int32")


@FERRULE.op("sort_runs")
class SortRuns(TensorOp):
    """The first step of a merge sort: it sorts each run of 1024 elements of the last axis.

    It gives records, whose words lie along a new first axis: those of a key that compares unsigned, then the index.
    With `indices_only`, it gives the last word alone.
    """

    x = Operand()
    descending = Attribute(BOOL, default=False)
    indices_only = Attribute(BOOL, default=False)
    gradient = DISCRETE

    @staticmethod
    def rule(x: TensorType, indices_only: bool) -> TensorType:
        indices = Argsort.rule(x)
        return indices if indices_only else TensorType((Expr.of(itemsize(x.dtype) // 4 + 1), *x.shape), "int32")


@FERRULE.op("merge_runs")
class MergeRuns(TensorOp):
    """A later step of a merge sort: it merges each two adjacent sorted runs of `run` records."""

    records = Operand()
    run = Attribute(INT)
    indices_only = Attribute(BOOL, default=False)
    gradient = DISCRETE

    @staticmethod
    def rule(records: TensorType, run: int, indices_only: bool) -> TensorType:
        record_words(records, is_records=True)
        if not FIRST_RUN <= run < MAX_SORTED_LENGTH or run.bit_count() != 1:
            raise Diagnostic(f"needs a run that is a power of two from {FIRST_RUN} to 2^29, not {run}")
        return TensorType(records.shape[indices_only:], "int32")


def record_words(x: TensorType, is_records: bool) -> int:
    """How many words the records have that `x` holds, or that are made from it."""
    if not is_records:
        Argsort.rule(x)
        return itemsize(x.dtype) // 4 + 1
    if x.dtype != "int32" or x.rank < 2 or x.shape[0] not in (2, 3):
        raise Diagnostic(f"needs rows of records of 2 or 3 int32 words, not {x}")
    return x.shape[0].constant


def counts_shape(rows: Sequence[Expr]) -> Shape:
    return *rows[:-1], rows[-1].ceil_div(RADIX_SPAN), Expr.of(DIGITS)


@FERRULE.op("count_digits")
class CountDigits(TensorOp):
    """Begins a pass of a radix sort: how many keys in each span of 4096 have each value of their lowest byte.

    `x` holds the values to sort, or with `is_records` what the last pass gave. The last span's count of 255 may be
    too high.
    """

    x = Operand()
    descending = Attribute(BOOL, default=False)
    is_records = Attribute(BOOL, default=False)
    gradient = DISCRETE

    @staticmethod
    def rule(x: TensorType, is_records: bool) -> TensorType:
        record_words(x, is_records)
        return TensorType(counts_shape(x.shape[is_records:]), "int32")


@FERRULE.op("sort_by_digit")
class SortByDigit(TensorOp):
    """Ends a pass of a radix sort: it sorts records stably by their keys' lowest byte, and shifts that byte out.

    `remaining` must be the sums of `count_digits` of the same `x`, from each span to the last.
    """

    x = Operand()
    remaining = Operand()
    descending = Attribute(BOOL, default=False)
    is_records = Attribute(BOOL, default=False)
    indices_only = Attribute(BOOL, default=False)
    gradient = DISCRETE

    @staticmethod
    def rule(x: TensorType, remaining: TensorType, is_records: bool, indices_only: bool) -> TensorType:
        counts = CountDigits.rule(x, is_records)
        if remaining.dtype != counts.dtype or not sizes_agree(remaining.shape, counts.shape):
            raise Diagnostic(f"needs sums of counts of type {counts}, not {remaining}")
        return TensorType((Expr.of(record_words(x, is_records)), *x.shape[is_records:])[indices_only:], "int32")
