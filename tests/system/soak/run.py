"""One soak: load and faults together, then calm, then the audit."""

import asyncio
import gc
from collections import Counter
from contextlib import suppress
from random import Random
from time import monotonic

from tests.system.audit.receipts import unknown_sends
from tests.system.audit.refunds import refunded
from tests.system.soak import books, fates, faults, inspection, stalls
from tests.system.soak.orders import Order, register
from tests.system.soak.rig import AWAY, database, open_rig
from tests.system.soak.shop import Shop

COUNTED = (
    "lost",
    "wrongly_confirmed",
    "wrongly_failed",
    "double_fulfilments",
    "duplicate_emails",
    "stuck",
)
CALM_S = 240
# Even a small run leaves this long between faults, so that work goes on among them.
FAULT_GAP_S = 1.0
MOST_ORDERS_PER_S = 350
MOST_UNDER_WAY = 8000
_TICK_S = 0.1


class Load:
    """Starts orders until enough payments have been sent. Their fates follow from the seed."""

    def __init__(self, shop, seed, regulars):
        self.shop, self.seed, self.regulars = shop, seed, regulars
        self.played = Counter()
        self._rng = Random(seed)

    async def open(self):
        customers = (register(self.shop, f"regular-{n}") for n in range(self.regulars))
        await asyncio.gather(self.shop.fund(fates.PARTNER), self.shop.fund(fates.TILL), *customers)

    def start(self, stories):
        for story in stories:
            order = Order(self.shop, self.seed, self.played.total(), self.regulars)
            self.played[story.__name__] += 1
            self.shop.start(story(order))

    def draw(self, count):
        return self._rng.choices(list(fates.WEIGHTS), list(fates.WEIGHTS.values()), k=count)


async def soak(directory, *, seed, payments, fault_count, say):
    began = monotonic()
    async with open_rig(directory, patience_s=min(max(payments / 500, 20), 90)) as rig:
        shop = Shop(rig, seed)
        saboteur = faults.Saboteur(shop, seed)
        load = Load(shop, seed, regulars=min(payments // 10 + 1, 3000))
        watching = asyncio.create_task(stalls.watch(rig, rig.stalls))
        try:
            await load.open()
            earlier = await _storm(load, saboteur, payments, fault_count, say)
            saboteur.mend()
            calm_at = monotonic()
            record, violations = await inspection.audit_at_rest(
                shop, within_s=CALM_S, earlier=earlier, progress=lambda left: say(f"left: {left}")
            )
            if watching.done():
                watching.result()  # It has failed, and so has not been watching.
            unreconciled = await books.unreconciled(shop, refunded(record), within_s=CALM_S / 2)
            seconds_to_confirm = await inspection.seconds_to_confirm(rig)
            spoiled = [
                await shop.control(p, "requests", method="GET") for p in ("horizon", "stripe")
            ]
        finally:
            watching.cancel()
            (directory / "faults.log").write_text("\n".join(sorted(saboteur.log)))
            await shop.close()
    kinds = Counter(violation.kind for violation in violations)
    payment_rows, receipt_rows = record.tables.payments.values(), record.tables.receipts.values()
    return {
        "seed": seed,
        "payments": len(record.asked),
        "faults": saboteur.struck.total(),
        **{name: kinds.pop(name, 0) for name in COUNTED},
        "unreconciled": len(unreconciled),
        "unreconciled_because": unreconciled,
        "stellar_refunds": len(record.refunds),
        "credit_notes": len(record.tables.credit_notes),
        "unknown_sends": len(unknown_sends(record)),
        "sends_in_flight_at_a_fault": len(record.world.interrupted_sends),
        "stalls": [stall._asdict() for stall in record.stalls],
        "other_violations": kinds.total(),
        "violations": [violation._asdict() for violation in violations[:200]],
        "harness_errors": list(map(repr, shop.failures[:20])),
        "seconds": round(monotonic() - began),
        "seconds_after_the_last_fault": round(monotonic() - calm_at),
        "seconds_to_confirm": seconds_to_confirm,
        "emails": len(record.world.emails),
        "poison_messages": len(record.poison),
        "provider_requests_spoiled": sum(sum(each["injected"].values()) for each in spoiled),
        "rails": Counter("card" if asked.is_card else "stellar" for asked in record.asked),
        "payment_states": Counter(
            f"{r['state']} {r['reason'] or ''}".strip() for r in payment_rows
        ),
        "receipt_states": Counter(row["state"] for row in receipt_rows),
        "faults_by_kind": saboteur.struck,
        "orders_by_fate": load.played,
    }


async def _storm(load, saboteur, payments, fault_count, say):
    """Spreads the faults evenly through the orders. Returns the tables as seen halfway."""
    shop, deck = load.shop, faults.deal(fault_count, Random(load.seed))
    orders = load.draw(payments)
    per_s = min(MOST_ORDERS_PER_S, payments / max(fault_count * FAULT_GAP_S, 1))
    started, dealt, allowed, earlier = 0, 0, 0.0, []
    async with asyncio.TaskGroup() as strikes:
        gauge = strikes.create_task(_watch_backlog(shop, say, backlog := [0]))
        while started < payments:
            await asyncio.sleep(_TICK_S)
            if len(shop.errands) + backlog[0] < MOST_UNDER_WAY:
                allowed = min(allowed + per_s * _TICK_S, payments)
            load.start(orders[started : int(allowed)])
            if started < payments // 2 <= int(allowed):
                strikes.create_task(_look_at_tables(shop.rig, earlier))
            started = int(allowed)
            while dealt < fault_count * started // payments:
                strikes.create_task(saboteur.strike(dealt, deck[dealt]))
                dealt += 1
        gauge.cancel()
    return earlier


async def _look_at_tables(rig, earlier):
    while not earlier:
        with suppress(*AWAY):
            earlier.append(await inspection.tables_now(rig))
        await asyncio.sleep(1)


async def _watch_backlog(shop, say, backlog):
    """A slow machine gets fewer orders a second, so that faults strike work and not a queue."""
    while True:
        with suppress(*AWAY):
            async with database(shop.rig) as db:
                stored, pending, unsent = await db.fetchrow(
                    "SELECT (SELECT count(*) FROM verifier.payments),"
                    " (SELECT count(*) FROM verifier.checks WHERE pending),"
                    " (SELECT count(*) FROM receipts.receipts WHERE state = 'queued')"
                )
            backlog[0] = len(shop.asked) - stored + pending + unsent
            say(f"{len(shop.asked)} sent, {stored} stored, {pending} pending, {unsent} unmailed")
        # The record only grows, and collecting through it would stall the mail relay.
        gc.freeze()
        await asyncio.sleep(3)
