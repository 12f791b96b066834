"""`python -m bench [ROW ...]`."""

import sys
from typing import Annotated

import typer

from bench import results, summary, tables
from bench.lab import ROOT
from bench.rows import ROWS, expected_minutes, stages
from bench.runner import FAILED_LOGS, run_stage

FULL_RUNS = 3
PAGE = ROOT / "docs/reference/performance.md"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(epilog="\n\n".join(f"{name}: {row.about}." for name, row in ROWS.items()))
def main(
    rows: Annotated[list[str] | None, typer.Argument(help="Default: all of them.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="How often each ratio is timed.")] = FULL_RUNS,
    scale: Annotated[float, typer.Option(min=0.01, max=1, help="Shrinks each input.")] = 1,
    saved: Annotated[
        bool, typer.Option("--tables", help="Measure nothing; print the saved results.")
    ] = False,
    page: Annotated[
        bool, typer.Option("--update-page", help="Measure nothing; put them in the docs.")
    ] = False,
) -> None:
    """Measure, and print Markdown tables. Only three or more runs at full scale reach the docs."""
    if unknown := set(rows or ()) - ROWS.keys():
        raise typer.BadParameter(f"{', '.join(sorted(unknown))}: choose from {', '.join(ROWS)}")
    if not (saved or page):
        _measure(rows or list(ROWS), runs, scale)
    elif not (report := results.load(results.REPORT)):
        sys.exit(f"There is no {results.REPORT} yet. Run make bench first.")
    elif page:
        PAGE.write_text(summary.with_results(PAGE.read_text(), report))
    else:
        print(tables.render(report))


def _measure(rows: list[str], runs: int, scale: float) -> None:
    path = results.QUICK_TRIES
    if scale == 1 and runs >= FULL_RUNS:
        path = results.REPORT
        print(f"On two cores this takes {expected_minutes(rows):.0f} minutes.", file=sys.stderr)
    path.parent.mkdir(exist_ok=True)
    report: tables.Report = {}
    for stage in stages(rows):
        for row, entry in run_stage(stage, runs, scale):
            report = results.merged(report, row, entry)
            results.save(path, results.merged(results.load(path), row, entry))
    print(tables.render(report))
    print(f"Saved in {path}.", file=sys.stderr)
    if failed := [row for row, entry in report["rows"].items() if entry["failures"]]:
        sys.exit(f"These did not finish: {', '.join(failed)}. Their logs are in {FAILED_LOGS}.")


if __name__ == "__main__":
    app()
