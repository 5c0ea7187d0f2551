"""Adds dispatch functions to a module, one for each distinct body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from mlir import ir
from mlir.dialects import func, tensor

from ferrule.dialect.definition import AFFINE_MAP, STRING
from ferrule.dialect.expr import Expr
from ferrule.lowering import functions
from ferrule.lowering.affine import materialize, to_affine_map
from ferrule.lowering.domain import BATCH, COLUMN, ROW
from ferrule.lowering.functions import DIMS, KERNEL, PLACEMENT, SHAPE, SIZE_NAME, Shape
from ferrule.lowering.nodes import Index

# Builds a body from the function's tensors and its sizes by name, and gives the results.
Body = Callable[[list[ir.Value], dict[str, ir.Value]], list[ir.Value]]


def named_sizes(arguments: Sequence[ir.Value], shapes: Mapping[ir.Value, Shape]) -> dict[str, ir.Value]:
    """Read each dimension name from the first axis that has it for its size."""
    axes = {
        str(size): (argument, axis)
        for argument in reversed(arguments)
        for axis, size in enumerate(shapes[argument])
        if size.names == {str(size)}
    }
    return {name: tensor.dim(value, materialize(Expr.of(axis), {})) for name, (value, axis) in sorted(axes.items())}


class SharedDispatches:
    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._names: dict[str, str] = {}  # By the function's text.

    def add(
        self,
        stem: str,
        kind: str,
        inputs: Sequence[ir.Value],
        placements: Mapping[ir.Value, Index],
        shapes: Mapping[ir.Value, Shape],
        names: Sequence[str],
        body: Body,
    ) -> str:
        """Build a dispatch with results like the keys of `placements`, and give its name or that of an equal one."""

        def dims(value: ir.Value) -> dict[str, ir.Attribute]:
            return {DIMS: SHAPE.encode(shapes[value])}

        attributes = {
            KERNEL: STRING.encode(kind),
            "arg_attrs": functions.encode_slots([*map(dims, inputs), *({SIZE_NAME: STRING.encode(n)} for n in names)]),
            "res_attrs": functions.encode_slots(
                [
                    dims(value) | {PLACEMENT: AFFINE_MAP.encode(to_affine_map(index, [BATCH, ROW, COLUMN], names))}
                    for value, index in placements.items()
                ]
            ),
        }
        types = [value.type for value in inputs] + [ir.IndexType.get()] * len(names)
        function = functions.create_function("unnamed", types, [value.type for value in placements], attributes)
        with ir.InsertionPoint(block := function.regions[0].blocks.append(*types)):
            arguments = list(block.arguments)
            func.return_(body(arguments[: len(inputs)], dict(zip(names, arguments[len(inputs) :], strict=True))))
        text = function.get_asm(use_local_scope=True, print_generic_op_form=True)
        if text in self._names:
            function.erase()
        else:
            taken, name = ir.SymbolTable(self._module.operation), f"{stem}_{len(self._names)}"
            while name in taken:
                name += "_"
            self._names[text] = name
            function.attributes["sym_name"] = STRING.encode(name)
        return self._names[text]
