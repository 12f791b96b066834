"""Verifying, the console and the export, with a million settled and 100,000 overdue payments."""

import asyncio
import csv
from datetime import datetime, timedelta
from random import Random

from bench import history
from bench.draining import drain
from bench.horizon import open_horizon
from bench.lab import Lab, require_equal
from bench.meter import Run
from bench.pages import time_pages
from bench.results import Sheet
from bench.rows.pdf import SELLER
from bench.rows.verify import PAYMENTS, verifier
from counterfoil_sandbox.client import Client
from counterfoil_sandbox.stack import SERVICES, Stack

SETTLED, OVERDUE = 1_000_000, 100_000
EXPORTS = (5_000, 50_000)
FULL, EMPTY = "Verifier, with that history", "Verifier, on an empty database"


async def measure(lab: Lab, sheet: Sheet) -> None:
    settled, overdue, rng = lab.sized(SETTLED), lab.sized(OVERDUE), Random(1)
    settings = history.PATTERN_SETTINGS | SELLER
    async with (
        open_horizon(lab) as horizon,
        lab.stack(*SERVICES, "console", horizon_url=horizon.url, **settings) as (
            stack,
            client,
        ),
    ):
        [replica] = stack.replicas["verifier"]
        unreported = await history.fill(client, horizon, settled, overdue)
        for name in history.PATTERN_SETTINGS:
            del replica.settings[name]
        # In a thread, so that the client sees its idle connections close.
        await asyncio.to_thread(replica.restart)

        with sheet.noting_failure():
            for page, run in (await time_pages(client, settled, overdue, unreported, rng)).items():
                sheet.add(page, run)
        with sheet.noting_failure():
            for count in map(lab.sized, EXPORTS):
                sheet.add(f"Export of {count:,} as CSV", await _export(lab, stack, client, count))

        for each in stack.every_replica:
            each.stop()
        for backlog in await horizon.land([lab.sized(PAYMENTS)] * lab.runs):
            sheet.add(EMPTY, await verifier(lab, horizon, backlog))
            with replica:
                run = await drain(lab, client, backlog, verifier=replica, simulator=horizon.server)
            sheet.add(FULL, run)
    sheet.figures["rate_at_1m_rows"] = sheet.median(FULL) / sheet.median(EMPTY)


async def _export(lab: Lab, stack: Stack, client: Client, count: int) -> Run:
    """The time includes starting the command, whose own CPU is not shown."""
    pattern = await client.get("verifier", "/v1/payments/pattern-paid")
    until = datetime.fromisoformat(pattern["updated_at"]) - timedelta(seconds=0.5)
    period = (
        f"--since={(until - timedelta(seconds=count)).isoformat()}",
        f"--until={until.isoformat()}",
    )
    meter = lab.meter(verifier=stack.replicas["verifier"][0])
    result = stack.command("export", *period, TOKEN=stack.endpoints["token"])
    run = meter.read(count)
    require_equal(f"exit status, with {result.stderr!r}", result.returncode, 0)
    found = sorted(
        line["payment_id"] for line in csv.DictReader(result.stdout.lstrip("\ufeff").splitlines())
    )
    expected = sorted(history.copy_of("paid", n + 1).payment_id for n in range(count))
    require_equal("exported payments", dict(enumerate(found)), dict(enumerate(expected)))
    return run
