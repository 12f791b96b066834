"""A verifier that was stopped reads what has since been paid into a watched account."""

import asyncio
from functools import partial

import asyncpg

from bench import traffic
from bench.horizon import LATENCY_S, open_horizon
from bench.lab import Lab, require_equal
from bench.meter import with_peak_memory
from bench.payments import SHOP, USDC_ONLY, signed_payments
from bench.results import Sheet
from counterfoil_sandbox.client import Client, Json

CREDITS, CREDITS_A_LEDGER, STRANGERS = 100_000, 500, 300


async def measure(lab: Lab, sheet: Sheet) -> None:
    """Each credit is a transaction of its own, with a memo that no request has."""
    payments = [x for x in signed_payments(lab.sized(CREDITS), USDC_ONLY) if x.envelope_xdr]
    network = "--ledger-seconds=0", f"--strangers-per-ledger={STRANGERS}"
    async with (
        open_horizon(lab, *network, f"--latency-seconds={LATENCY_S}") as horizon,
        lab.stack("verifier", horizon_url=horizon.url, STELLAR_ACCOUNTS=SHOP) as (stack, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
    ):
        [verifier] = stack.replicas["verifier"]
        begun = partial(db.fetchval, "SELECT count(read_to) FROM verifier.watched_accounts")
        await traffic.count_reaches(begun, 1, "watched accounts")
        await asyncio.to_thread(verifier.stop)
        for start in range(0, len(payments), CREDITS_A_LEDGER):
            await horizon.stage(payments[start : start + CREDITS_A_LEDGER], close=True)
        await asyncio.to_thread(verifier.start)
        stored = partial(db.fetchval, "SELECT count(*) FROM verifier.credits")
        # It has been reading since it started, so the timing leaves out what it has stored so far.
        meter, early = lab.meter(verifier=verifier, simulator=horizon.server), await stored()
        peak = await with_peak_memory(
            verifier, traffic.count_reaches(stored, len(payments), "credits")
        )
        run = meter.read(max(len(payments) - early, 1))
        require_equal("credits", await stored(), len(payments))
        require_equal("gaps", await _gaps(client), [])
    sheet.add("Catching up on 100,000 credits", run | {"rss_mb": peak["rss_mb"]})
    sheet.figures = {"catch_up_credits_per_s": run["per_s"], "catch_up_rss_mb": peak["rss_mb"]}


async def _gaps(client: Client) -> list[Json]:
    return list((await client.get("verifier", "/v1/cases", kind="history_gap"))["items"])
