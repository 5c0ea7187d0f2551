"""Decides which values pass between groups through memory."""

from __future__ import annotations

from mlir import ir

from ferrule.lowering.fusion.groups import PROLOGUE_COST_LIMIT, Group, Grouping
from ferrule.lowering.nodes import Generic, Reshape


def stored_values(grouping: Grouping) -> set[ir.Value]:
    flow, homes = grouping.flow, grouping.homes
    stored = {value for value in (*flow.returned, *grouping.pinned) if value in homes}
    for group in reversed(grouping.groups):

        def is_input(value: ir.Value, group: Group = group) -> bool:
            is_earlier = value in homes and homes[value].order < group.order
            return is_earlier and (
                value in stored or not flow.producers[value].is_view or _is_better_stored(grouping, value)
            )

        for value in reversed([value for value in group.placed if value in stored]):
            if _follows_cheaply(grouping, value, stored):
                stored.remove(value)
        stored.update(list(filter(is_input, grouping.upstream(stored & group.placed.keys(), is_input))))
    return stored


def _is_better_stored(grouping: Grouping, value: ir.Value) -> bool:
    """A transpose before a reshape is free to write when it keeps the last axis, but has no strides to be read by."""
    flow = grouping.flow
    node = flow.producers[value]
    if not isinstance(node, Generic) or len(node.inputs) != 1 or node.inputs[0] not in grouping.homes:
        return False
    before, after = node.axes[0], node.axes[-1]
    users = [flow.producers.get(result) for use in value.uses for result in use.owner.results]
    keeps_last_axis = before != after and len(before) == len(after) and before[-1] == after[-1]
    return keeps_last_axis and all(isinstance(user, Reshape) for user in users if user is not None)


def _follows_cheaply(grouping: Grouping, value: ir.Value, stored: set[ir.Value]) -> bool:
    """Whether consumers can recompute a value from others that its group stores in any case, as `y * y` from `y`."""
    flow = grouping.flow
    if value in grouping.operands | grouping.pinned or value in flow.returned or flow.producers[value].is_view:
        return False

    def is_at_hand(other: ir.Value) -> bool:
        return other != value and other in stored and grouping.homes[other] is grouping.homes[value]

    cost = 0
    for other in grouping.upstream([value], is_at_hand):
        if not is_at_hand(other) and other not in flow.sizes:
            node = flow.producers.get(other)
            if node is None or node.is_anchor or (cost := cost + node.cost) > PROLOGUE_COST_LIMIT // 4:
                return False
    return True
