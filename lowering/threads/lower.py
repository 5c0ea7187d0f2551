"""The pass that turns tile programs into `gpu` kernels."""

from __future__ import annotations

from mlir import ir

from ferrule.dialect.diagnostics import Diagnostic
from ferrule.lowering import functions
from ferrule.lowering.passes import register
from ferrule.lowering.target import Target
from ferrule.lowering.tile.programs import program_modules


@register("ferrule-to-gpu", needs_target=True)
def to_gpu(module: ir.Module, target: Target) -> None:
    """Give tiles their layouts, shared memory and pipelines, leaving one `gpu.module` for each tile program."""
    dispatches = functions.dispatches(module)
    for programs in program_modules(module):
        for program in functions.children(programs, "func.func"):
            if functions.symbol(program) not in dispatches:
                raise Diagnostic.at(program, "is a tile program with no dispatch of its name")
            with ir.InsertionPoint(module.body), program.location:
                target.emit_kernel(program, dispatches[functions.symbol(program)], target)
        programs.erase()
        module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
