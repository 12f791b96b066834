"""Takes a request to erase a customer, and carries it out in batches.

The request only writes tombstones. A worker then finds the customer's orders and removes their
text, so an erasure that was acknowledged survives a crash. The worker also publishes each
tombstone, which is how a database that was restored from a backup learns of it again.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import asyncpg
from fastapi import APIRouter

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.erasure import dead_letters, shared_tables, tombstones
from counterfoil_chassis.erasure.tombstones import Kind, Tombstone
from counterfoil_chassis.http.auth import Operator, Support
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_chassis.kafka.topic_reader import read_back
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_chassis.runtime.worker import Worker
from counterfoil_contracts.erasure import (
    Customer,
    CustomerErased,
    Erase,
    Erasure,
    ErasureProgress,
    Holdings,
)
from counterfoil_contracts.keys import event_id

SUBJECT = "erasure"
BATCH_SIZE = 250
OTHER_REPLICA_RETRY_S = 0.5

_ONE_REPLICA = "SELECT pg_try_advisory_xact_lock('tombstones_pending'::regclass::bigint)"
_REMAINING = "SELECT count(*) FROM tombstones WHERE pending"
_ANY_REMAINING = "SELECT EXISTS (SELECT FROM tombstones WHERE pending)"
_NEXT = """
SELECT name, erased_at, published, actor FROM tombstones WHERE pending AND kind = $1
ORDER BY name LIMIT $2
"""
# A tombstone that was renewed since it was read stays pending.
_FINISH = """
UPDATE tombstones t SET pending = false, published = true
FROM unnest($2::text[], $3::timestamptz[]) AS done (name, erased_at)
WHERE t.kind = $1 AND t.name = done.name COLLATE "C" AND t.erased_at = done.erased_at
"""
_EARLIER = f"""
SELECT at, actor, detail ->> 'reason' AS reason FROM evidence
WHERE subject = '{SUBJECT}' AND kind = 'erase'
  AND ((detail -> 'customer_ids')::jsonb ?| $1 OR (detail -> 'order_ids')::jsonb ?| $2)
ORDER BY id
"""
_PENDING_DECISIONS = shared_tables.JsonColumn("pending_decisions", "erased_with", "event", "json")
_FIELDS = {Kind.CUSTOMER: "customer_ids", Kind.ORDER: "order_ids", Kind.LETTER: "letter_digests"}


class OwnTables:
    """What a service does to its own tables. Each method may be called again for the same names."""

    coded_evidence: Collection[str] = ()
    """The kinds of evidence whose `reason` is one of our codes, and not a person's words."""
    quoting_cases: Collection[str] = ()
    """The kinds of case whose summary quotes a field's name from a message."""

    async def find(self, db: Database, customer: Customer) -> Holdings:
        return Holdings(**dict(customer))

    async def erase_addresses(self, tx: Transaction, addresses: list[str], at: datetime) -> None:
        """It is called during the request, because the addresses are not stored for the worker."""

    async def erase_customer(
        self, tx: Transaction, customer_id: str, at: datetime, actor: str | None
    ) -> list[str]:
        """Erases what belongs to no order, and returns the customer's orders from before `at`."""
        return []

    async def erase_orders(
        self, tx: Transaction, order_ids: list[str], actor: str | None
    ) -> list[str]:
        """Returns the subjects of these orders' evidence and cases."""
        return []


