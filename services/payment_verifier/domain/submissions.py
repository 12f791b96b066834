"""What `payment.submitted` does to an order: it adds a payment, or is merged as a repeat."""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import orjson

from counterfoil_contracts.payments import PaymentState, Reason
from counterfoil_contracts.submission import PaymentSubmitted
from payment_verifier.domain import events
from payment_verifier.domain.changes import Case, Changes
from payment_verifier.domain.errors import Conflict, Refused
from payment_verifier.domain.holds import must_wait
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import (
    FINAL,
    UNDECIDED,
    Payment,
    Schedule,
    Submitting,
    request_json_of,
)
from payment_verifier.domain.rail_rules import Admission, Rails
from payment_verifier.domain.refusals import another_transaction
from payment_verifier.domain.transitions import (
    check_now,
    move,
    set_deadline,
    stop_submitting,
    touch,
)

CUSTOMER_UNUSABLE = "customer_id_unusable"
MAX_PAYMENTS = 200
MAX_REPEATS = 200
_DIGEST_CHARACTERS = 17

P = TypeVar("P", bound=Payment)


@dataclass(frozen=True, slots=True)
class Admitted:
    message: PaymentSubmitted
    admission: Admission
    rails: Rails


def admit(message: PaymentSubmitted, rails: Rails, *, live: bool) -> Admitted:
    """Has the message's rail read it, or raises `Refused`. It needs nothing that is stored."""
    if message.rail not in rails:
        raise Refused(message.rail, "is not set up in this deployment")
    admission = rails[message.rail].admit(message)
    if admission.live != live:
        theirs, ours = ("real", "test") if admission.live else ("test", "real")
        problem = f"is {theirs} money, and this deployment takes only {ours} money"
        raise Refused(f"{message.rail}.{message.part.network_field}", problem)
    if admission.request and admission.request.pay_by <= message.submitted_at:
        raise Refused(f"{message.rail}.pay_by", "must be later than submitted_at")
    return Admitted(message, admission, rails)


def receive(changes: Changes, order: Order, admitted: Admitted) -> tuple[Payment, bool]:
    """Returns the payment and whether it is new. A `Refusal` leaves everything as it was."""
    if payment := order.payment(admitted.message.payment_id):
        merge(changes, order, payment, admitted)
        if admitted.message.customer_id and not payment.message.customer_id:
            _add_customer(changes, order, payment, admitted.message.customer_id)
        return payment, False
    if len(order.payments) >= MAX_PAYMENTS:
        raise Refused("order_id", f"already has {MAX_PAYMENTS} attempts, which is the limit")
    return _create(changes, order, admitted), True


def record(changes: Changes, admitted: Admitted, kind: type[P], subject: str, position: int) -> P:
    """Makes a new payment or refund, due for its first check."""
    message, admission, now = admitted.message, admitted.admission, changes.now
    payment = kind(
        rails=admitted.rails,
        payment_id=subject,
        order_id=message.order_id,
        position=position,
        network=admission.network,
        reference=admission.reference,
        aliases=list(admission.aliases),
        state=PaymentState.CONFIRMATION_PENDING,
        reason=Reason.SUBMISSION_REFUSED if admission.submission_refused else None,
        version=1,
        submitting=Submitting.ALLOWED if admission.submit else Submitting.NOT_ASKED,
        released=False,
        stored_at=now,
        updated_at=now,
        expires_at=admission.expires_at,
        request_json=request_json_of(message),
        facts_json=orjson.dumps(admission.facts).decode(),
        schedule=Schedule(now + timedelta(0, admission.first_check_in_s)),
        parsed_message=message,
        new_search_terms=admission.search_terms,
    )
    changes.created[subject] = payment
    changes.due_networks.add(payment.network)
    changes.note(subject, "submitted", "checkout", **_described(admitted))
    return payment


def _create(changes: Changes, order: Order, admitted: Admitted) -> Payment:
    message, admission = admitted.message, admitted.admission
    payment = record(changes, admitted, Payment, message.payment_id, len(order.payments))
    order.payments.append(payment)
    if admission.request:
        payment.state, payment.schedule = PaymentState.AWAITING_CUSTOMER, None
    if admission.submit and must_wait(order, payment):
        payment.submitting, payment.reason = Submitting.HELD, Reason.HELD
    set_deadline(changes, payment)
    changes.events.append(events.status(payment))
    if message.unusable_fields and message.receipt and message.is_unusable("customer_id"):
        summary = "The payment's customer_id is unusable, so its receipt cannot be sent."
        changes.opened.append(Case(CUSTOMER_UNUSABLE, payment, summary))
    return payment


