"""The registry of named passes, and the way to run upstream's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.passmanager import PassManager


@dataclass(frozen=True)
class Pass:
    """A pass changes a module in place, and leaves alone whatever it has already lowered.

    `run` takes the module and, if the pass `needs_target`, the target.
    """

    name: str
    run: Callable[..., None]
    needs_target: bool

    @property
    def summary(self) -> str:
        return (self.run.__doc__ or "").partition("\n")[0]


PASSES: dict[str, Pass] = {}


def register(name: str, needs_target: bool = False) -> Callable[[Any], Any]:
    def add(run: Callable[..., None]) -> Callable[..., None]:
        PASSES[name] = Pass(name, run, needs_target)
        return run

    return add


def run_upstream(op: ir.Operation, pipeline: str) -> None:
    """Run upstream passes on `op`. Handles to the operations inside it are invalid afterwards."""
    PassManager.parse(f"{op.operation.name}({' '.join(pipeline.split())})", op.context).run(op.operation)
