"""Arrays that live on a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    target: str  # "cuda", "wgpu" or "cpu".
    ndim: int
    size: int


def describe(value: Any) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type of an Array, a NumPy array or scalar, or a DLPack object, without copying it."""
    raise NotImplementedError


def to_numpy(value: Any) -> np.ndarray:
    """The values of any such array, on the host. The result may share its memory."""
    raise NotImplementedError


def asarray(value: Any, dtype: Any = None, target: str | None = None) -> Array:
    raise NotImplementedError


def zeros(shape: int | Sequence[int], dtype: Any = "float32", target: str | None = None) -> Array:
    raise NotImplementedError
