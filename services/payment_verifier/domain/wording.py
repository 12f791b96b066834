"""The sentences that operators read about payments, orders and evidence."""

from collections.abc import Mapping
from typing import Any

from counterfoil_contracts.payment_views import NextAction
from counterfoil_contracts.payments import PaymentState, Reason, Received
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Payment, Submitting
from payment_verifier.domain.rail_rules import NextStep
from payment_verifier.domain.verdict import Verdict

_FINDINGS: dict[Reason | None, str] = {
    Reason.MATCHED: "It matches what was ordered.",
    Reason.MISMATCH: "What arrived is not what was ordered.",
    Reason.CLAIMED_TWICE: "The money that it needs has already confirmed another payment.",
    Reason.PREDATES_SUBMISSION: "Its transaction closed long before the payment was submitted.",
    Reason.POSSIBLY_PAID_ELSEWHERE: "It can never land, but another transaction may have paid.",
    Reason.UNREADABLE: "Its transaction cannot be read.",
    Reason.FAILED_IN_LEDGER: "It reached a ledger and failed there.",
    Reason.EXPIRED: "It expired without reaching a ledger.",
    Reason.SUPERSEDED: "Another transaction used its sequence number.",
    Reason.RECLAIMED: "Someone else claimed its money before the destination did.",
    Reason.INVALID: "Its envelope can never be accepted.",
    Reason.CANCELED: "It was canceled before it collected anything.",
}
_REFUND_FINDINGS = _FINDINGS | {
    Reason.MISMATCH: "What it paid is not what the refund's message said.",
    Reason.PREDATES_SUBMISSION: "Its transaction closed long before the refund was reported.",
}

_ENTRIES = {
    "submitted": "The checkout reported the payment.",
    "repeated": "The checkout reported the payment again, in another form.",
    "restored": "It was read again after a restore from backup.",
    "mended": "A message for {payment_id} was taken in place of one that was refused.",
    "customer_added": "A repeat named the customer: {customer_id}.",
    "refused": "A message for {payment_id} was refused: {field}: {detail}",
    "overdue": "The deadline passed with no outcome.",
    "revised": "The basket changed to {amount} {asset} (revision {revision_id}).",
    "revision_resolved": "The checkout was told about revision {revision_id}: {outcome}.",
    "acknowledged": "Fulfilment took the work.",
    "webhook_failed": "The confirmation could not be delivered: {problem}.",
    "credit": "{amount} {asset} arrived in {tx_hash}.",
    "recheck": "Asked for a fresh check: {reason}",
    "accept": "Accepted {tx_hash} as payment: {reason}",
    "close": "Closed the payment: {reason}",
    "release": "Released the order for a new payment: {reason}",
    "redeliver": "Queued the confirmation for fulfilment again: {reason}",
    "case_dismissed": "Dismissed the case: {reason}",
}
_REFUND_ENTRIES = {
    "submitted": "The shop reported the refund.",
    "repeated": "The shop reported the refund again, in another form.",
    "record": "Recorded what {tx_hash} paid as the refund: {reason}",
    "abandon": "Abandoned the refund: {reason}",
}
_UNNAMED = {"field": "message", "payment_id": "this order"}


def finding(verdict: Verdict, *, of_refund: bool = False) -> str:
    findings = _REFUND_FINDINGS if of_refund else _FINDINGS
    parts = [verdict.explanation or findings.get(verdict.reason, "")]
    parts += (
        f"{each.field}: expected {each.expected}, observed {each.observed}."
        for each in verdict.differences[:3]
    )
    return " ".join(filter(None, parts))


