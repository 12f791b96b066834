"""Each service's peak memory while it takes in a backlog that built up when it was down."""

import asyncio
from functools import partial

import asyncpg

from bench import mail, traffic
from bench.draining import drain, over_kafka
from bench.horizon import Backlog, Horizon, open_horizon
from bench.lab import Lab
from bench.meter import with_peak_memory
from bench.payments import to_confirm
from bench.results import Sheet
from counterfoil_sandbox.client import Client
from counterfoil_sandbox.process import Server

BACKLOG = 200_000
VERIFIER, RECEIPTS = "Verifier, restarted on a backlog", "Receipt sender, taking that backlog in"


async def measure(lab: Lab, sheet: Sheet) -> None:
    async with open_horizon(lab) as horizon:
        [backlog] = await horizon.land([lab.sized(BACKLOG)])
        await _run(lab, sheet, horizon, backlog)
    sheet.figures["max_rss_mb"] = max(sheet.median(job, "rss_mb") for job in sheet.work)


async def _run(lab: Lab, sheet: Sheet, horizon: Horizon, backlog: Backlog) -> None:
    async with lab.stack("verifier", "receipts", horizon_url=horizon.url) as (stack, client):
        [verifier], [receipts] = stack.replicas["verifier"], stack.replicas["receipts"]
        await mail.add_customers(client)
        receipts.stop()

        async def while_down(client: Client, records: list[traffic.Record]) -> None:
            await asyncio.to_thread(verifier.stop)
            await over_kafka(client, records)
            await asyncio.to_thread(verifier.start)

        drained = drain(lab, client, backlog, send=while_down, simulator=horizon.server)
        sheet.add(VERIFIER, await with_peak_memory(verifier, drained))
        verifier.stop()
        count = len(to_confirm(backlog.warm_up + backlog.payments))
        sheet.add(RECEIPTS, await with_peak_memory(receipts, _take_in(client, receipts, count)))


async def _take_in(client: Client, receipts: Server, count: int) -> None:
    """It sends meanwhile. Sending the rest would take many minutes and hold no more in memory."""
    await asyncio.to_thread(receipts.start)
    async with asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db:
        stored = partial(db.fetchval, "SELECT count(*) FROM receipts.receipts")
        await traffic.count_reaches(stored, count, "receipts")
    await mail.mailbox_holds(client, min(count, 2_000))
