"""Status checks for calls of the CUDA driver."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver

from ferrule.runtime.errors import Error, error

# The legacy default stream, which is PyTorch's default too.
DEFAULT_STREAM = driver.CUstream(0)


def failure(status: Any, doing: str, details: str = "") -> Error:
    kind = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
    return error(kind, f"{doing} failed with {status.name}" + (f": {details}" if details else ""))


def call(function: Any, *arguments: Any) -> Any:
    """Call the driver and check the status. Gives the first of the other results, if there are any."""
    results = function(*arguments)
    if results[0]:
        raise failure(results[0], function.__name__)
    return results[1] if len(results) > 1 else None
