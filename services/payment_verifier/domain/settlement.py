"""What a rail's verdict does to a payment (G1, G2). Old news never undoes a result (G7)."""

from dataclasses import replace
from random import Random

from counterfoil_contracts.keys import event_id
from counterfoil_contracts.payments import PaymentState, Reason
from payment_verifier.domain import wording
from payment_verifier.domain.changes import Case, Changes
from payment_verifier.domain.check_schedule import observe, reschedule
from payment_verifier.domain.checks import Outcome
from payment_verifier.domain.claims import Claims, with_free_credits
from payment_verifier.domain.fulfilment import confirm
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import FINAL, UNDECIDED, Payment
from payment_verifier.domain.transitions import (
    announce,
    check_now,
    confirm_refund,
    move,
    stop_checking,
)
from payment_verifier.domain.verdict import Transfer, Verdict


def would_confirm(payment: Payment, outcome: Outcome) -> Transfer | None:
    """The transfer by which the outcome confirms the payment, if its credits are free."""
    verdict = outcome.verdict
    if verdict is None or verdict.state is not PaymentState.CONFIRMED:
        return None
    applies = _is_current(payment, outcome) and not _closed_by_operator(payment)
    return verdict.transfer if applies else None


def settle(
    changes: Changes,
    order: Order,
    payment: Payment,
    outcome: Outcome,
    claims: Claims,
    rng: Random,
) -> None:
    """Applies one outcome. `claims` must cover the transfer by which it `would_confirm`."""
    verdict, schedule = outcome.verdict, payment.schedule
    current = _is_current(payment, outcome)
    if verdict is not None and would_confirm(payment, outcome):
        verdict = with_free_credits(claims, payment, verdict)
    decisive = (
        current
        and verdict is not None
        and verdict.state not in UNDECIDED
        and verdict != payment.verdict
    )
    for observation in outcome.observations:
        observe(changes, payment, observation, always=decisive)
    if schedule is not None:
        reschedule(changes, payment, schedule, outcome, rng)

    if current:
        if verdict is not None:
            _apply(changes, order, payment, verdict, claims)
        changes.opened += (Case(each.kind, payment, each.summary) for each in outcome.concerns)
    elif verdict is not None and payment.schedule is not None:
        check_now(changes, payment)


def _apply(
    changes: Changes, order: Order, payment: Payment, verdict: Verdict, claims: Claims
) -> None:
    if verdict.state in UNDECIDED:
        waiting = payment.state in UNDECIDED and payment.reason is not Reason.HELD
        if payment.reason is Reason.UNSENT:
            # The checkout may send what we did not. Then the customer must not be told to retry.
            waiting = verdict.state is PaymentState.AWAITING_PROVIDER
        known_code = payment.verdict and payment.verdict.result_code
        known = payment.state, payment.reason, known_code
        if waiting and (verdict.state, verdict.reason, verdict.result_code) != known:
            payment.verdict = verdict
            move(changes, payment, verdict.state, verdict.reason)
    elif verdict.state is PaymentState.DEFINITIVELY_FAILED:
        if _money_may_have_moved(payment):
            stop_checking(changes, payment)
        else:
            payment.keep(verdict)
            move(changes, payment, verdict.state, verdict.reason)
    elif _closed_by_operator(payment):
        _land_after_close(changes, payment, verdict)
    elif verdict.state is PaymentState.CONFIRMED and payment.is_refund:
        confirm_refund(changes, payment, verdict, claims)
    elif verdict.state is PaymentState.CONFIRMED:
        assert verdict.transfer is not None
        confirm(changes, order, payment, claims.take(payment, verdict, [verdict.transfer]))
    else:
        _send_to_review(changes, payment, verdict)


def _send_to_review(changes: Changes, payment: Payment, verdict: Verdict) -> None:
    if verdict.provisional and _money_may_have_moved(payment):
        return
    if (payment.state, payment.reason) != (verdict.state, verdict.reason) or _is_news(
        payment, verdict
    ):
        _end_release(payment, verdict)
        payment.keep(verdict)
        move(changes, payment, verdict.state, verdict.reason)
        finding = wording.finding(verdict, of_refund=payment.is_refund)
        changes.opened.append(Case(str(verdict.reason), payment, finding, dismissible=False))
    if not verdict.provisional:
        stop_checking(changes, payment)


def _land_after_close(changes: Changes, payment: Payment, verdict: Verdict) -> None:
    if verdict.provisional and verdict.reason is Reason.MISMATCH:
        return
    if verdict.transfer:
        verdict = replace(verdict, transfer=verdict.transfer.for_review())
    seen = changes.seen_before_close.get(payment.payment_id)
    if seen and seen == money_digest(verdict):
        payment.keep(verdict)
        changes.updated[payment.payment_id] = payment
    elif _is_news(payment, verdict):
        _end_release(payment, verdict)
        payment.keep(verdict)
        announce(changes, payment)
        finding = wording.finding(verdict, of_refund=payment.is_refund)
        summary = f"It was closed, and then seen to land. {finding}"
        changes.opened.append(Case("landed_after_close", payment, summary))
    if not verdict.provisional:
        stop_checking(changes, payment)


def _end_release(payment: Payment, verdict: Verdict) -> None:
    """A release does not cover money that its operator had not seen."""
    if verdict.transfer and _is_news(payment, verdict):
        payment.released = False


def _is_news(payment: Payment, verdict: Verdict) -> bool:
    """Whether it says more about the money than the verdict that an operator has been shown."""
    known = payment.verdict
    if known is None or known.state in UNDECIDED:
        return True
    if verdict.transfer is None:
        return known.provisional and not verdict.provisional
    return known.transfer is None or _money_in(known.transfer) != _money_in(verdict.transfer)


def money_digest(verdict: Verdict | None) -> str | None:
    """It is the same for two verdicts that show the same money, and None if one shows none."""
    return event_id(*_money_in(verdict.transfer)) if verdict and verdict.transfer else None


def _money_in(transfer: Transfer) -> tuple[str, int | None, list[tuple[str, str, str]]]:
    """Leaves out credit ids, which a verdict that version 0.1 stored does not have."""
    credits = sorted((each.destination, each.asset, each.amount) for each in transfer.credits)
    return transfer.tx_hash, transfer.refunded_minor, credits


def _is_current(payment: Payment, outcome: Outcome) -> bool:
    """Whether the payment is still open, and unchanged since the rail read it."""
    schedule, verdict = payment.schedule, outcome.verdict
    if payment.state in FINAL or schedule is None or payment.version != outcome.payment.version:
        return False
    # A proof holds whoever found it, but "still waiting" from a lapsed lease may be old news.
    undecided = verdict is not None and verdict.state in UNDECIDED
    return not undecided or schedule.checks == outcome.payment.checks


def _closed_by_operator(payment: Payment) -> bool:
    return payment.state is PaymentState.CLOSED and payment.reason is Reason.OPERATOR


def _money_may_have_moved(payment: Payment) -> bool:
    known = payment.verdict
    if known is None or known.state in UNDECIDED:
        return False
    return known.transfer is not None or not known.provisional
