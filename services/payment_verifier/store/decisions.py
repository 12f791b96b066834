"""Publishes what a restore from backup could not otherwise bring back."""

from datetime import UTC, datetime
from typing import Any

from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.review.decisions import publish
from counterfoil_contracts.keys import event_id
from counterfoil_contracts.recovery import MessageWithheld, OperatorDecided
from counterfoil_contracts.review_views import Case
from payment_verifier.domain.changes import Changes
from payment_verifier.domain.credits import Credit
from payment_verifier.domain.settlement import money_digest
from payment_verifier.store import credits

SET_ASIDE = "set-aside"
# A recheck or a redelivery leaves nothing to bring back.
_LASTING = {"accept", "close", "release", "abandon", "record"}


def publish_noted(tx: Transaction, changes: Changes) -> None:
    for subject, kind, actor, detail in changes.evidence if changes.operator else ():
        if actor == changes.operator and kind in _LASTING:
            order = changes.orders.get(subject[1:]) if kind == "release" else None
            order_id = order.order_id if order else changes.updated[subject].order_id
            more: dict[str, Any] = {
                "order_id": order_id,
                "refusals": order.refusals if order else None,
            }
            more["tx_hash"] = detail.get("tx_hash")
            if kind == "close":
                more["money_seen"] = money_digest(changes.updated[subject].verdict)
            made = changes.now, subject, kind, actor, str(detail["reason"])
            publish(tx, OperatorDecided, *made, **more)


async def credit_of(tx: Transaction, case: Case) -> dict[str, Any]:
    """Dismissing a credit's case also sets the credit aside, so the decision describes it."""
    locked = await credits.lock(tx, [case.subject]) if case.kind in credits.CASE_KINDS else {}
    return _about(locked[case.subject]) if locked else {}


async def publish_set_aside(tx: Transaction, credit: Credit, operator: str, reason: str) -> None:
    now = await tx.fetchval("SELECT clock()")
    publish(
        tx, OperatorDecided, now, credit.credit_id, SET_ASIDE, operator, reason, **_about(credit)
    )


def publish_withheld(tx: Transaction, order_id: str, subject: str) -> None:
    """Names a message that cannot be copied to Kafka, so that a restore can ask for it again."""
    named = {"order_id": order_id, "subject": subject}
    ours = {"event_id": event_id("message.withheld", subject), "occurred_at": datetime.now(UTC)}
    tx.publish(MessageWithheld.model_validate(named | ours))


def _about(credit: Credit) -> dict[str, Any]:
    """Enough to store the credit again, before a payment that is read again can take it."""
    return {"credit": credit.received, "network": credit.network, "closed_at": credit.closed_at}
