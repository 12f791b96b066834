"""What the credits under a payment request's reference do to it.

The outcome is worked out afresh from what is stored, so it is the same whether the money or the
message came first, and however often either is read again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum, auto

from counterfoil_contracts.credit_views import CreditStatus
from counterfoil_contracts.money import to_decimal, to_units
from counterfoil_contracts.payments import PaymentState, Reason
from payment_verifier.domain import wording
from payment_verifier.domain.accepting import MAX_CREDITS
from payment_verifier.domain.changes import Case, Changes
from payment_verifier.domain.claims import SURPLUS, Claims
from payment_verifier.domain.credits import UNCLAIMED_CREDIT, Credit, CreditCase, Standing
from payment_verifier.domain.fulfilment import confirm
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import AWAITING, FINAL, Payment
from payment_verifier.domain.transitions import announce, move
from payment_verifier.domain.unclaimed import UNCLAIMED, CreditRules
from payment_verifier.domain.verdict import Difference, Transfer, Verdict

_COUNTED = (CreditStatus.PART_PAYMENT, CreditStatus.IN_REVIEW)


class History(Enum):
    """How much of the destination's history we have, from `submitted_at` to `pay_by`."""

    STILL_READING = auto()
    COMPLETE = auto()
    HAS_A_GAP = auto()


@dataclass(slots=True)
class Request:
    payment: Payment
    or_more: bool
    pay_by: datetime
    history: History
    claimable: Decimal
    """The sum of the claimable balances that were made for it in time, and are still unclaimed."""
    credits: list[Credit] = field(default_factory=list)
    """Those under its reference that no other request with that reference has a better right to."""
    overdue_at: datetime | None = None
    """Set by `match`: when it becomes a case if it is still open."""


def match(
    changes: Changes,
    order: Order,
    request: Request,
    claims: Claims,
    rules: CreditRules,
    awaited: Collection[str],
) -> None:
    """Updates the request, and places the credits that it has something to say about.

    `claims` must cover its credits. `awaited` are transactions that other payments are checking.
    """
    payment = request.payment
    free = [
        credit
        for credit in sorted(request.credits, key=_arrival)
        if claims.claimant(credit.received) in (None, payment.payment_id)
        if not credit.standing.decided or credit.payment_id
    ]
    stray = [c for c in free if not rules.is_dust(c) and c.tx_hash not in awaited]
    if payment.state not in FINAL and payment.reason is not Reason.OPERATOR:
        counted = _counted(request, free)
        if completing := _completing(request, counted):
            _confirm(changes, order, request, completing, claims)
        else:
            late = [c for c in stray if c.sent_at > request.pay_by and _pays(payment, c)]
            elsewhere = _money_gone_elsewhere(order, request, claims, rules)
            verdict = _unpaid_verdict(request, counted, elsewhere, rules)
            _leave_unpaid(changes, request, verdict, counted, late)
    for credit in stray:
        if not credit.placed and credit.payment_id is None:
            _open_case(changes, request, credit)
    for credit in request.credits:
        if claims.held_by_a_refund(credit.received):
            _keep_for_refund(payment, credit)
    _watch_for_overdue(changes, request)


def _arrival(credit: Credit) -> tuple[datetime, int, str]:
    return credit.closed_at, credit.ledger or 0, credit.credit_id


def _pays(payment: Payment, credit: Credit) -> bool:
    right_asset = credit.received.asset == payment.leg.asset
    return right_asset and payment.rail.may_pay(payment.message, credit.received)


def _paid_in_time(request: Request, credits: Sequence[Credit]) -> list[Credit]:
    return [c for c in credits if c.sent_at <= request.pay_by and _pays(request.payment, c)]


def _counted(request: Request, free: Sequence[Credit]) -> list[Credit]:
    in_time = _paid_in_time(request, free)
    # After a restore, it must be confirmed by the credits that confirmed it before.
    in_time = [credit for credit in in_time if credit.payment_id] or in_time
    # Only the largest count, so that dust cannot crowd out the real payment.
    return sorted(sorted(in_time, key=lambda credit: -credit.units)[:MAX_CREDITS], key=_arrival)