def _add_customer(changes: Changes, order: Order, payment: Payment, customer_id: str) -> None:
    stored = payment.message
    unusable = tuple(each for each in stored.unusable_fields if each.field != "customer_id")
    message = stored.model_copy(update={"customer_id": customer_id, "unusable_fields": unusable})
    payment.request_json = request_json_of(message)
    payment.parsed_message = message
    # The version and the time stay, because a confirmed payment's time is when it was confirmed.
    changes.updated[payment.payment_id] = payment
    changes.note(payment.payment_id, "customer_added", "checkout", customer_id=customer_id)
    if stored.is_unusable("customer_id"):
        changes.closed.append((CUSTOMER_UNUSABLE, payment.payment_id))
    if payment.state is PaymentState.CONFIRMED and message.receipt:
        # Fulfilment discards this by its event id, and the receipt sender now has a customer.
        first = order.fulfilled_by == payment.payment_id
        changes.events.append(events.confirmed(payment, fulfils_order=first))


def merge(changes: Changes, order: Order, payment: Payment, admitted: Admitted) -> None:
    stored, repeat, rail = payment.message, admitted.message, payment.rail
    _require_same_request(payment, admitted)
    seen, digest = payment.repeats or digest_of(stored), digest_of(repeat)
    if digest in seen:
        return
    if len(seen) >= MAX_REPEATS * _DIGEST_CHARACTERS:
        raise Conflict("payment_id", f"has been sent in {MAX_REPEATS} forms, which is the limit")
    merged = rail.merge(stored, repeat)
    admission = rail.admit(merged)

    payment.repeats = seen + digest
    changes.updated[payment.payment_id] = payment
    changes.note(payment.payment_id, "repeated", "checkout", **_described(admitted))
    if payment.state in FINAL or digest_of(merged) == digest_of(stored):
        return
    names = {payment.reference, *payment.aliases, *admission.aliases}
    payment.reference = admission.reference
    payment.aliases = sorted(names - {admission.reference})
    payment.new_search_terms += admission.search_terms
    payment.expires_at = admission.expires_at
    payment.request_json = request_json_of(merged)
    payment.parsed_message = merged
    payment.facts_json = orjson.dumps(admission.facts).decode()

    reason = payment.reason
    if admission.submit and payment.submitting is Submitting.NOT_ASKED:
        payment.submitting = Submitting.HELD if must_wait(order, payment) else Submitting.ALLOWED
    if payment.submitting is Submitting.HELD and order.fulfilled_by is not None:
        # Until now the checkout may have sent it, so it cannot be closed as unsent.
        stop_submitting(changes, payment)
    if payment.submitting is Submitting.HELD:
        reason = Reason.HELD
    elif admission.submission_refused and payment.state is PaymentState.CONFIRMATION_PENDING:
        reason = Reason.SUBMISSION_REFUSED
    if reason is not payment.reason and payment.state in UNDECIDED:
        move(changes, payment, PaymentState.CONFIRMATION_PENDING, reason)
    else:
        touch(changes, payment)
    if payment.schedule is not None:
        check_now(changes, payment)


def _require_same_request(payment: Payment, admitted: Admitted) -> None:
    stored, repeat, admission = payment.message, admitted.message, admitted.admission
    # The transaction comes first, because only a new payment can mend that refusal.
    if stored.rail != repeat.rail:
        raise another_transaction(repeat.rail, admission.reference)
    if payment.network != admission.network:
        raise another_transaction(f"{repeat.rail}.{repeat.part.network_field}", admission.network)
    if {payment.reference, *payment.aliases}.isdisjoint((admission.reference, *admission.aliases)):
        field = f"{repeat.rail}.{repeat.part.reference_field}"
        raise another_transaction(field, admission.reference)
    if stored.customer_id and repeat.customer_id not in (None, stored.customer_id):
        raise Conflict("customer_id")
    if stored.message_type != repeat.message_type and not any(
        each.is_unusable("message_type") for each in (stored, repeat)
    ):
        raise Conflict("message_type")


def digest_of(message: PaymentSubmitted) -> str:
    part = message.model_dump_json(include={message.rail}, exclude_defaults=True)
    return hashlib.sha256(part.encode()).hexdigest()[: _DIGEST_CHARACTERS - 1] + " "


def _described(admitted: Admitted) -> dict[str, Any]:
    message, admission = admitted.message, admitted.admission
    detail = {**admission.facts, "network": admission.network, "reference": admission.reference}
    if submission := message.part.submission:
        detail["submission"] = submission.model_dump()
    if admission.submit:
        detail["submit"] = True
    return detail
