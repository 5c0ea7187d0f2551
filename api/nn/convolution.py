"""Convolutions, plain and transposed. Each is a product that reads its windows in place, so no im2col buffer exists."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.context import user_error
from ferrule.dialect.expr import ZERO, Expr, product
from ferrule.dialect.types import accumulator, format_shape
from ferrule.dialect.windows import Convolution
from ferrule.dimension import as_int
from ferrule.nn.parameters import add_bias, per_axis, require_choice, require_spatial
from ferrule.ops.assembly import insert, pad_sizes
from ferrule.ops.operation import operation
from ferrule.ops.shape import cut, permute, with_shape
from ferrule.promotion import broadcast, convert, promote
from ferrule.tracer import Tracer

Margins = Sequence[tuple[int, int]]  # For each of the last axes, what is added before and after. Below zero, it is cut.


def with_margins(x: Tracer, margins: Margins, value: float) -> Tracer:
    margins = [*[(0, 0)] * (x.ndim - len(margins)), *margins]
    return pad_sizes(x, [low for low, _ in margins], [high for _, high in margins], value)


def _grouped(x: Tracer, weight: Tracer, groups: Any, axes: int, is_transposed: bool) -> tuple[Tracer, Tracer]:
    """The operands as `[batch, group, input, *space]` and `[group, output, input, *window]`."""
    require_spatial(x, axes)
    groups = as_int(groups, "`groups`")
    layout = "[inputs, outputs / groups, *window]" if is_transposed else "[outputs, inputs / groups, *window]"
    if weight.ndim != axes + 2 or not all(size.is_constant and size != 0 for size in weight.type.shape[2:]):
        raise user_error(ValueError, f"needs a weight {layout} with a fixed window of rank {axes}, not {weight.type}")
    first, second, *window = weight.type.shape
    if groups < 1 or first % groups != 0:
        raise user_error(ValueError, f"cannot divide the weight {weight.type}, which is {layout}, into {groups} groups")
    *batch, channels = x.type.shape[:-axes]
    if channels != (wanted := first if is_transposed else second * groups):
        operands = f"the weight {weight.type} in {groups} group(s)"
        raise user_error(ValueError, f"{operands} takes {wanted} channels, but the input {x.type} has {channels}")
    weight = with_shape(weight, [Expr.of(groups), first // groups, second, *window])
    weight = permute(weight, [0, 2, 1, *range(3, weight.ndim)]) if is_transposed else weight
    return with_shape(x, [product(batch), *weight.type.sizes([0, 2]), *x.type.shape[-axes:]]), weight


def _correlate(
    x: Tracer, filters: Tracer, margins: Margins, strides: Sequence[int], dilations: Sequence[int]
) -> Tracer:
    padded, wide = with_margins(x, margins, 0), accumulator(x.type.dtype)
    return x.trace.apply(Convolution, x=padded, filters=filters, strides=strides, dilations=dilations, dtype=wide)


def _finish(total: Tracer, bias: Any, x: Tracer) -> Tracer:
    """From `[batch, group, output, *space]` to the layout of the input `x`."""
    _, groups, outputs, *space = total.type.shape
    batch = x.type.shape[: -len(space) - 1]
    return add_bias(with_shape(total, [*batch, groups * outputs, *space]), bias, x, len(batch))


def _convolution(axes: int) -> Callable[..., Any]:
    def convolve(
        x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
    ) -> Tracer:
        x, weight = promote(x, weight, floating=True)
        grouped, filters = _grouped(x, weight, groups, axes, is_transposed=False)
        strides, dilations = per_axis(stride, "stride", axes, 1), per_axis(dilation, "dilation", axes, 1)
        if isinstance(padding, str):
            require_choice(padding, "padding", ("valid", "same"))
            if padding == "same" and max(strides) > 1:
                raise user_error(ValueError, f"padding='same' needs a stride of 1, not {stride!r}")
            reaches = [(size.constant - 1) * gap for size, gap in zip(filters.type.shape[3:], dilations, strict=True)]
            margins = [(reach // 2, reach - reach // 2) if padding == "same" else (0, 0) for reach in reaches]
        else:
            margins = [(size, size) for size in per_axis(padding, "padding", axes, 0)]
        return _finish(_correlate(grouped, filters, margins, strides, dilations), bias, x)

    convolve.__name__ = convolve.__qualname__ = f"conv{axes}d"
    convolve.__doc__ = f"""Correlates `x[batch, inputs, *space]` with `weight[outputs, inputs / groups, *window]`.

    There are {axes} spatial axes, and the batch axis may be left out. `stride`, `padding` and `dilation` are each one
    integer, or one per spatial axis; `padding` may also be "valid" or "same".
    """
    return operation("stride", "padding", "dilation", "groups")(convolve)


@dataclass(frozen=True)
class _Phases:
    """Neighbouring phases of one axis that have equally many taps and one `shift`, and so share a convolution."""

    first: int
    count: int
    taps: int
    shift: int


@dataclass(frozen=True)
class _Upsampling:
    """One axis of a transposed convolution, in which tap `k` of input `i` adds to position `i * stride + k * dilation`.

    The taps `k`, `k + period`, ... make up phase `k`. They reach every `stride`-th position, and those positions are a
    plain convolution of the input with them. So the result is built in blocks of `stride` positions, and no inserted
    zero is ever multiplied.
    """

    window: int
    stride: int
    dilation: int
    padding: int
    output_padding: int

    @property
    def period(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def tap_distance(self) -> int:
        """Between the inputs that the taps of one phase read."""
        return self.dilation * self.period // self.stride

    @property
    def overhang(self) -> int:
        """How much longer the result is than `stride` times the input."""
        return (self.window - 1) * self.dilation + 1 + self.output_padding - 2 * self.padding - self.stride

    @property
    def extra_blocks(self) -> int:
        """How many more blocks the result touches than the input has elements."""
        return -(-(self.padding % self.stride + self.overhang) // self.stride)

    @property
    def surplus(self) -> tuple[int, int]:
        """The positions of those blocks that lie before and after the result."""
        before = self.padding % self.stride
        return before, self.extra_blocks * self.stride - self.overhang - before

    def phases(self) -> list[_Phases]:
        def describe(phase: int) -> tuple[int, int]:
            return len(range(phase, self.window, self.period)), phase * self.dilation // self.stride

        runs = [list(run) for _, run in itertools.groupby(range(min(self.period, self.window)), describe)]
        return [_Phases(run[0], len(run), *describe(run[0])) for run in runs]

    def margins(self, phases: _Phases) -> tuple[int, int]:
        skipped = self.padding // self.stride - phases.shift
        return (phases.taps - 1) * self.tap_distance - skipped, self.extra_blocks + skipped


def _interleaved(firsts: Sequence[Any], seconds: Sequence[Any]) -> list[Any]:
    return [each for pair in zip(firsts, seconds, strict=True) for each in pair]


def _convolve_phases(x: Tracer, filters: Tracer, axes: Sequence[_Upsampling], runs: Sequence[_Phases]) -> Tracer:
    """Gives `[batch, group, output, block, phase, block, phase, ...]`, with the phases computed as more outputs."""
    (groups, outputs, inputs), rank = filters.type.shape[:3], len(axes)
    taps, counts = [Expr.of(run.taps) for run in runs], [Expr.of(run.count) for run in runs]
    filters = with_margins(filters, [(0, -axis.window % axis.period) for axis in axes], 0)
    split = _interleaved([Expr.of(axis.window).ceil_div(axis.period) for axis in axes], [a.period for a in axes])
    filters = with_shape(filters, [groups, outputs, inputs, *map(Expr.of, split)])
    backwards = [slice(run.taps - 1, None, -1) for run in runs]
    chosen = _interleaved(backwards, [slice(run.first, run.first + run.count) for run in runs])
    filters = cut(filters, dict(enumerate(chosen, 3)))
    filters = permute(filters, [0, 1, *range(4, filters.ndim, 2), 2, *range(3, filters.ndim, 2)])
    filters = with_shape(filters, [groups, outputs * product(counts), inputs, *taps])

    margins = [axis.margins(run) for axis, run in zip(axes, runs, strict=True)]
    total = _correlate(x, filters, margins, [1] * rank, [axis.tap_distance for axis in axes])
    total = with_shape(total, [x.type.shape[0], groups, outputs, *counts, *total.type.shape[3:]])
    return permute(total, [0, 1, 2, *_interleaved(range(3 + rank, total.ndim), range(3, 3 + rank))])


def _upsample(x: Tracer, filters: Tracer, axes: Sequence[_Upsampling]) -> Tracer:
    """Gives `[batch, group, output, *space]` in whole blocks, with each axis's surplus still on."""
    leading = [x.type.shape[0], *filters.type.shape[:2]]
    blocks = [length + axis.extra_blocks for length, axis in zip(x.type.shape[3:], axes, strict=True)]
    strides = [Expr.of(axis.stride) for axis in axes]
    total = broadcast(convert(0, accumulator(x.type.dtype)), (*leading, *_interleaved(blocks, strides)))
    for runs in itertools.product(*(axis.phases() for axis in axes)):
        piece = _convolve_phases(x, filters, axes, runs)
        offsets = [Expr.of(run.first * axis.dilation % axis.stride) for axis, run in zip(axes, runs, strict=True)]
        starts = [ZERO] * 3 + _interleaved([ZERO] * len(axes), offsets)
        steps = [1] * 3 + _interleaved([1] * len(axes), [axis.dilation for axis in axes])
        total = piece if piece.type == total.type else insert(total, piece, starts, steps)
    return with_shape(total, [*leading, *(count * stride for count, stride in zip(blocks, strides, strict=True))])


