"""A refused message that names an order is a case until it is mended (G9).

A refused payment also stops its order from being paid again, since money may have moved in a
transaction that nobody is watching.
"""

from dataclasses import dataclass
from typing import Any

from counterfoil_contracts.keys import event_id
from counterfoil_contracts.message import Refusal
from counterfoil_contracts.payments import PaymentRefused
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.errors import Conflict
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Payment

PAYMENT_REFUSED = "payment_refused"
REVISION_REFUSED = "revision_refused"
ACKNOWLEDGEMENT_REFUSED = "acknowledgement_refused"
REFUND_REFUSED = "refund_refused"
CASE_KINDS = (PAYMENT_REFUSED, REVISION_REFUSED, ACKNOWLEDGEMENT_REFUSED, REFUND_REFUSED)

LOST_IN_RESTORE = (
    "was lost in a restore from backup. Its memo looks like an email address, so Kafka had no copy."
    " Post it again as it was first sent"
)

_ANOTHER_TRANSACTION = "is another transaction"


@dataclass(frozen=True, slots=True)
class RefusedMessage:
    """A message that was refused, but whose order can be read."""

    payment_id: str | None
    order_id: str
    refusal: Refusal
    fingerprint: str


def another_transaction(field: str, name: str) -> Conflict:
    """The refusal of a known `payment_id` that comes with a different transaction.

    It names that transaction or its network, so that `is_mended_by` can tell when it is watched.
    """
    detail = f"{_ANOTHER_TRANSACTION} ({name}); a new attempt needs a new payment_id"
    return Conflict(field, detail)


def is_mended_by(payment: Payment, refused_payment_id: str | None, detail: str) -> bool:
    """Whether a message that was taken for `payment` stands in for an earlier, refused one."""
    if detail.startswith(_ANOTHER_TRANSACTION):
        return any(f"({name})" in detail for name in (payment.reference, *payment.aliases))
    return refused_payment_id == payment.payment_id


def mend(changes: Changes, order: Order, payment: Payment, count: int) -> None:
    order.refusals_mended += count
    changes.orders[order.order_id] = order
    changes.note(order.subject, "mended", "checkout", payment_id=payment.payment_id)


def refuse(changes: Changes, order: Order, refused: RefusedMessage, *, announce: bool) -> None:
    """Records a refusal that has not been seen before."""
    order.refusals += 1
    changes.orders[order.order_id] = order
    refusal = refused.refusal
    facts: dict[str, Any] = {
        "payment_id": refused.payment_id,
        "field": refusal.field,
        "detail": refusal.detail,
    }
    changes.note(order.subject, "refused", "checkout", **facts)
    if not announce or refused.payment_id is None:
        return
    changes.events.append(
        PaymentRefused(
            event_id=event_id("payment.refused", order.order_id, refused.fingerprint),
            occurred_at=changes.now,
            state_version=0,
            order_id=order.order_id,
            cause=refusal.cause,
            **facts,
        )
    )