def _completing(request: Request, counted: Sequence[Credit]) -> Sequence[Credit]:
    """The earliest credits that reach the amount, or none if all of them fall short."""
    missing = to_units(request.payment.leg.amount)
    for position, credit in enumerate(counted, 1):
        missing -= credit.units
        if missing <= 0:
            beside = [each for each in counted[position:] if each.tx_hash == credit.tx_hash]
            return [*counted[:position], *(beside if request.or_more else ())]
    return ()


def _confirm(
    changes: Changes, order: Order, request: Request, credits: Sequence[Credit], claims: Claims
) -> None:
    payment, last = request.payment, credits[-1]
    transfer = _transfer(payment, credits)
    assert transfer is not None
    _note_arrivals(changes, payment, credits)
    verdict = Verdict(PaymentState.CONFIRMED, Reason.MATCHED, transfer)
    confirm(changes, order, payment, claims.take(payment, verdict, [transfer]))
    for credit in credits:
        credit.payment_id = payment.payment_id
        credit.place(UNCLAIMED)
    excess = sum(credit.units for credit in credits) - to_units(payment.leg.amount)
    if excess and not request.or_more:
        amount = to_decimal(excess)
        summary = f"{last.describe()}, which is {amount} more than {payment.payment_id} needed."
        detail = {"amount": amount, "part_of_credit": True, "payment_id": payment.payment_id}
        last.case = CreditCase(SURPLUS, summary, payment.order_id, detail)


def _leave_unpaid(
    changes: Changes,
    request: Request,
    verdict: Verdict,
    counted: Sequence[Credit],
    late: Sequence[Credit],
) -> None:
    """A request that has ended shows late money, so that the customer is not asked to pay again."""
    payment, is_open = request.payment, verdict.state in AWAITING
    shown = counted if is_open else [*counted, *late][:MAX_CREDITS]
    verdict = replace(verdict, transfer=_transfer(payment, shown))
    status = CreditStatus.PART_PAYMENT if is_open else CreditStatus.IN_REVIEW
    for credit in counted:
        credit.place(Standing(status, payment.payment_id))
    if verdict == (payment.verdict or Verdict(PaymentState.AWAITING_CUSTOMER)):
        return
    newly_taken = verdict.reason is Reason.CLAIMED_TWICE and payment.reason is not verdict.reason
    if _note_arrivals(changes, payment, shown) or newly_taken:
        # A release does not cover money that its operator had not seen.
        payment.released = False
    payment.keep(verdict)
    if (verdict.state, verdict.reason) == (payment.state, payment.reason):
        announce(changes, payment)
        return
    move(changes, payment, verdict.state, verdict.reason)
    if verdict.state is PaymentState.NEEDS_REVIEW:
        finding = wording.finding(verdict)
        changes.opened.append(Case(str(verdict.reason), payment, finding, dismissible=False))


def _money_gone_elsewhere(
    order: Order, request: Request, claims: Claims, rules: CreditRules
) -> str | None:
    """Describes a credit that would have counted, had it not been set aside or paid another order.

    Its customer has paid, so they must not be told that nothing arrived (G2).
    """
    for credit in _paid_in_time(request, request.credits):
        if rules.is_dust(credit) or claims.held_by_a_refund(credit.received):
            continue
        claimant, operator = claims.claimant(credit.received), credit.standing.set_aside_by
        if claimant and not order.payment(claimant):
            return f"{credit.describe()}, but payment {claimant} has taken it."
        if operator and not claimant:
            return f"{credit.describe()}, but {operator} has set it aside."
    return None


def _unpaid_verdict(
    request: Request, counted: Sequence[Credit], elsewhere: str | None, rules: CreditRules
) -> Verdict:
    """Only the account's history ends a request. Our own clock never does (G2)."""
    payment = request.payment
    arrived = sum(credit.units for credit in counted)
    if payment.state in AWAITING:
        # Anyone can make a small claimable balance, which must not stop the customer from paying.
        if request.claimable >= Decimal(to_decimal(to_units(payment.leg.amount) - arrived)):
            return Verdict(PaymentState.AWAITING_PROVIDER)
        if request.history is History.STILL_READING:
            return Verdict(PaymentState.AWAITING_CUSTOMER)
        dust_limit = rules.dust_limit(payment.network, payment.leg.asset)
        if request.claimable and request.claimable >= dust_limit:
            return Verdict(PaymentState.AWAITING_PROVIDER)
    if request.history is History.HAS_A_GAP:
        explanation = (
            "Part of the destination's history could not be read, so it may have been paid."
        )
        return Verdict(PaymentState.NEEDS_REVIEW, Reason.UNREADABLE, explanation=explanation)
    if counted:
        short = Difference("expected.0.amount", payment.leg.amount, to_decimal(arrived))
        return Verdict(
            PaymentState.NEEDS_REVIEW, Reason.MISMATCH, differences=(short,), explanation=elsewhere
        )
    if elsewhere:
        return Verdict(PaymentState.NEEDS_REVIEW, Reason.CLAIMED_TWICE, explanation=elsewhere)
    return Verdict(PaymentState.CLOSED, Reason.LAPSED)


