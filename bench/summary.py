"""The short form of the results that docs/reference/performance.md shows."""

import re
from fnmatch import fnmatchcase
from functools import partial

from bench import tables
from bench.rows import ROWS
from bench.tables import Report, number, table

BEGIN, END = "<!-- results -->", "<!-- /results -->"
LARGE_DEPLOYMENT = 100_000_000

# `{job}` is that job's median rate, and `{job:figure}` is another of its figures. A name with `*`
# may match two jobs, such as a small and a large one, or several, which are shown as a range.
SUMMARIES = {
    "verify": "10,000 landed payments: {Verifier}, two replicas {Verifier, 2 replicas}, by HTTP"
    " {*by HTTP}, DBOS {DBOS*}",
    "batched": "5,000 with Horizon 50 ms away: {Verifier}, DBOS in batches {DBOS*}, a plain loop"
    " {Plain*, 32 connections}, or {Plain*, 512 connections} with 512 connections",
    "receipts": "3,000 receipts: {Receipt sender}, two replicas {*, 2 replicas},"
    " {Receipt sender, 64*} with 64 connections in place of 16, bare SMTP {Bare*},"
    " procrastinate {procrastinate*}",
    "ingest": "6,000 signed webhooks: {*, 1 replica}, two replicas {*, 2 replicas}, Anymail"
    " {django-anymail*}",
    "million": "Beside a million settled and 100,000 overdue: verifying {*that history}, exporting"
    " 5,000 and 50,000 {Export*}, console pages {*:p50_ms} ms",
    "paced": "Median latency {100 a second*:p50_ms} ms to one destination and to many",
    "watching": "Median latency {*:p50_ms} ms over 52 ledgers",
    "pruning": "A million entries among as many that stay: {*}",
    "slow_clients": "800 that stall in the headers, then the body: {*:rss_mb} MB, other webhooks'"
    " p99 {*:p99_ms} ms, all dropped in {*:took_s} s",
    "idle": "An idle verifier uses {Idle verifier:cpu_percent}% of a core",
    "sweep": "{*:list_requests} pages and {*:other_requests} other requests in {*:took_s} s",
    "pdf": "1,500 itemised receipts without the PDF: {Without*}",
    "reconcile": "The Money page for that month: {*for the month:p50_ms} ms",
    "routes": "500 and 5,000 through RPC {*RPC*}, 200 and 2,000 cards {*Stripe*}",
    "requests": "Storing 500 and 5,000 payment requests: Kafka {Kafka*}, HTTP {HTTP*}",
    "refunds": "200 and 2,000 landed refunds: Kafka {Kafka*}, HTTP {HTTP*}",
    "bulk": "Closing 300 and 3,000 cases: console {Console*}, command {Command*}",
    "events": "2,000 and 20,000 SendGrid events {*SendGrid*}, 200 and 2,000 bounces {*DSNs}",
    "erasure": "One customer's 50,000 payments: {*}",
}


def with_results(page: str, report: Report) -> str:
    return f"{page[: page.index(BEGIN)]}{BEGIN}\n{render(report)}\n{page[page.index(END) :]}"


def render(report: Report) -> str:
    rows = report["rows"]
    lines = [
        (f"`{name}`", re.sub(r"\{(.+?)(?::(\w+))?\}", partial(_figures, rows[name]), text))
        for name, text in SUMMARIES.items()
        if name in rows
    ]
    incomplete = [f"`{name}`" for name in ROWS if name not in rows or rows[name]["failures"]]
    parts = [
        *tables.conditions(report),
        tables.headlines(report),
        table(("Row", "Other results, a second unless they have a unit"), lines),
        f"These rows were not run to their end: {', '.join(incomplete)}." * bool(incomplete),
        _at_a_large_deployment(report),
    ]
    return "\n\n".join(filter(None, parts))


def _medians(row: Report, jobs: str, figure: str) -> list[float]:
    matching = (each["median"] for job, each in row["work"].items() if fnmatchcase(job, jobs))
    return [each[figure] for each in matching if figure in each]


def _figures(row: Report, place: re.Match[str]) -> str:
    found = _medians(row, place[1], place[2] or "per_s")
    if len(found) > 2:
        return f"{number(min(found))} to {number(max(found))}"
    return " and ".join(map(number, found)) or "(not measured)"


def _at_a_large_deployment(report: Report) -> str:
    try:
        storage, million = report["rows"]["storage"], report["rows"]["million"]
        [indexes], [topics] = (_medians(storage, job, "kb_each") for job in ("Indexes", "Kafka"))
        [rate] = _medians(million, "*that history", "per_s")
        sizes = report["kb_per_payment"], indexes, topics
    except (KeyError, ValueError):
        return ""
    whole_gb, indexes_gb, topics_gb = (number(kb * LARGE_DEPLOYMENT / 1e6) for kb in sizes)
    return (
        f"Multiplied to 100 million payments, that is {whole_gb} GB in PostgreSQL, of which"
        f" {indexes_gb} GB is indexes,\n{topics_gb} GB for each copy in Kafka, and"
        f" {number(LARGE_DEPLOYMENT / rate / 3600)} hours of verifying."
    )
