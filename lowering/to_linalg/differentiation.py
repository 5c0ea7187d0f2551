"""Lowers the one op that differentiation leaves behind."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.differentiation import Recompute
from ferrule.lowering.nodes import BARRIER
from ferrule.lowering.to_linalg.builders import emit, lowers


@lowers(Recompute)
def lower_recompute(op: Recompute) -> ir.Value:
    return emit("tensor.cast", [op.x], **{BARRIER: ir.UnitAttr.get()})
