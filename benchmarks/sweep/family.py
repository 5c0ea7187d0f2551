"""One line of the sweep."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from benchmarks.row import Work


@dataclass(frozen=True)
class Family:
    """`make(**sizes)` gives the work. A small size is bound by launching; a large one is several times the L2 cache."""

    name: str
    make: Callable[..., Work]
    small: Mapping[str, int]
    large: Mapping[str, int]
    is_capturable: bool = True  # False where PyTorch's side waits for the device, and so cannot be a CUDA graph.
