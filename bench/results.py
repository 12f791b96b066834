"""What a row measured, and build/bench.json."""

import json
import os
import platform
import subprocess
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import psutil

from bench.lab import ROOT
from bench.meter import Run

REPORT = ROOT / "build" / "bench.json"
QUICK_TRIES = ROOT / "build" / "bench-try.json"
BASELINES = ("dbos", "django-anymail", "gunicorn", "procrastinate")

T = TypeVar("T")


@dataclass
class Sheet:
    """`work` has each run of each job. `figures` are the headline keys that come from them."""

    work: dict[str, list[Run]] = field(default_factory=dict)
    tuning: dict[str, Run] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """A failure in here fails the row, but what is measured before and after it is kept."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failures.append(repr(error))

    def add(self, job: str, run: Run) -> None:
        self.work.setdefault(job, []).append(run)
        print(f"  {job}: {json.dumps(_rounded(run))}", file=sys.stderr)

    async def fastest(self, tunings: Sequence[T], timed: Callable[[T], Awaitable[Run]]) -> T:
        """Tries a baseline once with each of its tunings."""
        for tuning in tunings:
            run = self.tuning[str(tuning)] = await timed(tuning)
            print(f"  tuning {tuning}: {run['per_s']:.0f} a second", file=sys.stderr)
        return max(tunings, key=lambda tuning: self.tuning[str(tuning)]["per_s"])

    def median(self, job: str, figure: str = "per_s") -> float:
        return float(median(run[figure] for run in self.work[job]))


def load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def entry_for(sheet: Sheet, took_s: float, load_before: float) -> dict[str, Any]:
    entry = {
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "took_s": took_s,
        "failures": sheet.failures,
        "commit": _commit(),
        "machine": _machine(),
        "load_average_before": load_before,
        "figures": sheet.figures,
        "work": {job: {"median": _medians(runs), "runs": runs} for job, runs in sheet.work.items()},
        "tuning": sheet.tuning,
    }
    return dict(_rounded(entry))


def merged(report: dict[str, Any], row: str, entry: dict[str, Any]) -> dict[str, Any]:
    """The entry replaces the row's earlier one, so a failed row leaves no old figure standing."""
    rows = report.get("rows", {}) | {row: entry}
    figures = (each.get("figures", {}).items() for each in rows.values())
    return {key: value for each in figures for key, value in each} | {"rows": rows}


def save(path: Path, report: dict[str, Any]) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(report, indent=2) + "\n")
    draft.replace(path)


def _medians(runs: list[Run]) -> Run:
    return {
        name: (_medians if isinstance(first, dict) else median)([run[name] for run in runs])
        for name, first in runs[0].items()
    }


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _commit() -> str | None:
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return None


def _machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": next(models, platform.machine()),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "python": platform.python_version(),
        "baselines": {name: version(name) for name in BASELINES},
    }
