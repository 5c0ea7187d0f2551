"""Ferrule's own errors."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from typing import Any, cast


class Error(Exception):
    """The base of every error that Ferrule raises. Each also derives from the built-in exception that it amounts to."""

    def __reduce__(self) -> tuple[object, ...]:
        # The classes are made on demand, so a worker process cannot send them back by name.
        return error, (type(self).__bases__[-1], str(self))


@cache
def _error_class(kind: Any) -> type[Error]:
    return type(kind.__name__, (Error, kind), {"__module__": "ferrule"})


def error(kind: type[Exception], message: str) -> Error:
    """An `Error` that is also an instance of the built-in exception `kind`."""
    return _error_class(cast(Hashable, kind))(message)
