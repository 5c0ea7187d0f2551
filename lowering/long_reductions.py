"""Splits a reduction with few, long rows in two, so that the first half fills the device."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import linalg, tensor

from ferrule.dialect.expr import Expr, product
from ferrule.lowering.affine import materialize
from ferrule.lowering.dataflow import Dataflow
from ferrule.lowering.domain import natural_kind
from ferrule.lowering.functions import Shape
from ferrule.lowering.fusion.outline import unfused_entries
from ferrule.lowering.kernels.reduce import identity
from ferrule.lowering.nodes import Generic, element_of
from ferrule.lowering.passes import register
from ferrule.lowering.target import Target
from ferrule.lowering.values import Term, is_narrow_float

LEAST_PER_WORKGROUP = 8192  # Elements; fewer would not repay the second launch.
WORKGROUPS_PER_PROCESSOR = 4
ADJACENT_ROWS = 32  # One workgroup takes so many rows when they lie side by side in memory.
VECTOR = 8


@register("ferrule-split-reductions", needs_target=True)
def split_reductions(module: ir.Module, target: Target) -> None:
    """Reduce few long rows in parts, and then reduce the parts."""
    for entry in unfused_entries(module):
        flow = Dataflow(entry)
        chosen = [
            (node, _parts_wanted(node, target)) for node in flow.nodes if isinstance(node, Generic) and _can_split(node)
        ]
        replaced = []
        for node, parts in chosen:
            if parts > 1:
                with ir.InsertionPoint(node.op), node.op.location:
                    replaced.append((node.op, _Splitter(flow, node).split(parts)))
        for op, result in replaced:
            op.result.replace_all_uses_with(result)
            op.erase()


def _can_split(node: Generic) -> bool:
    """The body must be one that padding with the combiner's identity leaves alone."""
    if not node.is_anchor or len(node.results) != 1 or not node.combinations or natural_kind(node) != "reduce":
        return False
    is_plain = node.operand_count == 1 and {step.name for step in node.steps[:-1]} <= {"arith.extf"}
    is_padded_by_zero = node.is_product and node.operand_count == 2
    reads_everywhere = all(
        None not in axes and all(axes.count(loop) == 1 for loop in node.reduced) for axes in node.axes[:-1]
    )
    return (is_plain or is_padded_by_zero) and reads_everywhere and not is_narrow_float(element_of(node.results[0]))


def _parts_wanted(node: Generic, target: Target) -> int:
    rows, columns = (product(node.space[loop] for loop in loops) for loops in (node.kept, node.reduced))
    wanted = target.processors * WORKGROUPS_PER_PROCESSOR
    if not rows.is_constant or rows == 0:
        return 1
    if not columns.is_constant:  # A named size is taken for a long one only when nothing else could fill the device.
        return wanted if rows == 1 else 1
    largest = max(node.axes[:-1], key=len)
    workgroups = -(-rows.constant // (ADJACENT_ROWS if largest[-1] in node.kept else 1))
    parts = min(wanted, rows.constant * columns.constant // LEAST_PER_WORKGROUP) // workgroups
    return parts if parts >= WORKGROUPS_PER_PROCESSOR + 1 else 1


def _tensor_type(shape: Shape, element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(
        [s.constant if s.is_constant else ir.ShapedType.get_dynamic_size() for s in shape], element
    )


def _generic(inputs: Sequence[ir.Value], start: ir.Value, axes: Sequence[Sequence[int | None]]) -> ir.Operation:
    loops = sorted({loop for each in axes for loop in each if loop is not None})
    maps = [
        ir.AffineMap.get(len(loops), 0, [ir.AffineDimExpr.get(loops.index(loop or 0)) for loop in each])
        for each in axes
    ]
    iterators = ["parallel" if loop in axes[-1] else "reduction" for loop in loops]
    return linalg.GenericOp([start.type], inputs, [start], maps, iterators).operation


class _Splitter:
    def __init__(self, flow: Dataflow, node: Generic) -> None:
        assert node.combinations
        self.flow, self.node, self.kind = flow, node, node.combinations[0].kind
        self.names = {
            name: tensor.dim(argument, materialize(Expr.of(axis), {}))
            for argument in flow.block.arguments
            for axis, size in enumerate(flow.shapes[argument])
            if (name := str(size)) in size.names
        }

    def split(self, parts: int) -> ir.Value:
        """Whole loops become parallel while they are short, and the first long one is cut into parts."""
        node, space, outer = self.node, list(self.node.space), []
        inputs, axes = list(node.op.operands)[:-1], [list(each) for each in node.axes[:-1]]
        for loop in node.reduced:
            if parts < 2:
                break
            if (size := space[loop]).is_constant and size.constant <= parts:
                outer.append(loop)
                parts //= size.constant
                continue
            granule = VECTOR if loop == node.reduced[-1] else 1
            length = size.ceil_div(parts * granule) * granule
            count = size.ceil_div(length) if size.is_constant else Expr.of(parts)
            for i, each in enumerate(axes):
                inputs[i] = self._cut(inputs[i], each.index(loop), count, length)
                each.insert(each.index(loop), len(space))
            outer.append(len(space))
            space.append(count)
            break
        element, kept = element_of(node.results[0]), [*outer, *node.kept]
        first = _generic(inputs, self._filled(tuple(space[loop] for loop in kept), element), [*axes, kept])
        node.body.append_to(first.regions[0])
        second = _generic([first.result], node.op.operands[len(inputs)], [kept, node.kept])
        with ir.InsertionPoint(body := second.regions[0].blocks.append(element, element)):
            linalg.YieldOp([Term(body.arguments[1]).apply(f"arith.{self.kind}", Term(body.arguments[0])).value])
        return second.result

    def _sizes(self, shape: Shape) -> list[ir.Value | int]:
        return [size.constant if size.is_constant else materialize(size, self.names) for size in shape]

    def _filled(self, shape: Shape, element: ir.Type) -> ir.Value:
        fill = _generic([], tensor.empty(self._sizes(shape), element), [range(len(shape))])
        with ir.InsertionPoint(fill.regions[0].blocks.append(element)):
            linalg.YieldOp([Term.constant(identity(self.kind, element), element).value])
        return fill.result

    def _cut(self, value: ir.Value, axis: int, count: Expr, length: Expr) -> ir.Value:
        shape, element = self.flow.shapes[value], element_of(value)
        before, after = shape[:axis], shape[axis + 1 :]
        if count * length != shape[axis]:
            padded = self._filled((*before, count * length, *after), element)
            dynamic = [
                tensor.dim(value, materialize(Expr.of(i), {}))
                for i in range(len(shape))
                if value.type.is_dynamic_dim(i)
            ]
            rank = len(shape)
            value = tensor.insert_slice(value, padded, [], dynamic, [], [0] * rank, value.type.shape, [1] * rank)
        cut = (*before, count, length, *after)
        sizes = [materialize(size, self.names) for size in cut]
        listed = tensor.from_elements(ir.RankedTensorType.get([len(cut)], ir.IndexType.get()), sizes)
        return tensor.reshape(_tensor_type(cut, element), value, listed)
