"""A steady load on a network that behaves like the public one, with every request counted."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from stellar_sdk import StrKey

from bench import traffic
from bench.horizon import LATENCY_S, LEDGER_S, Horizon, open_horizon
from bench.lab import Lab, require_equal
from bench.meter import Run, percentile
from bench.payments import MIXED, SHOP, Checkout, Payment, require_confirmed, to_confirm
from bench.results import Sheet
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.client import Client, Json
from counterfoil_sandbox.process import Server

VALID_S = 60
# By then payments that never land are expiring, and being proved absent, as fast as they come.
STEADY_FROM_LEDGER = VALID_S // LEDGER_S + 2
LEDGERS = STEADY_FROM_LEDGER + 10
TICKS_PER_LEDGER = 25
QUOTA_PER_HOUR = 3600
GRACE_S = 30


class Condition(NamedTuple):
    name: str
    per_s: int
    many_destinations: bool = False
    quota: int = 0


ONE = Condition("100 a second to one destination", 100)
MANY = Condition("100 a second, each to its own destination", 100, many_destinations=True)
QUOTA = Condition("60 a second on 3,600 requests an hour", 60, quota=QUOTA_PER_HOUR)


async def measure(lab: Lab, sheet: Sheet) -> None:
    async with AsyncExitStack() as running:
        shops = [await _open_shop(lab, running, each) for each in (ONE, MANY, QUOTA)]
        # All at once, to save time, but with their ledgers closing in turn.
        offsets = (LEDGER_S * number / len(shops) for number in range(len(shops)))
        for shop, run in zip(
            shops, await asyncio.gather(*map(Shop.run, shops, offsets)), strict=True
        ):
            sheet.add(shop.condition.name, run)
    unlimited = (ONE.name, MANY.name)
    sheet.figures = {
        "requests_per_payment": max(sheet.median(job, "requests_each") for job in unlimited),
        "payments_per_s_in_quota": sheet.median(QUOTA.name, "sustained_per_s"),
        "confirm_p99_ms": max(sheet.median(job, "p99_ms") for job in unlimited),
    }


@dataclass
class Shop:
    lab: Lab
    condition: Condition
    horizon: Horizon
    client: Client
    verifier: Server
    checkout: Checkout = field(default_factory=Checkout)
    payments: list[Payment] = field(default_factory=list)
    events: list[tuple[float, Json]] = field(default_factory=list)
    marks: list[tuple[float, int, int]] = field(default_factory=list)
    """The time, and the requests and confirmations so far, just before each ledger closes."""

    async def run(self, offset_s: float) -> Run:
        async with traffic.tail(self.client, Topic.PAYMENTS_CONFIRMED) as confirmed:
            await asyncio.sleep(offset_s)
            meter = self.lab.meter(verifier=self.verifier, simulator=self.horizon.server)
            selling = asyncio.create_task(self._sell())
            while not selling.done():
                await self._hear(confirmed)
            await selling
            wanted, until = len(to_confirm(self.payments)), time.monotonic() + GRACE_S
            while len(self.events) < wanted and time.monotonic() < until:
                await self._hear(confirmed)
        run = meter.read(len(self.events))
        await self._check()
        return run | await self._latency() | await self._economy()

    async def _hear(self, confirmed: traffic.Tail) -> None:
        events = await confirmed.next()
        now = time.time()
        self.events += ((now, event) for event in events)

    async def _sell(self) -> None:
        started, tick_s = time.monotonic(), LEDGER_S / TICKS_PER_LEDGER
        for tick in range(1, max(self.lab.sized(LEDGERS), 3) * TICKS_PER_LEDGER + 1):
            await self._take_payments(round(self.condition.per_s * tick_s))
            await asyncio.sleep(started + tick * tick_s - time.monotonic())
            if tick % TICKS_PER_LEDGER == 0:
                self.marks.append(
                    (time.monotonic(), await self.horizon.requests(), len(self.events))
                )
                await self.horizon.control("POST", "close")

    async def _take_payments(self, count: int) -> None:
        rng, destinations = self.checkout.rng, [SHOP] * count
        if self.condition.many_destinations:
            destinations = [
                StrKey.encode_ed25519_public_key(rng.randbytes(32)) for _ in range(count)
            ]
            await self.horizon.open_accounts(destinations)
        kinds = rng.choices(list(MIXED), list(MIXED.values()), k=count)
        batch = [
            self.checkout.pay(kind, to, valid_seconds=VALID_S)
            for kind, to in zip(kinds, destinations, strict=True)
        ]
        self.payments += batch
        # A real checkout's wallet exists, whether or not its payment lands.
        if absentees := [each.source for each in batch if not each.envelope_xdr]:
            await self.horizon.open_accounts(absentees, "1000")
        await self.client.publish(*(payment.message for payment in batch))
        await self.horizon.stage(batch)

    async def _check(self) -> None:
        events, payments = [event for _, event in self.events], self.payments
        if self.condition.quota:  # Falling behind is a result here, and lowers the figure.
            heard = {event["payment_id"] for event in events}
            payments = [each for each in payments if each.message["payment_id"] in heard]
        require_confirmed(payments, events)
        lost = {each.message["payment_id"] for each in self.payments if not each.envelope_xdr}
        failed = await self._failed()
        require_equal("payments failed though they landed", failed - lost, set())

    async def _failed(self) -> set[str]:
        page = await self.client.get("verifier", "/v1/payments", state="definitively_failed")
        return {payment["payment_id"] for payment in page["items"]}

    async def _latency(self) -> Run:
        ledgers = (await self.horizon.control("GET", "ledgers"))["ledgers"]
        visible_at = {ledger["sequence"]: ledger["visible_at"] for ledger in ledgers}
        delays = [1000 * (at - visible_at[event["ledger"]]) for at, event in self.events]
        return {"p50_ms": percentile(delays, 0.5), "p99_ms": percentile(delays, 0.99)}

    async def _economy(self) -> Run:
        """Each figure is the worse of the whole run's and that of its steady part."""
        steady = self.marks[self.lab.sized(STEADY_FROM_LEDGER) - 1 :]
        seconds, requests, payments = (
            last - first for first, last in zip(steady[0], steady[-1], strict=True)
        )
        whole_run = await self.horizon.requests() / len(self.events)
        requests_each = max(requests / max(payments, 1), whole_run)
        figures = {"requests_each": requests_each, "proved_expired": len(await self._failed())}
        if self.condition.quota:
            achieved = payments / seconds
            # Horizon allows a burst beyond its rate. What was bought with that is not sustained.
            figures["sustained_per_s"] = min(achieved, self.condition.quota / 3600 / requests_each)
        return figures


async def _open_shop(lab: Lab, running: AsyncExitStack, condition: Condition) -> Shop:
    horizon = await running.enter_async_context(
        open_horizon(
            lab,
            "--ledger-seconds=0",
            f"--latency-seconds={LATENCY_S}",
            f"--rate-limit-per-hour={condition.quota}",
        )
    )
    budget = str(condition.quota)
    stack, client = await running.enter_async_context(
        lab.stack("verifier", horizon_url=horizon.url, STELLAR_REQUESTS_PER_HOUR=budget)
    )
    return Shop(lab, condition, horizon, client, stack.replicas["verifier"][0])
