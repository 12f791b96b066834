"""The verdict on a transaction that is in a ledger."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from counterfoil_contracts.money import to_decimal
from counterfoil_contracts.payments import PaymentState, Reason, Received
from counterfoil_contracts.submission import StellarPayment
from payment_verifier.domain.verdict import Difference, Transfer, Verdict
from payment_verifier.rails.stellar.rules import addresses
from payment_verifier.rails.stellar.rules.asset_events import AssetEvent, read_asset_events
from payment_verifier.rails.stellar.rules.authorisations import (
    authorisation_warning,
    usable_authorisation_expiry,
)
from payment_verifier.rails.stellar.rules.credits import Credit, event_credits, operation_credits
from payment_verifier.rails.stellar.rules.envelope import (
    XDR_ERRORS,
    BadEnvelope,
    Envelope,
    read_envelope,
)
from payment_verifier.rails.stellar.rules.matching import match
from payment_verifier.rails.stellar.rules.results import Result, read_result

# Anyone can copy an envelope from the ledger and present it as their own. With no payer, memo or
# muxed destination to compare, only the time ties it to the buyer.
_UNIDENTIFIED_PREDATES_AFTER_S = 60.0


class Record(NamedTuple):
    """A transaction as a server lists it. Nothing in it has been parsed or checked."""

    tx_hash: str
    """For a fee bump, the hash of the inner transaction."""
    fee_bump_hash: str | None
    ledger: int
    closed_at: int
    successful: bool
    envelope_xdr: str
    result_xdr: str
    meta_xdr: str | None = None


class WrongRecord(Exception):
    """A record contradicts the request or itself. That is the server's fault."""


@dataclass(slots=True)
class Landed:
    record: Record
    envelope: Envelope
    result: Result | None
    """None if it cannot be read."""
    credits: Sequence[Credit] | None
    """None if they cannot be read, or have not been yet."""
    passphrase: str

    @property
    def lacks_events(self) -> bool:
        """A contract call succeeded, and the record does not show what it moved."""
        transaction = self.envelope.transaction
        if self.credits is not None or self.result is None or transaction is None:
            return False
        return transaction.contract_call is not None

    def with_events(self, events: Sequence[AssetEvent]) -> "Landed":
        """Completes a contract call that `lacks_events`."""
        transaction = self.envelope.transaction
        assert transaction
        assert transaction.contract_call
        credits = event_credits(transaction.contract_call, events, self.passphrase)
        return replace(self, credits=credits)


def read_record(record: Record, asked_hash: str, passphrase: str) -> Landed:
    """Raises `WrongRecord`."""
    try:
        envelope = read_envelope(record.envelope_xdr, passphrase)
    except BadEnvelope as error:
        raise WrongRecord(f"its envelope for {asked_hash} {error}") from None
    if asked_hash not in (envelope.tx_hash, envelope.fee_bump_hash):
        raise WrongRecord(f"it answered for {asked_hash} with another transaction")
    try:
        result = read_result(record.result_xdr)
    except XDR_ERRORS:
        return Landed(record, envelope, None, None, passphrase)
    if result.successful != record.successful or result.inner_hash not in (None, envelope.tx_hash):
        raise WrongRecord(f"its result for {asked_hash} contradicts the rest of the record")
    if envelope.fee_bump_hash and result.inner_hash is None:
        # Only the wrapper has a result, which says nothing about the payment inside.
        return Landed(record, envelope, None, None, passphrase)

    credits: list[Credit] | None = None
    if not result.successful:
        credits = []  # Operations that succeeded before one failed were rolled back.
    elif transaction := envelope.transaction:
        with suppress(*XDR_ERRORS):
            if (call := transaction.contract_call) is None:
                credits = operation_credits(transaction, result.operations)
            else:
                events = read_asset_events(record.meta_xdr or "", result, passphrase)
                credits = event_credits(call, events, passphrase)
    return Landed(record, envelope, result, credits, passphrase)


