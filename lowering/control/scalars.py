"""Moves the scalars that branches and loops pass around into tensors of rank 0, which stay on the device."""

from __future__ import annotations

from mlir import ir

from ferrule.lowering.control.shapes import (
    PREDICATED,
    blocks_of,
    control_ops,
    handed_operands,
    state_arguments,
    terminator,
)
from ferrule.lowering.to_linalg.builders import constant, emit, generate, map_elements


def box_scalars(function: ir.Operation) -> None:
    """Afterwards all state is tensors, each predicate is read from a tensor, and no induction variable is used."""
    for op in list(control_ops(function)):
        with op.location:
            if op.name == "scf.for" and any(True for _ in blocks_of(op)[0].arguments[0].uses):
                op = _count_steps(op)
            for user in (op, *map(terminator, blocks_of(op))):
                _box_operands(user)
            for block in blocks_of(op):
                with ir.InsertionPoint.at_block_begin(block):
                    for argument in state_arguments(block):
                        _unbox(argument)
            with ir.InsertionPoint.after(op):
                for result in op.results:
                    _unbox(result)


def _stored_type(scalar: ir.Type) -> ir.Type:
    return ir.IntegerType.get_signless(64) if isinstance(scalar, ir.IndexType) else scalar


def _cast(scalar: ir.Value, type_: ir.Type) -> ir.Value:
    return scalar if scalar.type == type_ else emit("arith.index_cast", [scalar], type_)


def _box(scalar: ir.Value) -> ir.Value:
    element = _stored_type(scalar.type)
    return generate([], element, [], lambda: _cast(scalar, element))


def _is_unboxed(scalar: ir.Value) -> bool:
    return isinstance(scalar, ir.OpResult) and scalar.owner.name == "tensor.extract" and len(scalar.owner.operands) == 1


def _box_operands(op: ir.Operation) -> None:
    with ir.InsertionPoint(op):
        if op.name in PREDICATED and not _is_unboxed(flag := op.operands[0]):
            op.operands[0] = emit("tensor.extract", [_box(flag)], flag.type)
        for position in handed_operands(op):
            if not isinstance(op.operands[position].type, ir.ShapedType):
                op.operands[position] = _box(op.operands[position])


def _unbox(value: ir.Value) -> None:
    """Turn a scalar result or block argument into a tensor, from which its users then read it."""
    if not isinstance(scalar := value.type, ir.ShapedType):
        value.set_type(ir.RankedTensorType.get([], _stored_type(scalar)))
        element = emit("tensor.extract", [value], _stored_type(scalar))
        value.replace_all_uses_except(_cast(element, scalar), element.owner.operation)


def _count_steps(loop: ir.Operation) -> ir.Operation:
    """The same loop, with the number of the step as part of its state. Every step then launches the same work."""
    body, int32 = blocks_of(loop)[0], ir.IntegerType.get_signless(32)
    start, _, step, *_ = loop.operands
    with ir.InsertionPoint(loop):
        zero = generate([], int32, [], lambda: constant(0, int32))
        types = [*loop.results.types, zero.type]
        counted = ir.Operation.create("scf.for", types, [*loop.operands, zero], regions=1).operation
    body.append_to(counted.regions[0])
    counter = body.add_argument(zero.type, loop.location)
    with ir.InsertionPoint.at_block_begin(body):
        number = _cast(emit("tensor.extract", [counter], int32), ir.IndexType.get())
        offset = emit("arith.muli", [_cast(number, step.type), step])
        body.arguments[0].replace_all_uses_with(emit("arith.addi", [start, offset]))
    with ir.InsertionPoint(last := terminator(body)):
        following = map_elements([counter], int32, lambda x: emit("arith.addi", [x, constant(1, int32)]))
        ir.Operation.create("scf.yield", operands=[*last.operands, following])
    last.erase()
    for result, replacement in zip(loop.results, counted.results, strict=False):
        result.replace_all_uses_with(replacement)
    loop.erase()
    return counted
