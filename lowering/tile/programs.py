"""Where tile programs live in a module."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.definition import walk
from ferrule.lowering import functions

PROGRAMS = "ferrule.tile_programs"  # On the nested module that holds them, each named as its dispatch is.
TILES = "ferrule.tiles"  # On a dispatch: how many pieces of work its workgroups share out.
EXTENTS = "ferrule.extents"  # On a dispatch: sizes, one of which exceeds every index that it computes.


def program_modules(module: ir.Module) -> list[ir.Operation]:
    return [
        nested for nested in functions.children(module.operation, "builtin.module") if PROGRAMS in nested.attributes
    ]


def remove_dead_ops(program: ir.Operation) -> None:
    """Upstream's passes must assume that ops defined through IRDL have effects."""
    for op in reversed(list(walk(program))):
        if op.results and op.name != "scf.for" and not any(True for result in op.results for _ in result.uses):
            op.erase()
