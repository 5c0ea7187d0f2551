"""Schedules for the kernels that stream through memory: maps and reductions."""

from __future__ import annotations

from ferrule.dialect.expr import Expr
from ferrule.lowering.dispatch import Dispatch
from ferrule.lowering.domain import COLUMN, ROW
from ferrule.lowering.nodes import Generic
from ferrule.lowering.schedule import Schedule
from ferrule.lowering.scheduling.sizing import power_of_two, round_up, schedules, vector_run
from ferrule.lowering.target import Target


@schedules("map")
def _map(dispatch: Dispatch, target: Target) -> Schedule:
    threads, run = min(256, target.max_threads), vector_run(dispatch, dispatch.domain.columns)
    is_large = dispatch.typical(dispatch.domain.columns) >= target.processors * threads * 64
    return Schedule(1, threads * max(run, 4) * (1 + is_large), threads, threads, column_run=run)


@schedules("reduce")
def _reduce(dispatch: Dispatch, target: Target) -> Schedule:
    domain = dispatch.domain
    rows, columns, threads = (
        dispatch.typical(domain.rows),
        dispatch.typical(domain.columns),
        min(128, target.max_threads),
    )
    if any(isinstance(node, Generic) and node.combinations is None for node in dispatch.anchors):
        return Schedule(threads, 1, threads)

    def is_adjacent(position: Expr, name: str) -> bool:
        origin = {other: 0 for other in (ROW, COLUMN)}
        return position.substitute(origin | {name: 1}) - position.substitute(origin) == 1

    spanning = [position for _, position in dispatch.accesses() if {ROW, COLUMN} <= position.names]
    if sum(is_adjacent(position, ROW) - is_adjacent(position, COLUMN) for position in spanning) > 0:
        threads, run = min(256, target.max_threads), vector_run(dispatch, domain.rows)
        row_threads = power_of_two(rows / run / target.processors, min(4, threads), min(32, threads))
        column_threads = threads // row_threads
        return Schedule(row_threads * run, column_threads * 4, threads, column_threads, row_run=run, rows_first=True)

    run = vector_run(dispatch, domain.columns)
    per_thread = target.registers_per_thread // (1 if rows >= 8 * target.processors else 4)
    column_threads = power_of_two(columns / max(per_thread, run), 1, target.max_threads)
    column_threads = max(column_threads, power_of_two(columns / run, 1, min(32, target.max_threads)))
    held = round_up(columns, column_threads * run)
    if not domain.columns.is_constant or held > column_threads * target.registers_per_thread:
        column_threads = max(column_threads, threads) if not domain.columns.is_constant else column_threads
        held = column_threads * min(16 if domain.columns.is_constant else 8, target.registers_per_thread)
    threads = max(threads, column_threads)
    return Schedule(threads // column_threads, held, threads, column_threads, column_run=run)
