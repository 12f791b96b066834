"""Posts events as Standard Webhooks requests, until each has had its 2xx.

An endpoint that keeps failing is down. We then send it one event at a time, as a probe, until one
is taken. Otherwise a backlog would be posted to it again and again.
"""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from random import Random
from typing import NamedTuple

import httpx

from counterfoil_chassis.db.dispatcher import Dispatcher
from counterfoil_chassis.db.group_commit import GroupCommit
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.http import client
from counterfoil_chassis.http.standard_webhooks import signature
from counterfoil_chassis.runtime.backoff import backoff_s
from payment_verifier.domain import fulfilment
from payment_verifier.store import sql
from payment_verifier.store.orders import Store

TIMEOUT_S = 15.0
UNDELIVERED = "webhook_undelivered"
MOST_AT_ONCE = 32
_LEASE_S = 2 * TIMEOUT_S
_SLOWEST_RETRY_S = 600.0
DOWN_AFTER_FAILURES = 8
SLOWEST_PROBE_S = 15.0
# A failure opens a case if an event has waited this long, which leaves time to do so in a minute.
LATE_AFTER_S = 20.0


class Delivery(NamedTuple):
    event_id: str
    order_id: str
    confirms: str | None
    """The payment, if the event is its confirmation."""
    body: bytes
    tries: int


class Failure(NamedTuple):
    problem: str
    retry_after_s: float | None = None


@dataclass
class Webhook:
    """Run `MOST_AT_ONCE` copies of `step`, since a single hung request can occupy one."""

    name: str
    url: str = field(repr=False)
    key: bytes = field(repr=False)
    store: Store
    http: httpx.AsyncClient
    rng: Random

    def __post_init__(self) -> None:
        self.step = Dispatcher(self.store.db, self.name, self._lease, self._deliver_all).step
        self._results: GroupCommit[tuple[Delivery, Failure | None], None] = GroupCommit(
            self._finish
        )
        self._under_way = 0
        self._failures_in_a_row = 0
        self._failed_probes = 0
        self._probe_at: datetime | None = None
        """Set while the endpoint is down."""

    async def _lease(self) -> tuple[list[Delivery], float | None]:
        db, room = self.store.db, MOST_AT_ONCE - self._under_way
        due_s = await db.fetchval(sql.deliveries.NEXT_DELIVERY, self.name) if room else None
        if due_s is None or due_s > 0:
            return [], due_s
        if self._probe_at:
            return await self._lease_probe(self._probe_at)
        leased = await db.fetch(sql.deliveries.LEASE_DELIVERIES, room, _LEASE_S, self.name)
        return [Delivery(*row) for row in leased], 0.0

    async def _lease_probe(self, probe_at: datetime) -> tuple[list[Delivery], float | None]:
        if self._under_way:
            return [], None
        db, probe = self.store.db, (1, _LEASE_S, self.name)
        if (wait_s := (probe_at - await db.fetchval("SELECT clock()")).total_seconds()) > 0:
            return [], wait_s
        # An untried event goes first, since the endpoint may be refusing only particular ones.
        leased = await db.fetch(sql.deliveries.LEASE_UNTRIED_DELIVERIES, *probe)
        leased = leased or await db.fetch(sql.deliveries.LEASE_DELIVERIES, *probe)
        return [Delivery(*row) for row in leased], 0.0

    async def _deliver_all(self, due: list[Delivery]) -> None:
        self._under_way += len(due)
        await asyncio.gather(*map(self._deliver, due))

    async def _deliver(self, delivery: Delivery) -> None:
        try:
            await self._results.submit((delivery, await self._post(delivery)))
        finally:
            self._under_way -= 1
            self.store.db.wake_here(self.name)

    async def _post(self, delivery: Delivery) -> Failure | None:
        timestamp = str(int(time.time()))
        headers = {
            "Content-Type": "application/json",
            "webhook-id": delivery.event_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": signature(self.key, delivery.event_id, timestamp, delivery.body),
        }
        try:
            reply = await client.request(
                self.http,
                "POST",
                self.url,
                timeout_s=TIMEOUT_S,
                headers=headers,
                body=delivery.body,
            )
        except client.NoReply as error:
            return Failure(str(error))
        if 200 <= reply.status < 300:
            return None
        return Failure(f"HTTP {reply.status}", reply.retry_after_s)

    async def _finish(self, results: list[tuple[Delivery, Failure | None]]) -> list[None]:
        done = [delivery for delivery, failure in results if failure is None]
        failed = [(delivery, failure) for delivery, failure in results if failure]
        async with self.store.db.transaction() as tx:
            if confirmations := [delivery for delivery in done if delivery.confirms]:
                order_ids = (delivery.order_id for delivery in confirmations)
                async with self.store.locked(tx, order_ids) as (changes, orders):
                    for delivery in confirmations:
                        order = orders[delivery.order_id]
                        if order.fulfilled_by == delivery.confirms:
                            fulfilment.acknowledge(changes, order)
            for delivery, failure in failed:
                # The first, second, fourth, eighth...: a long outage must not flood the timeline.
                if delivery.confirms and delivery.tries.bit_count() == 1:
                    detail = {"problem": failure.problem, "tries": delivery.tries}
                    subject = delivery.confirms
                    tx.record(subject, "webhook_failed", detail, payment_id=subject)
            if done:
                await tx.execute(sql.deliveries.DELETE_DELIVERED, [d.event_id for d in done])
            if retries := [(d.event_id, d.tries, self._delay_s(d, f)) for d, f in failed]:
                await tx.execute(sql.deliveries.RESCHEDULE_DELIVERIES, *columns(retries, 3))
            await self._track_health(tx, [failure for _, failure in results])
            if not await tx.fetchval(sql.deliveries.DELIVERY_IS_LATE, self.name, LATE_AFTER_S):
                tx.close_cases(self.name, [UNDELIVERED], "The endpoint has caught up.")
            elif failed:
                endpoint, problem = self.name.removeprefix("webhook/"), failed[0][1].problem
                summary = f"The {endpoint} webhook is not taking events ({problem}). They wait."
                tx.open_case(self.name, UNDELIVERED, summary)
        return [None] * len(results)

    async def _track_health(self, tx: Transaction, failures: list[Failure | None]) -> None:
        if not (last := failures[-1]) or None in failures:
            self._failures_in_a_row, self._failed_probes, self._probe_at = 0, 0, None
            return
        self._failures_in_a_row += len(failures)
        if self._failures_in_a_row < DOWN_AFTER_FAILURES:
            return
        now = await tx.fetchval("SELECT clock()")
        # A request that was already under way when the endpoint went down is not a probe.
        if self._probe_at is None or now >= self._probe_at:
            self._failed_probes += self._probe_at is not None
            wait_s = backoff_s(self._failed_probes, self.rng, first_s=1.0, max_s=SLOWEST_PROBE_S)
            wait_s = max(wait_s, min(last.retry_after_s or 0.0, _SLOWEST_RETRY_S))
            self._probe_at = now + timedelta(seconds=wait_s)

    def _delay_s(self, delivery: Delivery, failure: Failure) -> float:
        return backoff_s(
            delivery.tries - 1,
            self.rng,
            first_s=2.0,
            max_s=_SLOWEST_RETRY_S,
            retry_after_s=failure.retry_after_s,
        )
