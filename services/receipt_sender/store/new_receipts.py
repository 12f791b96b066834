"""Adds confirmed payments' receipts to the queue (G5). Adding one again does nothing."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.keys import event_id
from counterfoil_contracts.receipts import ReceiptKind, ReceiptState, ReceiptStatus
from receipt_sender.store.snapshots import SNAPSHOT
from receipt_sender.store.worker_names import SENDER

# A replayed confirmation meets the key or the payment id, and so adds nothing.
ADD_RECEIPTS = """
WITH given AS (
    SELECT * FROM unnest(
        $1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::timestamptz[],
        $7::bytea[], $8::text[], $9::text[]
    ) AS g (receipt_key, payment_id, order_id, customer_id, message_type, requested_at, confirmed,
            kind, refund_id)
), added AS (
    INSERT INTO receipts (receipt_key, payment_id, order_id, customer_id, message_type, kind,
                          refund_id, requested_at, due_at, queued_at, created_at, updated_at)
    SELECT receipt_key, payment_id, order_id, customer_id, message_type, kind,
           refund_id, requested_at, now, now, now, now
    FROM given, clock() AS now
    ON CONFLICT DO NOTHING
    RETURNING receipt_key, payment_id, order_id, kind, created_at
), kept AS (
    INSERT INTO snapshots SELECT added.payment_id, receipt_digits(receipt_key), confirmed
    FROM given JOIN added USING (receipt_key) WHERE confirmed IS NOT NULL
), counted AS (
    INSERT INTO tallies
    SELECT date_trunc('hour', created_at, 'UTC'), 'queued', count(*) FROM added GROUP BY 1
)
SELECT * FROM added
"""


class NewReceipt(NamedTuple):
    receipt_key: str
    payment_id: str
    order_id: str
    customer_id: str
    message_type: str
    requested_at: datetime
    confirmed: str | None  # The payment.confirmed message. A credit note uses its receipt's.
    kind: ReceiptKind = ReceiptKind.RECEIPT
    refund_id: str = ""


async def add(tx: Transaction, receipts: Sequence[NewReceipt]) -> None:
    if not receipts:
        return
    *ids, confirmed, kinds, refund_ids = columns(receipts, 9)
    snapshots = [each and SNAPSHOT.compress(each) for each in confirmed]
    added = await tx.fetch(ADD_RECEIPTS, *ids, snapshots, kinds, refund_ids)
    for key, payment_id, order_id, kind, now in added:
        tx.publish(
            ReceiptStatus(
                event_id=event_id("receipt.status", key, 1, ReceiptState.QUEUED),
                occurred_at=now,
                receipt_key=key,
                kind=kind,
                payment_id=payment_id,
                order_id=order_id,
                state=ReceiptState.QUEUED,
            )
        )
        tx.wake(SENDER)
