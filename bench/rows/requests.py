"""Storing payment requests, which name no transaction and wait for the buyer to pay."""

from datetime import UTC, datetime, timedelta
from functools import partial

import asyncpg

from bench import traffic
from bench.draining import ROUTES
from bench.horizon import open_horizon
from bench.lab import Lab, require_equal
from bench.payments import SHOP
from bench.results import Sheet
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Json
from counterfoil_sandbox.simulators.stellar import USDC

SIZES = (500, 5_000)
STORED = "SELECT count(*) FROM verifier.payments"


async def measure(lab: Lab, sheet: Sheet) -> None:
    async with (
        open_horizon(lab) as horizon,
        lab.stack("verifier", horizon_url=horizon.url) as (stack, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
    ):
        await lab.replicas_share(client, "verifier", Topic.PAYMENTS_SUBMITTED, 1)
        await client.submit(payment_request("warm-up"))
        total = 1
        for route, send in ROUTES.items():
            for count in map(lab.sized, SIZES):
                names = (f"request-{total + number}" for number in range(count))
                records, total = traffic.records(map(payment_request, names)), total + count
                meter = lab.meter(verifier=stack.replicas["verifier"][0])
                await send(client, records)
                await traffic.count_reaches(partial(db.fetchval, STORED), total, "requests")
                run = meter.read(count)
                require_equal("requests stored", await db.fetchval(STORED), total)
                sheet.add(f"{route}, {count:,}", run)


def payment_request(name: str) -> Json:
    now = datetime.now(UTC)
    return {
        "type": "payment.submitted",
        "version": 1,
        "payment_id": name,
        "order_id": name,
        "customer_id": "customer-1",
        "submitted_at": now.isoformat(),
        "stellar": {
            "network": "testnet",
            "pay_by": (now + timedelta(hours=1)).isoformat(),
            "memo": {"type": "text", "value": name},
            "expected": [{"destination": SHOP, "asset": USDC, "amount": "12.50"}],
        },
    }
