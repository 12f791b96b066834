"""The directory of recipients, and erasure."""

from collections.abc import Iterable, Mapping
from datetime import datetime

import asyncpg

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_chassis.erasure.eraser import SUBJECT
from counterfoil_contracts.keys import event_id
from counterfoil_contracts.receipts import RecipientErased
from counterfoil_contracts.recovery import RecipientsChanged
from receipt_sender.domain.receipt import ERASED, RECIPIENT_LOST
from receipt_sender.domain.recipient import HashedRecipient
from receipt_sender.store import receipts

CUSTOMERS_PER_EVENT = 500

READ_RECIPIENTS = "SELECT * FROM recipients WHERE customer_id = ANY($1::text[])"

# Returns the time, and the customers who were not stored just like this before.
PUT_RECIPIENTS = """
WITH given (customer_id, email, address_hash, name, locale) AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[])
), put AS (
    INSERT INTO recipients SELECT *, clock() FROM given ORDER BY 1
    ON CONFLICT (customer_id) DO UPDATE SET
        (email, address_hash, name, locale, updated_at, lost)
      = (excluded.email, excluded.address_hash, excluded.name, excluded.locale, clock(), false)
)
SELECT clock(), ARRAY(
    SELECT customer_id FROM given WHERE NOT EXISTS (
        SELECT FROM recipients AS old WHERE old.customer_id = given.customer_id COLLATE "C"
            AND (old.email, old.name, old.locale)
                IS NOT DISTINCT FROM (given.email, given.name, given.locale)
        OFFSET 0))
"""

# Empties each customer's row as of a time, if `{supersedes}` holds for the row that is there.
_EMPTY = """
INSERT INTO recipients (customer_id, updated_at, lost)
SELECT DISTINCT ON (customer_id) *
FROM unnest($1::text[], $2::timestamptz[], $3::boolean[]) AS given (customer_id, at, lost)
ORDER BY customer_id, at DESC
ON CONFLICT (customer_id) DO UPDATE SET (email, address_hash, name, locale, updated_at, lost)
  = (NULL, NULL, NULL, NULL, excluded.updated_at, excluded.lost)
WHERE {supersedes}
"""
EMPTY_IF_OLDER = _EMPTY.format(supersedes="recipients.updated_at < excluded.updated_at")
# An erasure that is read again after a restore leaves alone a row that a later change has emptied.
EMPTY_UNLESS_EMPTIED_LATER = _EMPTY.format(
    supersedes="recipients.email IS NOT NULL OR recipients.updated_at <= excluded.updated_at"
)

# Returns the customers whose erasure is later than any that this database knew of.
NOTE_ERASURES = """
WITH noted AS (
    INSERT INTO erasure_times SELECT unnest($2::timestamptz[]) ORDER BY 1 ON CONFLICT DO NOTHING
)
UPDATE recipients SET erased_at = given.at
FROM (SELECT id, max(at) AS at FROM unnest($1::text[], $2::timestamptz[]) AS erasure (id, at)
      GROUP BY id) AS given
WHERE customer_id = given.id COLLATE "C" AND given.at > coalesce(erased_at, '-infinity')
RETURNING customer_id
"""

# Erasure and intake exclude each other, so each receipt is either seen by the erasure or sees its
# result.
_ERASURE_LOCK = "(hashtext(current_schema() || '.erasure'))"
BLOCK_ERASURE = "SELECT pg_advisory_xact_lock_shared" + _ERASURE_LOCK
BLOCK_INTAKE = "SELECT pg_advisory_xact_lock" + _ERASURE_LOCK

_CUSTOMER_RECEIPTS = "SELECT receipt_key FROM receipts WHERE customer_id = ANY($1::text[])"
_WAITING_CUSTOMER_RECEIPTS = _CUSTOMER_RECEIPTS + " AND due_at IS NOT NULL"

LOCK_RECIPIENT = "SELECT address_hash FROM recipients WHERE customer_id = $1 FOR UPDATE"

LOCK_RECEIPTS = """
SELECT receipt_key FROM (
    SELECT receipt_key, due_at FROM receipts WHERE receipt_key = ANY($1::text[])
    ORDER BY receipt_key FOR NO KEY UPDATE OFFSET 0
) AS locked WHERE due_at IS NOT NULL
"""

HASHES_OF_CUSTOMER = """
SELECT DISTINCT address_hash FROM attempts JOIN receipts USING (receipt_key) WHERE customer_id = $1
"""

# The keyed hash stays, so that an address whose owner complained is still never mailed. The
# evidence is written here because `Transaction.record` would log a line for each receipt.
ERASE_ATTEMPTS = """
WITH unnamed AS (
    UPDATE pdf_parties SET recipient_name = NULL, locale = NULL WHERE receipt_key = ANY($1::text[])
), erased AS (
    UPDATE attempts SET address = NULL, payload = NULL
    WHERE receipt_key = ANY($1::text[]) AND address IS NOT NULL
    RETURNING receipt_key
)
INSERT INTO evidence (subject, kind, actor, detail)
SELECT receipt_key, 'erased', $2, '{}' FROM erased GROUP BY receipt_key
"""


