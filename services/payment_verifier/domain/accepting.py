"""An operator's accept: a payment is confirmed with money that did arrive, or not at all (G1)."""

from collections.abc import Sequence
from dataclasses import replace

from counterfoil_contracts.payments import PaymentState, Reason, Received
from counterfoil_contracts.review_views import Action
from payment_verifier.domain.changes import Case, Changes
from payment_verifier.domain.claims import Claims, being_returned, choosing
from payment_verifier.domain.errors import Conflict, Refused
from payment_verifier.domain.fulfilment import confirm
from payment_verifier.domain.legs import credits_that_meet
from payment_verifier.domain.operator_actions import note_decision, require
from payment_verifier.domain.order import Order
from payment_verifier.domain.payment import Payment
from payment_verifier.domain.transitions import move
from payment_verifier.domain.verdict import Transfer, Verdict

# The confirmation lists every credit, and must stay within the limit on a message's size.
MAX_CREDITS = 200


def already_arrived(payment: Payment) -> Transfer | None:
    """The payment's own transaction, if it brought money that may still be free."""
    transfer = payment.transfer
    if transfer is None or not transfer.credits:
        return None
    wholly_taken = payment.reason is Reason.CLAIMED_TWICE and not transfer.has_credit_ids
    return None if wholly_taken else transfer


def other_parts(order: Order, payment: Payment) -> list[Transfer]:
    """What the order's other mismatched payments brought, which may be the rest of its price."""
    return [
        part
        for other in order.payments
        if other is not payment and other.reason is Reason.MISMATCH and other.transfer
        if other.network == payment.network and other.transfer.has_credit_ids
        for part in _transactions_in(other, other.transfer)
    ]


def _transactions_in(payment: Payment, transfer: Transfer) -> list[Transfer]:
    """A request's transfer is its last transaction, and lists the earlier ones' credits too."""
    if not payment.is_request:
        return [transfer]
    parts = [
        replace(transfer, received=(credit,))
        if credit.tx_hash == transfer.tx_hash
        else Transfer(credit.tx_hash or "", (credit,), payer=credit.payer)
        for credit in transfer.credits
    ]
    return _once_each(parts)


def accept(
    changes: Changes,
    order: Order,
    payment: Payment,
    decision: Action,
    named: Sequence[Transfer],
    arrived: Transfer | None,
    claims: Claims,
) -> None:
    """`claims` must cover the `named` transactions, the one that `arrived`, and `other_parts`."""
    require(payment, "accept")
    named = _once_each(named)
    if not any(transfer.credits for transfer in named):
        problem = "credited none of this payment's destinations, so there is nothing to accept"
        raise Refused("tx_hash", problem)
    for transfer in named:
        _require_free_money(payment, transfer, claims)
    seen = _once_each([*named, *(_transactions_in(payment, arrived) if arrived else ())])
    # What is left of a transaction that paid another payment is taken only if it is named.
    counted = named if payment.reason is Reason.CLAIMED_TWICE else seen
    candidates = _once_each([*counted, *other_parts(order, payment)])
    chosen = _exactly(payment, named, candidates, claims) or _everything(payment, counted, claims)
    if len(chosen) > MAX_CREDITS:
        raise Refused("tx_hashes", f"hold {len(chosen)} credits; the limit is {MAX_CREDITS}")

    used = _oldest_first([each for each in candidates if _among(each, chosen)])
    hashes = [each.tx_hash for each in used]
    credit_ids = [credit.credit_id for credit in chosen]
    note_decision(
        changes,
        payment.payment_id,
        "accept",
        decision.reason,
        tx_hash=" and ".join(hashes),
        credit_ids=credit_ids,
    )
    _warn_if_it_could_still_land(changes, payment, used)
    verdict = Verdict(PaymentState.CONFIRMED, Reason.OPERATOR, _combined(used, chosen))
    if (known := payment.verdict) and known.transfer and hashes == [known.transfer.tx_hash]:
        verdict = replace(verdict, differences=known.differences)
    confirm(changes, order, payment, claims.take(payment, verdict, _once_each([*seen, *used])))
    _close_the_parts(changes, order, payment, hashes, credit_ids)


def _require_free_money(payment: Payment, transfer: Transfer, claims: Claims) -> None:
    """A wrongly pasted hash must not pass unnoticed beside a right one."""
    if not transfer.credits and not _is_its_own(payment, transfer):
        raise Refused("tx_hash", f"{transfer.tx_hash} credited none of this payment's destinations")
    if transfer.credits and not claims.open_to(payment, transfer.credits):
        claimant = claims.claimant(transfer.credits[0])
        if claimant and claims.held_by_a_refund(transfer.credits[0]):
            raise Conflict("tx_hash", f"cannot be accepted. {being_returned([claimant])}")
        raise Conflict("tx_hash", f"has already confirmed payment {claimant}")


