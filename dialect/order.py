"""Ops that depend on the order along an axis: scans and sorting."""

from __future__ import annotations

from ferrule.dialect.definition import BOOL, INT, Attribute, Operand, one_of
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import Expr
from ferrule.dialect.tensor_op import FERRULE, TensorOp, require_axes, require_dtype, require_same_dtype
from ferrule.dialect.types import TensorType, format_shape, itemsize, sizes_agree

WORD_TYPES = ("float32", "float64", "int32", "int64")  # Every other type converts to one of these, keeping its order.
MAX_SORTED_LENGTH = 1 << 30
FIRST_RUN = 1024  # As many records as fit in the smallest shared memory of any target.


@FERRULE.op("scan")
class Scan(TensorOp):
    """Each element combined with all before it on `axis`, or with `reverse` all after it; `exclusive` omits its own.

    With a `span`, each part of that many elements is scanned by itself, beginning with its entry of `starts`.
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


@FERRULE.op("argsort")
class Argsort(TensorOp):
    """The indices that sort the last axis. Equal elements keep their order, NaN is largest, and -0.0 equals 0.0."""

    x = Operand()
    descending = Attribute(BOOL, default=False)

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
    """The first step that `argsort` lowers to: it sorts each run of 1024 elements of the last axis.

    It gives records, whose words lie along a new first axis: those of a key that compares unsigned, then the index.
    With `indices_only`, it gives the last word alone.
    """

    x = Operand()
    descending = Attribute(BOOL, default=False)
    indices_only = Attribute(BOOL, default=False)

    @staticmethod
    def rule(x: TensorType, indices_only: bool) -> TensorType:
        indices = Argsort.rule(x)
        return indices if indices_only else TensorType((Expr.of(itemsize(x.dtype) // 4 + 1), *x.shape), "int32")


@FERRULE.op("merge_runs")
class MergeRuns(TensorOp):
    """A later step of `argsort`: it merges each two adjacent sorted runs of `run` records.

    If rows are no longer than `idle_up_to`, it does nothing and its result is unspecified.
    """

    records = Operand()
    run = Attribute(INT)
    idle_up_to = Attribute(INT, default=0)
    indices_only = Attribute(BOOL, default=False)

    @staticmethod
    def rule(records: TensorType, run: int, idle_up_to: int, indices_only: bool) -> TensorType:
        if records.dtype != "int32" or records.rank < 2 or records.shape[0] not in (2, 3):
            raise Diagnostic(f"needs rows of records of 2 or 3 int32 words, not {records}")
        if not FIRST_RUN <= run < MAX_SORTED_LENGTH or run.bit_count() != 1:
            raise Diagnostic(f"needs a run that is a power of two from {FIRST_RUN} to 2^29, not {run}")
        if not 0 <= idle_up_to <= run:
            raise Diagnostic(f"can be idle only on rows of at most one run ({run}), not {idle_up_to}")
        return TensorType(records.shape[indices_only:], "int32")


@FERRULE.op("merge_runs_into")
class MergeRunsInto(MergeRuns):
    """A `merge_runs` that takes over the buffer of `destination`, and so gives that when it does nothing."""

    destination = Operand()

    def verify(self) -> None:
        super().verify()
        if self.destination.type != self.result.type:
            raise self.error(f"needs a destination of its result's type, not {self.type_of(self.destination)}")
