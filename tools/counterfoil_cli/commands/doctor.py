"""`counterfoil doctor`."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Annotated, Any

import structlog
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from counterfoil_chassis.runtime.settings import KafkaSettings, SetupError, load
from counterfoil_cli.checks import providers
from counterfoil_cli.checks.database import check_database
from counterfoil_cli.checks.finding import Finding
from counterfoil_cli.checks.flow import check_flow
from counterfoil_cli.checks.settings import check_names, check_secrets
from counterfoil_cli.checks.topics import check_topics
from counterfoil_cli.services import ServiceName, service_named

CHECK_TIMEOUT_S = 60
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "bold red"}

app = typer.Typer()


@app.command()
def doctor(
    services: Annotated[
        list[ServiceName] | None, typer.Argument(help="All three, if none is named.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a finding.")] = False,
) -> None:
    """Check settings, database, topics, network and providers, and say how to fix each.

    It sends no mail, and stores nothing but a rotated OAuth token. Exits 1 if a check fails.
    """
    # Library logs are silenced, because the findings report the same errors.
    logging.disable()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    findings = asyncio.run(examine(services or list(ServiceName)))
    if as_json:
        for finding in findings:
            print(json.dumps(finding._asdict()))
    else:
        Console().print(_table(findings))
    raise typer.Exit(any(finding.status == "failed" for finding in findings))


async def examine(services: list[ServiceName]) -> list[Finding]:
    findings: list[Finding] = []
    loaded: dict[str, Any] = {}
    for name in services:
        try:
            loaded[name] = load(service_named(name).settings)
        except SetupError as error:
            fix = "docs/reference/settings.md explains it."
            findings += [Finding("failed", "settings", f, fix) for f in str(error).splitlines()]
        else:
            findings += [Finding("ok", "settings", f"{name} has all it needs")]
            findings += check_secrets(loaded[name])
    with suppress(UnicodeDecodeError):  # `load` has reported it
        findings += check_names()
    for found in await asyncio.gather(*(_collect(*check) for check in _checks(services, loaded))):
        findings += found
    return list(dict.fromkeys(findings))


def _checks(
    services: list[ServiceName], loaded: dict[str, Any]
) -> Iterator[tuple[str, AsyncIterator[Finding]]]:
    for name, settings in loaded.items():
        yield f"{name} database", check_database(service_named(name), settings)
        yield f"{name} flow", check_flow(str(name), settings)
    with suppress(SetupError):  # reported with each service's settings
        yield "topics", check_topics(load(KafkaSettings), services)
    verifier, receipts, ingest = (loaded.get(name) for name in ServiceName)
    if verifier:
        yield "stellar", providers.check_stellar(verifier)
        yield "stripe", providers.check_stripe(verifier)
    if receipts:
        yield "mail", providers.check_mail(receipts)
    if ingest:
        yield "ingest", providers.check_reports(ingest, receipts, verifier)


async def _collect(name: str, check: AsyncIterator[Finding]) -> list[Finding]:
    try:
        async with asyncio.timeout(CHECK_TIMEOUT_S):
            return [finding async for finding in check]
    except TimeoutError:
        fix = "Check the address, and any firewall on the way."
        return [Finding("failed", name, f"no answer in {CHECK_TIMEOUT_S} s", fix)]


def _table(findings: list[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for status, check, detail, fix in findings:
        said = Text.assemble(detail, (f"\n{fix}" if fix else "", "cyan"))
        table.add_row(Text(status, _COLOURS[status]), check, said)
    return table
