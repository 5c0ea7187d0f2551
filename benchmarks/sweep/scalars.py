"""Arithmetic and logic."""

from __future__ import annotations

from typing import Any

import torch

import ferrule as fr
from benchmarks.row import Work
from benchmarks.sweep.family import Family

SMALL, LARGE = {"n": 1 << 14}, {"n": 1 << 26}


def sine(n: int) -> Work:
    return Work(fr.sin, torch.sin, [torch.randn(n) * 100])


def power(n: int) -> Work:
    return Work(fr.power, torch.pow, [torch.rand(n) + 0.5, torch.randn(n)])


def remainder(n: int) -> Work:
    return Work(fr.remainder, torch.remainder, [torch.randn(n) * 100, torch.rand(n) + 0.5])


def byte_logic(n: int) -> Work:
    def mix(a: Any, b: Any) -> Any:
        return (a >> 4) ^ (b & 15)

    return Work(mix, mix, [torch.randint(256, (n,), dtype=torch.uint8) for _ in "ab"], tolerance=0)


FAMILIES = [
    Family("sin", sine, SMALL, LARGE),
    Family("power", power, SMALL, LARGE),
    Family("remainder", remainder, SMALL, LARGE),
    Family("byte-logic", byte_logic, SMALL, {"n": 1 << 28}),
]
