"""Whether money that Stripe has collected pays for a payment, whichever object collected it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from counterfoil_contracts.payments import PaymentState, Reason
from counterfoil_contracts.submission import CardPayment
from payment_verifier.domain.verdict import Difference, Transfer, Verdict
from payment_verifier.rails.interface import Concern, RevisedTotal
from payment_verifier.rails.stripe.rules.reading import Reading, money, whole_units

# The charge of one of these methods is made when the customer agrees, and succeeds days later.
# Stripe does not say when, so we allow for the slowest of them.
# https://docs.stripe.com/payments/payment-methods#payment-notification
_DELAYED_METHODS = frozenset(
    {"ach_debit", "acss_debit", "au_becs_debit", "bacs_debit", "nz_bank_account", "sepa_debit"}
    | {"us_bank_account", "boleto", "konbini", "multibanco", "oxxo", "sofort"}
)
_LONGEST_DELAY = timedelta(days=21)
_DISPUTE_ENDED_IN_OUR_FAVOUR = {"won", "warning_closed"}


@dataclass(frozen=True, slots=True)
class Terms:
    """What a payment has to meet."""

    card: CardPayment
    not_before: datetime
    """Money from before this was meant for something else."""
    submitting: bool = False
    """We would be the one to confirm, so the price must be right before anything is collected."""
    revised_totals: Sequence[RevisedTotal] = ()
    confirmed_before: bool = False
    """A restore lost its confirmation, which a later refund or dispute must not undo (G7)."""


def judge_paid(terms: Terms, reading: Reading, differences: Sequence[Difference]) -> Verdict:
    """The verdict on a reading that Stripe calls paid. `differences` are those in its price."""
    transfer = reading.transfer
    if differences := (*identity_differences(terms.card, reading), *differences):
        return review(Reason.MISMATCH, transfer, differences)
    if not terms.confirmed_before and (taken_back := _taken_back(reading, terms.card.currency)):
        return review(Reason.MISMATCH, transfer, *taken_back)
    if transfer.closed_at and transfer.closed_at + _possible_delay(reading) < terms.not_before:
        return review(Reason.PREDATES_SUBMISSION, transfer)
    return Verdict(PaymentState.CONFIRMED, Reason.MATCHED, transfer)


def concerns(reading: Reading, currency: str) -> list[Concern]:
    """What an operator should know about a payment that we are confirming."""
    found = []
    if reading.refunded_minor:
        refunded = money(reading.refunded_minor, currency)
        paid = money(reading.received_minor, currency)
        summary = f"{refunded} of {paid} had been refunded when the payment was confirmed."
        found.append(Concern("already_refunded", summary))
    if reading.disputes:
        summary = "The charge had been disputed, and the dispute had ended in your favour."
        found.append(Concern("already_disputed", summary))
    return found


def identity_differences(card: CardPayment, reading: Reading) -> tuple[Difference, ...]:
    own = "the key's own account"
    compared = (
        Difference("id", card.reference, reading.subject.id),
        Difference("account", card.account or own, reading.account or own),
        Difference("livemode", str(card.livemode).lower(), str(reading.subject.livemode).lower()),
    )
    return tuple(each for each in compared if each.expected != each.observed)


def price_differences(
    terms: Terms, field: str, amount_minor: int, currency: str
) -> tuple[Difference, ...]:
    """The price may be the one in the payment's message, or one that the order was revised to."""
    card, found = terms.card, []
    revised = any(
        total.asset.lower() == currency
        and Decimal(total.amount) == Decimal(whole_units(amount_minor, currency))
        for total in terms.revised_totals
    )
    if amount_minor != card.amount_minor and not revised:
        expected = money(card.amount_minor, card.currency)
        found.append(Difference(field, expected, money(amount_minor, currency)))
    if currency != card.currency:
        found.append(Difference("currency", card.currency.upper(), currency.upper()))
    return tuple(found)


def total_differences(
    terms: Terms, *, subtotal: int, total: int, currency: str
) -> tuple[Difference, ...]:
    """Compares whichever of the two the checkout named. Only an expected zero may be free."""
    if terms.card.amount_is == "subtotal" and total:
        return price_differences(terms, "subtotal", subtotal, currency)
    return price_differences(terms, "total", total, currency)


def collection_differences(
    reading: Reading, due_minor: int, currency: str
) -> tuple[Difference, ...]:
    """Compares what the intents collected with what their session or invoice asked for."""
    for intent in reading.succeeded:
        if intent.currency != currency:
            return (Difference("currency", currency.upper(), intent.currency.upper()),)
    if reading.received_minor == due_minor:
        return ()
    received = money(reading.received_minor, currency)
    return (Difference("amount_received", money(due_minor, currency), received),)


def review(
    reason: Reason,
    transfer: Transfer | None = None,
    differences: Sequence[Difference] = (),
    explanation: str | None = None,
) -> Verdict:
    return Verdict(
        PaymentState.NEEDS_REVIEW,
        reason,
        transfer,
        differences=tuple(differences),
        explanation=explanation,
    )


def unknown_status(status: str) -> Verdict:
    return review(Reason.UNREADABLE, explanation=f'We do not know Stripe\'s status "{status}".')


def _taken_back(reading: Reading, currency: str) -> tuple[list[Difference], str] | None:
    if reading.refunded_minor >= reading.received_minor > 0:
        refunded = money(reading.refunded_minor, currency)
        difference = Difference("amount_refunded", money(0, currency), refunded)
        return [difference], "It was paid, and refunded in full before we first read it."
    for statuses in reading.disputes.values():
        # A disputed charge whose dispute is not listed yet is not known to be safe.
        against = set(statuses or ["open"]) - _DISPUTE_ENDED_IN_OUR_FAVOUR
        if against:
            difference = Difference("dispute", "none", min(against))
            return [difference], "It was paid, and disputed before we first read it."
    return None


def _possible_delay(reading: Reading) -> timedelta:
    charges = (intent.latest_charge for intent in reading.succeeded)
    methods = (charge.payment_method_details for charge in charges if charge)
    delayed = any(method and method.type in _DELAYED_METHODS for method in methods)
    # An invoice says when it was paid.
    return _LONGEST_DELAY if delayed and reading.invoice is None else timedelta()
