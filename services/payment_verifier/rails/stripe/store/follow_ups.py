"""The queue of reads that are needed apart from payments' own checks."""

from collections.abc import Sequence
from typing import NamedTuple

from asyncpg import Record

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.db.work_queue import WorkQueue, seconds_until_due
from payment_verifier.rails.stripe.rules.events import FollowUp

WORKER = "stripe_follow_ups"

_QUEUE = WorkQueue(
    "stripe_follow_ups",
    key=("object_id", "kind", "account"),
    fence="turn",
    fence_sequence="stripe_turns",
)

_ENQUEUE = """
INSERT INTO stripe_follow_ups AS f (object_id, kind, account, awaited, due_at)
SELECT object_id, kind, coalesce(account, ''), array_remove(array_agg(DISTINCT awaited), NULL),
    clock() + make_interval(secs => $5)
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]) AS e(object_id, kind, account, awaited)
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
ON CONFLICT (object_id, kind, account) DO UPDATE
SET awaited = ARRAY(SELECT DISTINCT unnest(f.awaited || excluded.awaited)),
    due_at = excluded.due_at, tries = 0, turn = excluded.turn
"""
_LEASE = _QUEUE.lease(
    also_set="tries = tries + 1", returning="*, date_part('epoch', clock() - since) AS age_s"
)
_DELETE, _RESCHEDULE = _QUEUE.delete(), _QUEUE.reschedule()
_NEXT_DUE = seconds_until_due("stripe_follow_ups")
_IS_RECORDED = "SELECT EXISTS (SELECT FROM adjustments WHERE adjustment_id = $1)"
_IS_A_CREDIT = "SELECT EXISTS (SELECT FROM credits WHERE credit_id = $1)"


class Wanted(NamedTuple):
    object_id: str
    kind: FollowUp
    account: str | None
    awaited: str | None = None
    """A refund or dispute that an event has named. A list without it is not yet up to date."""


async def enqueue(tx: Transaction, wanted: Sequence[Wanted], *, in_s: float = 0.0) -> None:
    if wanted:
        await tx.execute(_ENQUEUE, *columns(wanted, 4), in_s)
        tx.wake(WORKER)


async def lease(db: Database, limit: int, lease_s: float) -> list[Record]:
    return await db.fetch(_LEASE, limit, lease_s)


async def finish(tx: Transaction, row: Record, *, retry_in_s: float | None = None) -> bool:
    """False if it has been asked for or leased again since, so that our read may be out of date."""
    key = [row["object_id"]], [row["kind"]], [row["account"]], [row["turn"]]
    if retry_in_s is None:
        return bool(await tx.fetch(_DELETE, *key))
    return bool(await tx.fetch(_RESCHEDULE, *key, [retry_in_s]))


async def next_due(db: Database) -> float | None:
    due_s: float | None = await db.fetchval(_NEXT_DUE)
    return due_s


async def is_recorded(tx: Transaction, adjustment_id: str) -> bool:
    return bool(await tx.fetchval(_IS_RECORDED, adjustment_id))


async def is_a_credit(db: Database, intent_id: str) -> bool:
    return bool(await db.fetchval(_IS_A_CREDIT, intent_id))