def _transposed_convolution(rank: int) -> Callable[..., Any]:
    def convolve(
        x: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tracer:
        x, weight = promote(x, weight, floating=True)
        grouped, filters = _grouped(x, weight, groups, rank, is_transposed=True)
        steps = per_axis(stride, "stride", rank, 1), per_axis(dilation, "dilation", rank, 1)
        paddings = per_axis(padding, "padding", rank, 0), per_axis(output_padding, "output_padding", rank, 0)
        axes = list(map(_Upsampling, [size.constant for size in filters.type.shape[3:]], *steps, *paddings))
        if any(axis.output_padding >= max(axis.stride, axis.dilation) for axis in axes):
            limits = f"the stride {stride!r} or the dilation {dilation!r}"
            raise user_error(ValueError, f"`output_padding` must be below {limits}, not {output_padding!r}")
        lengths = [size * axis.stride + axis.overhang for size, axis in zip(grouped.type.shape[3:], axes, strict=True)]
        if any((-length).is_non_negative() for length in lengths):
            raise user_error(ValueError, f"the padding {padding!r} leaves the sizes {format_shape(lengths)}")
        result = _finish(_upsample(grouped, filters, axes), bias, x)
        return with_margins(result, [(-axis.surplus[0], -axis.surplus[1]) for axis in axes], 0)

    convolve.__name__ = convolve.__qualname__ = f"conv_transpose{rank}d"
    convolve.__doc__ = f"""The transpose of `conv{rank}d`, with `weight[inputs, outputs / groups, *window]`.

    An axis of size `n` becomes `(n - 1) * stride - 2 * padding + dilation * (window - 1) + output_padding + 1`.
    """
    return operation("stride", "padding", "output_padding", "groups", "dilation")(convolve)


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
