"""Reports a refund: as a `payment.adjusted` once it has ended, and in the API at any time."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from counterfoil_contracts.adjustments import PaymentAdjusted, RefundPart
from counterfoil_contracts.money import to_units
from counterfoil_contracts.payments import PaymentState
from counterfoil_contracts.refunds import RefundView
from payment_verifier.domain import adjustments, events, refund_rules, wording
from payment_verifier.domain.adjustments import AdjustedPayment, AdjustmentReport, StoredAdjustment
from payment_verifier.domain.order import Order
from payment_verifier.domain.refund import Refund
from payment_verifier.domain.refund_parts import Part, shortfall


def awaits_its_payment(order: Order, refund: Refund, parts: Iterable[Part]) -> bool:
    """Until the payment is verified we cannot say what was returned, which a credit note needs."""
    payment = order.payment(refund.request.refunded_payment_id)
    unverified = payment is not None and payment.state is PaymentState.CONFIRMATION_PENDING
    return unverified and bool(shortfall(refund, parts))


def adjustment(
    order: Order, refund: Refund, parts: Iterable[Part], version: int, now: datetime
) -> StoredAdjustment:
    """Of a refund that has succeeded or failed."""
    succeeded, decimals = refund.status == "succeeded", refund.decimals
    unapplied = sum(p.amount for p in parts if p.subject == refund.payment_id and p.unapplied)
    closed_at = refund.transfer.closed_at if refund.transfer else None
    report = AdjustmentReport(
        adjustment_id=refund.refund_id,
        kind="refund",
        status=refund.status,
        reason=None if succeeded else refund.reason,
        asset=refund.asset,
        decimals=decimals,
        amount_minor=to_units(f"{refund.amount:f}", decimals),
        taken_back_minor=to_units(f"{refund.amount - unapplied:f}", decimals) if succeeded else 0,
        created_at=closed_at or refund.request.submitted_at,
    )
    payment_id = refund.request.refunded_payment_id or refund.order_id
    # A request that shows no money has no transaction of its own.
    tx_hash = events.tx_hash(order.payment(payment_id) or refund) or events.tx_hash(refund)
    payment = AdjustedPayment(payment_id, refund.order_id, refund.network, tx_hash)
    return StoredAdjustment(report, payment, version, now)


def event(refund: Refund, stored: StoredAdjustment, parts: Iterable[Part]) -> PaymentAdjusted:
    more = {
        "refund_tx_hash": events.tx_hash(refund),
        "credit_id": refund.request.refunded_credit_id,
        "parts": tuple(_shown_parts(refund, parts)),
    }
    return adjustments.event(stored).model_copy(update=more)


def view(
    order: Order, refund: Refund, parts: Iterable[Part], warnings: Sequence[str]
) -> RefundView:
    request, transfer = refund.request, refund.transfer
    payment = order.payment(request.refunded_payment_id)
    return RefundView(
        refund_id=refund.refund_id,
        order_id=refund.order_id if request.refunded_payment_id else None,
        payment_id=request.refunded_payment_id,
        credit_id=request.refunded_credit_id,
        customer_id=payment.message.customer_id if payment else None,
        description=request.description,
        status=refund.status,
        reason=refund.reason,
        state_version=refund.version,
        what_happens_next=_outlook(order, refund),
        could_still_land=refund.could_still_land,
        actions=refund_rules.actions_for(refund),
        warnings=list(warnings),
        network=refund.network,
        tx_hash=events.tx_hash(refund),
        asset=refund.asset,
        amount=f"{refund.amount:f}",
        expected=request.part.expected_credits,
        sent=list(transfer.received if transfer else ()),
        parts=_shown_parts(refund, parts),
        result_code=refund.verdict.result_code if refund.verdict else None,
        closed_at=transfer.closed_at if transfer else None,
        submitted_at=request.submitted_at,
        updated_at=refund.updated_at,
        expires_at=refund.expires_at,
    )


def _outlook(order: Order, refund: Refund) -> str:
    match refund.status:
        case "succeeded":
            return "Nothing. It reached its destination, and that is final."
        case "held":
            return (
                "We send it once we have checked its destination, and know that it cannot return"
                " more than arrived."
            )
        case "needs_review" if refund.verdict:
            return f"{wording.finding(refund.verdict, of_refund=True)} It waits for an operator."
        case "pending":
            return f"{wording.next_for_payment(order, refund)} Do not send another meanwhile."
    return wording.next_for_payment(order, refund)


def _shown_parts(refund: Refund, parts: Iterable[Part]) -> list[RefundPart]:
    return [
        RefundPart(
            credit_id=part.credit_id,
            amount=f"{part.amount:.{refund.decimals}f}",
            unapplied=part.unapplied,
        )
        for part in sorted(parts)
        if part.subject == refund.payment_id
    ]
