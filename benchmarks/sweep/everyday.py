"""The plainest ops, the norms, random numbers and the sparse conversions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import rand, randint, randn

import ferrule as fr
from benchmarks.row import Work
from benchmarks.sweep.family import Family

SMALL, LARGE = dict(rows=48, columns=600), dict(rows=20000, columns=3000)


def on_matrices(
    ours: Callable[..., Any], theirs: Callable[..., Any], count: int = 1, dtype: torch.dtype = torch.float32
) -> Callable[..., Work]:
    return lambda rows, columns: Work(ours, theirs, [randn(rows, columns, dtype=dtype) for _ in range(count)])


def embedding(rows: int, columns: int) -> Work:
    return Work(fr.nn.embedding, F.embedding, [randint(30000, (rows,))], [randn(30000, columns)])


def lora(rows: int, columns: int) -> Work:
    weights = [randn(columns, columns) * columns**-0.5, randn(columns, 16) * columns**-0.5, randn(16, columns) / 4]
    ours, theirs = lambda x, *w: fr.nn.lora_linear(x, *w, 0.5), lambda x, w, a, b: x @ w + 0.5 * (x @ a) @ b
    return Work(ours, theirs, [randn(rows, columns)], weights)


def normal(rows: int, columns: int) -> Work:
    key = np.array([0, 1], np.uint32)

    def draw(x: Any) -> Any:
        return x + fr.random.normal(key, (rows, columns))

    def with_our_draws(x: torch.Tensor) -> torch.Tensor:
        return x + torch.from_dlpack(fr.random.normal(fr.asarray(key, target=x.device.type), (rows, columns)))

    return Work(draw, lambda x: x + torch.randn_like(x), [randn(rows, columns)], reference=with_our_draws)


def _sparse_matrix(rows: int, columns: int) -> torch.Tensor:
    return randn(rows, columns) * (rand(rows, columns) < 0.05)


def from_dense(rows: int, columns: int) -> Work:
    count = int((x := _sparse_matrix(rows, columns)).count_nonzero())
    return Work(lambda x: fr.sparse.from_dense(x, count).data, lambda x: x.to_sparse_csr().values(), [x])


def converting(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Work]:
    def make(rows: int, columns: int) -> Work:
        x, shape = _sparse_matrix(rows, columns).to_sparse_csr(), (rows, columns)
        return Work(
            lambda data, indices, indptr: ours(fr.sparse.CSR(data, indices, indptr, shape)),
            lambda data, indices, indptr: theirs(
                torch.sparse_csr_tensor(indptr, indices, data, shape, device=x.device)
            ),
            [x.values().clone(), x.col_indices().int(), x.crow_indices().int()],
        )

    return make


MAKERS: dict[str, Callable[..., Work]] = {
    "multiply_add": on_matrices(lambda a, b: a * b + a, lambda a, b: torch.addcmul(a, a, b), 2),
    "divide_f64": on_matrices(fr.divide, torch.div, 2, torch.float64),
    "exp_f64": on_matrices(fr.exp, torch.exp, 1, torch.float64),
    "tanh_bf16": on_matrices(fr.tanh, torch.tanh, 1, torch.bfloat16),
    "where": on_matrices(lambda a, b: fr.where(a > b, a, 0.0), lambda a, b: torch.where(a > b, a, 0.0), 2),
    "astype": on_matrices(lambda x: x.astype(fr.bfloat16), lambda x: x.bfloat16()),
    "full_like": on_matrices(lambda x: fr.full_like(x, 3.0), lambda x: torch.full_like(x, 3.0)),
    "transpose": on_matrices(lambda x: x.T, lambda x: x.T.contiguous()),
    "strided_slice": on_matrices(lambda x: x[::2, 1::3], lambda x: x[::2, 1::3].contiguous()),
    "flip": on_matrices(lambda x: fr.flip(x, 1), lambda x: x.flip(1)),
    "variance": on_matrices(lambda x: fr.var(x, axis=1), lambda x: x.var(1, correction=0)),
    "softmax": on_matrices(lambda x: fr.nn.softmax(x, axis=1), lambda x: x.softmax(1)),
    "layer_norm": on_matrices(fr.nn.layer_norm, lambda x: F.layer_norm(x, x.shape[1:])),
    "mse_loss": on_matrices(fr.nn.mse_loss, F.mse_loss, 2),
    "embedding": embedding,
    "lora": lora,
    "normal": normal,
}
CONVERSIONS = {
    "sparse_from_dense": from_dense,
    "sparse_to_dense": converting(lambda x: x.toarray(), lambda x: x.to_dense()),
    "sparse_to_csc": converting(lambda x: x.tocsc().data, lambda x: x.to_sparse_csc().values()),
}
FAMILIES = [
    Family(name, make, SMALL, LARGE, is_capturable=name in MAKERS) for name, make in (MAKERS | CONVERSIONS).items()
]
