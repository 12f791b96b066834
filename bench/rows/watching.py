"""Many open payment requests to one account, on a busy network."""

import asyncio
import time
from functools import partial
from itertools import cycle

import asyncpg

from bench import traffic
from bench.horizon import LATENCY_S, LEDGER_S, Horizon, open_horizon
from bench.lab import Lab, require_equal
from bench.meter import Run, percentile
from bench.payments import SHOP, Checkout
from bench.results import Sheet
from bench.rows.requests import STORED, payment_request
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Json
from counterfoil_sandbox.simulators.stellar import USDC

OPEN_REQUESTS, LEDGERS, PAID_A_LEDGER, STRANGERS = 10_000, 52, 5, 300


async def measure(lab: Lab, sheet: Sheet) -> None:
    sheet.add("10,000 open requests", run := await _open_requests(lab))
    sheet.figures = {
        "watch_requests_per_hour": run["requests_per_hour"],
        "request_confirm_p99_ms": run["p99_ms"],
    }


async def _open_requests(lab: Lab) -> Run:
    ledgers = max(lab.sized(LEDGERS), 4)
    names = [f"request-{n}" for n in range(max(lab.sized(OPEN_REQUESTS), ledgers * PAID_A_LEDGER))]
    network = f"--strangers-per-ledger={STRANGERS}", f"--latency-seconds={LATENCY_S}"
    async with (
        open_horizon(lab, *network) as horizon,
        lab.stack("verifier", horizon_url=horizon.url) as (_, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
        traffic.tail(client, Topic.PAYMENTS_CONFIRMED) as confirmed,
    ):
        await traffic.publish(
            client, Topic.PAYMENTS_SUBMITTED, traffic.records(map(payment_request, names))
        )
        stored = partial(db.fetchval, STORED)
        await traffic.count_reaches(stored, len(names), "requests")
        await asyncio.sleep(3 * LEDGER_S)  # Watching starts with a few requests of its own.

        paid = names[: ledgers * PAID_A_LEDGER]
        started, before = time.monotonic(), await horizon.requests()
        paying = asyncio.create_task(_pay(horizon, paid))
        heard: list[tuple[float, Json]] = []
        while len(heard) < len(paid) and time.monotonic() < started + (ledgers + 6) * LEDGER_S:
            events = await confirmed.next()
            heard += ((time.time(), event) for event in events)
        await paying
        hours = (time.monotonic() - started) / 3600
        spent = await horizon.requests() - before
        require_equal("confirmed", sorted(event["payment_id"] for _, event in heard), sorted(paid))
        closed = (await horizon.control("GET", "ledgers"))["ledgers"]
    visible_at = {ledger["sequence"]: ledger["visible_at"] for ledger in closed}
    delays = [1000 * (at - visible_at[event["ledger"]]) for at, event in heard]
    return {
        "requests_per_hour": spent / hours,
        "p50_ms": percentile(delays, 0.5),
        "p99_ms": percentile(delays, 0.99),
    }


async def _pay(horizon: Horizon, names: list[str]) -> None:
    for buyer, name in zip(cycle(Checkout().buyers), names):
        envelope = buyer.pay(SHOP, "12.50", USDC, memo=name)
        await horizon.control("POST", "transactions", envelopes=[envelope.xdr])
        await asyncio.sleep(LEDGER_S / PAID_A_LEDGER)
