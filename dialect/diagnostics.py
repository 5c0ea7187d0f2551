"""The one exception that the compiler raises for a fault in its input."""

from __future__ import annotations

from mlir import ir


def describe_location(location: ir.Location) -> str | None:
    """The first `file:line:col` inside a location."""
    if location.is_a_file():
        return f"{location.filename}:{location.start_line}:{location.start_col}"
    if location.is_a_name():
        return describe_location(location.child_loc)
    if location.is_a_callsite():
        return describe_location(location.callee)
    return next(filter(None, map(describe_location, location.locations)), None) if location.is_a_fused() else None


class Diagnostic(Exception):
    """A fault in a program. `kind` is the built-in exception that it amounts to."""

    def __init__(self, message: str, location: ir.Location | None = None, kind: type[Exception] = ValueError) -> None:
        self.message, self.kind = message, kind
        self.where = None if location is None else describe_location(location)
        super().__init__(f"{self.where}: {message}" if self.where else message)

    @staticmethod
    def at(op: ir.Operation, message: str, kind: type[Exception] = ValueError) -> Diagnostic:
        return Diagnostic(f"'{op.operation.name}' op {message}", op.location, kind)
