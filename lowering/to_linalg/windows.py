"""Lowers the ops that slide a window, each to a generic that reads `position * stride + tap * dilation`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import tensor

from ferrule.dialect import elementwise as ops
from ferrule.dialect.expr import Expr, product
from ferrule.dialect.types import UNSIGNED, accumulator, element_type, integer_range
from ferrule.dialect.windows import (
    Convolution,
    FilterGradient,
    LocatePeaks,
    ReduceWindow,
    Slide,
    Sliding,
    SpreadWindow,
    slides,
)
from ferrule.lowering.affine import materialize, to_affine_map
from ferrule.lowering.to_linalg.builders import (
    Size,
    compare,
    constant,
    convert,
    declared_sizes,
    emit,
    empty,
    filled,
    generate,
    generic,
    lowers,
    map_elements,
    size_of,
    sizes_of,
    split_sizes,
)
from ferrule.lowering.to_linalg.elementwise import apply_scalar
from ferrule.lowering.to_linalg.indexing import loop_number
from ferrule.lowering.to_linalg.reduction import COMBINERS, identity, narrow
from ferrule.lowering.to_linalg.shape import reshape
from ferrule.lowering.to_linalg.signless import declared_dtype

# A filter gradient is a small result of very long sums. They are cut into parts until there are so many tiles.
ENOUGH_TILES, TILE_SIDE, SHORTEST_PART, PARTS_OF_A_NAMED_BATCH = 256, 128, 1024, 16


def _slides(op: Sliding, window: Sequence[int]) -> list[Slide]:
    return slides(window, op.strides, op.dilations, op.lows, op.highs)


def _derived(function: Callable[..., Expr], *sizes: Size) -> Size:
    names = {f"size{i}": size for i, size in enumerate(sizes)}
    result = function(*(Expr.of(size) if isinstance(size, int) else Expr.variable(key) for key, size in names.items()))
    return result.constant if result.is_constant else materialize(result, names)


def _last_sizes(x: ir.Value, count: int) -> list[Size]:
    return sizes_of(x, range(x.type.rank - count, x.type.rank))


def _window_counts(x: ir.Value, axes: Sequence[Slide]) -> list[Size]:
    return [_derived(axis.count, length) for axis, length in zip(axes, _last_sizes(x, len(axes)), strict=True)]


def _placed(x: ir.Value, starts: Sequence[int], sizes: Sequence[Size], filler: ir.Value) -> ir.Value:
    static, dynamic = split_sizes(sizes_of(x))
    if 0 in static:
        return filled(sizes, filler)
    return tensor.insert_slice(x, filled(sizes, filler), [], dynamic, [], starts, static, [1] * len(static))


def _padded(x: ir.Value, margins: Sequence[tuple[int, int]], filler: ir.Value) -> ir.Value:
    """Adds elements before and after each of the last axes, and then cuts some off where a margin is negative."""
    margins, lengths = [(0, 0)] * (x.type.rank - len(margins)) + list(margins), sizes_of(x)

    def sizes(margins: Sequence[tuple[int, int]]) -> list[Size]:
        return [_derived(Expr.of(sum(pair)).__add__, length) for pair, length in zip(margins, lengths, strict=True)]

    added = [(max(low, 0), max(high, 0)) for low, high in margins]
    if any(map(any, added)):
        x = _placed(x, [low for low, _ in added], sizes(added), filler)
    if added == margins:
        return x
    (static, dynamic), starts = split_sizes(sizes(margins)), [max(-low, 0) for low, _ in margins]
    result = ir.RankedTensorType.get(static, x.type.element_type)
    return tensor.extract_slice(result, x, [], dynamic, [], starts, static, [1] * len(static))


def _with_margins(x: ir.Value, axes: Sequence[Slide], filler: ir.Value | None = None) -> ir.Value:
    filler = constant(0, x.type.element_type) if filler is None else filler
    return _padded(x, [(axis.low, axis.high) for axis in axes], filler)


def _loops(numbers: Sequence[int]) -> list[Expr]:
    return [Expr.variable(f"loop{number}") for number in numbers]


def _in_window(axes: Sequence[Slide], positions: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
    return [at * axis.stride + tap * axis.dilation for axis, at, tap in zip(axes, positions, taps, strict=True)]


def _reduction(
    inputs: Sequence[tuple[ir.Value, Sequence[Expr]]], start: ir.Value, loops: int, body: Callable[..., ir.Value]
) -> ir.Value:
    """A generic with inputs at any index. Its loops are the result's axes, then the reduced ones."""
    result = generic([(value, range(loops)) for value, _ in inputs], (start, range(start.type.rank)), body)
    attributes, names = result.owner.attributes, list(map(str, _loops(range(loops))))
    maps = [ir.AffineMapAttr.get(to_affine_map(index, names, [])) for _, index in inputs]
    attributes["indexing_maps"] = ir.ArrayAttr.get([*maps, attributes["indexing_maps"][len(maps)]])
    return result


