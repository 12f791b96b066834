"""Leases the receipts that are due to be sent."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import columns
from counterfoil_chassis.db.work_queue import WorkQueue

_RECEIPTS = WorkQueue("receipts", key=("receipt_key",), fence="turn")

_MAY_BE_SENT = "NOT EXISTS (SELECT FROM history WHERE history.receipt_key = receipts.receipt_key)"
_LEASED = """receipt_key, customer_id, turn, cause, queued_at, clock() AS now,
    coalesce(requested_at <= (SELECT max(lost_at) FROM restores), false) AS predates_restore"""

# The lease only keeps other replicas away for a while. If it lapses the receipt is simply due
# again, because nothing goes out before it is marked in flight.
LEASE = _RECEIPTS.lease(where=_MAY_BE_SENT, returning=_LEASED)

# A probe is a receipt that has been tried least. Those already refused may be refused for reasons
# of their own, and would keep a provider that works looking as if it did not.
LEASE_PROBE = _RECEIPTS.lease(
    where=f"""{_MAY_BE_SENT} AND tries = (
        SELECT min(tries) FROM receipts WHERE due_at <= (SELECT clock()) AND {_MAY_BE_SENT}
    )""",
    returning=_LEASED,
)

# Receipts that were leased but not tried go back to their place in the queue.
RELEASE = _RECEIPTS.release(due_at="queued_at")


class Lease(NamedTuple):
    receipt_key: str
    customer_id: str
    turn: int
    cause: str | None
    queued_at: datetime
    now: datetime
    predates_restore: bool


async def lease(db: Database, limit: int, seconds: float, *, probe: bool) -> list[Lease]:
    """Oldest first, or the same ones would be left over each time that a batch is cut short."""
    rows = await db.fetch(LEASE_PROBE if probe else LEASE, limit, seconds)
    return sorted((Lease(*row) for row in rows), key=lambda each: each.queued_at)


async def release(db: Database, leases: Sequence[Lease]) -> None:
    if leases:
        await db.execute(RELEASE, *columns(((each.receipt_key, each.turn) for each in leases), 2))
