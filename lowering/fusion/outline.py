"""The fusion pass: moves each group into a function of its own and leaves a host function that calls them."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func, linalg, tensor

from ferrule.dialect.definition import INT, read_attribute, walk
from ferrule.dialect.diagnostics import Diagnostic
from ferrule.dialect.expr import Expr
from ferrule.dialect.types import dtype_name
from ferrule.lowering import functions
from ferrule.lowering.affine import materialize
from ferrule.lowering.dataflow import CONDITIONS, Dataflow
from ferrule.lowering.domain import Whole
from ferrule.lowering.functions import DIMS, HOST, REQUIRES, SHAPE, Shape
from ferrule.lowering.fusion.cuts import is_reshaped_transpose, stored_values
from ferrule.lowering.fusion.groups import MAX_BUFFERS, Group, Grouping
from ferrule.lowering.fusion.sharing import SharedDispatches, named_sizes
from ferrule.lowering.nodes import BARRIER, Generic, Node, Reshape, element_of
from ferrule.lowering.passes import register, run_upstream
from ferrule.lowering.to_linalg.builders import map_elements


def unfused_entries(module: ir.Module) -> list[ir.Operation]:
    return [entry for entry in functions.entries(module) if HOST not in entry.attributes]


@register("ferrule-generalize")
def generalize(module: ir.Module) -> None:
    """Rewrite named linalg ops, and arithmetic on whole tensors, as `linalg.generic`."""
    for entry in unfused_entries(module):
        for cast in [op for op in walk(entry) if op.name == "tensor.cast" and BARRIER in op.attributes]:
            _keep_barrier(cast)
        run_upstream(entry, "convert-elementwise-to-linalg")
        run_upstream(entry, "linalg-generalize-named-ops")


def _keep_barrier(cast: ir.Operation) -> None:
    """Upstream's passes would fold the cast away, but leave a generic that copies."""
    with ir.InsertionPoint(cast), cast.location:
        copy = map_elements(list(cast.operands), element_of(cast.result), lambda x: x)
    copy.owner.attributes[BARRIER] = ir.UnitAttr.get()
    cast.result.replace_all_uses_with(copy)
    cast.erase()


@register("ferrule-fuse")
def fuse(module: ir.Module) -> None:
    """Outline fusion groups as dispatches, sharing equal ones, and reduce each entry to calls of them."""
    outlined = SharedDispatches(module)
    limit = read_attribute(module.operation, MAX_BUFFERS, INT) if MAX_BUFFERS in module.operation.attributes else None
    for entry in unfused_entries(module):
        _copy_repeated_values(flow := Dataflow(entry))
        _read_through_transposes(flow)
        with entry.location:
            flow, breaks = Dataflow(entry), set[Node]()
            while crowded := (outliner := _Outliner(Grouping(flow, breaks, limit), outlined)).crowded_points(limit):
                if crowded <= breaks:
                    first = min(crowded, key=flow.nodes.index)
                    raise Diagnostic.at(first.op, f"needs more than the {limit} buffers that one kernel can have")
                breaks |= crowded
            outliner.rewrite_entry()


def _copy_repeated_values(flow: Dataflow) -> None:
    """Give an op, and so a buffer, of its own to each result, and to what an update both overwrites and reads."""
    for node in flow.nodes:
        if not isinstance(node, Whole) or node.overwrites is None:
            continue
        for position, value in enumerate(node.inputs):
            if position != node.overwrites and value == node.inputs[node.overwrites]:
                with ir.InsertionPoint(node.op), node.op.location:
                    node.op.operands[position] = tensor.cast(value.type, value)
    last = flow.block.operations[len(flow.block.operations) - 1]
    for position, value in enumerate(flow.returned):
        if not isinstance(value.type, ir.RankedTensorType) or value not in flow.shapes:
            raise Diagnostic.at(flow.function, f"result {position} must be a ranked tensor of numbers", TypeError)
        if value not in flow.producers or value in flow.returned[:position]:
            with ir.InsertionPoint(last), last.location:
                last.operands[position] = tensor.cast(value.type, value)


