"""Erasing a customer who has 50,000 payments, among as many of other customers'."""

from functools import partial

import asyncpg

from bench import history
from bench.horizon import open_horizon
from bench.lab import Lab, require_equal
from bench.results import Sheet
from counterfoil_sandbox.client import Client, eventually
from counterfoil_sandbox.stack import SERVICES, Stack
from receipt_sender.store.snapshots import SNAPSHOT

PAYMENTS = 50_000
CUSTOMER = "customer-to-erase"

_CHOOSE = """
WITH chosen AS (
    UPDATE verifier.payments SET customer_id = $1 WHERE payment_id = ANY($2::text[])
)
UPDATE receipts.receipts SET customer_id = $1 WHERE payment_id = ANY($2::text[])
"""
_DESCRIBE = (
    """UPDATE verifier.payments SET request = '{"description":"For Ada",' || substr(request, 2)""",
    "VACUUM ANALYZE",
)
_DESCRIBED = """
SELECT (SELECT count(*) FROM verifier.payments WHERE request LIKE '%For Ada%'),
       (SELECT count(*) FROM receipts.snapshots WHERE confirmed = $1)
"""


async def measure(lab: Lab, sheet: Sheet) -> None:
    for _ in range(lab.runs):
        async with (
            open_horizon(lab) as horizon,
            lab.stack(*SERVICES, horizon_url=horizon.url, **history.PATTERN_SETTINGS) as (
                stack,
                client,
            ),
        ):
            count = lab.sized(PAYMENTS)
            await history.fill(client, horizon, 2 * count, 0)
            async with asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db:
                ids = [history.copy_of("paid", 2 * n + 1).payment_id for n in range(count)]
                await db.execute(_CHOOSE, CUSTOMER, ids)
                snapshot = await _describe_snapshots(db)
                for statement in _DESCRIBE:
                    await db.execute(statement)
                (before,) = await db.fetch(_DESCRIBED, snapshot)

                logged = _log_bytes(stack)
                meter = lab.meter(**{name: stack.replicas[name][0] for name in SERVICES})
                options = ("--reason", "Benchmark", "--yes")
                done = stack.command("erase", CUSTOMER, *options, TOKEN=stack.endpoints["token"])
                require_equal(f"exit status, with {done.stderr!r}", done.returncode, 0)
                await eventually(partial(_remaining, client), lambda n: n == 0, timeout_s=600)
                run = meter.read(count) | {"log_bytes": _log_bytes(stack) - logged}

                (after,) = await db.fetch(_DESCRIBED, snapshot)
                require_equal("rows with text", list(after), [each - count for each in before])
                sheet.add("Payments erased", run)


async def _describe_snapshots(db: asyncpg.Pool) -> bytes:
    """Gives every snapshot the same text, and returns the bytes that each now holds."""
    plain = SNAPSHOT.expand(await db.fetchval("SELECT confirmed FROM receipts.snapshots LIMIT 1"))
    described = SNAPSHOT.compress(plain.replace(b'"description":null', b'"description":"For Ada"'))
    await db.execute("UPDATE receipts.snapshots SET confirmed = $1", described)
    return described


async def _remaining(client: Client) -> int:
    return sum([(await client.get(name, "/v1/erasures"))["remaining"] for name in SERVICES])


def _log_bytes(stack: Stack) -> int:
    return sum(path.stat().st_size for path in stack.logs.glob("*.log"))
