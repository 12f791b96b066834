"""The proofs that a transaction never landed and never can (G2).

Each returns its verdict with the facts that it rests on, so that a person can check it again.
"""

from typing import NamedTuple

from stellar_sdk import xdr

from counterfoil_contracts.payments import PaymentState, Reason
from counterfoil_contracts.submission import StellarPayment
from payment_verifier.domain.verdict import Verdict
from payment_verifier.rails.interface import Json
from payment_verifier.rails.stellar.rules.addresses import asset_contract_id, base_account
from payment_verifier.rails.stellar.rules.authorisations import (
    authorisation_warning,
    usable_authorisation_expiry,
)
from payment_verifier.rails.stellar.rules.credits import claimable_balances
from payment_verifier.rails.stellar.rules.envelope import Transaction
from payment_verifier.rails.stellar.rules.landed import Landed
from payment_verifier.rails.stellar.rules.preflight import defect

# Core uses up the sequence number as soon as it has checked it (TransactionFrame.cpp,
# `commonValid`), so these are the codes of every later step. A transaction that fails an earlier
# step, with `tx_bad_seq` or `tx_too_late` for example, can be in a ledger and leave it unused.
_USES_THE_SEQUENCE = frozenset(
    {
        "tx_bad_minseq_age_or_gap",
        "tx_bad_auth",
        "tx_insufficient_balance",
        "tx_bad_auth_extra",
        "tx_failed",
        "tx_bad_sponsorship",
        "tx_internal_error",
        "tx_success",
    }
)
# Ledger 1 is the genesis ledger, which holds no transactions.
FIRST_LEDGER = 2


class LedgerClose(NamedTuple):
    ledger: int
    closed_at: int


class Account(NamedTuple):
    """An account's state, and the ledger that it was read at, from one snapshot."""

    address: str
    sequence: int
    at_ledger: int
    sequence_ledger: int | None = None
    """The ledger in which the sequence number last changed, or a later one."""


class Proof(NamedTuple):
    name: str
    verdict: Verdict
    facts: Json


class FailureProofs(NamedTuple):
    """The proofs for one payment, whose envelope holds `transaction`."""

    terms: StellarPayment
    transaction: Transaction
    passphrase: str

    def invalid_envelope(self) -> Proof | None:
        if (problem := defect(self.transaction)) is None:
            return None
        verdict = self._failed(Reason.INVALID, f"No ledger can take it: {problem}.")
        return Proof("invalid_envelope", verdict, {"defect": problem})

    def unused_sequence(self, account: Account, close: LedgerClose | None) -> Proof | None:
        """The sequence number was still unused after the transaction's bounds had ended.

        This rests on the account's state, so a stale, pruned or filtered history cannot spoil it.
        `close` may be any ledger up to the one that the account was read at, since close times
        only rise.
        """
        transaction, ledger = self.transaction, account.at_ledger
        if (close and close.ledger > ledger) or account.sequence >= transaction.sequence:
            return None
        if not transaction.bounds.ended_by(ledger, close.closed_at if close else 0):
            return None
        explanation = (
            f"It had expired by ledger {ledger}, and its sequence number was still unused."
        )
        facts = {
            **self._facts(),
            "account_sequence": str(account.sequence),
            "read_at_ledger": ledger,
            **(close._asdict() if close else {}),
        }
        return Proof("unused_sequence", self._failed(Reason.EXPIRED, explanation), facts)

    def competing_transaction(self, competitor: Landed) -> Proof | None:
        """Another transaction used the sequence number. `competitor` has another inner hash."""
        ours, other, result = self.transaction, competitor.envelope.transaction, competitor.result
        if other is None or result is None or result.code not in _USES_THE_SEQUENCE:
            return None
        if (other.account, other.sequence) != (ours.account, ours.sequence):
            return None
        tx_hash, ledger = competitor.envelope.tx_hash, competitor.record.ledger
        took = f"Transaction {tx_hash} took its sequence number in ledger {ledger}"
        destinations = {base_account(leg.destination) for leg in self.terms.expected}
        if competitor.credits is None:
            verdict = _possibly_paid(f"{took}, and we cannot read what it paid.")
        elif result.successful and destinations & self._recipients(other, competitor):
            verdict = _possibly_paid(f"{took}, and sent money to an expected destination.")
        else:
            verdict = self._failed(Reason.SUPERSEDED, f"{took}.")
        return Proof(
            "rival_found", verdict, {**self._facts(), "rival_hash": tx_hash, "ledger": ledger}
        )

    def covered_absence(
        self, oldest: LedgerClose, latest: LedgerClose, *, competitor_ruled_out: bool
    ) -> Proof | None:
        """One complete history, from `oldest` to `latest`, does not hold the transaction.

        This is tried only when the sequence number has been used or the account is gone, and the
        transaction itself may be the cause of either. So the history must reach back to the
        transaction's own lower bound. The checkout's `submitted_at` is no such bound.
        """
        bounds = self.transaction.bounds
        reaches_back = oldest.ledger <= max(bounds.min_ledger, FIRST_LEDGER) or (
            bounds.min_time > 0 and oldest.closed_at <= bounds.min_time
        )
        if not (reaches_back and bounds.ended_by(*latest)):
            return None
        absent = f"Ledgers {oldest.ledger} to {latest.ledger} cover its bounds and do not hold it"
        if competitor_ruled_out:
            verdict = self._failed(Reason.EXPIRED, f"{absent}.")
        else:
            verdict = _possibly_paid(f"{absent}, but something unknown took its sequence number.")
        facts = {**self._facts(), "oldest": oldest._asdict(), "latest": latest._asdict()}
        return Proof("covered_absence", verdict, facts)

    def _recipients(self, transaction: Transaction, landed: Landed) -> set[str]:
        """The accounts that a successful transaction sent money to, in any way that we can see."""
        credits = [*(landed.credits or ()), *claimable_balances(transaction)]
        recipients = [credit.destination for credit in credits]
        # Neither the envelope nor the result says what a claim was worth.
        claim = xdr.OperationType.CLAIM_CLAIMABLE_BALANCE
        recipients += [each.source for each in transaction.operations if each.kind == claim]
        # Horizon silently leaves out an event that it cannot parse, so the envelope counts too.
        if call := transaction.contract_call:
            assets = {asset_contract_id(leg.asset, self.passphrase) for leg in self.terms.expected}
            recipients += [
                each.destination
                for each in call.token_calls
                if each.destination and each.contract_id in assets
            ]
        return set(map(base_account, recipients))

    def _failed(self, reason: Reason, explanation: str) -> Verdict:
        """The verdict on a dead transaction, whose authorisation may have paid without it."""
        if expiry := usable_authorisation_expiry(self.terms, self.transaction, self.passphrase):
            return _possibly_paid(f"{explanation} {authorisation_warning(expiry)}")
        return Verdict(PaymentState.DEFINITIVELY_FAILED, reason, explanation=explanation)

    def _facts(self) -> Json:
        transaction = self.transaction
        return {
            "account": transaction.account,
            "sequence": str(transaction.sequence),
            "max_time": transaction.bounds.max_time,
            "max_ledger": transaction.bounds.max_ledger,
        }


def _possibly_paid(explanation: str) -> Verdict:
    return Verdict(
        PaymentState.NEEDS_REVIEW, Reason.POSSIBLY_PAID_ELSEWHERE, explanation=explanation
    )
