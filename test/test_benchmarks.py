"""The benchmark's rows run and check their results. These tests use small sizes and assert nothing about time."""

import dataclasses

import pytest

pytest.importorskip("torch")

from benchmarks.profiling import add_up
from benchmarks.rows import ROWS
from benchmarks.trial import Settings, Trial
from ferrule.runtime.tree import flatten, unflatten


def measure(row, target):
    if target == "wgpu":
        pytest.skip("the benchmark has no wgpu peer")
    sizes = {name: min(size, 3 if name in ("batch", "heads") else 72) for name, size in row.sizes.items()}
    fixed = {name: {"depth": 1, "vocabulary": 500}.get(name, size) for name, size in row.fixed.items()}
    settings = Settings(target, peers=("eager", "library"), seconds=0)
    return Trial(dataclasses.replace(row, fixed=fixed), sizes, settings).measure()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_row_runs(row, target):
    result = measure(row, target)
    assert (result.failure, result.notes) == (None, [])
    assert result.ratio > 0


@pytest.mark.parametrize("row", ROWS[:2], ids=lambda row: row.name)
def test_a_wrong_result_gets_no_ratio(row, target):
    def make(*args, **sizes):
        return dataclasses.replace(row.make(*args, **sizes), ferrule=lambda a, b: a @ b * 1.02)

    result = measure(dataclasses.replace(row, make=make), target)
    assert result.failure.startswith("wrong result")
    assert result.ratio is None


@pytest.mark.parametrize("name", ["adamw", "layer_norm_grad"])
def test_every_array_of_a_result_and_of_a_state_is_checked(name, target):
    (row,) = [row for row in ROWS if row.name == name]

    def make(*args, **sizes):
        work = row.make(*args, **sizes)

        def spoilt(*arguments):
            (*leaves, last), structure = flatten(work.ferrule(*arguments))
            return unflatten(structure, [*leaves, last * 1.001])

        return dataclasses.replace(work, ferrule=spoilt)

    assert measure(dataclasses.replace(row, make=make), target).failure.startswith("wrong result")


def test_a_profile_counts_overlapping_time_once():
    kernels = add_up([("map", 1, 12), ("contract", 0, 10), ("map", 11, 15)], {"map": "model.py:3:1"})
    assert list(map(dataclasses.astuple, kernels)) == [("contract", "", 1, 10), ("map", "model.py:3:1", 2, 5)]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_neighbours_are_seeded_and_one_is_ragged(row):
    smooth, ragged = row.neighbours(seed=1)
    assert [smooth, ragged] == row.neighbours(seed=1)
    assert row.sizes not in (smooth, ragged)
    assert all(size % 2 for size in ragged.values())
