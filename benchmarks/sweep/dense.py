"""Products, attention and the reductions along rows."""

from __future__ import annotations

from functools import partial

import torch
from torch import bfloat16, float32, randn

import ferrule as fr
from benchmarks import rows
from benchmarks.row import Work
from benchmarks.sweep.family import Family


def batched(batch: int, side: int) -> Work:
    return Work(fr.matmul, torch.bmm, [randn(batch, side, side), randn(batch, side, side)], terms=side)


def matrix_vector(side: int) -> Work:
    return Work(fr.matmul, torch.matmul, [randn(1, side), randn(side, side)], terms=side)


def total(rows: int, columns: int, axis: int | None) -> Work:
    terms = rows * columns if axis is None else (rows, columns)[axis]
    return Work(lambda x: fr.sum(x, axis=axis), lambda x: x.sum(axis), [randn(rows, columns)], terms=terms)


SMALL_PRODUCT, LARGE_PRODUCT = dict(m=128, k=256, n=256), dict(m=6144, k=2048, n=5120)
SMALL_HEADS, LARGE_HEADS = dict(batch=1, heads=4, seq=128, width=64), dict(batch=8, heads=16, seq=2048, width=64)
SMALL_ROWS, LARGE_ROWS = dict(rows=64, columns=1000), dict(rows=24000, columns=4000)
FAMILIES = [
    Family("matmul_f32", partial(rows.matmul, float32), SMALL_PRODUCT, LARGE_PRODUCT),
    Family("matmul_bf16", partial(rows.matmul, bfloat16), SMALL_PRODUCT, LARGE_PRODUCT),
    Family("matmul_batched", batched, dict(batch=8, side=48), dict(batch=512, side=256)),
    Family("matrix_vector", matrix_vector, dict(side=512), dict(side=10000)),
    Family("attention_f32", partial(rows.causal_attention, float32), SMALL_HEADS, LARGE_HEADS),
    Family("attention_bf16", partial(rows.causal_attention, bfloat16), SMALL_HEADS, LARGE_HEADS),
    Family("sum_all", partial(total, axis=None), SMALL_ROWS, LARGE_ROWS),
    Family("sum_rows", partial(total, axis=1), SMALL_ROWS, LARGE_ROWS),
    Family("sum_columns", partial(total, axis=0), SMALL_ROWS, LARGE_ROWS),
]
