"""The targets, and the results in full as Markdown tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from bench.rows import ROWS

TARGETS = {
    "verify_vs_dbos": ("Payments verified a second, over DBOS", "at least", 15),
    "verify_vs_batched": ("The same, over the faster batched baseline", "at least", 2),
    "http_vs_kafka": ("Payments by HTTP, over those by Kafka", "at least", 0.7),
    "requests_per_payment": ("Horizon requests a payment, at 100 a second", "at most", 0.05),
    "payments_per_s_in_quota": ("Payments a second on 3,600 requests an hour", "at least", 50),
    "confirm_p99_ms": ("Ledger visible to confirmed event, p99 in ms", "at most", 250),
    "quiet_shop_requests_per_hour": ("Horizon requests an hour for a quiet shop", "at most", 900),
    "scattered_requests_per_payment": ("Requests a payment in a thin backlog", "at most", 0.02),
    "fresh_p99_s_among_dead": ("p99 in seconds behind 2,000 that never land", "at most", 10),
    "requests_per_expiry": ("Requests for a payment that never lands", "at most", 2),
    "watch_requests_per_hour": ("Horizon requests an hour for 10,000 requests", "at most", 900),
    "request_confirm_p99_ms": ("Ledger visible to a request's event, p99 in ms", "at most", 2000),
    "catch_up_credits_per_s": ("Credits read a second, catching up", "at least", 1000),
    "catch_up_rss_mb": ("Verifier catching up on 100,000 credits, in MB", "at most", 250),
    "receipts_vs_bare_smtp": ("Receipts sent a second, over bare SMTP", "at least", 0.7),
    "receipts_vs_task_queue": ("The same, over procrastinate", "at least", 2),
    "receipts_with_pdf_per_s": ("Receipts sent a second, each with a PDF", "at least", 50),
    "ingest_vs_anymail": ("Webhooks stored a second, over django-anymail", "at least", 4),
    "rate_at_1m_rows": ("Verifying with a million stored, over empty", "at least", 0.9),
    "kb_per_payment": ("PostgreSQL for a confirmed and mailed payment, in kB", "at most", 3),
    "reconcile_1m_credits_s": ("Seconds to reconcile a month of a million credits", "at most", 5),
    "sweep_rss_mb": ("Verifier sweeping 50,000 Stripe objects, in MB", "at most", 250),
    "max_rss_mb": ("Largest service under a backlog of 200,000, in MB", "at most", 250),
}
_RATE_FIELDS = {"count", "seconds", "per_s", "cpu_ms_each"}

Report = dict[str, Any]


def render(report: Report) -> str:
    rows = {name: report["rows"][name] for name in ROWS if name in report["rows"]}
    parts = [*conditions(report), headlines(report)]
    for name, row in rows.items():
        parts += [f"### {ROWS[name].about} (`{name}`)", _rates(row["work"]), _others(row["work"])]
        parts += (f"**Failed:** {failure}" for failure in row["failures"])
        if row["tuning"]:
            tried = (f"{what}: {number(run['per_s'])}" for what, run in row["tuning"].items())
            parts.append(f"Tried on a smaller input, a second: {'; '.join(tried)}.")
    return "\n\n".join(filter(None, parts))


def conditions(report: Report) -> list[str]:
    """One sentence, unless the rows were measured on different days or machines."""
    return list(dict.fromkeys(map(_conditions_of, report["rows"].values())))


def _conditions_of(row: Report) -> str:
    machine = row["machine"]
    baselines = ", ".join(f"{name} {version}" for name, version in machine["baselines"].items())
    return (
        f"Measured on {row['measured_at'][:10]}: {machine['cores']} cores of {machine['cpu']}, "
        f"{machine['memory_gb']} GB, {machine['system']}, Python {machine['python']}; {baselines}."
    )


def headlines(report: Report) -> str:
    lines = []
    for key, (meaning, bound, target) in TARGETS.items():
        if (value := report.get(key)) is not None:
            met = value >= target if bound == "at least" else value <= target
            verdict = "met" if met else "**missed**"
            lines.append((f"`{key}`", meaning, number(value), f"{bound} {target}: {verdict}"))
    return table(("Key", "Meaning", "Result", "Target"), lines)


def _rates(work: Report) -> str:
    lines = []
    for job, measured in work.items():
        if "per_s" in (middle := measured["median"]):
            cpu = ", ".join(f"{name} {number(ms)}" for name, ms in middle["cpu_ms_each"].items())
            lines.append((job, number(middle["count"]), _spread(measured, "per_s"), cpu))
    return table(("Job", "Done", "A second (range)", "CPU for each, in ms"), lines)


def _others(work: Report) -> str:
    jobs = {job: each for job, each in work.items() if each["median"].keys() - _RATE_FIELDS}
    names = dict.fromkeys(name for each in jobs.values() for name in each["median"])
    figures = [name for name in names if name not in _RATE_FIELDS]
    lines = [
        (job, *(_spread(each, name) if name in each["median"] else "" for name in figures))
        for job, each in jobs.items()
    ]
    return table(("Job", *(f"`{name}`" for name in figures)), lines)


def _spread(measured: Report, figure: str) -> str:
    values = [run[figure] for run in measured["runs"]]
    middle, least, most = map(number, (measured["median"][figure], min(values), max(values)))
    return middle if least == most else f"{middle} ({least} to {most})"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    body = [f"| {' | '.join(line)} |" for line in lines]
    return "\n".join([f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *body]) if body else ""
