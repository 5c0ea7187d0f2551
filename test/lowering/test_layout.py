"""Every layout shares out a tile's elements among its threads as it says."""

import itertools
from collections import Counter

import pytest

from ferrule.lowering.threads.layout import blocked, for_copying
from ferrule.targets.nvvm.wgmma import accumulator_layout, fragment


def held(layout, shape, thread, places=None):
    row, column = (
        sum(thread // digit.stride % digit.count * digit.step for digit in layout[axis].digits) if size > 1 else 0
        for axis, size in enumerate(shape)
    )
    return [(row + i, column + j) for i, j in places or layout.places(shape)]


def assert_covers(layout, shape, threads, copies=1):
    assert layout.rows.fits(shape[0]) and layout.columns.fits(shape[1])
    holders = Counter(place for thread in range(threads) for place in held(layout, shape, thread))
    assert holders == dict.fromkeys(itertools.product(*map(range, shape)), copies)


@pytest.mark.parametrize("along", [0, 1])
@pytest.mark.parametrize("runs", [(1, 1), (1, 4), (4, 2)])
@pytest.mark.parametrize("grid", [(1, 1), (1, 32), (16, 1), (4, 8)])
def test_blocked_holds_each_element_once(grid, runs, along):
    shape = 2 * grid[0] * runs[0], 3 * grid[1] * runs[1]
    assert_covers(blocked(grid, runs, along), shape, grid[0] * grid[1])


@pytest.mark.parametrize(("shape", "copies"), [((8, 1), 8), ((1, 32), 4), ((1, 1), 32)])
def test_an_axis_of_size_one_is_held_by_all_its_threads(shape, copies):
    assert_covers(blocked((4, 8), (2, 4), 1), shape, 32, copies)


@pytest.mark.parametrize(("along", "start"), [(0, (2, 0)), (1, (0, 4))])
def test_neighbouring_threads_lie_side_by_side(along, start):
    assert held(blocked((4, 8), (2, 4), along), (8, 32), 1)[0] == start


@pytest.mark.parametrize("along", [0, 1])
def test_runs_are_adjacent_and_make_up_the_places(along):
    layout, shape = blocked((2, 2), (4, 4), along), (16, 16)
    runs = layout.runs(shape, layout[along].run)
    assert sorted(itertools.chain(*runs)) == sorted(layout.places(shape))
    for run in runs:
        assert [(p[along] - run[0][along], p[1 - along]) for p in run] == [(k, run[0][1 - along]) for k in range(4)]


@pytest.mark.parametrize("along", [0, 1])
@pytest.mark.parametrize(
    ("shape", "copies"), [((64, 64), 1), ((128, 96), 1), ((16, 16), 4), ((7, 5), 128), ((1, 1), 128), ((24, 40), 16)]
)
def test_copying_covers_any_shape_and_spare_threads_repeat(shape, copies, along):
    assert_covers(for_copying(shape, 128, 8, along), shape, 128, copies)


@pytest.mark.parametrize(
    ("threads", "shape"), [(32, (16, 64)), (128, (64, 8)), (128, (128, 96)), (256, (128, 256)), (256, (256, 16))]
)
def test_accumulator_holds_each_element_once(threads, shape):
    assert_covers(accumulator_layout(threads), shape, threads)


def test_four_threads_hold_a_reduced_accumulator_row():
    assert_covers(accumulator_layout(128), (64, 1), 128, copies=4)


def test_accumulator_registers_are_in_the_order_of_the_ptx_manual():
    for thread in range(256):
        warp, lane = divmod(thread, 32)
        wanted = [(16 * warp + lane // 4 + 8 * (i // 2 % 2), 8 * (i // 4) + 2 * (lane % 4) + i % 2) for i in range(16)]
        assert held(accumulator_layout(256), (128, 32), thread, fragment(0, range(32))) == wanted
