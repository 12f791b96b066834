"""One row's process: `python -m bench.one_row ROW DIRECTORY RUNS SCALE`."""

import faulthandler
import gc
import json
import os
import signal
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import typer
import uvloop

from bench.lab import open_lab
from bench.results import Sheet


def main(row: str, directory: Path, runs: int, scale: float) -> None:
    sheet = Sheet()

    def write_sheet() -> None:
        (directory / "sheet.json").write_text(json.dumps(asdict(sheet)))

    def stop_at_once(*_: object) -> None:
        """Cleaning up might hang too. The servers end by themselves when this process does."""
        sheet.failures.append("it was stopped before it had finished")
        write_sheet()
        faulthandler.dump_traceback()
        os._exit(1)

    signal.signal(signal.SIGTERM, stop_at_once)
    # The driver holds every input. A pause to collect them would be timed as the service's.
    gc.set_threshold(200_000)
    with sheet.noting_failure(), open_lab(directory, runs, scale) as lab:
        uvloop.run(import_module(f"bench.rows.{row}").measure(lab, sheet))
    write_sheet()


if __name__ == "__main__":
    typer.run(main)
