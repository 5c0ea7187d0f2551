"""What branches and loops promise beyond their values: faults, waiting, memory, files and stages."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule.runtime.devices import open_device, resolve_target
from ferrule.targets.pipeline import COMMON_STAGES, find_target, lower
from ferrule.tools.source import Source

RAMP = np.arange(6, dtype=np.float32)
ROWS = fr.spec(("n", 6), fr.float32)


def running_sums(xs, start):
    return fr.scan(lambda total, x: (total + x, total + x), start, xs)


def mixed(xs):
    _, sums = running_sums(xs, RAMP)
    sums = fr.while_loop(lambda x: x.sum() < 1000, lambda x: x * 2, sums)
    return fr.cond(xs.sum() > 0, lambda: sums, lambda: -sums)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def test_only_the_taken_branch_can_fault(target):
    def pick(x, i, wanted):
        return fr.cond(wanted, lambda: x[i] + x[4], lambda: x[0])

    run = fr.jit(pick, target=target, specs={"x": fr.spec(("n",), fr.float32)})
    assert run(RAMP, 2, True).item() == 6
    assert run(RAMP + 1, 99, False).item() == run(RAMP[:2] + 1, 99, False).item() == 1
    with pytest.raises(IndexError, match="out of range in a call of 'pick'"):
        run(RAMP, 99, True).item()
    with pytest.raises(ValueError, match=r"^pick: .*test_control.py.*n = 2"):
        run(RAMP[:2], 0, True)


def test_a_predicate_raises_the_fault_before_it(target):
    search = fr.jit(lambda x, i: fr.while_loop(lambda i: x[i] < 9, lambda i: i + 1, i), target=target)
    with pytest.raises(IndexError):
        search(RAMP, 0)
    assert search(RAMP * 3, 0).item() == 3
    with pytest.raises(IndexError):
        search(fr.take(fr.asarray(RAMP * 3, target=target), np.arange(1, 7, dtype=np.int32)), 0)


def test_a_fault_in_a_scan_is_raised_by_its_result(target):
    run = fr.jit(lambda x, ids: fr.scan(lambda total, i: (total + x[i], None), 0, ids)[0], target=target)
    bad = run(RAMP, np.array([1, 6, 2], np.int32))
    assert run(RAMP, np.array([1, 5, 2], np.int32)).item() == 8
    with pytest.raises(IndexError):
        bad.item()


def test_a_scan_never_waits_and_its_memory_and_work_per_step_are_flat(target, monkeypatch):
    run, device = fr.compile(fr.trace(running_sums, ROWS, RAMP), target=target), open_device(target)
    (loop,) = [step for step in run.program.entries[0].control.steps if hasattr(step, "count")]
    (call,) = loop.body.steps
    for launch in run.program.entries[0].stretches[call.stretch].launches:
        assert "n" not in str(run.program.kernels[launch.kernel].tiles), "a step's work grows with the length"

    xs, start = (fr.asarray(x, target=target) for x in (np.ones((300, 6), np.float32), RAMP))
    run(np.ones((2, 6), np.float32), start)  # Loading may wait, to unload the kernels of earlier programs.
    reads, waits, made = (count_calls(monkeypatch, device, name) for name in ("read", "synchronize", "_allocate"))
    _, sums = run(xs, start)
    assert not reads and not waits and len(made) < 10
    assert_array_equal(sums, RAMP + np.arange(1, 301)[:, None])
    assert_array_equal(start, RAMP)


def test_a_branch_in_a_loop_updates_the_state_in_place(target, monkeypatch):
    def mark(table, ids):
        def step(table, i):
            return fr.cond(i >= 0, lambda: fr.dynamic_update_slice(table, fr.ones(1), i), lambda: table), None

        return fr.scan(step, table, ids)[0]

    run, ids = fr.jit(mark, target=target, donate=0), np.array([3, -1, 70_001], np.int32)
    table = fr.zeros(77_777, target=target)
    handle, copies = table._handle, count_calls(monkeypatch, open_device(target), "copy")
    marked = run(table, ids)
    assert marked._handle == handle and not copies
    assert np.flatnonzero(np.asarray(marked)).tolist() == [3, 70_001]
    with pytest.raises(ValueError, match="donated"):
        np.asarray(table)


def test_an_array_may_be_both_donated_and_read(target):
    run = fr.jit(lambda x, y: fr.scan(lambda x, _: (x + y, None), x, length=3)[0], target=target, donate=0)
    x = fr.asarray(RAMP, target=target)
    assert_array_equal(run(x, x), RAMP * 4)


def test_hand_written_scf_with_scalar_state(target):
    run = fr.compile((Path(__file__).parent / "Inputs" / "control-flow.mlir").read_text(), target=target)
    for x, want, steps in ((RAMP + 8, 9 - (RAMP + 8) / 8, 3), (RAMP[:3] + 2, RAMP[:3] / 2 + 2, 1), (RAMP[:1], [0], 0)):
        total, count = run(x)
        assert_array_equal(total, want)
        assert count.item() == steps


def test_every_stage_resumes_and_the_file_runs_without_the_compiler(target, tmp_path):
    module = fr.trace(mixed, ROWS)
    text = module.text
    for stage in COMMON_STAGES:
        with Source("input.mlir", text).parsed() as parsed:
            text = lower(parsed, find_target(resolve_target(target)), stage)
    resumed = fr.compile(text, target=target, weights=module.weights)
    assert resumed.program == fr.compile(module, target=target).program
    resumed.save(tmp_path / "mixed.ferrule")
    assert fr.load(tmp_path / "mixed.ferrule").program == resumed.program
    script = """
import sys, numpy, ferrule
got = ferrule.load("mixed.ferrule")(numpy.ones((2, 6), "float32"))
assert got.tolist() == ((numpy.arange(6) + [[1], [2]]) * 32).tolist()
assert "ferrule.lowering" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_entries_with_and_without_control_flow_share_a_file(target):
    both = fr.compile({"mixed": fr.trace(mixed, ROWS), "plain": fr.trace(lambda x: x + RAMP, RAMP)}, target=target)
    assert list(both.entries) == ["mixed", "plain"] and len(both.program.weights) == 1
    assert both.program.entries[1].control is None and len(both.plain.launches) == 1
    assert_array_equal(both.mixed(np.ones((1, 6), np.float32)), (RAMP[None] + 1) * 64)


def test_launches_do_not_grow_with_the_length():
    short, long = (fr.trace(running_sums, fr.spec((n, 6), fr.float32), RAMP) for n in (3, 100_000))
    assert 0 < len(fr.compile(short, target="wgpu").launches) == len(fr.compile(long, target="wgpu").launches)


@pytest.mark.parametrize("change", [{"results": (99,)}, {"arguments": ()}, {"steps": ()}])
def test_a_file_with_malformed_control_flow_is_refused(change, tmp_path):
    program = fr.compile(fr.trace(running_sums, ROWS, RAMP), target="wgpu").program
    (entry,) = program.entries
    entry = dataclasses.replace(entry, control=dataclasses.replace(entry.control, **change))
    fr.Executable(dataclasses.replace(program, entries=(entry,))).save(tmp_path / "bad.ferrule")
    with pytest.raises(fr.Error, match="malformed control flow"):
        fr.load(tmp_path / "bad.ferrule")
