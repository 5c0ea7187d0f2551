"""Runs each trial in its own process, so that a crash or a hang costs one row, and so that they compile at once."""

from __future__ import annotations

import multiprocessing
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection

from benchmarks.row import Row
from benchmarks.trial import Result, Settings, Trial, first_line

MEASURE_TIMEOUT_SECONDS = 120


def _serve(pipe: Connection, row: Row, sizes: Mapping[str, int], settings: Settings) -> None:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # The trials already fill the cores.
    try:
        trial = Trial(row, sizes, settings)
        pipe.send(None)
        pipe.recv()
        pipe.send(trial.measure())
    except Exception as fault:
        traceback.print_exc()
        pipe.send(Result(row.name, sizes, row.goal, failure=first_line(fault)))


class Worker:
    def __init__(self, row: Row, sizes: Mapping[str, int], settings: Settings) -> None:
        self.row, self.sizes = row, sizes
        # A fork inherits the imports, and is safe because this process never opens a device.
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, row, sizes, settings), daemon=True)
        self.process.start()
        far_end.close()

    def wait(self, seconds: float) -> Result | None:
        """The next answer: None once it has compiled. The process ends with its result."""
        try:
            answer = self.pipe.recv() if self.pipe.poll(seconds) else self._failure(f"no answer in {seconds:g} s")
        except (EOFError, ConnectionError):
            self.process.join()
            answer = self._failure(f"the process died with status {self.process.exitcode}")
        if answer:
            self.process.kill()
            self.process.join()
        return answer

    def measure(self) -> Result | None:
        self.pipe.send("measure")
        return self.wait(MEASURE_TIMEOUT_SECONDS)

    def _failure(self, reason: str) -> Result:
        return Result(self.row.name, self.sizes, self.row.goal, failure=reason)


def run_trials(
    trials: Sequence[tuple[Row, Mapping[str, int]]], settings: Settings, jobs: int, compile_timeout: float
) -> Iterator[Result]:
    """Compile `jobs` trials at once; when all are idle, measure them one at a time."""
    for start in range(0, len(trials), jobs):
        workers = [Worker(row, sizes, settings) for row, sizes in trials[start : start + jobs]]
        failures = [worker.wait(compile_timeout) for worker in workers]
        for worker, failure in zip(workers, failures, strict=True):
            result = failure or worker.measure()
            assert result
            yield result