def _read_through_transposes(flow: Dataflow) -> None:
    """Where a transpose is likely to be stored, later readers of its source turn it back, so one copy serves all."""
    for node in flow.nodes:
        if not is_reshaped_transpose(flow, node) or (source := node.inputs[0]) not in flow.producers:
            continue
        assert isinstance(node, Generic)
        is_whole = set(node.axes[0]) == set(node.axes[-1]) and source == node.op.operands[0]
        if not is_whole or node.yielded != [node.body.arguments[0]]:
            continue
        users = [(use.owner.operation, use.operand_number) for use in source.uses]
        users = [(op, i) for op, i in users if op.block == flow.block and node.op.is_before_in_block(op)]
        if users := [(op, i) for op, i in users if op.results and op.results[0] in flow.producers]:
            with ir.InsertionPoint.after(node.op), node.op.location:
                maps, iterators = list(node.op.attributes["indexing_maps"])[::-1], node.op.attributes["iterator_types"]
                back = linalg.GenericOp([source.type], node.results, [source], ir.ArrayAttr.get(maps), iterators)
                with ir.InsertionPoint(body := back.regions[0].blocks.append(*[element_of(source)] * 2)):
                    linalg.YieldOp([body.arguments[0]])
            for op, i in users:
                op.operands[i] = back.result


def empty_like(value: ir.Value, shape: Shape, sizes: dict[str, ir.Value]) -> ir.Value:
    dynamic = [materialize(size, sizes) for axis, size in enumerate(shape) if value.type.is_dynamic_dim(axis)]
    return ir.Operation.create("tensor.empty", [value.type], dynamic).result


