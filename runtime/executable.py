"""A compiled program with its weights, ready to call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ferrule.runtime.plan import Launch, Program


class Executable:
    program: Program
    launches: tuple[Launch, ...]
    signature: Any  # Has `inputs`, `outputs` (TensorSpecs) and `nesting`; prints readably.

    def __init__(self, program: Program, weights: Mapping[str, Any] | None = None) -> None:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        raise NotImplementedError


def load(path: str | os.PathLike[str]) -> Executable:
    raise NotImplementedError
