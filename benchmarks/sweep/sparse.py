"""Sparse products and scatters."""

from __future__ import annotations

import torch
from torch import randint, randn

import ferrule as fr
from benchmarks.row import Work
from benchmarks.sweep.family import Family


def spmm(dtype: torch.dtype = torch.float32, *, n: int, per_row: int, columns: int) -> Work:
    """A square CSR matrix times a dense one. Each row has one entry in each of `per_row` equal ranges of columns."""
    width = n // per_row
    indices = (torch.arange(per_row) * width + randint(width, (n, per_row))).ravel().int()
    indptr = torch.arange(n + 1, dtype=torch.int32) * per_row

    def pytorch(data: torch.Tensor, indices: torch.Tensor, indptr: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        return (
            torch.sparse_csr_tensor(indptr, indices, data, (n, n), device=data.device, check_invariants=False) @ dense
        )

    return Work(
        lambda data, indices, indptr, dense: fr.sparse.CSR(data, indices, indptr, (n, n)) @ dense,
        pytorch,
        [randn(n * per_row, dtype=dtype), indices, indptr, randn(n, columns, dtype=dtype)],
        terms=per_row,
    )


def scatter_add(rows: int, updates: int, columns: int) -> Work:
    # This sorts, and is what `index_add` runs when asked to be deterministic. Compiled, it would use atomics.
    @torch.compiler.disable
    def pytorch(x: torch.Tensor, indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return x.index_put((indices,), values, accumulate=True)

    inputs = [randn(rows, columns), randint(rows, (updates,)), randn(updates, columns)]
    return Work(fr.scatter_add, pytorch, inputs, terms=1 + updates // rows)


FAMILIES = [
    Family("spmm", spmm, {"n": 1024, "per_row": 8, "columns": 32}, {"n": 131072, "per_row": 32, "columns": 128}),
    Family("spmv", spmm, {"n": 1024, "per_row": 8, "columns": 1}, {"n": 1 << 20, "per_row": 32, "columns": 1}),
    Family(
        "scatter_add",
        scatter_add,
        {"rows": 256, "updates": 512, "columns": 64},
        {"rows": 32768, "updates": 65536, "columns": 768},
    ),
]
