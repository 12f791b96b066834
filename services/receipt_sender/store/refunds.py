"""Stores refunds, and queues the credit notes and corrections that they earn."""

from collections.abc import Iterable

from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.adjustments import PaymentAdjusted
from receipt_sender.domain import credit_notes
from receipt_sender.domain.document import REFUND_KINDS
from receipt_sender.store import new_receipts, receipts, recipients
from receipt_sender.store.new_receipts import NewReceipt

_GIVEN = """
SELECT DISTINCT ON (payment_id, refund_id) *
FROM unnest($1::text[], $2::text[], $3::text[], $4::numeric[], $5::timestamptz[], $6::integer[],
            $7::timestamptz[])
    AS given (payment_id, refund_id, asset, amount, created_at, version, at)
WHERE NOT EXISTS (SELECT FROM credit_notes_start WHERE at > created_at)
"""

ADD_SUCCESSES = f"""
INSERT INTO refunds (payment_id, refund_id, asset, amount, created_at,
                     succeeded_version, succeeded_at)
{_GIVEN} ORDER BY payment_id, refund_id, version
ON CONFLICT (payment_id, refund_id) DO UPDATE SET
    (asset, amount, succeeded_version, succeeded_at)
  = (excluded.asset, excluded.amount, excluded.succeeded_version, excluded.succeeded_at)
WHERE refunds.succeeded_version IS NULL OR excluded.succeeded_version < refunds.succeeded_version
"""

ADD_FAILURES = f"""
INSERT INTO refunds (payment_id, refund_id, asset, amount, created_at, failed_version, failed_at)
{_GIVEN} ORDER BY payment_id, refund_id, version DESC
ON CONFLICT (payment_id, refund_id) DO UPDATE SET
    (failed_version, failed_at) = (excluded.failed_version, excluded.failed_at)
WHERE refunds.failed_version IS NULL OR excluded.failed_version > refunds.failed_version
"""

# A payment with no receipt, such as an import or a shadow run, earns no credit note.
SUCCEEDED_WITH_RECEIPT = """
SELECT f.payment_id, f.refund_id, order_id, customer_id, message_type, succeeded_at,
       CASE WHEN failed_version > succeeded_version THEN failed_at END AS failed_at
FROM refunds AS f
JOIN receipts AS r ON r.payment_id = f.payment_id AND r.kind = 'receipt'
WHERE f.payment_id = ANY($1::text[]) AND succeeded_at IS NOT NULL
ORDER BY succeeded_at
"""


async def add(tx: Transaction, adjustments: list[PaymentAdjusted]) -> None:
    successes = list(filter(credit_notes.succeeded, adjustments))
    failures = list(filter(credit_notes.failed, adjustments))
    if not (successes or failures):
        return
    # Otherwise a refund and its payment's confirmation, stored at once, would miss each other.
    await recipients.block_intake(tx)
    for query, changes in ((ADD_SUCCESSES, successes), (ADD_FAILURES, failures)):
        await tx.execute(query, *columns(map(_row, changes), 7))
    await queue_credit_notes(tx, {each.payment_id for each in successes + failures})


async def queue_credit_notes(tx: Transaction, payment_ids: Iterable[str]) -> None:
    """Queues whatever these payments' refunds have earned and do not yet have."""
    earned, voided = [], []
    for row in await tx.fetch(SUCCEEDED_WITH_RECEIPT, list(payment_ids)):
        payment_id, refund_id, order_id, customer_id, message_type, *times = row
        keys = [credit_notes.key_for(kind, payment_id, refund_id) for kind in REFUND_KINDS]
        ids = (payment_id, order_id, customer_id, message_type)
        earned += [
            NewReceipt(key, *ids, at, None, kind, refund_id)
            for key, kind, at in zip(keys, REFUND_KINDS, times, strict=True)
            if at
        ]
        if row["failed_at"]:
            voided.append(keys[0])
    await new_receipts.add(tx, earned)
    async with receipts.for_update(tx, voided) as locked:
        for credit_note in locked.values():
            credit_note.retry_now()


def _row(each: PaymentAdjusted) -> tuple[object, ...]:
    refund = (each.payment_id, each.adjustment_id, each.asset, credit_notes.credited(each))
    return (*refund, each.created_at, each.state_version, each.occurred_at)