def next_for_payment(order: Order, payment: Payment) -> str:
    if outlook := payment.advice.outlook:
        return outlook
    if payment.is_request and (outlook := _next_for_request(payment)):
        return outlook
    found = finding(payment.verdict) if payment.verdict else ""
    match payment.state:
        case PaymentState.CONFIRMED:
            return "Nothing. It is confirmed, and that is final."
        case PaymentState.DEFINITIVELY_FAILED:
            return f"Nothing. {found} It paid nothing and never can."
        case PaymentState.NEEDS_REVIEW if order.fulfilled_by is not None:
            return f"{found} It waits for an operator. {order.fulfilled_by} has paid the order."
        case PaymentState.NEEDS_REVIEW:
            return f"{found} Nothing is fulfilled until an operator accepts or closes it."
        case PaymentState.CLOSED if payment.reason is Reason.UNSENT:
            return "We never sent it and never will. It is watched until it expires or is canceled."
        case PaymentState.CLOSED if payment.could_still_land:
            return "An operator gave it up. It is still watched, and a case opens if it lands."
        case PaymentState.CLOSED:
            return f"An operator gave it up. {found}".strip()
    if payment.submitting is Submitting.HELD:
        return "It is held. We send it only if the earlier attempt fails or is released."
    if payment.expires_at:
        until = f"{payment.expires_at:%Y-%m-%d %H:%M:%S} UTC"
        return f"Checks go on until it is found, or proven absent after {until}."
    return "Checks go on, ever more slowly. It has no time limit, so waiting alone proves nothing."


def _next_for_request(payment: Payment) -> str | None:
    if payment.state is PaymentState.AWAITING_CUSTOMER:
        return (
            f"It waits for {payment.outstanding} {payment.leg.asset}. It ends once its"
            f" destination's history has been read past {payment.expires_at:%Y-%m-%d %H:%M:%S} UTC."
        )
    if payment.state is PaymentState.AWAITING_PROVIDER:
        return "A claimable balance was made for it, which counts once the destination claims it."
    if payment.reason is not Reason.LAPSED:
        return None
    if payment.transfer:
        return "It lapsed, and money came late. An operator accepts, refunds or sets aside that."
    return "It lapsed with nothing received. A case opens if money still comes."


def next_for_order(order: Order, step: NextStep, *, awaits_acknowledgement: bool) -> str:
    if step.action is not NextAction.NONE:
        return step.for_operator
    if sum(payment.state is PaymentState.CONFIRMED for payment in order.payments) > 1:
        return "It was paid more than once, and is fulfilled once."
    if awaits_acknowledgement:
        return "It is paid. Fulfilment has not acknowledged it yet."
    if order.acknowledged_at:
        return "It is paid, and fulfilment has taken the work."
    return step.for_operator


def resolution(changed: Payment | None) -> str:
    """Why a case closed. Only an acknowledgement closes one without changing its payment."""
    if changed is None:
        return "Fulfilment acknowledged it."
    released = " Its order was released." if changed.released else ""
    now = "It now" if changed.state is PaymentState.NEEDS_REVIEW else "It is now"
    return f"{now} {_qualified(changed.state, changed.reason)}{released}"


def surplus(credit: Received, payment: Payment) -> str:
    return (
        f"{credit.amount} {credit.asset} reached {credit.destination} beyond what payment"
        f" {payment.payment_id} needed. It is in transaction {credit.tx_hash}."
    )


def entry(kind: str, detail: Mapping[str, Any], *, of_refund: bool = False) -> str:
    """One line for a piece of evidence."""
    if kind == "state":
        if of_refund and detail["state"] == PaymentState.CONFIRMED:
            return "The refund succeeded."
        verb = "Now" if detail["state"] == PaymentState.NEEDS_REVIEW else "Became"
        return f"{verb} {_qualified(detail['state'], detail.get('reason'))}"
    if kind == "observation":
        # The source's own code is kept as it is, so that it can be looked up in its manual.
        code = detail.get("code")
        text: str = detail["status"].replace("_", " ") + (f" ({code})." if code else ".")
        return text[:1].upper() + text[1:]
    if template := (of_refund and _REFUND_ENTRIES.get(kind)) or _ENTRIES.get(kind):
        return template.format_map(_UNNAMED | _present(detail))
    said = detail.get("summary") or detail.get("reason")
    return kind.replace("_", " ").capitalize() + (f": {said}" if said else ".")


def _present(detail: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in detail.items() if value is not None}


def _qualified(word: str, code: str | None) -> str:
    return word.replace("_", " ") + (f" ({code.replace('_', ' ')})." if code else ".")
