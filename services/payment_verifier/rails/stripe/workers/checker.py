"""Checks each card payment as it falls due: reads it and, if we are asked to, confirms it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.dispatcher import Dispatcher
from counterfoil_chassis.db.group_commit import GroupCommit
from counterfoil_chassis.runtime.backoff import backoff_s
from counterfoil_contracts.payments import PaymentState, Reason
from counterfoil_contracts.submission import CardPayment, PaymentSubmitted
from payment_verifier.domain.verdict import Verdict
from payment_verifier.rails.interface import (
    Deployment,
    Observation,
    Outcome,
    PaymentSnapshot,
    checks_worker,
)
from payment_verifier.rails.stripe.rules import confirming, matching, schedule, verdicts
from payment_verifier.rails.stripe.rules.confirming import Confirm
from payment_verifier.rails.stripe.rules.events import EventHints, FollowUp
from payment_verifier.rails.stripe.rules.matching import Terms
from payment_verifier.rails.stripe.rules.reading import Reading
from payment_verifier.rails.stripe.settings import StripeSettings
from payment_verifier.rails.stripe.sources import reads
from payment_verifier.rails.stripe.sources.client import RequestFailed, StripeClient
from payment_verifier.rails.stripe.store import claims, events, follow_ups, sweeps
from payment_verifier.rails.stripe.store.follow_ups import Wanted

_BATCH, _OVERDUE_BATCH = 50, 10
_MOST_AT_ONCE, _WAIT_WHEN_FULL_S = 400, 0.1


def card_of(message: PaymentSubmitted) -> CardPayment:
    assert message.stripe is not None, "only card payments reach this rail"
    return message.stripe


class Checker:
    def __init__(
        self,
        settings: StripeSettings,
        db: Database,
        deployment: Deployment,
        client: StripeClient,
        network: str,
    ) -> None:
        self._network = network
        self._lease_s = settings.stripe_lease_s
        self._return_url = str(url) if (url := settings.stripe_return_url) else None
        self._db = db
        self._payments = deployment.payments
        self._paused = deployment.submitting_paused
        self._client = client
        self._rng = deployment.rng
        self._predates_after = timedelta(seconds=deployment.predates_after_s)
        self.step = Dispatcher(db, checks_worker(network), self._lease, self._check_all).step
        self._under_way = 0
        self._last_was_overdue = False
        # Each payment goes at its own pace, so that one slow reply keeps no other waiting.
        self._marks: GroupCommit[Outcome, bool] = GroupCommit(self._mark_all)
        self._settlements: GroupCommit[Outcome, None] = GroupCommit(self._settle_all)

    async def _check_all(self, due: Sequence[PaymentSnapshot]) -> None:
        self._under_way += len(due)
        try:
            hints = await events.requeue(self._db, [payment.reference for payment in due])
            await asyncio.gather(
                *(self._check(p, hints.get(p.reference, EventHints())) for p in due)
            )
        finally:
            self._under_way -= len(due)

    async def _lease(self) -> tuple[list[PaymentSnapshot], float | None]:
        network, rate_limit = self._network, self._client.rate_limit
        next_due = await self._payments.next_due(network)
        if min(next_due) > 0:
            return [], min(next_due)
        if self._under_way + _BATCH > _MOST_AT_ONCE:
            return [], _WAIT_WHEN_FULL_S
        # When both queues have work, they take turns.
        overdue = next_due.overdue_s <= 0 and (next_due.fresh_s > 0 or not self._last_was_overdue)
        granted, wait_s = await rate_limit.take(_OVERDUE_BATCH if overdue else _BATCH)
        if not granted:
            return [], wait_s
        self._last_was_overdue = overdue
        due = await self._payments.lease_due(
            network, limit=granted, lease_s=self._lease_s, overdue=overdue
        )
        await rate_limit.give_back(granted - len(due))
        return due, 0.0

    async def read_for_operator(
        self, payment: PaymentSnapshot, reference: str, *, accepted_in_s: float
    ) -> Reading:
        """Reads what an operator is about to accept, and prepares for the payment to claim it."""
        hints = (await events.requeue(self._db, [reference], in_s=accepted_in_s)).get(reference)
        reading = await self._read(payment, reference, hints or EventHints(), reserved=0)
        await events.requeue(self._db, reading.related_ids, in_s=accepted_in_s)
        await self._follow_up(reading, in_s=accepted_in_s)
        return reading

    async def _check(self, payment: PaymentSnapshot, hints: EventHints) -> None:
        try:
            reading = await self._read(payment, payment.reference, hints, reserved=1)
        except RequestFailed as error:
            status = "not_found" if error.failure.status == 404 else "read_failed"
            outcome = Outcome(payment, observations=[self._observation(status, error.failure.code)])
        else:
            outcome = await self._judge(payment, reading, "read")
            if payment.may_submit and outcome.verdict == Verdict(PaymentState.CONFIRMATION_PENDING):
                outcome = await self._confirm_if_allowed(outcome, reading)
        delay_s = schedule.next_check_in_s(outcome, hints)
        await self._settlements.submit(replace(outcome, next_check_in_s=delay_s))

    async def _read(
        self, payment: PaymentSnapshot, reference: str, hints: EventHints, *, reserved: int
    ) -> Reading:
        """Reads on the payment's account or, if it is not there, on one that an event came from."""
        account = card_of(payment.message).account
        try:
            return await reads.reading(self._client.on(account, reserved=reserved), reference)
        except RequestFailed as error:
            elsewhere = [other for other in hints.accounts if other != account]
            if error.failure.is_missing and elsewhere:
                with suppress(RequestFailed):
                    return await reads.reading(self._client.on(elsewhere[0]), reference)
            raise

    async def _judge(self, payment: PaymentSnapshot, reading: Reading, how: str) -> Outcome:
        card = card_of(payment.message)
        not_before = payment.message.submitted_at - self._predates_after
        terms = Terms(card, not_before, submitting=payment.may_submit)
        verdict = verdicts.judge(terms, reading)
        if verdict.reason is Reason.MISMATCH and verdict.transfer:
            # These two are rare, so they are looked up only for money that seems not to pay.
            terms = replace(
                terms,
                revised_totals=await self._payments.revised_totals(payment),
                confirmed_before=await claims.holds(self._db, payment, verdict.transfer.tx_hash),
            )
            verdict = verdicts.judge(terms, reading)
            if verdict.state is PaymentState.CONFIRMED and not terms.confirmed_before:
                verdict = replace(verdict, explanation="It matches the order's revised total.")
        if reading.subject.id == payment.reference:
            # This comes before the verdict is stored, so after a crash the next check does it.
            if related := reading.related_ids:
                await self._payments.add_aliases(payment, related)
                await events.requeue(self._db, related)
            await self._follow_up(reading)
        confirmed = verdict.state is PaymentState.CONFIRMED and not terms.confirmed_before
        concerns = matching.concerns(reading, card.currency) if confirmed else []
        observation = self._observation(how, reading.summary, **reading.evidence)
        return Outcome(payment, verdict, [observation], concerns=concerns)

    async def _follow_up(self, reading: Reading, *, in_s: float = 0.0) -> None:
        """Queues a read of any refunds and disputes so far. The sweep will find later ones."""
        wanted = []
        for intent in reading.succeeded:
            if (charge := intent.latest_charge) and charge.amount_refunded:
                wanted.append(Wanted(intent.id, FollowUp.REFUNDS, reading.account))
            if charge and charge.disputed:
                wanted.append(Wanted(intent.id, FollowUp.DISPUTES, reading.account))
        if wanted or reading.account:
            async with self._db.transaction() as tx:
                await follow_ups.enqueue(tx, wanted, in_s=in_s)
                await sweeps.add_accounts(tx, [reading.account] if reading.account else [])

    async def _confirm_if_allowed(self, read: Outcome, reading: Reading) -> Outcome:
        payment = read.payment
        sent = Confirm.model_validate(payment.memory) if payment.memory else None
        if why := confirming.why_not_confirm(
            sent,
            reading.intents[0],
            submitted_at=payment.message.submitted_at,
            now=payment.now,
            paused=self._paused,
        ):
            return replace(read, verdict=confirming.verdict_while_not_confirming(why, sent))
        card = card_of(payment.message)
        sent = confirming.next_send(
            sent,
            payment.reference,
            card.amount_minor,
            return_url=self._return_url,
            off_session=card.off_session,
            now=payment.now,
        )
        sending = self._observation("confirm_sent", sent.idempotency_key, sends=sent.sends)
        noted = [*read.observations, sending]
        marked = Outcome(payment, observations=noted, memory=sent.model_dump(mode="json"))
        if not await self._marks.submit(marked):
            return Outcome(payment, next_check_in_s=0)
        outcome, sent = await self._confirm(payment, reading.account, sent)
        return replace(outcome, memory=sent.model_dump(mode="json"))

    async def _confirm(
        self, payment: PaymentSnapshot, account: str | None, sent: Confirm
    ) -> tuple[Outcome, Confirm]:
        try:
            stripe = self._client.on(account, reserved=1)
            intent, replayed = await stripe.confirm(payment.reference, sent)
        except RequestFailed as error:
            sent = confirming.after_failure(sent, failure := error.failure)
            status = "confirm_unanswered" if failure.status is None else "confirm_reply"
            seen = [self._observation(status, failure.code)]
            wait_s = backoff_s(sent.sends - 1, self._rng, first_s=0.5, max_s=900)
            return Outcome(payment, None, seen, 0 if sent.answered else wait_s), sent
        if replayed:
            # A replay shows the intent as it was then, and it may have been refunded since.
            outcome = Outcome(
                payment, None, [self._observation("confirm_reply", "200 replayed")], 0
            )
        else:
            outcome = await self._judge(payment, Reading(account, [intent]), "confirm_reply")
        return outcome, confirming.after_reply(sent, intent)

    def _observation(self, status: str, code: str, **detail: object) -> Observation:
        return Observation(self._client.source, status, code, detail)

    async def _mark_all(self, outcomes: Sequence[Outcome]) -> list[bool]:
        cleared = await self._payments.mark_in_flight(outcomes)
        # Reserves a request for each confirm. They go now, and later checks wait for them.
        await self._client.rate_limit.give_back(-len(cleared))
        leases = {(payment.payment_id, payment.checks) for payment in cleared}
        return [(each.payment.payment_id, each.payment.checks) in leases for each in outcomes]

    async def _settle_all(self, outcomes: Sequence[Outcome]) -> list[None]:
        await self._payments.settle(outcomes)
        return [None] * len(outcomes)