@dataclass(frozen=True)
class Eraser:
    """A service that holds no orders has `shares` off, and leaves the topic alone."""

    db: Database
    own: OwnTables
    shares: bool = True

    @property
    def subscription(self) -> Subscription[CustomerErased]:
        return Subscription(CustomerErased, tombstones.add_published)

    @property
    def worker(self) -> Worker:
        return Worker(tombstones.WORKER, self.step)

    @property
    def router(self) -> APIRouter:
        router = APIRouter(prefix="/v1/erasures", tags=["erasure"])

        @router.post("/preview")
        async def preview_erasure(_: Operator, customer: Customer) -> Holdings:
            """What this service holds about the customer. It changes nothing."""
            held = await self.own.find(self.db, customer)
            held.dead_letters = len(await dead_letters.find(self.db, held))
            earlier = await self.db.fetch(_EARLIER, held.customer_ids, held.order_ids)
            held.erasures = [Erasure(**row) for row in earlier]
            return held

        @router.post("", status_code=202)
        async def erase(caller: Operator, asked: Erase) -> ErasureProgress:
            """Records the erasure in this service, which then carries it out in batches."""
            await self._record(asked, caller.name)
            return await show_erasure_progress(caller)

        @router.get("")
        async def show_erasure_progress(_: Support) -> ErasureProgress:
            return ErasureProgress(remaining=await self.db.fetchval(_REMAINING))

        return router

    async def _record(self, asked: Erase, actor: str) -> None:
        found = await dead_letters.find(self.db, asked)
        names = [
            *((Kind.CUSTOMER, each) for each in asked.customer_ids),
            *((Kind.ORDER, each) for each in asked.order_ids),
            *((Kind.ORDER, each.order_id) for each in found if each.order_id),
            *((Kind.LETTER, each.digest) for each in found),
        ]
        async with self.db.transaction() as tx:
            now = await tx.fetchval("SELECT clock()")
            await self.own.erase_addresses(tx, asked.addresses, now)
            await tombstones.add(tx, [Tombstone(*each, now) for each in names], actor)
            detail = asked.model_dump(exclude={"addresses"}) | {"dead_letters": len(found)}
            tx.record(SUBJECT, "erase", detail, actor=actor)

    async def step(self) -> float | None:
        if not await self.db.fetchval(_ANY_REMAINING):
            return None
        async with self.db.transaction() as tx:
            if not await tx.fetchval(_ONE_REPLICA):
                return OTHER_REPLICA_RETRY_S
            for kind in Kind:
                if rows := await tx.fetch(_NEXT, kind, 1 if kind is Kind.CUSTOMER else BATCH_SIZE):
                    await self._erase(tx, kind, rows)
                    await self._finish(tx, kind, rows)
                    break
        return 0

    async def _erase(self, tx: Transaction, kind: Kind, rows: list[asyncpg.Record]) -> None:
        name, at, published, actor = rows[0]
        names = [row["name"] for row in rows]
        if kind is Kind.CUSTOMER:
            order_ids = await self.own.erase_customer(tx, name, at, actor)
            orders = [Tombstone(Kind.ORDER, each, at) for each in order_ids]
            await tombstones.add(tx, orders, actor, again=not published)
            return
        # The worker that applies these locks them before their subjects, so we do too.
        await _PENDING_DECISIONS.erase(tx, names)
        if kind is Kind.LETTER:
            subjects = await shared_tables.erase_letters(tx, [], names)
        else:
            subjects = []
            for actor in {row["actor"] for row in rows}:
                theirs = [row["name"] for row in rows if row["actor"] == actor]
                subjects += await self.own.erase_orders(tx, theirs, actor)
            subjects += await shared_tables.erase_letters(tx, names, [])
            await shared_tables.erase_cases(tx, names, subjects, self.own.quoting_cases)
            await shared_tables.OUTBOX.erase(tx, names)
        await shared_tables.erase_evidence(tx, subjects, self.own.coded_evidence)

    async def _finish(self, tx: Transaction, kind: Kind, rows: list[asyncpg.Record]) -> None:
        await tx.execute(
            _FINISH, kind, [row["name"] for row in rows], [row["erased_at"] for row in rows]
        )
        if self.shares and (new := [row for row in rows if not row["published"]]):
            names, at = [row["name"] for row in new], max(row["erased_at"] for row in new)
            ids = {"event_id": event_id("customer.erased", kind, at, *names), "occurred_at": at}
            tx.publish(CustomerErased.model_validate({**ids, _FIELDS[kind]: names}))


async def relearn_erasures(db: Database, settings: KafkaSettings) -> None:
    """After a restore, reads every erasure before the messages that would bring its text back."""
    await read_back(db, settings, CustomerErased, tombstones.add_published)
