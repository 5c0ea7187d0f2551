"""Compares results with their float64 reference."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.row import Work
from ferrule.runtime.tree import flatten, flatten_like

CHUNK = 1 << 26  # Elements compared at once, which bounds the float64 temporaries.


def leaves_like(want: Any, tree: Any) -> list[Any]:
    return flatten_like(flatten(want)[1], tree, "the result")


@dataclass(frozen=True)
class Deviation:
    """Of a nest of tensors: each figure is that of the tensor for which it is largest."""

    norm_wise: float
    worst: float  # The largest |got - want| / (sqrt(terms) + |want|).
    dtypes: list[torch.dtype]

    @staticmethod
    def of(got: Any, want: Any, terms: int) -> Deviation:
        pairs = list(zip(leaves_like(want, got), flatten(want)[0], strict=True))
        errors = torch.stack([_errors(*pair, terms) for pair in pairs]).amax(0)  # Unlike `max`, this keeps a NaN.
        return Deviation(float(errors[0]), float(errors[1]), [tensor.dtype for tensor, _ in pairs])


def _errors(got: torch.Tensor, want: torch.Tensor, terms: int) -> torch.Tensor:
    if got.shape != want.shape:
        raise ValueError(f"the result has shape {list(got.shape)}, not {list(want.shape)}")
    squared_error, squared_size, worst = torch.zeros(3, dtype=torch.float64, device=want.device)
    for got_part, want_part in zip(got.reshape(-1).split(CHUNK), want.reshape(-1).split(CHUNK), strict=True):
        difference, size = (got_part.double() - want_part.double()).abs_(), want_part.double().abs()
        squared_error, squared_size = squared_error + difference.dot(difference), squared_size + size.dot(size)
        worst = worst.maximum(difference.div_(size.add_(math.sqrt(terms))).max())
    return torch.stack([torch.where(squared_error == 0, 0, squared_error / squared_size).sqrt(), worst])


def find_fault(work: Work, ours: Deviation, theirs: Deviation, on_cuda: bool) -> str | None:
    """What is wrong with Ferrule's result, if anything. `theirs` is that of PyTorch in the same types."""
    for got, expected in zip(ours.dtypes, theirs.dtypes, strict=True):
        if got != expected and (got, expected) != (torch.int32, torch.int64):  # Indices.
            return f"the result is {got}, not {expected}"
    is_narrow = any(dtype in (torch.bfloat16, torch.float16) for dtype in ours.dtypes)
    kind, error, peer_error = (
        ("norm-wise", ours.norm_wise, theirs.norm_wise) if work.is_norm_wise else ("worst", ours.worst, theirs.worst)
    )
    limit = 2 * peer_error if is_narrow else work.tolerance
    if not error <= limit:
        return f"wrong result: the {kind} error is {error:.2g}, above {limit:.2g}"
    if (is_narrow or (work.is_product and on_cuda)) and ours.norm_wise > 2 * theirs.norm_wise:
        return f"wrong result: the error is {ours.norm_wise:.2g}, above twice PyTorch's {theirs.norm_wise:.2g}"
    return None
