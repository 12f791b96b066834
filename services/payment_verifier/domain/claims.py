"""One credit pays for at most one payment (G3). A credit that is left over is a `surplus` case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from counterfoil_contracts.payments import PaymentState, Reason, Received
from counterfoil_contracts.refunds import REFUND_SUBJECT
from payment_verifier.domain.legs import credits_that_meet
from payment_verifier.domain.payment import Payment
from payment_verifier.domain.verdict import Transfer, Verdict

SURPLUS = "surplus"


class TransactionClaim(NamedTuple):
    """The first payment that a transaction completed. Its receipt is keyed by the transaction."""

    payment_id: str
    whole: bool
    """It names no credits, and so leaves none of the transaction to other payments."""


class NotedCredit(NamedTuple):
    """A credit to be stored, with the payment that took it or left it over."""

    credit: Received
    closed_at: datetime | None
    payment: Payment


@dataclass(slots=True)
class Claims:
    """Who holds the money of some transactions, which the store keeps locked meanwhile."""

    transactions: dict[str, TransactionClaim] = field(default_factory=dict)
    claimants: dict[str, str | None] = field(default_factory=dict)
    """By `credit_id`, the payment that has taken each stored credit or counts it as a part."""
    set_aside: set[str] = field(default_factory=set)
    """The ids of those that an operator has set aside, which only an operator may give out."""
    operator: str | None = None
    """Who decided that they be taken, if a person did. It goes on the cases that this closes."""
    taken: dict[str, NotedCredit] = field(default_factory=dict)
    surplus: dict[str, NotedCredit] = field(default_factory=dict)

    def claimant(self, credit: Received) -> str | None:
        claim = self.transactions.get(credit.tx_hash or "")
        if claim and claim.whole:
            return claim.payment_id
        return self.claimants.get(credit.credit_id or "")

    def held_by_a_refund(self, credit: Received) -> bool:
        return (self.claimant(credit) or "").startswith(REFUND_SUBJECT)

    def open_to(self, payment: Payment, credits: Iterable[Received]) -> list[Received]:
        """Those that no other payment has. After a restore, this one may have some already."""
        return [each for each in credits if self.claimant(each) in (None, payment.payment_id)]

    def take(self, payment: Payment, verdict: Verdict, seen: Sequence[Transfer]) -> Verdict:
        """Gives the payment the verdict's credits. What else is free in `seen` is surplus.

        Returns the verdict with what names the payment's receipt.
        """
        transfer, payment_id = verdict.transfer, payment.payment_id
        assert transfer is not None, "a confirmation names its transfer"
        closed_at = {each.credit_id: one.closed_at for one in seen for each in one.credits}
        for credit in transfer.received:
            assert credit.credit_id and self.claimant(credit) in (None, payment_id)
            self.claimants[credit.credit_id] = payment_id
            when = closed_at.get(credit.credit_id)
            self.taken[credit.credit_id] = NotedCredit(credit, when, payment)
            self.surplus.pop(credit.credit_id, None)
        for credit in (each for one in seen for each in one.credits):
            if credit.credit_id and self.claimant(credit) is None:
                noted = NotedCredit(credit, closed_at[credit.credit_id], payment)
                self.surplus.setdefault(credit.credit_id, noted)

        claim = TransactionClaim(payment_id, whole=not transfer.received)
        if self.transactions.setdefault(transfer.tx_hash, claim).payment_id == payment_id:
            return verdict
        first_credit = min(credit.credit_id or "" for credit in transfer.received)
        return replace(verdict, receipt_reference=first_credit)


def named_claimant(claimant: str) -> str:
    refund_id = claimant.removeprefix(REFUND_SUBJECT)
    return f"payment {claimant}" if refund_id == claimant else f"refund {refund_id}"


def being_returned(refunds: Iterable[str]) -> str:
    """Why money that these refunds return, even in part, cannot pay for an order.

    Such a refund is published as taking nothing from any order, and a credit is never split.
    """
    return (
        f"Some or all of this money is returned by {' and '.join(map(named_claimant, refunds))}, so"
        " it cannot pay for an order: the receipt would show more than the shop kept. Refund any"
        " that is left, and ask the buyer to pay again."
    )


def with_free_credits(claims: Claims, payment: Payment, verdict: Verdict) -> Verdict:
    """A rail's confirmation, changed as needed now that we know which credits are taken.

    If a credit that the rail chose is taken, others in the transaction may meet the legs instead.
    """
    transfer = verdict.transfer
    assert transfer is not None, "a confirmation names its transfer"
    holders = {claims.claimant(credit) for credit in transfer.received}
    if (claim := claims.transactions.get(transfer.tx_hash)) and not transfer.received:
        holders.add(claim.payment_id)
    others = sorted(filter(None, holders - {payment.payment_id}))
    if not others and claims.set_aside.isdisjoint(c.credit_id for c in transfer.received):
        return verdict

    message, takers = payment.message, ", ".join(map(named_claimant, others))
    free = [
        credit
        for credit in claims.open_to(payment, transfer.credits)
        if payment.rail.may_pay(message, credit) and credit.credit_id not in claims.set_aside
    ]
    if chosen := credits_that_meet(message.part.expected_credits, free):
        return replace(verdict, transfer=choosing(transfer, chosen))
    return replace(
        verdict,
        state=PaymentState.NEEDS_REVIEW,
        reason=Reason.CLAIMED_TWICE,
        transfer=transfer.for_review(),
        explanation=(
            f"The money that it needs has already been taken by {takers}."
            if others
            else "An operator has set aside the money that it needs, and may have sent it back."
        ),
    )


def choosing(transfer: Transfer, chosen: Sequence[Received]) -> Transfer:
    """The transfer, with these credits as received and its others as surplus."""
    ids = {credit.credit_id for credit in chosen}
    rest = tuple(credit for credit in transfer.credits if credit.credit_id not in ids)
    return replace(transfer, received=tuple(chosen), surplus=rest)