async def read(db: Database, customer_ids: Iterable[str]) -> dict[str, HashedRecipient | str]:
    """Each one's address, or why it has gone. One who was never in the directory is left out."""
    rows = await db.fetch(READ_RECIPIENTS, list(customer_ids))
    return {row[0]: HashedRecipient(*row[1:5]) if row["email"] else _why_empty(row) for row in rows}


def _why_empty(row: asyncpg.Record) -> str:
    return RECIPIENT_LOST if row["lost"] else ERASED


async def read_row(db: Database, customer_id: str) -> asyncpg.Record | None:
    row = await db.fetchrow(READ_RECIPIENTS, [customer_id])
    return row if row and row["email"] else None


async def put(tx: Transaction, recipients: Mapping[str, HashedRecipient]) -> datetime:
    """Stores recipients by customer id, and makes the receipts that were waiting for them due."""
    rows = ((customer_id, *each) for customer_id, each in recipients.items())
    (stored,) = await tx.fetch(PUT_RECIPIENTS, *columns(rows, 5))
    now: datetime = stored[0]
    _announce_change(tx, stored[1], now, erased=False)
    waiting = await tx.fetch(_WAITING_CUSTOMER_RECEIPTS, list(recipients))
    async with receipts.for_update(tx, (key for (key,) in waiting)) as locked:
        for receipt in locked.values():
            receipt.retry_now()
    return now


def _announce_change(
    tx: Transaction, customer_ids: list[str], at: datetime, *, erased: bool
) -> None:
    """No address may go to Kafka, so a restore can learn only whose address it does not have."""
    for start in range(0, len(customer_ids), CUSTOMERS_PER_EVENT):
        ids = tuple(customer_ids[start : start + CUSTOMERS_PER_EVENT])
        change_id = event_id("recipients.changed", at, erased, *ids)
        tx.publish(
            RecipientsChanged(event_id=change_id, occurred_at=at, customer_ids=ids, erased=erased)
        )


async def relearn_changes(tx: Transaction, changes: list[RecipientsChanged]) -> None:
    """Drops each address that was replaced or erased after the backup, and marks those lost.

    One customer's changes are spread over the partitions, so they may come in any order. An
    erasure is carried out even if the customer is already known to have given an address since.
    """
    rows = [(each, c.occurred_at, not c.erased) for c in changes for each in c.customer_ids]
    await tx.execute(EMPTY_IF_OLDER, *columns(rows, 3))
    erasures = ((customer_id, at) for customer_id, at, lost in rows if not lost)
    for (customer_id,) in await tx.fetch(NOTE_ERASURES, *columns(erasures, 2)):
        await _erase_from_receipts(tx, customer_id, "restore")


async def block_erasure(tx: Transaction) -> None:
    await tx.execute(BLOCK_ERASURE)


async def block_intake(tx: Transaction) -> None:
    """Also blocks erasure, and any other transaction that calls this."""
    await tx.execute(BLOCK_INTAKE)


async def erase(tx: Transaction, customer_id: str, actor: str) -> None:
    """Forgets every address that this customer has had, and tells ingest to do the same."""
    await block_intake(tx)
    await forget(tx, customer_id)
    await _erase_from_receipts(tx, customer_id, actor)


async def _erase_from_receipts(tx: Transaction, customer_id: str, actor: str) -> None:
    keys = [key for (key,) in await tx.fetch(_CUSTOMER_RECEIPTS, [customer_id])]
    await erase_attempts(tx, keys, actor)
    tx.record(SUBJECT, "recipient_erased", {"customer_id": customer_id}, actor=actor)


async def forget(tx: Transaction, customer_id: str, at: datetime | None = None) -> None:
    """Removes the customer from the directory, so that no further send to them starts."""
    hashes = {await tx.fetchval(LOCK_RECIPIENT, customer_id)}
    when: datetime = at or await tx.fetchval("SELECT clock()")
    await tx.execute(EMPTY_UNLESS_EMPTIED_LATER, [customer_id], [when], [False])
    await tx.execute(NOTE_ERASURES, [customer_id], [when])
    _announce_change(tx, [customer_id], when, erased=True)
    await _void_prepared_sends(
        tx, [k for (k,) in await tx.fetch(_CUSTOMER_RECEIPTS, [customer_id])]
    )
    hashes |= {each for (each,) in await tx.fetch(HASHES_OF_CUSTOMER, customer_id)}
    announce_erasure(tx, filter(None, hashes), when)


async def erase_attempts(tx: Transaction, keys: list[str], actor: str | None) -> None:
    await _void_prepared_sends(tx, keys)
    await tx.execute(ERASE_ATTEMPTS, keys, actor)


async def _void_prepared_sends(tx: Transaction, keys: list[str]) -> None:
    """Locks all of these receipts, and loads only those that are waiting to be sent."""
    waiting = await tx.fetch(LOCK_RECEIPTS, keys)
    async with receipts.for_update(tx, (key for (key,) in waiting)) as locked:
        for receipt in locked.values():
            receipt.retry_now()


def announce_erasure(tx: Transaction, address_hashes: Iterable[str], at: datetime) -> None:
    for each in address_hashes:
        erased_id = event_id("recipient.erased", each, at)
        tx.publish(RecipientErased(event_id=erased_id, occurred_at=at, recipient_hash=each))
