"""Reads each new ledger for as long as that takes fewer requests than a lookup for each payment."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from random import Random

import structlog

from counterfoil_chassis.runtime.backoff import backoff_s
from payment_verifier.rails.interface import Payments
from payment_verifier.rails.stellar.rules.backlog import FollowingDemand
from payment_verifier.rails.stellar.rules.failure_proofs import LedgerClose
from payment_verifier.rails.stellar.rules.ledger_timer import LedgerTimer
from payment_verifier.rails.stellar.rules.planner import Conditions, Pending
from payment_verifier.rails.stellar.sources.endpoint import OverBudget, SourceError
from payment_verifier.rails.stellar.sources.network import Network
from payment_verifier.rails.stellar.workers.leader import Leadership
from payment_verifier.rails.stellar.workers.ledger_reader import LedgerReader

_LATE_S = 8.0
# After this long without a ledger, the source has stalled or been reset, or nothing was pending.
# Following then starts again from the latest ledger, and lookups cover the gap.
_START_AGAIN_S = 30.0
_FAILURES_TOLERATED = 3
# This is well under the time between two ledgers, so waiting for it misses none.
_LONGEST_HEAD_START_S, _LOOK_AGAIN_S = 2.0, 0.25

log = structlog.get_logger()


@dataclass
class LedgerRun:
    """Consecutive ledgers that have been read without a gap."""

    began_at: float
    first_ledger: int
    first_closed_at: int
    next_ledger: int
    advanced_at: float
    timer: LedgerTimer

    @property
    def has_read(self) -> bool:
        return self.next_ledger > self.first_ledger


class Follower:
    def __init__(
        self,
        network: Network,
        ledgers: LedgerReader,
        payments: Payments,
        leadership: Leadership,
        rng: Random,
        wake: Callable[[], None],
    ) -> None:
        self._wake = wake
        self._run: LedgerRun | None = None
        self._network = network
        self._ledgers = ledgers
        self._payments = payments
        self._leadership = leadership
        self._rng = rng
        self._demand = FollowingDemand()
        self._failures = 0
        self._backoff_until = 0.0
        self._head_start_until: float | None = None

    def conditions(self) -> Conditions:
        now = self._network.clock()
        busy = self._demand.is_high(now)
        following = busy and self._failures < _FAILURES_TOLERATED
        since = inf
        if following and self._run:
            since = max(self._run.began_at, self._ledgers.last_unusable_at)
        return Conditions(now, self._network.low_budget, busy, following, since, self._demand.until)

    @property
    def first_read(self) -> LedgerClose | None:
        """The ledger from which every one has been read, or will be."""
        run = self._run
        return LedgerClose(run.first_ledger, run.first_closed_at) if run and run.has_read else None

    def read_to(self) -> int | None:
        """The last ledger that was read, or None if we are not following them."""
        run = self._run
        return run.next_ledger - 1 if run and run.has_read and self.conditions().following else None

    def began_after(self, ledger: int) -> bool:
        return self._run is None or ledger <= self._run.first_ledger

    def is_past(self, ledger: int) -> bool:
        """Whether the ledger is older than those that are being read now."""
        run = self._run
        return run is None or ledger <= run.first_ledger or ledger < run.next_ledger - 1

    def note_arrivals(self, count: int, *, weight: int, by_feed: bool) -> None:
        """`weight` is how many of the new payments count as a reason to follow the ledgers.

        A low budget is no such reason if a feed finds the payments for less.
        """
        now = self._network.clock()
        self._demand.note_arrivals(weight, now, low_budget=self._network.low_budget and not by_feed)
        if self._run:
            self._run.timer.arrivals += count
        self._wake_if_needed(now)

    def note_waiting(self, waits: Iterable[tuple[Pending, float]]) -> None:
        """Takes undecided payments, each with the seconds until its next check."""
        now = self._network.clock()
        was_high = self._demand.is_high(now)
        for pending, wait_s in waits:
            if pending.may_land_soon:
                expires_in_s = inf if pending.expired_s is None else -pending.expired_s
                self._demand.note_waiting(now + min(wait_s, expires_in_s))
        if not was_high:
            self._wake_if_needed(now)

    def _wake_if_needed(self, now: float) -> None:
        if self._demand.is_high(now):
            self._wake()

    async def step(self) -> float | None:
        if not self._demand.is_high(self._network.clock()):
            self._run = self._head_start_until = None
            return None
        if (wait_s := self._wait_s()) > 0:
            return wait_s
        if (due_s := (await self._payments.next_due(self._network.name)).fresh_s) == inf:
            return None
        if self._lets_checks_go_first(due_s):
            return _LOOK_AGAIN_S
        if wait_s := await self._leadership.wait_s():
            return wait_s
        try:
            await self._advance()
            self._failures = 0
        except SourceError as error:
            wait_s = error.retry_after_s
            if not isinstance(error, OverBudget):
                wait_s = max(wait_s, backoff_s(self._failures, self._rng, first_s=0.25, max_s=60))
                self._failures += 1
                if self._failures == _FAILURES_TOLERATED and not (self._run and self._run.has_read):
                    # Lookups were put off for ledgers that cannot be read, so make them now.
                    log.warning("stellar_ledgers_unreadable", problem=str(error))
                    await self._payments.prompt_fresh(self._network.name)
            self._backoff_until = self._network.clock() + wait_s
        await self._leadership.report()
        return max(self._wait_s(), 0)

    def _lets_checks_go_first(self, due_s: float) -> bool:
        """A burst may be a backlog that has all landed, for which following would be wasted."""
        if self._run or not self._network.low_budget:
            return False
        now = self._network.clock()
        self._head_start_until = self._head_start_until or now + _LONGEST_HEAD_START_S
        return now < self._head_start_until and (due_s <= 0 or bool(self._ledgers.leased))

    def _wait_s(self) -> float:
        now = self._network.clock()
        due_s = self._run.timer.wait_s(now, low_budget=self._network.low_budget) if self._run else 0
        return max(due_s, self._backoff_until - now)

    async def _advance(self) -> None:
        now, run = self._network.clock(), self._run
        if run is None or now - run.advanced_at > _START_AGAIN_S:
            _, latest = await self._network.ask(lambda source: source.latest())
            assert latest
            run = self._run = LedgerRun(
                now, latest.ledger, latest.closed_at, latest.ledger, now, LedgerTimer(latest, now)
            )
        ledger = run.next_ledger
        everywhere = not run.has_read or now - run.advanced_at > _LATE_S
        source = await self._ledgers.read(ledger, everywhere=everywhere)
        if source is None:
            if not run.has_read:
                problem = f"no source lists the transactions of ledger {ledger}, which has closed"
                raise SourceError(self._network.name, "no_ledger_pages", problem)
            run.timer.missed(now)
            return
        run.next_ledger, run.advanced_at = ledger + 1, now
        # Only an empty ledger's close time has to be asked for.
        if close := await source.close_by(ledger):
            run.timer.note_close(close.closed_at, now, low_budget=self._network.low_budget)
