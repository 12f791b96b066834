"""Closing every underpaid payment's case, as an operator would after a checkout's mistake."""

import asyncio
import re
from functools import partial

import asyncpg

from bench.draining import drain
from bench.horizon import Backlog, open_horizon
from bench.lab import Lab, require_equal
from bench.pages import signed_in
from bench.results import Sheet
from counterfoil_operator.bulk import MAX_RECORDS
from counterfoil_sandbox.client import Client
from counterfoil_sandbox.stack import SERVICES, Stack

SIZES = (300, 3_000)
REASON = "The checkout showed the wrong price"

_CLOSED = "SELECT count(*) FROM verifier.payments WHERE state = 'closed'"


async def measure(lab: Lab, sheet: Sheet) -> None:
    """One action takes `MAX_RECORDS` cases, so it is repeated. The time includes each preview."""
    jobs = [(way, lab.sized(size)) for way in ("Console", "Command") for size in SIZES]
    async with (
        open_horizon(lab) as horizon,
        lab.stack(*SERVICES, "console", horizon_url=horizon.url) as (stack, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
    ):
        servers = {name: stack.replicas[name][0] for name in ("verifier", "console")}
        ways = {"Console": partial(_in_console, client), "Command": partial(_by_command, stack)}
        backlogs = await horizon.land([size for _, size in jobs], {"underpaid": 1})
        for (way, size), backlog in zip(jobs, backlogs, strict=True):
            await drain(lab, client, Backlog([], backlog.payments))
            count = sum(payment.state == "needs_review" for payment in backlog.payments)
            before, meter = await db.fetchval(_CLOSED), lab.meter(**servers)
            for left in range(count, 0, -MAX_RECORDS):
                done = min(left, MAX_RECORDS)
                said = re.findall(r"Done for \d+ of \d+", await ways[way]())
                require_equal("the result", said, [f"Done for {done} of {done}"])
            run = meter.read(count)
            require_equal("payments closed", await db.fetchval(_CLOSED) - before, count)
            sheet.add(f"{way}, {size:,}", run)


async def _in_console(client: Client) -> str:
    async with signed_in(client) as (browser, csrf):
        preview = (await browser.get("/bulk/close?kind=mismatch")).raise_for_status()
        [records] = re.findall(r'name="records" value="([^"]+)"', preview.text)
        form = {"csrf": csrf, "records": records, "reason": REASON}
        return (await browser.post(preview.url, data=form)).raise_for_status().text


async def _by_command(stack: Stack) -> str:
    asked = "cases", "close", "--kind=mismatch", f"--reason={REASON}", "--yes"
    result = await asyncio.to_thread(stack.command, *asked, TOKEN=stack.endpoints["token"])
    return result.stdout + result.stderr
