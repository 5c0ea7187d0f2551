"""Hopper's warpgroup matrix instruction."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm, nvvm

from ferrule.dialect.expr import Expr
from ferrule.lowering.threads.layout import Digit, Layout, Spread
from ferrule.lowering.values import Term, integer, is_float
from ferrule.targets.nvvm.machine import WARP, CudaMachine
from ferrule.targets.nvvm.swizzle import SwizzledTile

WARPGROUP, ROWS, DEPTH = 128, 64, 16
SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}


def accumulator_layout(threads: int) -> Layout:
    """Where the instruction keeps its result, which is also where it wants a left operand in registers."""
    warps = threads // WARP
    rows = Spread((Digit(4, 8, 1), Digit(WARP, warps, 16)), (0, 8), 16 * warps)
    return Layout(rows, Spread((Digit(1, 4, 2),), (0, 1), 8))


def fragment(first_row: int, columns: range) -> list[tuple[int, int]]:
    """The places of one instruction's registers, in its order."""
    return [(first_row + i, j + k) for j in columns[::8] for i in (0, 8) for k in (0, 1)]


def descriptor(machine: CudaMachine, tile: SwizzledTile, row: Expr | int, k: int) -> ir.Value:
    """Names the part of a tile that starts at this row and this step of the sum."""
    indices, start = machine.indices, tile.start + tile.offset(row, k)
    panel_stride = 16 if tile.along else tile.lines * tile.swizzle
    fields = SWIZZLE_MODES[tile.swizzle] << 62 | (8 * tile.swizzle >> 4) << 32 | (panel_stride >> 4) << 16

    def common() -> ir.Value:
        address = Term(llvm.ptrtoint(integer(32), machine.shared)) + Term(indices.emit32(start - start.constant))
        return ((address & 0x3FFFF) >> 4).value

    low = Term(indices.once(("descriptor", start - start.constant), common)) + (
        (start.constant >> 4) + (fields & 0xFFFFFFFF)
    )
    return (low.cast(integer(64)) | fields >> 32 << 32).value


def _struct(values: Sequence[ir.Value]) -> ir.Type:
    return llvm.StructType.get_literal([value.type for value in values])


def _fields(struct: ir.Value, models: Sequence[ir.Value]) -> list[ir.Value]:
    return [llvm.extractvalue(model.type, struct, [i]) for i, model in enumerate(models)]


def _assembly(text: str, updated: Sequence[ir.Value], read: Sequence[tuple[str, ir.Value]] = ()) -> list[ir.Value]:
    constraints = ["=f" if is_float(value.type) else "=r" for value in updated]
    constraints += [*map(str, range(len(updated))), *(constraint for constraint, _ in read)]
    operands = [*updated, *(value for _, value in read)]
    result = _struct(updated) if len(updated) > 1 else updated[0].type
    value = llvm.inline_asm(result, operands, text, ",".join(constraints), has_side_effects=True)
    return _fields(value, updated) if len(updated) > 1 else [value]


def pinned(values: Sequence[ir.Value]) -> list[ir.Value]:
    """The same values, through an empty instruction that keeps LLVM from moving their uses across a fence or wait."""
    return _assembly("", values)


def multiply(
    totals: Sequence[ir.Value],
    left: ir.Value | Sequence[ir.Value],
    left_along: int,
    right: ir.Value,
    tile: SwizzledTile,
    accumulates: bool,
) -> list[ir.Value]:
    """Issue one instruction. `left` is a descriptor or four registers; `right` describes part of `tile`."""
    count, element = len(totals), str(tile.element)
    if isinstance(left, ir.Value):
        struct = llvm.mlir_poison(_struct(totals))
        for i, value in enumerate(totals):
            struct = llvm.insertvalue(struct, value, [i])
        shape = ir.Attribute.parse(f"#nvvm.shape<m = {ROWS}, n = {2 * count}, k = {DEPTH}>")
        types = nvvm.WGMMATypes[element], nvvm.WGMMATypes[element], nvvm.WGMMATypes.f32
        scales = nvvm.WGMMAScaleOut(int(accumulates)), nvvm.WGMMAScaleIn.one, nvvm.WGMMAScaleIn.one
        layouts = nvvm.MMALayout(1 - left_along), nvvm.MMALayout(tile.along)
        return _fields(nvvm.wgmma_mma_async(struct.type, struct, left, right, shape, *types, *scales, *layouts), totals)

    # The `nvvm` dialect has no form that takes the left operand from registers.
    def operands(first: int, length: int) -> str:
        return ", ".join(f"${i}" for i in range(first, first + length))

    text = (
        f"wgmma.mma_async.sync.aligned.m{ROWS}n{2 * count}k{DEPTH}.f32.{element}.{element} {{{operands(0, count)}}}, "
        f"{{{operands(2 * count, 4)}}}, ${2 * count + 4}, {int(accumulates)}, 1, 1, {1 - tile.along};"
    )
    return _assembly(text, totals, [*(("r", word) for word in left), ("l", right)])
