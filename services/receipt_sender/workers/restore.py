"""After a restore from backup, relearns from our own topics what the database has forgotten."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import timedelta

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.erasure.eraser import relearn_erasures
from counterfoil_chassis.kafka.topic_reader import read_back, read_topic
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.receipts import ReceiptStatus, RecipientErased
from counterfoil_contracts.recovery import RecipientsChanged
from receipt_sender.domain.restores import apply_history
from receipt_sender.store import provider_events, receipts, recipients, restores

BATCH_SIZE = 1000
# The history is read in one step, however long it is.
LONGEST_STEP_S = 3600.0
MATCH_POLL_S = 1.0
# Kafka finds a time by the broker's clock, which may be behind the database's.
CLOCK_SKEW = timedelta(minutes=1)


class RestoreGuard:
    """Keeps a replica from sending until it has made sure that its database forgot no send.

    A status is published only after its attempt is committed, so one that names an attempt we
    lack proves that this is not the database that sent it.
    """

    def __init__(self, db: Database, settings: KafkaSettings) -> None:
        self._db = db
        self._settings = settings
        self._lock = asyncio.Lock()
        self._checked = False

    async def run(self, step: Callable[[], Awaitable[float | None]]) -> float | None:
        if not self._checked:
            async with self._lock:
                if not self._checked:
                    await self._check()
                    self._checked = True
        return await step()

    async def _check(self) -> None:
        since, restore_id = await restores.last_known(self._db)
        start = since and since - CLOCK_SKEW
        async with aclosing(read_topic(self._settings, ReceiptStatus, start)) as batches:
            async for statuses in batches:
                recent = (each for each in statuses if not since or each.occurred_at > since)
                named = [each.attempt_id for each in recent if each.attempt_id]
                if await restores.lacks_any(self._db, named):
                    break
            else:
                return
        async with self._db.transaction() as tx:
            await restores.notice(tx, since, restore_id)


async def catch_up(db: Database, settings: KafkaSettings) -> float | None:
    if restore_id := await restores.awaiting_history(db):
        await _read_history(db, settings)
        async with db.transaction() as tx:
            await restores.mark_history_read(tx, restore_id)
    if not await restores.has_history(db):
        return None
    async with db.transaction() as tx:
        statuses = await restores.pop_history(tx, BATCH_SIZE)
        async with receipts.for_update(tx, statuses) as locked:
            for key, published in statuses.items():
                apply_history(locked[key], *published)
        if any(receipt.touched_attempts for receipt in locked.values()):
            await provider_events.retry_all_now(tx)
    # The remaining statuses wait until their confirmations have been read again.
    return 0 if statuses else MATCH_POLL_S


async def _read_history(db: Database, settings: KafkaSettings) -> None:
    await read_back(db, settings, RecipientsChanged, recipients.relearn_changes)
    await relearn_erasures(db, settings)
    async with aclosing(read_topic(settings, ReceiptStatus)) as batches:
        async for statuses in batches:
            await restores.add_history(db, statuses)
    async with aclosing(read_topic(settings, RecipientErased)) as erasure_batches:
        async for erasures in erasure_batches:
            await restores.erase_again(db, erasures)