def _exactly(
    payment: Payment, named: Sequence[Transfer], candidates: Sequence[Transfer], claims: Claims
) -> Sequence[Received] | None:
    """Credits that make exactly the price, with something from each named transaction.

    The rest is then surplus, and stays free for other orders that the same transaction pays.
    """
    legs = payment.message.part.expected_credits
    for transfers in (named, candidates):
        free = claims.open_to(payment, (credit for each in transfers for credit in each.credits))
        chosen = credits_that_meet(legs, free)
        if chosen and all(_among(each, chosen) for each in named if each.credits):
            return chosen
    return None


def _everything(payment: Payment, seen: Sequence[Transfer], claims: Claims) -> list[Received]:
    """Every free credit, except those beside the expected ones in the same transaction."""
    places = {(leg.destination, leg.asset) for leg in payment.message.part.expected_credits}
    chosen = []
    for transfer in seen:
        free = claims.open_to(payment, transfer.credits)
        # A transfer can span several transactions, as an invoice that was paid in parts does.
        reached = {(credit.tx_hash, credit.destination, credit.asset) for credit in free}
        chosen += [
            credit
            for credit in free
            if (credit.destination, credit.asset) in places
            or not all((credit.tx_hash, *place) in reached for place in places)
        ]
    return chosen


def _combined(used: Sequence[Transfer], chosen: Sequence[Received]) -> Transfer:
    """The transaction that completed the payment, with what all of them brought."""
    received = [credit for each in used for credit in _among(each, chosen)]
    refunds = [each.refunded_minor for each in used if each.refunded_minor is not None]
    return replace(choosing(used[-1], received), refunded_minor=sum(refunds) if refunds else None)


def _warn_if_it_could_still_land(
    changes: Changes, payment: Payment, used: Sequence[Transfer]
) -> None:
    # A request's reference stays watched, and more money under it is a surplus.
    unwatched = payment.could_still_land and not payment.is_request
    if unwatched and not any(_is_its_own(payment, each) for each in used):
        summary = (
            f"It was accepted on {used[-1].tx_hash}. Its own {payment.reference} could still"
            " take effect, and is no longer watched."
        )
        changes.opened.append(Case("may_be_paid_twice", payment, summary))


def _close_the_parts(
    changes: Changes, order: Order, paid: Payment, hashes: list[str], credit_ids: list[str | None]
) -> None:
    """Closes the order's other payments in review, if the accept took all of their money."""
    for other in order.payments:
        transfer = other.transfer
        if (
            other.state is PaymentState.NEEDS_REVIEW
            and transfer is not None
            and transfer.tx_hash in hashes
            and all(credit.credit_id in (None, *credit_ids) for credit in transfer.credits)
        ):
            reason = f"its money was accepted as part of {paid.payment_id}"
            note_decision(changes, other.payment_id, "close", reason)
            move(changes, other, PaymentState.CLOSED, Reason.OPERATOR)


def _among(transfer: Transfer, chosen: Sequence[Received]) -> list[Received]:
    """Those of the chosen credits that this transfer made."""
    ids = {credit.credit_id for credit in transfer.credits}
    return [credit for credit in chosen if credit.credit_id in ids]


def _is_its_own(payment: Payment, transfer: Transfer) -> bool:
    return payment.reference in (transfer.tx_hash, transfer.fee_bump_hash)


def _once_each(transfers: Sequence[Transfer]) -> list[Transfer]:
    """One transfer for each transaction, with all the credits that any of them shows."""
    first: dict[str, Transfer] = {}
    for transfer in transfers:
        kept = first.setdefault(transfer.tx_hash, transfer)
        known = {None, *(credit.credit_id for credit in kept.credits)}
        if more := tuple(credit for credit in transfer.credits if credit.credit_id not in known):
            first[transfer.tx_hash] = replace(kept, surplus=kept.surplus + more)
    return list(first.values())


def _oldest_first(transfers: Sequence[Transfer]) -> list[Transfer]:
    def age(transfer: Transfer) -> tuple[float, int, str]:
        closed_at = transfer.closed_at.timestamp() if transfer.closed_at else 0
        return closed_at, transfer.ledger or 0, transfer.tx_hash

    return sorted(transfers, key=age)