class _Outliner:
    def __init__(self, grouping: Grouping, outlined: SharedDispatches) -> None:
        self.grouping, self.flow, self.outlined = grouping, grouping.flow, outlined
        self.stored = stored_values(grouping)
        self.order = {node: position for position, node in enumerate(self.flow.nodes)}

    def crowded_points(self, limit: int | None) -> set[Node]:
        """In each group that has too many buffers, the node at which they become too many."""
        points = set()
        for group in self.grouping.groups if limit else []:
            inputs, nodes = self._contents(group, results := [value for value in group.placed if value in self.stored])
            if limit and len(buffers := {*inputs, *results}) > limit:
                computing = [node for node in nodes if not node.is_view] or nodes
                needed: set[ir.Value] = set()
                for node in computing:
                    needed |= buffers & set(self.grouping.upstream(node.results, inputs.__contains__))
                    if len(needed) >= limit - 1 and node is not computing[0]:
                        break
                points.add(node)
        return points

    def rewrite_entry(self) -> None:
        flow, entry = self.flow, self.flow.function
        *old_ops, last = [op.operation for op in flow.block]
        replaced: dict[ir.Value, ir.Value] = {}
        with ir.InsertionPoint(last):
            sizes = named_sizes(list(flow.block.arguments), flow.shapes)
            for group in self.grouping.groups:
                if results := [value for value in group.placed if value in self.stored]:
                    inputs, nodes = self._contents(group, results)
                    names = self._size_names(group, inputs, nodes)
                    callee = self._outline(group, inputs, nodes, results, names)
                    operands = [replaced.get(value, value) for value in inputs] + [sizes[name] for name in names]
                    places = [node.op.location for node in nodes if node.is_anchor or node.cost] or [
                        nodes[-1].op.location
                    ]
                    call = func.CallOp([v.type for v in results], callee, operands, loc=ir.Location.fused(places))
                    replaced.update(zip(results, call.results, strict=True))
        for position, value in enumerate(flow.returned):
            last.operands[position] = replaced[value]
        for key, values in (("arg_attrs", list(flow.block.arguments)), ("res_attrs", flow.returned)):
            slots = zip(functions.slot_attributes(entry, key == "res_attrs"), values, strict=True)
            entry.attributes[key] = functions.encode_slots([slot | self._dims(value) for slot, value in slots])
        entry.attributes[HOST] = ir.UnitAttr.get()
        entry.attributes[REQUIRES] = CONDITIONS.encode(flow.conditions)
        for op in reversed(old_ops):
            if not any(True for result in op.results for _ in result.uses):
                op.erase()

    def _dims(self, value: ir.Value) -> dict[str, ir.Attribute]:
        try:
            dtype_name(element_of(value))
        except ValueError as error:
            raise Diagnostic(str(error), value.location, TypeError) from None
        return {DIMS: SHAPE.encode(self.flow.shapes[value])}

    def _contents(self, group: Group, results: list[ir.Value]) -> tuple[list[ir.Value], list[Node]]:
        """The tensors that the group reads from memory, and the nodes that it runs."""

        def is_input(value: ir.Value) -> bool:
            if value in self.stored:
                return self.grouping.homes[value].order < group.order
            return value not in self.flow.producers

        values = [value for value in self.grouping.upstream(results, is_input) if value not in self.flow.sizes]
        nodes = {self.flow.producers[value] for value in values if not is_input(value)}
        return list(filter(is_input, values)), sorted(nodes, key=self.order.__getitem__)

    def _size_names(self, group: Group, inputs: list[ir.Value], nodes: list[Node]) -> list[str]:
        flow = self.flow
        values = [*inputs, *(value for node in nodes for value in (*node.op.operands, *node.inputs, *node.results))]
        sizes = [size for value in values for size in flow.shapes.get(value, ())]
        sizes += [group.domain.points, *(flow.sizes[value] for value in values if value in flow.sizes)]
        return sorted({name for size in sizes for name in size.names})

    def _outline(
        self, group: Group, inputs: list[ir.Value], nodes: list[Node], results: list[ir.Value], names: list[str]
    ) -> str:
        def body(arguments: list[ir.Value], sizes: dict[str, ir.Value]) -> list[ir.Value]:
            copies = dict(zip(inputs, arguments, strict=True))
            for node in nodes:
                self._clone(node, copies, sizes)
            return [copies[value] for value in results]

        for value in (*inputs, *results):
            self._dims(value)  # Refuses a type that memory cannot hold.
        kind, placements = group.domain.kind, {value: group.placed[value] for value in results}
        with ir.InsertionPoint(self.flow.function), (group.anchors or nodes)[-1].op.location:
            return self.outlined.add(kind, kind, inputs, placements, self.flow.shapes, names, body)

    def _clone(self, node: Node, copies: dict[ir.Value, ir.Value], sizes: dict[str, ir.Value]) -> None:
        def local(values: Sequence[Expr]) -> list[ir.Value]:
            return [materialize(size, sizes) for size in values]

        flow, operands = self.flow, list(node.op.operands)
        with node.op.location:
            for value in [*operands, *node.inputs]:
                if value in flow.sizes and value not in copies:
                    (copies[value],) = local([flow.sizes[value]])
            own: dict[int, ir.Value] = {}
            if isinstance(node, Generic):
                for i in set(range(len(operands))) - set(node.read_operands):
                    own[i] = empty_like(operands[i], flow.shapes[node.results[i - node.operand_count]], sizes)
            elif isinstance(node, Reshape) and node.op.name == "tensor.reshape":
                own[1] = tensor.from_elements(
                    ir.RankedTensorType.get([len(node.space)], ir.IndexType.get()), local(node.space)
                )
        clone = node.op.clone(ir.InsertionPoint.current).operation
        for i, value in enumerate(operands):
            clone.operands[i] = own[i] if i in own else copies[value]
        for inner in walk(clone):
            for i, value in enumerate(inner.operands):
                if value in copies:
                    inner.operands[i] = copies[value]
        for result, copy in zip(node.results, clone.results, strict=True):
            copies.setdefault(result, copy)
