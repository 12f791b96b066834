"""Runs each row as a process of its own, so that one that fails or hangs cannot spoil the next."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.lab import ROOT
from bench.results import Sheet, entry_for
from bench.rows import ROWS, Stage
from bench.tables import Report
from counterfoil_sandbox.process import Server

FAILED_LOGS = ROOT / "build" / "bench-logs"


class RowProcess(Server):
    stop_timeout_seconds = 5.0

    def __init__(self, row: str, runs: int, scale: float) -> None:
        # Not the system's temporary directory, which may be in memory and so make fsync free.
        self._directory = Path(tempfile.mkdtemp(prefix=f"bench-{row}-", dir=ROOT / "build"))
        super().__init__(row, self._directory / "row.log")
        self._arguments = [row, self._directory, runs if ROWS[row].repeated else 1, scale]

    def launch(self) -> None:
        self._started, self._load_before = time.monotonic(), os.getloadavg()[0]
        command = [sys.executable, "-m", "bench.one_row", *map(str, self._arguments)]
        self._launch(command, ready=bool, cwd=ROOT)

    @property
    def is_over(self) -> bool:
        return not self.pid or time.monotonic() - self._started > ROWS[self.name].limit_s

    def finish(self) -> Report:
        """Stops it if it is still running, and returns whatever it had measured."""
        self.stop()
        written = self._directory / "sheet.json"
        sheet = Sheet(failures=["its process died"])
        if written.exists():
            sheet = Sheet(**json.loads(written.read_text()))
        print(f"{self.name}: {ROWS[self.name].about}\n{self.log()}", end="", file=sys.stderr)
        if sheet.failures:
            self._keep_logs()
        shutil.rmtree(self._directory, ignore_errors=True)
        took_s = time.monotonic() - self._started
        print(f"  {'FAILED after' if sheet.failures else 'took'} {took_s:.0f} s", file=sys.stderr)
        return entry_for(sheet, took_s, self._load_before)

    def _keep_logs(self) -> None:
        kept = FAILED_LOGS / self.name
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        for pattern in ("*.log", "*/*.log", "*/logs/*.log"):
            for log in self._directory.glob(pattern):
                shutil.copy(log, kept / "-".join(log.relative_to(self._directory).parts))


def run_stage(stage: Stage, runs: int, scale: float) -> Iterator[tuple[str, Report]]:
    """Yields each row's name and results as it ends."""
    running: dict[RowProcess, list[str]] = {}

    def begin(queue: list[str]) -> None:
        if queue:
            running[process := RowProcess(queue[0], runs, scale)] = queue[1:]
            process.launch()

    try:
        for queue in stage:
            begin(queue)
        while running:
            time.sleep(0.2)
            for process in [each for each in running if each.is_over]:
                rest = running.pop(process)
                yield process.name, process.finish()
                begin(rest)
    finally:
        for process in running:
            process.finish()
