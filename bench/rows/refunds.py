"""Refunds that have landed, from their first message to their last `payment.adjusted`."""

import asyncio
from functools import partial
from random import Random

import asyncpg

from bench import traffic
from bench.draining import drain, over_http, over_kafka
from bench.horizon import OURS_PER_LEDGER, Horizon, open_horizon
from bench.lab import Lab, require_equal
from bench.payments import SHOP_NAME, USDC_ONLY, Payment, to_confirm
from bench.results import Sheet
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Json
from counterfoil_sandbox.simulators.stellar import USDC
from counterfoil_sandbox.simulators.stellar.wallet import Wallet

SIZES = (200, 2_000)
ROUTES = {
    "Kafka": partial(over_kafka, topic=Topic.REFUNDS_SUBMITTED),
    "HTTP": partial(over_http, path="/v1/refunds"),
}

_LOOKED_UP = "SELECT count(warnings) FROM verifier.refund_warnings"


async def measure(lab: Lab, sheet: Sheet) -> None:
    """The time includes looking up each destination, which may be an exchange's account."""
    jobs = [(route, lab.sized(size)) for route in ROUTES for size in SIZES]
    shop, total = Wallet(SHOP_NAME), 0
    async with (
        open_horizon(lab) as horizon,
        lab.stack("verifier", horizon_url=horizon.url) as (stack, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
    ):
        backlogs = await horizon.land([size for _, size in jobs], USDC_ONLY)
        for (route, size), backlog in zip(jobs, backlogs, strict=True):
            await drain(lab, client, backlog)
            refunds = await _land_refunds(horizon, shop, to_confirm(backlog.payments))
            records, count, total = traffic.records(refunds), len(refunds), total + len(refunds)
            async with traffic.tail(client, Topic.PAYMENTS_ADJUSTED) as adjusted:
                before = await horizon.requests()
                meter = lab.meter(verifier=stack.replicas["verifier"][0], simulator=horizon.server)
                await asyncio.gather(ROUTES[route](client, records), adjusted.reaches(count))
                await traffic.count_reaches(partial(db.fetchval, _LOOKED_UP), total, "lookups")
                run = meter.read(count)
                run["requests_each"] = (await horizon.requests() - before) / count
                _require_succeeded(refunds, await adjusted.everything())
            sheet.add(f"{route}, {size:,}", run)


async def _land_refunds(horizon: Horizon, shop: Wallet, payments: list[Payment]) -> list[Json]:
    """Returns a part of each payment to its buyer. The messages are shuffled."""
    messages = []
    for start in range(0, len(payments), OURS_PER_LEDGER):
        envelopes = []
        for payment in payments[start : start + OURS_PER_LEDGER]:
            payment_id, order_id = payment.message["payment_id"], payment.message["order_id"]
            envelope = shop.pay(payment.source, "0.75", USDC, valid_seconds=3600)
            own = {"type": "refund.submitted", "refund_id": f"refund-{payment_id}"}
            messages.append(envelope.message(payment_id, order_id) | own)
            envelopes.append(envelope.xdr)
        await horizon.control("POST", "transactions", envelopes=envelopes, close=True)
    Random(1).shuffle(messages)
    return messages


def _require_succeeded(refunds: list[Json], events: list[Json]) -> None:
    found = {each["adjustment_id"]: (each["payment_id"], each["status"]) for each in events}
    expected = {each["refund_id"]: (each["payment_id"], "succeeded") for each in refunds}
    require_equal("refunds", found, expected)
    require_equal("adjusted events", len(events), len(refunds))
