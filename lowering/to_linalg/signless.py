"""Makes unsigned types signless, as `arith` needs, and records where they were."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.definition import INTS, STRING, view, walk
from ferrule.dialect.types import dtype_name, element_type
from ferrule.lowering.functions import children, encode_slots, signature, slot_attributes
from ferrule.lowering.nodes import element_of

DTYPE = "ferrule.dtype"  # On a function's argument or result that is unsigned: its NumPy name.
UNSIGNED_VALUES = "ferrule.unsigned"  # On a `ferrule` op: which of its operands, then results, are unsigned.


def signless_type(dtype: str) -> ir.Type:
    return element_type(dtype.removeprefix("u"))


def is_unsigned(op: ir.Operation, value: ir.Value) -> bool:
    """Whether an operand or result of a `ferrule` op had an unsigned type."""
    marked = INTS.decode(op.attributes[UNSIGNED_VALUES]) if UNSIGNED_VALUES in op.attributes else ()
    return [*op.operands, *op.results].index(value) in marked


def declared_dtype(op: ir.Operation, value: ir.Value) -> str:
    """The element type that an operand or result of a `ferrule` op had."""
    return "u" * is_unsigned(op, value) + dtype_name(element_of(value))


def _has_unsigned_elements(type_: ir.Type) -> bool:
    element = type_.element_type if isinstance(type_, ir.RankedTensorType) else None
    return isinstance(element, ir.IntegerType) and element.is_unsigned


def _signless(type_: ir.Type) -> ir.Type:
    if not _has_unsigned_elements(type_):
        return type_
    return ir.RankedTensorType.get(type_.shape, ir.IntegerType.get_signless(type_.element_type.width))


def _retype_signature(function: ir.Operation) -> None:
    inputs, results = list(signature(function).inputs), list(signature(function).results)
    for key, types in (("arg_attrs", inputs), ("res_attrs", results)):
        if any(map(_has_unsigned_elements, types)):
            slots = slot_attributes(function, results=types is results)
            for slot, type_ in zip(slots, types, strict=True):
                if _has_unsigned_elements(type_):
                    slot[DTYPE] = STRING.encode(dtype_name(type_.element_type))
            function.attributes[key] = encode_slots(slots)
    retyped = ir.FunctionType.get(list(map(_signless, inputs)), list(map(_signless, results)))
    function.attributes["function_type"] = ir.TypeAttr.get(retyped)


def make_signless(module: ir.Module) -> None:
    unsigned: list[ir.Value] = []
    for op in walk(module.operation):
        arguments = [argument for region in op.regions for block in region for argument in block.arguments]
        unsigned += [value for value in (*op.results, *arguments) if _has_unsigned_elements(value.type)]
        if unsigned and view(op) is not None:
            values = [*op.operands, *op.results]
            if positions := [i for i, value in enumerate(values) if _has_unsigned_elements(value.type)]:
                op.attributes[UNSIGNED_VALUES] = INTS.encode(positions)
        elif op.name == "arith.constant" and _has_unsigned_elements(op.result.type):
            elements = str(op.attributes["value"]).rpartition(" : ")[0]
            op.attributes["value"] = ir.Attribute.parse(f"{elements} : {_signless(op.result.type)}")
    for value in unsigned:
        value.set_type(_signless(value.type))
    for function in children(module.operation, "func.func"):
        _retype_signature(function)
