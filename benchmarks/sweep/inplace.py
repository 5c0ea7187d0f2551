"""Updates of part of an array. Neither side may change its input, so each copies the whole first."""

from __future__ import annotations

import torch
from torch import randn

import ferrule as fr
from benchmarks.row import Work
from benchmarks.sweep.family import Family


def dynamic_update_slice(rows: int, columns: int) -> Work:
    return Work(
        lambda x, update, start: fr.dynamic_update_slice(x, update, start, 0),
        lambda x, update, start: x.index_copy(0, start + torch.arange(len(update), device=x.device), update),
        [randn(rows, columns), randn(rows // 2, columns), torch.tensor(3)],
    )


FAMILIES = [
    Family("dynamic_update_slice", dynamic_update_slice, {"rows": 64, "columns": 512}, {"rows": 16384, "columns": 4096})
]
