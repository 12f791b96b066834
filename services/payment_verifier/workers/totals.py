"""The worker that adds up each hour's money once it has ended, and again whenever it changes."""

from counterfoil_chassis.db.database import Database
from payment_verifier.store import sql

WORKER = "totals"

_HOURS_AT_ONCE = 6
# Nothing wakes this worker, since a notification would cost every batch of credits. Until it has
# run, the books are just as right and only slower to read.
_BUSY_POLL_S = 10.0


async def step(db: Database) -> float | None:
    async with db.transaction() as tx:
        if not await tx.fetchval(sql.totals.TAKE_TURN):
            return _BUSY_POLL_S
        ((hours, any_changed),) = await tx.fetch(sql.totals.TAKE_CHANGED, _HOURS_AT_ONCE)
        if not hours:
            return _BUSY_POLL_S if any_changed else None
        # A change that this statement cannot see has listed its hour after the last one ran.
        await tx.execute(sql.totals.ADD_UP, hours)
        return 0
