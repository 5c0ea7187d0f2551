"""Finds the sums of `exp(x - max(x))` that can be taken in the same sweep as their maximum."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from ferrule.lowering.dispatch import Dispatch
from ferrule.lowering.domain import COLUMN
from ferrule.lowering.nodes import Generic, Index, Reshape, element_of
from ferrule.lowering.values import is_narrow_float


@dataclass(frozen=True)
class Element:
    """A scalar in a node's body at a point or, with no node, an element of a tensor."""

    node: Generic | None
    point: Index
    value: ir.Value


@dataclass(frozen=True)
class ShiftedSum:
    """The sum of `exp(x - shift)`, where `maximum` runs over the same `x`."""

    maximum: Generic
    shift: Element


def shifted_sum(dispatch: Dispatch, node: Generic) -> ShiftedSum | None:
    """The shift must be the maximum, or a choice between that and something that is the same for the whole row."""
    term = _term(dispatch, node, "addf")
    if term is None or is_narrow_float(element_of(term.value)):
        return None
    exponent = _operands(dispatch, term, "math.exp")
    if not exponent or not (difference := _operands(dispatch, exponent[0], "arith.subf")):
        return None
    x, shift = difference
    choices = _operands(dispatch, shift, "arith.select")[1:] or [shift]
    if any(COLUMN in coordinate.names for coordinate in shift.point):
        return None
    for other, point in dispatch.anchors.items():
        is_chosen = Element(None, other.result_index(0, point), other.results[0]) in choices
        if is_chosen and isinstance(other, Generic) and _term(dispatch, other, "maximumf") == x:
            return ShiftedSum(other, shift)
    return None


def _term(dispatch: Dispatch, node: Generic, kind: str) -> Element | None:
    if [combination.kind for combination in node.combinations or []] != [kind]:
        return None
    assert node.combinations
    return _origin(dispatch, Element(node, dispatch.anchors[node], node.combinations[0].term))


def _operands(dispatch: Dispatch, element: Element, name: str) -> list[Element]:
    """The operands of the op that computes an element; none unless the op has this name."""
    if element.node is None or element.value.owner.name != name:
        return []
    return [_origin(dispatch, Element(element.node, element.point, value)) for value in element.value.owner.operands]


def _origin(dispatch: Dispatch, element: Element) -> Element:
    """Look through all that only hands an element on."""
    node, point, value = element.node, element.point, element.value
    if node is not None:
        if value in dispatch.flow.shapes or value in dispatch.flow.sizes:
            return _origin(dispatch, Element(None, (), value))
        if not isinstance(value, ir.BlockArgument):
            return element
        operand = value.arg_number
        return _origin(dispatch, Element(None, node.operand_index(operand, point), node.op.operands[operand]))
    producer = dispatch.flow.producers.get(value)
    if isinstance(producer, Reshape):
        ((source, index),) = producer.reads(point)
        return _origin(dispatch, Element(None, index or (), source))
    if isinstance(producer, Generic) and not producer.is_anchor:
        result = producer.results.index(value)
        return _origin(dispatch, Element(producer, producer.point_of(result, point), producer.yielded[result]))
    return element
