"""The memory and requests of a sweep of a Stripe account whose webhooks never arrived."""

import asyncio
from functools import partial

import asyncpg

from bench import traffic
from bench.lab import Lab, require_equal
from bench.meter import with_peak_memory
from bench.results import Sheet
from counterfoil_sandbox.client import Client

OBJECTS = 50_000
ADJUSTED_SHARE = 0.01
"""This share of the objects are refunds of confirmed payments, and as many are their disputes."""

# The default of 20 requests a second would be all that we measured.
_SETTINGS = {"STRIPE_REQUESTS_PER_SECOND": "10000", "STRIPE_UNCLAIMED_AFTER_S": "1"}


async def measure(lab: Lab, sheet: Sheet) -> None:
    objects = lab.sized(OBJECTS)
    job = f"Sweeping {objects:,} successes, refunds and disputes"
    async with (
        lab.stack("verifier", **_SETTINGS) as (stack, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
    ):
        [verifier] = stack.replicas["verifier"]
        ours = await _confirmed_payments(client, db, round(objects * ADJUSTED_SHARE))
        await asyncio.to_thread(verifier.stop)
        unclaimed = objects - 3 * len(ours)
        await _paid_intents(client, unclaimed)
        for intent_id in ours:
            for action in ("refund", "dispute"):
                taken = {"action": action, "amount": 100}
                await client.call("POST", "stripe", f"/_sim/intents/{intent_id}", json=taken)
        await db.execute("UPDATE verifier.stripe_sweeps SET due_at = now()")
        await client.call("DELETE", "stripe", "/_sim/requests")

        await asyncio.to_thread(verifier.start)
        run = await with_peak_memory(verifier, _all_found(db, unclaimed, 2 * len(ours)))
        requests = await client.get("stripe", "/_sim/requests")
        pages = requests["by_route"]["GET /v1/events"]
        sheet.add(job, run | {"list_requests": pages, "other_requests": requests["total"] - pages})
    sheet.figures["sweep_rss_mb"] = sheet.median(job, "rss_mb")


async def _paid_intents(client: Client, count: int) -> list[str]:
    ids: list[str] = []
    while len(ids) < count:
        wanted = {"count": min(count - len(ids), 5_000), "confirm": True}
        ids += (await client.call("POST", "stripe", "/_sim/intents", json=wanted))["ids"]
    return ids


async def _confirmed_payments(client: Client, db: asyncpg.Pool, count: int) -> list[str]:
    now = (await db.fetchval("SELECT now()")).isoformat()
    intent_ids = await _paid_intents(client, count)
    for intent_id in intent_ids:
        card = {"amount_minor": 12_000, "currency": "gbp", "livemode": False}
        message = {"type": "payment.submitted", "version": 1, "submitted_at": now}
        ids = {"payment_id": intent_id, "order_id": intent_id}
        await client.submit(message | ids | {"stripe": {"payment_intent_id": intent_id, **card}})
    confirmed = "SELECT count(*) FROM verifier.payments WHERE state = 'confirmed'"
    await traffic.count_reaches(partial(db.fetchval, confirmed), count, "confirmations")
    return intent_ids


async def _all_found(db: asyncpg.Pool, unclaimed: int, adjustments: int) -> None:
    cases = "verifier.cases WHERE kind = 'unclaimed_success' AND closed_at IS NULL"
    for rows, expected in (("verifier.adjustments", adjustments), (cases, unclaimed)):
        count = partial(db.fetchval, f"SELECT count(*) FROM {rows}")
        await traffic.count_reaches(count, expected, rows)
        require_equal(rows, await count(), expected)