def _multiply_add(wide: str, a: ir.Value, b: ir.Value, so_far: ir.Value) -> ir.Value:
    return apply_scalar(ops.Add, so_far, apply_scalar(ops.Multiply, convert(a, wide), convert(b, wide)))


@lowers(Convolution)
def lower_convolution(op: Convolution) -> ir.Value:
    result, axes = op.type_of(op.result), _slides(op, op.filters.type.shape[3:])
    wide, loops = accumulator(result.dtype), _loops(range(2 * result.rank - 2))
    (batch, group, output, *positions), (channel, *taps) = loops[: result.rank], loops[result.rank :]
    start = filled(
        [*sizes_of(op.x, [0, 1]), size_of(op.filters, 1), *_window_counts(op.x, axes)], identity("sum", wide)
    )
    inputs = [
        (_with_margins(op.x, axes), [batch, group, channel, *_in_window(axes, positions, taps)]),
        (op.filters, [group, output, channel, *taps]),
    ]
    return narrow(_reduction(inputs, start, len(loops), functools.partial(_multiply_add, wide)), result.dtype)


def _parts(op: FilterGradient) -> tuple[int, int]:
    """Into how many parts the batch is cut, and into how many bands the first axis of positions."""
    batch, _, _, *positions = op.type_of(op.y).shape
    groups, outputs, *columns = op.type_of(op.result).shape
    tiles, depth = (
        groups * outputs.ceil_div(TILE_SIDE) * product(columns).ceil_div(TILE_SIDE),
        product(positions) * batch,
    )
    wanted = -(-ENOUGH_TILES // max(tiles.constant, 1)) if tiles.is_constant else 1
    wanted = max(min(wanted, depth.constant // SHORTEST_PART), 1) if depth.is_constant else wanted
    if not batch.is_constant:
        return min(wanted, PARTS_OF_A_NAMED_BATCH), 1
    if wanted <= batch.constant:
        return batch.ceil_div(batch.constant // wanted).constant, 1
    parts, rows = max(batch.constant, 1), positions[0].constant if positions and positions[0].is_constant else 1
    return parts, max(count for count in range(1, -(-wanted // parts) + 1) if rows % count == 0)


def _cut_batch(x: ir.Value, parts: int) -> ir.Value:
    """`[part, batch, ...]`, filled up with zeros."""
    batch, *others = sizes_of(x)
    each = _derived(lambda size: size.ceil_div(parts), batch)
    if (whole := _derived(lambda size: size.ceil_div(parts) * parts, batch)) != batch:
        x = _placed(x, [0] * x.type.rank, [whole, *others], constant(0, x.type.element_type))
    return reshape(x, [parts, each, *others])


@lowers(FilterGradient)
def lower_filter_gradient(op: FilterGradient) -> ir.Value:
    result, axes, (parts, bands) = op.type_of(op.result), _slides(op, op.window), _parts(op)
    wide, loops = accumulator(result.dtype), _loops(range(2 * result.rank))
    (part, band, group, output, channel, *taps), (batch, *positions) = (
        loops[: result.rank + 2],
        loops[result.rank + 2 :],
    )
    x, y = _cut_batch(_with_margins(op.x, axes), parts), _cut_batch(op.y, parts)
    sizes, places = sizes_of(y), list(positions)
    if bands > 1:
        sizes[4] = y.type.shape[4] // bands
        places[0] += band * sizes[4]
    inputs = [
        (reshape(y, [*sizes[:4], bands, *sizes[4:]]), [part, batch, group, output, band, *positions]),
        (x, [part, batch, group, channel, *_in_window(axes, places, taps)]),
    ]
    shape, zero = [*sizes[2:4], size_of(op.x, 2), *op.window], identity("sum", wide)
    totals = _reduction(
        inputs, filled([parts, bands, *shape], zero), len(loops), functools.partial(_multiply_add, wide)
    )
    if parts * bands == 1:
        return narrow(reshape(totals, shape), result.dtype)
    kept = filled(shape, zero), range(2, result.rank + 2)
    total = generic([(totals, range(result.rank + 2))], kept, functools.partial(apply_scalar, ops.Add))
    return narrow(total, result.dtype)


def _over_taps(
    inputs: Sequence[tuple[ir.Value, Sequence[Expr]]],
    start: ir.Value,
    taps: Sequence[int],
    body: Callable[..., ir.Value],
) -> ir.Value:
    # As in upstream's pooling, an operand that is never read gives the reduced loops their sizes.
    loops = start.type.rank + len(taps)
    window = empty(taps, inputs[0][0].type.element_type), _loops(range(start.type.rank, loops))
    return _reduction([*inputs, window], start, loops, lambda *scalars: body(*scalars[:-2], scalars[-1]))


def _pooling_index(rank: int, axes: Sequence[Slide]) -> list[Expr]:
    loops, first = _loops(range(rank + len(axes))), rank - len(axes)
    return [*loops[:first], *_in_window(axes, loops[first:rank], loops[rank:])]


@lowers(ReduceWindow)
def lower_reduce_window(op: ReduceWindow) -> ir.Value:
    dtype, rank, axes = declared_dtype(op.operation, op.x), op.x.type.rank, _slides(op, op.window)
    wide = accumulator(dtype)

    def combine(x: ir.Value, so_far: ir.Value) -> ir.Value:
        return apply_scalar(COMBINERS[op.kind], so_far, convert(x, wide), unsigned=dtype in UNSIGNED)

    start = filled([*sizes_of(op.x, range(rank - len(axes))), *_window_counts(op.x, axes)], identity(op.kind, wide))
    inputs = [(_with_margins(op.x, axes, identity(op.kind, dtype)), _pooling_index(rank, axes))]
    return narrow(_over_taps(inputs, start, op.window, combine), dtype)


def _int32(number: int) -> ir.Value:
    return constant(number, element_type("int32"))


def _numbered(sizes: Sequence[Size]) -> ir.Value:
    """Each element is its own row-major position."""
    count, int32 = _derived(lambda *each: product(each), *sizes), element_type("int32")
    return reshape(generate([count], int32, [], lambda: loop_number(0, int32)), sizes)


@lowers(LocatePeaks)
def lower_locate_peaks(op: LocatePeaks) -> ir.Value:
    """One maximum decides: a NaN scores its place, a peak the complement of its place, and the rest less still."""
    rank, axes, lowest = op.x.type.rank, _slides(op, op.window), integer_range("int32")[0]

    def complement(number: ir.Value) -> ir.Value:
        return emit("arith.subi", [_int32(-1), number])

    def combine(x: ir.Value, place: ir.Value, peak: ir.Value, so_far: ir.Value) -> ir.Value:
        score = emit("arith.select", [compare("eq", x, peak), complement(place), _int32(lowest)])
        return emit("arith.maxsi", [so_far, emit("arith.select", [compare("ne", x, x), place, score])])

    def decode(score: ir.Value) -> ir.Value:
        place = emit("arith.maxsi", [score, complement(score)])
        return emit("arith.select", [compare("eq", score, _int32(lowest)), _int32(-1), place])

    index, places = _pooling_index(rank, axes), _numbered(_last_sizes(op.x, len(axes)))
    inputs = [
        (_with_margins(op.x, axes), index),
        (_with_margins(places, axes, _int32(-1 - lowest)), index[rank - len(axes) :]),
        (op.peaks, _loops(range(rank))),
    ]
    scores = _over_taps(inputs, filled(sizes_of(op.peaks), _int32(lowest)), op.window, combine)
    return map_elements([scores], scores.type.element_type, decode)


def _is_on_a_tap(axis: Slide, place: int, nearness: int) -> ir.Value:
    """Given the loops over an axis and over the windows around each element, of which the last starts nearest."""
    int32, stride = element_type("int32"), _int32(axis.stride)
    within_stride = emit("arith.remui", [emit("arith.addi", [loop_number(place, int32), _int32(axis.low)]), stride])
    strides = emit("arith.subi", [_int32(axis.reach // axis.stride), loop_number(nearness, int32)])
    offset = emit("arith.addi", [within_stride, emit("arith.muli", [strides, stride])])
    is_between = emit("arith.remui", [offset, _int32(axis.dilation)])
    return emit("arith.andi", [compare("le", offset, _int32(axis.reach)), compare("eq", is_between, _int32(0))])


@lowers(SpreadWindow)
def lower_spread_window(op: SpreadWindow) -> ir.Value:
    """Each element adds up the windows that may hold it, so no two threads write to one place."""
    dtype, rank, axes = op.type_of(op.y).dtype, op.y.type.rank, _slides(op, op.window)
    wide, first, sizes = accumulator(dtype), rank - len(axes), declared_sizes(op.result, op.sizes)
    loops, overlaps = _loops(range(rank + len(axes))), [axis.reach // axis.stride + 1 for axis in axes]
    index, margins = loops[:first], []
    for at, (axis, overlap) in enumerate(zip(axes, overlaps, strict=True), first):
        index.append((loops[at] + axis.low) // axis.stride + loops[at + len(axes)])
        length = op.type_of(op.result).shape[at]
        most = axis.transposed(length).extra_blocks + axis.low // axis.stride
        margins.append((overlap - 1, max(most, 0)))
    inputs = [(_padded(op.y, margins, identity("sum", dtype)), index)]
    if op.places is not None:
        inputs += [(_padded(op.places, margins, _int32(-1)), index), (_numbered(sizes[first:]), loops[first:rank])]

    def add(y: ir.Value, *rest: ir.Value) -> ir.Value:
        (*places, so_far), term = rest, convert(y, wide)
        gapped = [(at, axis) for at, axis in enumerate(axes, first) if axis.dilation > 1 or axis.window % axis.stride]
        for holds in [compare("eq", *places)] if places else [_is_on_a_tap(a, at, at + len(axes)) for at, a in gapped]:
            term = emit("arith.select", [holds, term, identity("sum", wide)])
        return apply_scalar(ops.Add, so_far, term)

    return narrow(_over_taps(inputs, filled(sizes, identity("sum", wide)), overlaps, add), dtype)
