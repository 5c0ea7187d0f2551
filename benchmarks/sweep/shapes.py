"""Joining, padding, lookups, index reductions and einsum."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import randint, randn

import ferrule as fr
from benchmarks.row import Work
from benchmarks.sweep.family import Family


def concatenate(rows: int, columns: int) -> Work:
    inputs = [randn(rows, columns // 4) for _ in range(4)]
    return Work(lambda *xs: fr.concatenate(xs, 1), lambda *xs: torch.cat(xs, 1), inputs)


def pad(rows: int, columns: int) -> Work:
    return Work(lambda x: fr.pad(x, 3), lambda x: F.pad(x, (3, 3, 3, 3)), [randn(rows, columns)])


def pad_reflect(rows: int, columns: int) -> Work:
    return Work(
        lambda x: fr.pad(x, ((0, 0), (3, 3), (3, 3)), "reflect"),
        lambda x: F.pad(x, (3, 3, 3, 3), "reflect"),
        [randn(8, rows // 8, columns)],
    )


def repeat(rows: int, columns: int) -> Work:
    return Work(lambda x: fr.repeat(x, 4, 0), lambda x: x.repeat_interleave(4, 0), [randn(rows // 4, columns)])


def tril(rows: int, columns: int) -> Work:
    return Work(fr.tril, torch.tril, [randn(rows, columns)])


def dynamic_slice(rows: int, columns: int) -> Work:
    return Work(
        lambda x, start: fr.dynamic_slice(x, start[0], rows - 8, 0),
        lambda x, start: x.index_select(0, start + torch.arange(rows - 8, device=x.device)),
        [randn(rows, columns), randint(8, (1,), dtype=torch.int32)],
    )


def take_along_axis(rows: int, columns: int) -> Work:
    inputs = [randn(rows, columns), randint(columns, (rows, columns))]
    return Work(lambda x, i: fr.take_along_axis(x, i, 1), lambda x, i: x.gather(1, i), inputs)


def argmax(rows: int, columns: int) -> Work:
    return Work(lambda x: fr.argmax(x, 1), lambda x: x.argmax(1), [randn(rows, columns)])


def logsumexp(rows: int, columns: int) -> Work:
    return Work(lambda x: fr.logsumexp(x, 1), lambda x: x.logsumexp(1), [randn(rows, columns)])


def einsum(batch: int, seq: int) -> Work:
    scores, inputs = "bqhd,bkhd->bhqk", [randn(batch, seq, 8, 64) for _ in range(2)]
    return Work(lambda q, k: fr.einsum(scores, q, k), lambda q, k: torch.einsum(scores, q, k), inputs, terms=64)


MATRICES = (concatenate, pad, pad_reflect, repeat, tril, dynamic_slice, take_along_axis, argmax, logsumexp)
FAMILIES = [
    *(Family(make.__name__, make, {"rows": 64, "columns": 512}, {"rows": 16384, "columns": 4096}) for make in MATRICES),
    Family("einsum", einsum, {"batch": 1, "seq": 64}, {"batch": 8, "seq": 1024}),
]
