"""Decides when reading whole ledgers is cheaper than looking payments up, and paces old ones."""

import heapq
from collections import deque
from math import inf

# Following costs about as much as looking up this many new payments in ten seconds.
_ARRIVALS, _ARRIVALS_ON_A_LOW_BUDGET, _ARRIVAL_WINDOW_S = 10, 5, 10.0
_AFTER_ARRIVALS_S = 30.0
# It also costs about as much as the repeated checks of this many payments that have yet to land.
_WAITING, _AFTER_WAITING_S = 20, 5.0

_SAMPLE_EVERY_S, _SAMPLE_ON_A_LOW_BUDGET_S = 5.0, 20.0
_MISSES_AFTER_A_FIND = 8
_SAVINGS_FOR_A_MISS, _MOST_MISSES = 100, 100

WORTH_A_PAST_LEDGER = 10
"""A past ledger is read only while at least this many payments are waiting for a lookup."""
_FIRST_SAVINGS, _MOST_SAVINGS = 20.0, 100.0
# Where requests are plentiful, what counts is that a page takes longer to parse than a lookup.
_PAGE_COST, _PAGE_COST_ON_A_LOW_BUDGET = 4, 1

_OVERDUE_BATCH = 10
_OVERDUE_PAUSE_S, _LONG_OVERDUE_PAUSE_S = 0.25, 5.0


class FollowingDemand:
    """Whether enough payments are pending to make reading every new ledger worthwhile."""

    def __init__(self) -> None:
        self._arrivals: deque[float] = deque(maxlen=_ARRIVALS)
        self._latest_waits: list[float] = []
        self.until = -inf

    def is_high(self, now: float) -> bool:
        return now < self.until

    def note_arrivals(self, count: int, now: float, *, low_budget: bool) -> None:
        self._arrivals.extend([now] * min(count, _ARRIVALS))
        enough = _ARRIVALS_ON_A_LOW_BUDGET if low_budget else _ARRIVALS
        if len(self._arrivals) >= enough and now - self._arrivals[-enough] < _ARRIVAL_WINDOW_S:
            self.until = max(self.until, now + _AFTER_ARRIVALS_S)

    def note_waiting(self, until: float) -> None:
        """Takes a payment that could land at any moment before its next check."""
        heapq.heappush(self._latest_waits, until)
        if len(self._latest_waits) == _WAITING:
            # Until the soonest of these ends, that many payments are waiting at once.
            self.until = max(self.until, heapq.heappop(self._latest_waits) + _AFTER_WAITING_S)


class Sampler:
    """Limits the lookups of new payments while ledgers are being followed.

    A new payment usually lands in a ledger that we are about to read. But the messages may be a
    backlog, whose transactions are in past ledgers, and only a lookup can show that.
    """

    def __init__(self) -> None:
        self._misses_left = 0.0
        self._next_at = -inf

    def allowed(self, now: float) -> int:
        return max(int(self._misses_left), now >= self._next_at)

    def note_past_find(self) -> None:
        self._misses_left = max(self._misses_left, _MISSES_AFTER_A_FIND)

    def note_saved(self, lookups: int) -> None:
        """A large backlog is allowed more misses, since more of its payments never landed."""
        self._misses_left = min(self._misses_left + lookups / _SAVINGS_FOR_A_MISS, _MOST_MISSES)

    def note_samples(
        self, asked: int, in_past: int, in_latest: int, now: float, *, low_budget: bool
    ) -> None:
        """`in_past` and `in_latest` count the samples found in past and in followed ledgers."""
        # A find in a followed ledger suggests that the rest will be found by following too.
        misses = _MOST_MISSES if in_latest and not in_past else asked - in_past
        if misses:
            self._misses_left = max(self._misses_left - misses, 0)
            self._next_at = now + (_SAMPLE_ON_A_LOW_BUDGET_S if low_budget else _SAMPLE_EVERY_S)


class PastLedgerSavings:
    """The lookups that reading past ledgers has saved, less what the reading has cost."""

    def __init__(self) -> None:
        self._lookups = _FIRST_SAVINGS

    def is_worth_reading(self, finds: int, waiting: int) -> bool:
        # Each find earns a little even when reading has not paid, as the next may be in a fuller
        # ledger.
        self._lookups += finds / 20
        return waiting >= WORTH_A_PAST_LEDGER and self._lookups > 0

    def note_reading(self, pages: int, payments_found: int, *, low_budget: bool) -> bool:
        """Returns whether this reading was cheaper than the lookups that it replaced."""
        cost = pages * (_PAGE_COST_ON_A_LOW_BUDGET if low_budget else _PAGE_COST)
        self._lookups = min(self._lookups + payments_found - cost, _MOST_SAVINGS)
        return payments_found > cost


class OverduePacer:
    """Overdue payments are checked a few at a time, however many fresh ones are due.

    When most of them turn out to have an answer, as after an outage, they are checked at full
    speed until that stops.
    """

    def __init__(self) -> None:
        self.catching_up = False
        self._next_at = -inf

    def wait_s(self, due_s: float, now: float) -> float:
        return max(due_s, self._next_at - now)

    def begin(self, until: float, full_batch: int) -> int:
        """Keeps other workers from starting a batch until then. Returns this batch's size."""
        self._next_at = until
        return full_batch if self.catching_up else _OVERDUE_BATCH

    def end(self, now: float, answered: int, missed: int, *, slowly: bool) -> None:
        # A batch in which little could be asked says nothing about the rest.
        if missed or answered > _OVERDUE_BATCH / 2:
            self.catching_up = answered > missed
        pause_s = _LONG_OVERDUE_PAUSE_S if slowly else _OVERDUE_PAUSE_S
        self._next_at = now + (0 if self.catching_up and answered else pause_s)