def _transfer(payment: Payment, credits: Sequence[Credit]) -> Transfer | None:
    """The last credit's transaction, with what all of them brought."""
    if not credits:
        return None
    label = {"label": payment.leg.label}
    received = tuple(credit.received.model_copy(update=label) for credit in credits)
    return replace(credits[-1].transfer, received=received)


def _note_arrivals(changes: Changes, payment: Payment, credits: Sequence[Credit]) -> bool:
    """Adds the credits that the payment does not show yet to its evidence, if there are any."""
    new = [credit for credit in credits if not _shows(payment, credit)]
    for credit in new:
        detail = credit.received.model_dump(exclude_none=True)
        changes.note(payment.payment_id, "credit", ledger=credit.ledger, **detail)
    return bool(new)


def _shows(payment: Payment, credit: Credit) -> bool:
    shown = payment.transfer.credits if payment.transfer else ()
    return any(each.credit_id == credit.credit_id for each in shown)


def _open_case(changes: Changes, request: Request, credit: Credit) -> None:
    """Real money under the request's reference that does not pay it needs an operator at once."""
    payment, kind, status = request.payment, UNCLAIMED_CREDIT, CreditStatus.UNCLAIMED
    if credit.received.asset != payment.leg.asset:
        why = f"which asked for {payment.leg.asset}"
    elif not _pays(payment, credit):
        why = "which expects another payer"
    elif payment.state is PaymentState.CONFIRMED:
        why, kind, status = "which is already paid", SURPLUS, CreditStatus.SURPLUS
    elif payment.reason is Reason.OPERATOR and credit.status not in _COUNTED:
        why = "which an operator has closed"
        if payment.released and credit.standing.sent_for is None:
            payment.released = False
            announce(changes, payment)
    elif credit.sent_at > request.pay_by:
        why = f"after its time to pay ended at {request.pay_by:%Y-%m-%d %H:%M:%S} UTC"
    else:
        return
    summary = f"{credit.describe()} under the reference of {payment.payment_id}, {why}."
    case = CreditCase(kind, summary, payment.order_id, {"payment_id": payment.payment_id})
    credit.place(Standing(status, payment.payment_id), case)


def _keep_for_refund(payment: Payment, credit: Credit) -> None:
    """It no longer counts towards the request, but a refund finds it by the request's id.

    Its case closes when all of it has been returned, or when the refund fails and it counts again.
    """
    unsettled = credit.status in (*_COUNTED, CreditStatus.UNCLAIMED)
    if unsettled and credit.standing.sent_for == payment.payment_id:
        summary = (
            f"{credit.describe()} under the reference of {payment.payment_id}. A refund is counted"
            " against it, so it can pay for nothing, but not all of it has been returned yet."
        )
        detail = {"payment_id": payment.payment_id}
        case = CreditCase(UNCLAIMED_CREDIT, summary, payment.order_id, detail)
        credit.place(Standing(CreditStatus.UNCLAIMED, payment.payment_id), case)


def _watch_for_overdue(changes: Changes, request: Request) -> None:
    payment = request.payment
    if payment.state not in AWAITING or payment.released:
        return
    wait = timedelta(seconds=changes.policy.overdue_after_s)
    if (overdue_at := max(request.pay_by, payment.stored_at) + wait) > changes.now:
        request.overdue_at = overdue_at
        return
    why = (
        "a claimable balance was made for it, and the destination has not claimed that"
        if payment.state is PaymentState.AWAITING_PROVIDER
        else "the destination's history has not been read that far, so it may have been paid"
    )
    summary = f"Its time to pay is over, but {why}."
    changes.opened.append(Case("overdue", payment, summary, dismissible=False))
