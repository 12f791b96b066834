"""Records a restore from backup, and the published history from which receipts catch up."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.receipt_views import RestoreView
from counterfoil_contracts.receipts import ReceiptStatus, RecipientErased
from receipt_sender.domain import wording
from receipt_sender.domain.receipt import CaseKind
from receipt_sender.store import recipients
from receipt_sender.store.worker_names import RESTORE, SENDER

SUBJECT = "restore"

# The lost database may have settled an unknown send since the backup, so none is repeated.
DECLARE_RESTORE = """
WITH unfrozen AS (UPDATE attempts SET payload = NULL WHERE payload IS NOT NULL)
INSERT INTO restores (lost_at, declared_at, declared_by)
VALUES (least($1::timestamptz, clock()), clock(), $2)
"""

WRITTEN_SINCE = "SELECT EXISTS (SELECT FROM attempts WHERE started_at > $1)"

UNREAD_RESTORE = """
SELECT max(restore_id) FROM restores WHERE NOT history_read AND lost_at IS NOT NULL
"""

# Any send that this database has forgotten was published after this moment.
LAST_KNOWN = """
SELECT greatest((SELECT max(started_at) FROM attempts), max(declared_at)),
       coalesce(max(restore_id), 0)
FROM restores
"""

ANY_FORGOTTEN = """
SELECT EXISTS (
    SELECT FROM unnest($1::text[]) AS published (id)
    WHERE NOT EXISTS (SELECT FROM attempts WHERE attempt_id = published.id)
)
"""

NOTICE_RESTORE = """
INSERT INTO restores (declared_at) SELECT clock()
WHERE NOT EXISTS (SELECT FROM restores WHERE restore_id > $1 OR NOT history_read)
RETURNING restore_id
"""

ADD_HISTORY = """
INSERT INTO history SELECT * FROM unnest($1::text[], $2::integer[], $3::text[], $4::text[])
ON CONFLICT (receipt_key, attempt_id) DO UPDATE
SET version = excluded.version, status = excluded.status
WHERE excluded.version > history.version
"""

# An erasure of a known customer has been repeated by their id. Repeating it by their address too
# would erase another customer who shares that address. Version 0.1 published only the address.
_ERASED_ADDRESSES = """
erased AS (
    SELECT * FROM unnest($1::text[], $2::timestamptz[]) AS e (address_hash, at)
    WHERE NOT EXISTS (SELECT FROM erasure_times AS known WHERE known.at = e.at)
)"""

# Customers who still have an address that was erased after they gave it.
ERASED_SINCE_BACKUP = f"""
WITH {_ERASED_ADDRESSES}
SELECT customer_id FROM recipients JOIN erased USING (address_hash) WHERE updated_at < at
"""

ERASE_ATTEMPTS_SINCE_BACKUP = f"""
WITH {_ERASED_ADDRESSES}, emptied AS (
    UPDATE attempts SET address = NULL, payload = NULL FROM erased
    WHERE attempts.address_hash = erased.address_hash AND started_at < at AND address IS NOT NULL
    RETURNING receipt_key
)
UPDATE pdf_parties SET recipient_name = NULL, locale = NULL
WHERE receipt_key IN (SELECT receipt_key FROM emptied)
"""

FINISH_RESTORE = "UPDATE restores SET history_read = true WHERE restore_id <= $1"

TAKE_HISTORY = """
DELETE FROM history WHERE receipt_key IN (
    SELECT receipt_key FROM history JOIN receipts USING (receipt_key)
    LIMIT $1 FOR NO KEY UPDATE OF receipts SKIP LOCKED
)
RETURNING receipt_key, status
"""

ANY_HISTORY = "SELECT EXISTS (SELECT FROM history)"

READ_RESTORE = """
SELECT lost_at, declared_at, declared_by, history_read,
       (SELECT count(DISTINCT receipt_key) FROM history) AS receipts_to_match
FROM restores WHERE lost_at IS NOT NULL ORDER BY restore_id DESC LIMIT 1
"""


async def last_known(db: Database) -> tuple[datetime | None, int]:
    """When this database last knew of a send, and the id of its latest restore."""
    since, restore_id = (await db.fetch(LAST_KNOWN))[0]
    return since, restore_id


async def lacks_any(db: Database, attempt_ids: list[str]) -> bool:
    return bool(attempt_ids and await db.fetchval(ANY_FORGOTTEN, attempt_ids))


async def notice(tx: Transaction, since: datetime | None, last_restore_id: int) -> None:
    """Stops all sending until an operator declares the restore."""
    if await tx.fetchval(NOTICE_RESTORE, last_restore_id):
        kind = CaseKind.RESTORE_UNDECLARED
        tx.record(SUBJECT, "restore_noticed", {"last_known_at": since})
        tx.open_case(SUBJECT, kind, wording.case_summary(kind, None))


async def sent_since(tx: Transaction, moment: datetime) -> bool:
    return bool(await tx.fetchval(WRITTEN_SINCE, moment))


async def declare(tx: Transaction, lost_at: datetime | None, actor: str, reason: str) -> None:
    await tx.execute(DECLARE_RESTORE, lost_at, actor)
    tx.record(SUBJECT, "restore_declared", {"reason": reason, "lost_at": lost_at}, actor=actor)
    tx.close_cases(SUBJECT, [CaseKind.RESTORE_UNDECLARED], reason, actor=actor)
    tx.wake(RESTORE)


async def latest(db: Database) -> RestoreView | None:
    row = await db.fetchrow(READ_RESTORE)
    return RestoreView(**row) if row else None


async def awaiting_history(db: Database) -> int | None:
    """The id of a declared restore whose history has not been read."""
    restore_id: int | None = await db.fetchval(UNREAD_RESTORE)
    return restore_id


async def add_history(db: Database, statuses: list[ReceiptStatus]) -> None:
    """Keeps the highest version about each attempt."""
    # Of two statuses with one version, the earlier came from the database that was lost.
    highest_first = sorted(statuses, key=lambda status: -status.state_version)
    last = {(each.receipt_key, each.attempt_id or ""): each for each in reversed(highest_first)}
    rows = (
        (key, each.state_version, each.model_dump_json(), attempt_id)
        for (key, attempt_id), each in last.items()
    )
    await db.execute(ADD_HISTORY, *columns(rows, 4))


async def erase_again(db: Database, erasures: Iterable[RecipientErased]) -> None:
    """Erases the addresses that the backup brought back."""
    erased = columns(((each.recipient_hash, each.occurred_at) for each in erasures), 2)
    for (customer_id,) in await db.fetch(ERASED_SINCE_BACKUP, *erased):
        async with db.transaction() as tx:
            await recipients.erase(tx, customer_id, SUBJECT)
    await db.execute(ERASE_ATTEMPTS_SINCE_BACKUP, *erased)


async def mark_history_read(tx: Transaction, restore_id: int) -> None:
    await tx.execute(FINISH_RESTORE, restore_id)
    tx.wake(SENDER)


async def has_history(db: Database) -> bool:
    return bool(await db.fetchval(ANY_HISTORY))


async def pop_history(tx: Transaction, limit: int) -> dict[str, list[ReceiptStatus]]:
    """Removes and returns the statuses whose receipts exist again, by receipt key."""
    statuses = defaultdict(list)
    for key, status in await tx.fetch(TAKE_HISTORY, limit):
        statuses[key].append(ReceiptStatus.model_validate_json(status))
    return statuses
