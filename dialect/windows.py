"""Ops that slide a window over the last axes of a tensor. They do not pad: padding is a view of its own."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.dialect.definition import INTS, Attribute, Operand, one_of
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import Expr
from ferrule.dialect.tensor_op import FERRULE, TensorOp, require_dtype, require_same_dtype
from ferrule.dialect.types import FLOATS, NUMBERS, Shape, TensorType, accumulator, format_shape, sizes_agree


def window_count(length: Expr, window: int, stride: int, dilation: int) -> Expr:
    """How many whole windows fit along an axis."""
    return (length - (window - 1) * dilation - 1) // stride + 1


def _window_counts(x: TensorType, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Shape:
    given = f"{list(window)}, {list(strides)} and {list(dilations)}"
    if not len(window) == len(strides) == len(dilations) <= x.rank:
        raise Diagnostic(f"needs a window size, a stride and a dilation for each of the last axes of {x}, not {given}")
    if any(number < 1 for number in (*window, *strides, *dilations)):
        raise Diagnostic(f"needs positive window sizes, strides and dilations, not {given}")
    lengths = x.shape[x.rank - len(window) :]
    counts = tuple(map(window_count, lengths, window, strides, dilations))
    if any(count.is_constant and count.constant < 1 for count in counts):
        sizes = format_shape(lengths)
        raise Diagnostic(f"cannot fit a window {list(window)} with dilations {list(dilations)} in the sizes {sizes}")
    return counts


@FERRULE.op("convolution")
class Convolution(TensorOp):
    """Correlates `x[batch, group, input, *space]` with `filters[group, output, input, *window]`.

    The result is `[batch, group, output, *positions]`, in the operands' type or the one that they are summed in.
    """

    x = Operand()
    filters = Operand()
    strides = Attribute(INTS)
    dilations = Attribute(INTS)

    @staticmethod
    def rule(
        x: TensorType, filters: TensorType, strides: Sequence[int], dilations: Sequence[int], dtype: str
    ) -> TensorType:
        require_dtype(x, FLOATS)
        require_same_dtype(x, filters)
        if not 3 <= x.rank == filters.rank or not sizes_agree(x.sizes([1, 2]), filters.sizes([0, 2])):
            layouts = "[batch, group, input, *space] and [group, output, input, *window]"
            raise Diagnostic(f"needs operands {layouts}, not {x} and {filters}")
        if not all(size.is_constant for size in filters.shape[3:]):
            raise Diagnostic(f"needs a window of fixed size, not {format_shape(filters.shape[3:])}")
        if dtype not in (x.dtype, accumulator(x.dtype)):
            raise Diagnostic(f"can give {x.dtype} or the type that it is summed in, not {dtype}", kind=TypeError)
        counts = _window_counts(x, [size.constant for size in filters.shape[3:]], strides, dilations)
        return TensorType((*x.shape[:2], filters.shape[1], *counts), dtype)


@FERRULE.op("reduce_window")
class ReduceWindow(TensorOp):
    """Combines the elements of each window over the last axes of `x`."""

    x = Operand()
    kind = Attribute(one_of("sum", "max"))
    window = Attribute(INTS)
    strides = Attribute(INTS)
    dilations = Attribute(INTS)

    @staticmethod
    def rule(x: TensorType, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> TensorType:
        require_dtype(x, NUMBERS)
        counts = _window_counts(x, window, strides, dilations)
        return TensorType(x.shape[: x.rank - len(counts)] + counts, x.dtype)
