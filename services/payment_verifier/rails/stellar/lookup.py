"""Finds the verdict on one payment now. It needs no database, and it never submits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from counterfoil_contracts.submission import PaymentSubmitted, StellarPayment
from payment_verifier.domain.verdict import Verdict
from payment_verifier.rails.interface import Observation
from payment_verifier.rails.stellar.rules.claimable import judge_with_claims, taker_of
from payment_verifier.rails.stellar.rules.envelope import read_envelope
from payment_verifier.rails.stellar.rules.failure_proofs import Account, FailureProofs, Proof
from payment_verifier.rails.stellar.rules.landed import (
    Landed,
    Record,
    WrongRecord,
    earliest_close,
    read_record,
)
from payment_verifier.rails.stellar.sources.endpoint import SourceError
from payment_verifier.rails.stellar.sources.interface import Source
from payment_verifier.rails.stellar.sources.network import Network


@dataclass(frozen=True, slots=True)
class CheckResult:
    verdict: Verdict | None = None
    observations: tuple[Observation, ...] = ()
    ledger: int | None = None
    """The ledger that the transaction landed in."""
    error: SourceError | None = None
    proven_by: Source | None = None
    """The source of a proof of failure that has yet to pass `Lookup.confirm_network`."""
    awaited_balances: Sequence[str] = ()
    """The claimable balances that the payment is waiting for its destinations to claim."""


def terms_of(message: PaymentSubmitted) -> StellarPayment:
    assert message.stellar
    return message.stellar


@dataclass(frozen=True)
class Lookup:
    network: Network
    predates_after_s: float

    async def check_alone(self, message: PaymentSubmitted, reference: str) -> CheckResult:
        """A complete check of one payment, which shares no request with another."""
        (result,) = await self.confirm_network([await self.check(message, reference)])
        return result

    async def check(
        self,
        message: PaymentSubmitted,
        reference: str,
        *,
        thorough: bool = True,
        account_first: bool = False,
    ) -> CheckResult:
        """Looks the transaction up, and if `thorough` asks every source and tries the proofs.

        With `account_first`, a thorough check starts at the source account, and looks the
        transaction up only if its sequence number has been used. Pass the result through
        `confirm_network` before acting on it.
        """
        seen: tuple[Observation, ...] = ()
        proofs, result = self._proofs(message), None
        account_first = account_first and thorough and proofs is not None
        try:
            if not account_first:
                source, landed = await self.look_up(reference, everywhere=thorough)
                if landed:
                    return await self._follow_claims(source, landed, message)
                seen = (Observation(source.name, "not_found"),)
            if proofs and (proof := proofs.invalid_envelope()):
                result = _proven("counterfoil", proof)
            elif proofs and thorough:
                prove = partial(self._prove, message, reference, proofs, not account_first)
                source, result = await self.network.ask(prove, everywhere=True)
                if result is None and account_first:
                    seen = (Observation(source.name, "not_found"),)
        except SourceError as error:
            result = _unavailable(error)
        result = result or CheckResult()
        return replace(result, observations=seen + result.observations)

    async def confirm_network(self, results: Sequence[CheckResult]) -> list[CheckResult]:
        """Withdraws each proof whose source no longer says that it serves our network.

        An account's state names no network, and the same key often has an account on another.
        One request to each source, made after the proofs, serves them all.
        """
        errors: dict[Source | None, SourceError] = {}
        for source in dict.fromkeys(each.proven_by for each in results if each.proven_by):
            try:
                await source.check_network(afresh=True)
            except SourceError as error:
                source.demote()
                errors[source] = error
        return [
            _unavailable(errors[each.proven_by]) if each.proven_by in errors else each
            for each in results
        ]

    async def look_up(self, tx_hash: str, *, everywhere: bool) -> tuple[Source, Landed | None]:
        return await self.network.ask(partial(self._look_up, tx_hash), everywhere=everywhere)

    async def read(self, source: Source, record: Record, tx_hash: str) -> Landed:
        """Checks a record against the hash. Only a contract call without meta costs a request."""
        try:
            landed = read_record(record, tx_hash, self.network.passphrase)
        except WrongRecord as error:
            raise source.endpoint.report_problem("wrong_record", str(error)) from None
        outer_hash = landed.envelope.fee_bump_hash or tx_hash
        if landed.lacks_events and (events := await source.asset_events(outer_hash)) is not None:
            return landed.with_events(events)
        return landed

    def judge(
        self,
        source: Source,
        landed: Landed,
        message: PaymentSubmitted,
        claims: Mapping[str, Landed] | None = None,
    ) -> CheckResult:
        terms, ledger = terms_of(message), landed.record.ledger
        not_before = earliest_close(terms, message.submitted_at, self.predates_after_s)
        verdict, awaited = judge_with_claims(terms, landed, not_before, claims or {})
        seen = Observation(source.name, "in_ledger", verdict.result_code, {"ledger": ledger})
        return CheckResult(verdict, (seen,), ledger, awaited_balances=awaited)

    async def claim_of(self, balance_id: str, made_in: int, source: Source) -> Landed | None:
        """The transaction that took a claimable balance, if the source shows one."""
        record = await source.feeds.claim_of(balance_id, made_in)
        landed = await self.read(source, record, record.tx_hash) if record else None
        return landed if landed and taker_of(balance_id, landed) else None

    async def _follow_claims(
        self, source: Source, landed: Landed, message: PaymentSubmitted
    ) -> CheckResult:
        result, claims = self.judge(source, landed, message), {}
        for balance_id in result.awaited_balances:
            question = partial(self.claim_of, balance_id, landed.record.ledger)
            source, claim = await self.network.ask(question, everywhere=True)
            if claim:
                claims[balance_id] = claim
        return self.judge(source, landed, message, claims) if claims else result

    def _proofs(self, message: PaymentSubmitted) -> FailureProofs | None:
        """None unless the message has an envelope that we can read."""
        terms, passphrase = terms_of(message), self.network.passphrase
        if terms.envelope_xdr is None:
            return None
        transaction = read_envelope(terms.envelope_xdr, passphrase).transaction
        return FailureProofs(terms, transaction, passphrase) if transaction else None

    async def _look_up(self, tx_hash: str, source: Source) -> Landed | None:
        record = await source.look_up(tx_hash)
        return await self.read(source, record, tx_hash) if record else None

    async def _prove(
        self,
        message: PaymentSubmitted,
        reference: str,
        proofs: FailureProofs,
        looked_up: bool,
        source: Source,
    ) -> CheckResult | None:
        account = await source.account(proofs.transaction.account)
        found: Proof | Landed | None = None
        if account and account.sequence < proofs.transaction.sequence:
            found = await _unused_sequence(source, proofs, account)
        else:
            if not looked_up:
                found = await self._look_up(reference, source)
            found = found or await self._what_used_the_sequence(source, proofs, account)
        if isinstance(found, Landed):
            return await self._follow_claims(source, found, message)
        return replace(_proven(source.name, found), proven_by=source) if found else None

    async def _what_used_the_sequence(
        self, source: Source, proofs: FailureProofs, account: Account | None
    ) -> Proof | Landed | None:
        transaction = proofs.transaction
        assert proofs.terms.envelope_xdr
        own_hash = read_envelope(proofs.terms.envelope_xdr, proofs.passphrase).tx_hash
        search = await source.find_by_sequence(transaction.account, transaction.sequence, account)
        candidates = [await self.read(source, each, each.tx_hash) for each in search.candidates]
        for candidate in candidates:
            if candidate.envelope.tx_hash == own_hash:  # It landed after we looked it up.
                return candidate
        for candidate in candidates:
            if proof := proofs.competing_transaction(candidate):
                return proof
        if not source.endpoint.settings.complete_history:
            return None
        # The lookup covers every ledger that the source had ingested before it, and had still not
        # pruned after it. So these three requests must be made in this order.
        latest = await source.latest()
        if not transaction.bounds.ended_by(*latest):
            return None
        if landed := await self._look_up(own_hash, source):
            return landed
        if (oldest := await source.oldest()) is None:
            return None
        # An account whose sequence number changed within this history must have a transaction in
        # it. If none is listed, the list is at fault and rules nothing out.
        changed_in = (account and account.sequence_ledger) or 0
        list_is_faulty = search.history_missing and changed_in >= oldest.ledger
        ruled_out = search.exhaustive and not (candidates or list_is_faulty)
        return proofs.covered_absence(oldest, latest, competitor_ruled_out=ruled_out)


async def _unused_sequence(source: Source, proofs: FailureProofs, account: Account) -> Proof | None:
    proof = proofs.unused_sequence(account, source.known_close_by(account.at_ledger))
    if proof or not proofs.transaction.bounds.max_time:
        return proof
    async with source.reading_close:
        close = await source.close_by(account.at_ledger)
    return proofs.unused_sequence(account, close)


def _proven(source_name: str, proof: Proof) -> CheckResult:
    return CheckResult(proof.verdict, (Observation(source_name, "proof", proof.name, proof.facts),))


def _unavailable(error: SourceError) -> CheckResult:
    seen = Observation(error.source, "unavailable", error.code, {"problem": error.problem})
    return CheckResult(observations=(seen,), error=error)
