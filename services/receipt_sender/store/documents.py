"""Loads what each receipt says, and stores the parts of it that are not in its snapshot."""

from collections.abc import Iterable, Sequence

import asyncpg
import orjson

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.payments import PaymentConfirmed
from counterfoil_contracts.receipts import ReceiptKind
from receipt_sender.domain.amendments import AMENDABLE
from receipt_sender.domain.document import Document, Parties, Refund, Seller, document_number
from receipt_sender.store.send_queue import Lease
from receipt_sender.store.snapshots import SNAPSHOT

READ_SNAPSHOTS = """
SELECT receipt_key, confirmed, amended FROM receipts JOIN snapshots USING (payment_id)
WHERE receipt_key = ANY($1::text[])
"""

READ_REFUNDS = """
SELECT r.receipt_key, r.kind, f.refund_id, asset, amount, f.created_at,
       original.receipt_key AS original_key, note.receipt_key AS note_key,
       CASE WHEN failed_version > succeeded_version THEN failed_at END AS failed_at,
       CASE WHEN note.state <> 'queued' THEN EXISTS (
           SELECT FROM attempts WHERE attempts.receipt_key = note.receipt_key AND facts ?| ARRAY[
               'unknown', 'api_accepted', 'delayed', 'recipient_accepted', 'delivered',
               'inbox_visible', 'complained']
       ) END AS note_sent
FROM receipts AS r
JOIN refunds AS f USING (payment_id, refund_id)
JOIN receipts AS original ON original.payment_id = r.payment_id AND original.kind = 'receipt'
JOIN receipts AS note
    ON (note.payment_id, note.kind, note.refund_id) = (r.payment_id, 'credit_note', r.refund_id)
WHERE r.receipt_key = ANY($1::text[])
"""

KEYS_OF_SAME_PAYMENT = """
SELECT receipt_key FROM receipts
WHERE payment_id = (SELECT payment_id FROM receipts WHERE receipt_key = $1)
"""

AMEND = "UPDATE snapshots SET amended = $2 WHERE payment_id = $1"

# Only for receipts that are still leased, so that this cannot bring back a name after an erasure.
SAVE_PARTIES = """
INSERT INTO pdf_parties
SELECT receipt_key, merchant, support_email, name, address, tax_id, recipient_name, locale
FROM receipts JOIN unnest(
    $1::text[], $2::integer[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[],
    $8::text[], $9::text[]
) AS given (receipt_key, turn, merchant, support_email, name, address, tax_id, recipient_name,
            locale) USING (receipt_key, turn)
FOR NO KEY UPDATE OF receipts SKIP LOCKED
ON CONFLICT (receipt_key) DO UPDATE SET
    (merchant, support_email, seller_name, seller_address, seller_tax_id, recipient_name, locale)
  = (excluded.merchant, excluded.support_email, excluded.seller_name, excluded.seller_address,
     excluded.seller_tax_id, excluded.recipient_name, excluded.locale)
"""

READ_PARTIES = "SELECT * FROM pdf_parties WHERE receipt_key = ANY($1::text[])"


async def read(db: Database | Transaction, keys: Iterable[str]) -> dict[str, Document]:
    if not (wanted := list(keys)):
        return {}
    of_refunds = [key for key in wanted if key.startswith(ReceiptKind.CREDIT_NOTE)]
    rows = await db.fetch(READ_REFUNDS, of_refunds) if of_refunds else []
    refunds = {row["receipt_key"]: row for row in rows}
    documents = {}
    for key, confirmed, amended in await db.fetch(READ_SNAPSHOTS, wanted):
        number, payment = document_number(key), _payment(SNAPSHOT.expand(confirmed), amended)
        if row := refunds.get(key):
            documents[key] = Document(number, payment, ReceiptKind(row["kind"]), _refund(row))
        else:
            documents[key] = Document(number, payment)
    return documents


def _payment(confirmed: bytes, amended: str | None) -> PaymentConfirmed:
    if amended is None:
        return PaymentConfirmed.model_validate_json(confirmed)
    return PaymentConfirmed.model_validate(orjson.loads(confirmed) | orjson.loads(amended))


def _refund(row: asyncpg.Record) -> Refund:
    return Refund(
        refund_id=row["refund_id"],
        asset=row["asset"],
        amount=row["amount"],
        refunded_at=row["created_at"],
        receipt_number=document_number(row["original_key"]),
        credit_note_number=document_number(row["note_key"]),
        failed_at=row["failed_at"],
        credit_note_sent=row["note_sent"],
    )


async def keys_of_same_payment(tx: Transaction, key: str) -> list[str]:
    """The payment's receipt, its credit notes and their corrections."""
    return [each for (each,) in await tx.fetch(KEYS_OF_SAME_PAYMENT, key)]


async def save_amendment(tx: Transaction, payment: PaymentConfirmed) -> None:
    await tx.execute(AMEND, payment.payment_id, payment.model_dump_json(include=AMENDABLE))


async def save_parties(db: Database, sends: Sequence[tuple[Lease, Parties]]) -> None:
    rows = [
        (
            *(lease.receipt_key, lease.turn, each.merchant, each.support_email),
            *(each.seller.name, "\n".join(each.seller.address), each.seller.tax_id),
            *(each.recipient_name, each.locale),
        )
        for lease, each in sends
    ]
    if rows:
        await db.execute(SAVE_PARTIES, *columns(rows, 9))


async def read_parties(db: Database, keys: Iterable[str]) -> dict[str, Parties]:
    return {
        key: Parties(merchant, support, Seller(name, tuple(address.split("\n")), tax_id), *buyer)
        for key, merchant, support, name, address, tax_id, *buyer in await db.fetch(
            READ_PARTIES, list(keys)
        )
    }
