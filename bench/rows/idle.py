"""What the services cost with nothing to do, and how long the command takes to start."""

import asyncio
import time

import asyncpg

from bench.lab import Lab, require_equal
from bench.results import Sheet
from counterfoil_sandbox.stack import SERVICES

IDLE_S = 15
# PostgreSQL's sessions report their counts up to ten seconds late.
SETTLE_S = 11
COMMANDS = (("--help",), ("verify", "--help"), ("cases", "list"))

_TRANSACTIONS = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = $1"


async def measure(lab: Lab, sheet: Sheet) -> None:
    async with (
        lab.stack(*SERVICES, "console") as (stack, _),
        # To another database, so that the counting is not counted.
        asyncpg.create_pool(lab.postgres.url, min_size=1) as db,
    ):
        database = stack.endpoints["postgres"].rpartition("/")[2]
        await asyncio.sleep(lab.sized(SETTLE_S))
        before = await db.fetchval(_TRANSACTIONS, database)
        meter = lab.meter(**{each.service: each for each in stack.every_replica})
        await asyncio.sleep(lab.sized(IDLE_S))
        run = meter.read(1)
        transactions = await db.fetchval(_TRANSACTIONS, database) - before
        for name, cpu_ms in run["cpu_ms_each"].items():
            if name != "driver":
                sheet.add(f"Idle {name}", {"cpu_percent": cpu_ms / 10 / run["seconds"]})
        sheet.add("Idle services", {"transactions_per_s": transactions / run["seconds"]})
        for arguments in COMMANDS * 3:
            started = time.monotonic()
            result = stack.command(*arguments, TOKEN=stack.endpoints["token"])
            took_ms = 1000 * (time.monotonic() - started)
            require_equal(f"exit status, with {result.stderr!r}", result.returncode, 0)
            sheet.add(f"`counterfoil {' '.join(arguments)}`", {"took_ms": took_ms})