def earliest_close(terms: StellarPayment, submitted_at: datetime, predates_after_s: float) -> float:
    """The earliest close time at which a transaction does not predate the submission."""
    muxed = any(leg.destination.startswith("M") for leg in terms.expected)
    if not (terms.payer or terms.memo or muxed):
        predates_after_s = min(predates_after_s, _UNIDENTIFIED_PREDATES_AFTER_S)
    return submitted_at.timestamp() - predates_after_s


def judge(terms: StellarPayment, landed: Landed, not_before: float) -> Verdict:
    """`not_before` is the payment's `earliest_close`."""
    result, transaction = landed.result, landed.envelope.transaction
    # An unreadable envelope could hide a portable authorisation, unless it is no contract call.
    if result and not result.successful and (transaction or result.rules_out_contract_call):
        return _failure(terms, landed, result)
    if result is None or transaction is None or landed.credits is None:
        part = "envelope" if transaction is None else "result"
        problem = f"this version of Counterfoil cannot read its {part}"
        if landed.lacks_events:
            problem = "the source gave no readable record of what its contract call moved"
        return Verdict(
            PaymentState.NEEDS_REVIEW,
            Reason.UNREADABLE,
            _transfer(landed, (), None) if landed.record.successful or not result else None,
            explanation=f"The transaction is in ledger {landed.record.ledger}, but {problem}.",
        )

    found = match(terms, transaction, landed.credits)
    tx_hash = landed.envelope.tx_hash
    received = tuple(_received(credit, tx_hash, leg.label) for leg, credit in found.paired)
    surplus = tuple(_received(credit, tx_hash, None) for credit in found.others)
    payer = found.paired[0][1].payer if found.paired else transaction.source
    transfer = _transfer(landed, received, payer, surplus)
    verdict = Verdict(PaymentState.CONFIRMED, Reason.MATCHED, transfer, result.code)
    differences = found.differences
    reason = Reason.MISMATCH if differences else Reason.PREDATES_SUBMISSION
    if landed.record.closed_at < not_before:
        earliest, closed = (instant(t).isoformat() for t in (not_before, landed.record.closed_at))
        differences.append(Difference("closed_at", f"not before {earliest}", closed))
    if not differences:
        return verdict
    return replace(
        verdict,
        state=PaymentState.NEEDS_REVIEW,
        reason=reason,
        transfer=transfer.for_review(),
        differences=tuple(differences),
    )


def _failure(terms: StellarPayment, landed: Landed, result: Result) -> Verdict:
    state, reason, explanation = PaymentState.DEFINITIVELY_FAILED, Reason.FAILED_IN_LEDGER, None
    transaction, ledger = landed.envelope.transaction, landed.record.ledger
    # A call fails if another transaction has used its authorisation first. If it fails for any
    # other cause, the authorisation is now public and still unused.
    if transaction and (
        expiry := usable_authorisation_expiry(terms, transaction, landed.passphrase)
    ):
        state, reason = PaymentState.NEEDS_REVIEW, Reason.POSSIBLY_PAID_ELSEWHERE
        explanation = f"It failed in ledger {ledger}. {authorisation_warning(expiry)}"
    return Verdict(state, reason, None, result.code, result.operation_codes, (), explanation)


def _received(credit: Credit, tx_hash: str, label: str | None) -> Received:
    return Received(
        destination=credit.destination,
        asset=credit.asset,
        amount=to_decimal(credit.stroops),
        label=label,
        credit_id=credit.credit_id(tx_hash),
        tx_hash=tx_hash,
        payer=credit.payer,
    )


def _transfer(
    landed: Landed,
    received: tuple[Received, ...],
    payer: str | None,
    surplus: tuple[Received, ...] = (),
) -> Transfer:
    envelope = landed.envelope
    return Transfer(
        envelope.tx_hash,
        received,
        envelope.fee_bump_hash,
        landed.record.ledger,
        instant(landed.record.closed_at),
        payer,
        envelope.fee_account and addresses.base_account(envelope.fee_account),
        landed.result.fee_charged_stroops if landed.result else None,
        surplus=surplus,
    )


def instant(unix_time: float) -> datetime:
    return datetime.fromtimestamp(unix_time, UTC)
