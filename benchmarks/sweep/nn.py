"""The families of `fr.nn` and `fr.random`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import randn

import ferrule as fr
from benchmarks.row import Work
from benchmarks.sweep.family import Family


def _beside_pytorch(name: str, inputs: list[torch.Tensor], weights: Any = (), terms: int = 1, **options: Any) -> Work:
    ours, theirs = getattr(fr.nn, name), getattr(F, name)
    return Work(lambda *xs: ours(*xs, **options), lambda *xs: theirs(*xs, **options), inputs, weights, terms=terms)


def strided_convolution(batch: int, channels: int, side: int) -> Work:
    weights = [randn(2 * channels, channels, 3, 3), randn(2 * channels)]
    return _beside_pytorch("conv2d", [randn(batch, channels, side, side)], weights, 9 * channels, stride=2, padding=1)


def depthwise_convolution(batch: int, channels: int, side: int) -> Work:
    x, filters = randn(batch, channels, side, side), randn(channels, 1, 3, 3)
    return _beside_pytorch("conv2d", [x], [filters], 9, padding=1, groups=channels)


def transposed_convolution(batch: int, channels: int, side: int) -> Work:
    x, weights = randn(batch, channels, side, side), [randn(channels, channels // 2, 4, 4), randn(channels // 2)]
    return _beside_pytorch("conv_transpose2d", [x], weights, 4 * channels, stride=2, padding=1)


def max_pool(batch: int, channels: int, side: int) -> Work:
    return _beside_pytorch("max_pool2d", [randn(batch, channels, side, side)], kernel_size=3, stride=2, padding=1)


def average_pool(batch: int, channels: int, side: int) -> Work:
    return _beside_pytorch("avg_pool2d", [randn(batch, channels, side, side)], kernel_size=2)


def batch_norm(batch: int, channels: int, side: int) -> Work:
    return Work(
        lambda x, *affine: fr.nn.batch_norm(x, None, None, *affine, training=True)[0],
        lambda x, *affine: F.batch_norm(x, None, None, *affine, training=True),
        [randn(batch, channels, side, side)],
        [randn(channels), randn(channels)],
    )


def mish(rows: int, columns: int) -> Work:
    return _beside_pytorch("mish", [randn(rows, columns)])


def cross_entropy(rows: int, columns: int) -> Work:
    return _beside_pytorch("cross_entropy", [randn(rows, columns), torch.randint(columns, (rows,))])


def swiglu(rows: int, width: int) -> Work:
    def gated(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        up, gate = (x @ weight).chunk(2, -1)
        return up * F.silu(gate)

    weight = randn(width, 8 * width) * width**-0.5
    return Work(lambda x, weight: fr.nn.swiglu(x @ weight), gated, [randn(rows, width)], [weight])


def rope(batch: int, seq: int) -> Work:
    def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    angles = randn(seq, 64)
    return Work(fr.nn.rope, rotate, [randn(batch, seq, 16, 128), angles.cos(), angles.sin()])


def gru_cell(rows: int, width: int) -> Work:
    weights = [randn(3 * width, width) * width**-0.5 for _ in "ih"] + [randn(3 * width) for _ in "ih"]
    return Work(fr.nn.gru_cell, torch.gru_cell, [randn(rows, width), randn(rows, width)], weights, tolerance=1e-4)


def dropout(rows: int, columns: int) -> Work:
    key, p = np.array([0, 1], np.uint32), 0.25

    def with_our_draws(x: torch.Tensor) -> torch.Tensor:
        draws = fr.random.uniform(fr.asarray(key, target=x.device.type), (rows, columns))
        return x * (torch.from_dlpack(draws) >= p) / (1 - p)

    x = randn(rows, columns)
    return Work(lambda x: fr.nn.dropout(x, p, key), lambda x: F.dropout(x, p), [x], reference=with_our_draws)


_IMAGES = {"batch": 1, "channels": 32, "side": 28}, {"batch": 64, "channels": 128, "side": 96}
_ROWS = {"rows": 16, "columns": 1000}, {"rows": 1024, "columns": 128256}
_LAYERS = {"rows": 16, "width": 256}, {"rows": 16384, "width": 1024}
FAMILIES = [
    Family("convolution", strided_convolution, *_IMAGES),
    Family("depthwise_convolution", depthwise_convolution, *_IMAGES),
    Family("transposed_convolution", transposed_convolution, *_IMAGES),
    Family("max_pool", max_pool, *_IMAGES),
    Family("average_pool", average_pool, *_IMAGES),
    Family("batch_norm", batch_norm, *_IMAGES),
    Family("activation", mish, *_ROWS),
    Family("dropout", dropout, *_ROWS),
    Family("cross_entropy", cross_entropy, *_ROWS),
    Family("swiglu", swiglu, *_LAYERS),
    Family("gru_cell", gru_cell, *_LAYERS),
    Family("rope", rope, {"batch": 1, "seq": 16}, {"batch": 16, "seq": 2048}),
]
