"""The pass that rewrites `ferrule` ops as `linalg` and `tensor` ops, with a module per family of ops."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.definition import import_all, view, walk
from ferrule.lowering.passes import register
from ferrule.lowering.to_linalg.builders import LOWERINGS
from ferrule.lowering.to_linalg.signless import make_signless

import_all(__name__)


@register("ferrule-to-linalg")
def to_linalg(module: ir.Module) -> None:
    """Rewrite each `ferrule` op as a linalg.generic or a tensor view; attention stays whole.

    Takes verified IR. Nothing is fused here, and each new op has the location of the one that it replaces.
    Unsigned types become signless; a signature keeps them in `ferrule.dtype`.
    """
    make_signless(module)
    for operation in walk(module.operation):
        if (op := view(operation)) is not None and type(op) in LOWERINGS:
            with ir.InsertionPoint(operation), operation.location:
                op.result.replace_all_uses_with(LOWERINGS[type(op)](op))
            operation.erase()
