"""A scan and a branch, beside the same in plain Python. PyTorch's side is driven by the host, as users write it."""

from __future__ import annotations

from typing import Any

import torch
from torch import randn

import ferrule as fr
from benchmarks.row import Work
from benchmarks.sweep.family import Family


def recurrence(steps: int, batch: int, width: int) -> Work:
    def scanned(xs: Any, start: Any, w: Any) -> Any:
        def cell(h: Any, x: Any) -> tuple[Any, Any]:
            h = fr.tanh(h @ w + x)
            return h, h

        return fr.scan(cell, start, xs)[1]

    def looped(xs: torch.Tensor, h: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        states = []
        for x in xs:
            h = torch.tanh(torch.addmm(x, h, w))
            states.append(h)
        return torch.stack(states)

    inputs = [randn(steps, batch, width), randn(batch, width)]
    return Work(scanned, looped, inputs, [randn(width, width) * 0.5 * width**-0.5], terms=width)


def branch(rows: int, columns: int) -> Work:
    return Work(
        lambda x: fr.cond(x[0, 0] > 0, fr.tanh, fr.sin, x),
        lambda x: x.tanh() if x[0, 0] > 0 else x.sin(),
        [randn(rows, columns)],
    )


FAMILIES = [
    Family(
        "scan",
        recurrence,
        {"steps": 64, "batch": 8, "width": 64},
        {"steps": 128, "batch": 512, "width": 1024},
        is_capturable=False,
    ),
    Family("cond", branch, {"rows": 64, "columns": 1024}, {"rows": 16384, "columns": 4096}, is_capturable=False),
]
