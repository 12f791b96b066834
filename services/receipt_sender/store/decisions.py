"""Publishes operators' decisions, and brings them back after a restore from backup.

What a resend or a settlement led to comes back with the receipt's statuses, so for those two only
the evidence of who decided, and why, is needed.
"""

from typing import Any

import orjson

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.erasure.eraser import relearn_erasures
from counterfoil_chassis.review import decisions
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.recovery import ReceiptsDecided
from receipt_sender.domain.receipt import Receipt
from receipt_sender.domain.restores import cancel_again
from receipt_sender.store import documents, receipts, suppressions

CANCEL, LIFT = "cancel", "lift"

_ORDER_AND_TIME = "SELECT order_id, clock() FROM receipts WHERE receipt_key = $1"

_DECIDED_SINCE = """
SELECT EXISTS (SELECT FROM evidence WHERE subject = ANY($1::text[]) AND kind = $2 AND at > $3)
"""


def publish(tx: Transaction, receipt: Receipt, **more: Any) -> None:
    """Publishes the decision that is the receipt's newest evidence."""
    kind, evidence, operator = receipt.new_evidence[-1]
    assert operator
    detail = dict(evidence)
    made = receipt.now, receipt.receipt_key, kind, operator, detail.pop("reason")
    if kind == CANCEL:
        more["attempt_id"] = next(reversed(receipt.touched_attempts), None)
    decisions.publish(tx, ReceiptsDecided, *made, order_id=receipt.order_id, detail=detail, **more)


async def publish_lift(
    tx: Transaction, receipt_key: str, address_hash: str, operator: str, reason: str
) -> None:
    ((order_id, now),) = await tx.fetch(_ORDER_AND_TIME, receipt_key)
    more: dict[str, Any] = {
        "address_hash": address_hash,
        "lifted": await suppressions.grounds(tx, address_hash),
    }
    made = now, receipt_key, LIFT, operator, reason
    decisions.publish(tx, ReceiptsDecided, *made, order_id=order_id, **more)


async def relearn(db: Database, settings: KafkaSettings) -> int:
    """Returns how many decisions were forgotten."""
    await relearn_erasures(db, settings)
    return await decisions.read_forgotten(db, settings, ReceiptsDecided, _relearn)


async def _relearn(tx: Transaction, events: list[ReceiptsDecided]) -> int:
    forgotten = await decisions.relearn(tx, events)
    for each in forgotten:
        if each.address_hash:
            await suppressions.lift_again(tx, each.address_hash, each.lifted)
        elif each.attempt_id or each.amended is not None:
            await decisions.defer(tx, each)
    return len(forgotten)


async def make_again(tx: Transaction, decision: ReceiptsDecided) -> bool:
    """Cancels or amends a receipt again. Returns False if the receipt is not back yet."""
    keys = await documents.keys_of_same_payment(tx, decision.subject)
    async with receipts.for_update(tx, keys) as locked:
        if not (receipt := locked.get(decision.subject)):
            return False
        if decision.amended is None:
            return cancel_again(receipt, decision.attempt_id)
        # Decisions that wait for their receipt are tried in any order, and the last must stand.
        if await tx.fetchval(_DECIDED_SINCE, keys, decision.kind, decision.occurred_at):
            return True
        amended = orjson.dumps(decision.amended).decode()
        await tx.execute(documents.AMEND, receipt.payment_id, amended)
        for each in locked.values():
            each.retry_now()
    return True
