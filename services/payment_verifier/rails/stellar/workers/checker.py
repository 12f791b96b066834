"""Leases the payments that are due, asks what the planner chooses, and stores the outcomes."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf
from random import Random

import structlog

from counterfoil_contracts.payments import PaymentState, Reason
from payment_verifier.rails.interface import Observation, Outcome, Payments, PaymentSnapshot
from payment_verifier.rails.stellar.lookup import CheckResult, Lookup
from payment_verifier.rails.stellar.rules.backlog import (
    WORTH_A_PAST_LEDGER,
    OverduePacer,
)
from payment_verifier.rails.stellar.rules.planner import (
    YOUNG_S,
    Pending,
    Planner,
    Priority,
    Step,
    leaves_to_feed,
    priority,
)
from payment_verifier.rails.stellar.sources.endpoint import OverBudget, with_priority
from payment_verifier.rails.stellar.workers.backlog_reader import (
    LEDGERS_AT_ONCE,
    BacklogReader,
    Batch,
    Checked,
)
from payment_verifier.rails.stellar.workers.destination_feeds import DestinationFeeds
from payment_verifier.rails.stellar.workers.follower import Follower
from payment_verifier.rails.stellar.workers.leader import Leadership
from payment_verifier.rails.stellar.workers.ledger_reader import LedgerReader
from payment_verifier.rails.stellar.workers.submitter import Submitter, first_sent_at

_BATCH = 500
_LEASE_S = 30.0
# After this long, the rest of a batch goes back to the queue, so that fresh payments get a turn.
_LONGEST_BATCH_S = 5.0
_RUNNING_LATE_S = 0.5
_CHECKS_AT_ONCE = 32
# Payments that are due and yet cannot be leased are locked by another transaction.
_LOCKED_S = 0.25

log = structlog.get_logger()


@dataclass
class Checker:
    lookup: Lookup
    ledgers: LedgerReader
    follower: Follower
    feeds: DestinationFeeds
    submitter: Submitter
    leadership: Leadership
    payments: Payments
    rng: Random

    def __post_init__(self) -> None:
        self._network, self._clock = self.lookup.network, self.lookup.network.clock
        self._planner, self._overdue = Planner(self.rng), OverduePacer()
        self._backlog = BacklogReader(self._network, self.ledgers, self.follower, self.feeds)
        # Added to a time on the database's clock, this gives one on ours that is no later.
        self._clock_offset_s = 0.0

    async def step(self) -> float:
        due = await self.payments.next_due(self._network.name)
        if (due_s := min(due.fresh_s, self._overdue.wait_s(due.overdue_s, self._clock()))) > 0:
            return due_s
        if wait_s := await self.leadership.wait_s():
            return wait_s
        if self._overdue.wait_s(due.overdue_s, self._clock()) <= 0:
            late = due.fresh_s < -_RUNNING_LATE_S
            await self._check_overdue(slowly=late or self._network.low_budget)
        else:
            async with self._leased(_BATCH, overdue=False) as batch:
                if not batch:
                    return _LOCKED_S
                await self._check_fresh(batch)
        await self.leadership.report()
        return 0

    @asynccontextmanager
    async def _leased(self, limit: int, *, overdue: bool) -> AsyncIterator[Batch]:
        asked_at = self._clock()
        batch = await self.payments.lease_due(
            self._network.name, limit=limit, lease_s=_LEASE_S, overdue=overdue
        )
        if batch:
            self._clock_offset_s = asked_at - batch[0].now.timestamp()
        self.ledgers.leased.update((payment.payment_id, payment) for payment in batch)
        try:
            yield batch
        finally:
            for payment in self.ledgers.unsettled(batch):
                del self.ledgers.leased[payment.payment_id]

    async def _check_fresh(self, batch: Batch) -> None:
        arrivals = [payment for payment in batch if payment.checks == 1]
        weight = self.feeds.note_arrivals(arrivals)
        by_feed = any(map(self.feeds.covers, arrivals))
        self.follower.note_arrivals(len(arrivals), weight=weight, by_feed=by_feed)
        await self._backlog.settle_recently_read(batch)
        await self._rule_out_by_feed(batch)
        conditions = self.follower.conditions()
        unasked: list[Outcome] = []
        sampled, urgent, backlog = [], [], []
        for payment in self.ledgers.unsettled(batch):
            pending = self._pending(payment)
            step = self._planner.step(pending, conditions)
            if self.submitter.should_send_first(payment):
                unasked.append(Outcome(payment))
            elif leaves_to_feed(pending, conditions) and self.feeds.covers(payment):
                unasked.append(Outcome(payment, next_check_in_s=YOUNG_S - pending.age_s))
            elif step is Step.SKIP:
                unasked.append(self._outcome(payment, CheckResult()))
            elif step is Step.SAMPLE:
                sampled.append(payment)
            elif priority(pending, conditions) is Priority.FRESH:
                urgent.append(payment)
            else:
                backlog.append(payment)
        await self._finish(unasked)
        await self._check_all(urgent)
        await self._check_all(sampled, sampling=True)
        await self._check_all(backlog)

    async def _rule_out_by_feed(self, batch: Batch) -> None:
        conditions, first = self.follower.conditions(), self.follower.first_read
        if first is None or not conditions.following:
            return
        spared = [
            payment
            for payment in self.ledgers.unsettled(batch)
            if self._planner.feed_would_spare(self._pending(payment), conditions)
        ]
        if spared:
            await self.feeds.read_before(first, spared)

    async def _check_overdue(self, *, slowly: bool) -> None:
        answered = missed = 0
        limit = self._overdue.begin(self._clock() + _LEASE_S, _BATCH)
        try:
            async with self._leased(limit, overdue=True) as batch:
                await self._backlog.settle_recently_read(batch)
                if self._overdue.catching_up:
                    undecided = await self._check_all(batch)
                else:
                    checked = await self._check_together(
                        self.ledgers.unsettled(batch), Priority.SPARE
                    )
                    undecided = await self._finish_checked(checked)
                answered = len(batch) - len(undecided)
                # A payment that is due again at once was never asked about.
                missed = sum(outcome.next_check_in_s != 0 for outcome in undecided)
        finally:
            self._overdue.end(self._clock(), answered, missed, slowly=slowly)

    async def _check_all(self, batch: Batch, *, sampling: bool = False) -> list[Outcome]:
        """Checks a few at a time, because one find may lead to a ledger that holds many more.

        Returns the outcomes that have no verdict.
        """
        # Oldest first, or the same ones would be left over each time that the time runs out.
        waiting = deque(
            sorted(self.ledgers.unsettled(batch), key=lambda payment: payment.stored_at)
        )
        until, width = self._clock() + _LONGEST_BATCH_S, 1
        undecided: list[Outcome] = []
        proven: list[tuple[PaymentSnapshot, CheckResult]] = []
        failure = CheckResult()
        while waiting and not failure.error and self._clock() < until:
            if sampling and not (width := min(width, self._backlog.sampler.allowed(self._clock()))):
                break
            if not sampling and len(waiting) < WORTH_A_PAST_LEDGER:
                width = min(len(waiting), self._most_at_once(reading_ledgers=False))
            checked = await self._check_together(
                [waiting.popleft() for _ in range(min(width, len(waiting)))]
            )
            # Proofs are kept until the end, so that one check of the network serves them all.
            proven += [each for each in checked if each[1].proven_by]
            undecided += await self._finish_checked([c for c in checked if not c[1].proven_by])
            last = checked[-1][1]
            if isinstance(last.error, OverBudget) or self._network.backoff_left_s:
                failure = CheckResult(error=last.error, observations=last.observations[-1:])
            reading_paid = await self._backlog.read_past_ledgers(
                checked, waiting, sampling=sampling
            )
            await self._backlog.settle_recently_read(waiting)
            waiting = deque(self.ledgers.unsettled(waiting))
            width = min(2 * width, self._most_at_once(reading_ledgers=reading_paid))
        undecided += await self._finish_checked(proven)
        interrupted = failure.error or self._clock() >= until
        if interrupted and not isinstance(failure.error, OverBudget):
            # They were never asked about, so they lose only their place in the queue.
            rest = [Outcome(payment, None, failure.observations, 0) for payment in waiting]
        else:
            rest = [self._outcome(payment, failure) for payment in waiting]
        return undecided + await self._finish(rest)

    def _most_at_once(self, *, reading_ledgers: bool) -> int:
        if self._network.low_budget:
            return 1  # Checks that began together could leave each other no requests to finish.
        return LEDGERS_AT_ONCE if reading_ledgers else _CHECKS_AT_ONCE

    async def _check_together(self, batch: Batch, level: Priority | None = None) -> Checked:
        results = await asyncio.gather(*(self._check(payment, level) for payment in batch))
        return list(zip(batch, results, strict=True))

    async def _check(self, payment: PaymentSnapshot, level: Priority | None) -> CheckResult:
        question = self._planner.question(self._pending(payment), self.follower.conditions())
        try:
            with with_priority(level or question.priority):
                result = await self.lookup.check(
                    payment.message,
                    payment.reference,
                    thorough=question.thorough,
                    account_first=question.account_first,
                )
        except Exception:
            # A bug in our rules must delay only the payment that met it.
            log.exception("stellar_check_failed", payment_id=payment.payment_id)
            return CheckResult(observations=(Observation("counterfoil", "check_failed"),))
        if question.thorough and not isinstance(result.error, OverBudget):
            self._planner.note_answer(missed=not (result.ledger or result.error))
        return result

    def _pending(self, payment: PaymentSnapshot) -> Pending:
        now, expires_at, first = payment.now, payment.expires_at, self.follower.first_read
        age_s = now.timestamp() - max(payment.stored_at.timestamp(), first_sent_at(payment))
        return Pending(
            age_s,
            (now - expires_at).total_seconds() if expires_at else None,
            payment.reason is Reason.SUBMISSION_REFUSED,
            payment.memory.get("looked_at", -inf) + self._clock_offset_s,
            payment.state is PaymentState.AWAITING_PROVIDER,
            age_s >= YOUNG_S and first is not None and self.feeds.would_list(payment, first),
        )

    def _outcome(self, payment: PaymentSnapshot, result: CheckResult) -> Outcome:
        pending, conditions = self._pending(payment), self.follower.conditions()
        error, observations, memory = result.error, result.observations, None
        if error is None:
            delay_s = self._planner.next_check_s(pending, conditions)
        elif isinstance(error, OverBudget):
            observations = tuple(each for each in observations if each.status != "unavailable")
            delay_s = self._planner.over_budget_s(
                pending, conditions, error.retry_after_s, error.requests_per_s
            )
        elif not error.sent and self._network.backoff_left_s:
            # No payment is leased during a backoff, so this one can stay due.
            return Outcome(payment, None, observations, 0)
        else:
            delay_s = self._planner.retry_s(pending, conditions, error.retry_after_s)
        if conditions.following and any(each.status == "not_found" for each in observations):
            # The time of the lease, since following must have begun before the request was made.
            memory = {**payment.memory, "looked_at": payment.now.timestamp()}
        return Outcome(payment, result.verdict, observations, delay_s, memory)

    async def _finish_checked(self, checked: Checked) -> list[Outcome]:
        results = await self.lookup.confirm_network([result for _, result in checked])
        payments = [payment for payment, _ in checked]
        return await self._finish(list(map(self._outcome, payments, results)))

    async def _finish(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Submits what is due to be, ends the leases, and returns those without a verdict."""
        leased = self.ledgers.leased
        outcomes = [
            each for each in outcomes if leased.get(each.payment.payment_id) is each.payment
        ]
        if not outcomes:
            return []
        for each in outcomes:
            del leased[each.payment.payment_id]
        outcomes = await self.submitter.send_due(outcomes)
        await self.payments.settle(outcomes)
        undecided = [each for each in outcomes if each.verdict is None]
        self.follower.note_waiting(
            (self._pending(each.payment), each.next_check_in_s or 0) for each in undecided
        )
        return undecided
