"""Which thread holds which element of a tile. Rows and columns are spread independently."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Digit:
    """A thread's `(id // stride) % count` moves it that many times `step` along an axis."""

    stride: int
    count: int
    step: int


@dataclass(frozen=True)
class Spread:
    """A thread holds the offsets in `pattern` from where its digits put it, and again every `period`.

    Every thread holds the one element of an axis of size one.
    """

    digits: tuple[Digit, ...]
    pattern: tuple[int, ...]
    period: int

    @staticmethod
    def blocked(stride: int, threads: int, run: int) -> Spread:
        return Spread((Digit(stride, threads, run),) * (threads > 1), tuple(range(run)), threads * run)

    @property
    def run(self) -> int:
        """How many adjacent elements a thread holds."""
        return next((i for i, offset in enumerate(self.pattern) if offset != i), len(self.pattern))

    def fits(self, size: int) -> bool:
        return size == 1 or size % self.period == 0

    def offsets(self, size: int) -> list[int]:
        return [0] if size == 1 else [start + x for start in range(0, size, self.period) for x in self.pattern]


@dataclass(frozen=True)
class Layout:
    rows: Spread
    columns: Spread
    along: int = 1  # The axis whose runs may be moved as vectors.

    def __getitem__(self, axis: int) -> Spread:
        return (self.rows, self.columns)[axis]

    def turned(self) -> Layout:
        """The same places, moved as vectors along the other axis."""
        return Layout(self.rows, self.columns, 1 - self.along)

    def places(self, shape: tuple[int, ...]) -> list[tuple[int, int]]:
        return [(i, j) for i in self.rows.offsets(shape[0]) for j in self.columns.offsets(shape[1])]

    def runs(self, shape: tuple[int, ...], length: int) -> list[list[tuple[int, int]]]:
        """A thread's places, in groups of `length` adjacent ones."""
        starts = [place for place in self.places(shape) if place[self.along] % length == 0]
        return [[(i, j + k) if self.along else (i + k, j) for k in range(length)] for i, j in starts]


def blocked(threads: tuple[int, int], runs: tuple[int, int], along: int) -> Layout:
    """A grid of threads, in which neighbours lie side by side on the axis `along`."""
    strides = (threads[1], 1) if along else (1, threads[0])
    rows, columns = map(Spread.blocked, strides, threads, runs)
    return Layout(rows, columns, along)


def for_copying(shape: tuple[int, ...], threads: int, run: int, along: int, rounds: int = 1) -> Layout:
    """A layout that covers any shape with wide accesses along one axis. Spare threads repeat the work of others."""
    run = math.gcd(run, shape[along])
    near = math.gcd(threads, shape[along] // run)
    far = math.gcd(threads * rounds // near, shape[1 - along])
    return blocked((far, near), (1, run), 1) if along else blocked((near, far), (run, 1), 0)
