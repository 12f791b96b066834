"""Decides when to ask for the next ledger."""

from collections import deque
from math import inf
from statistics import median_low

from payment_verifier.rails.stellar.rules.failure_proofs import LedgerClose

_LONGEST_LEDGER_S = 6
# With this many new payments waiting for a ledger, asking twice as often costs each very little.
_MANY_WAITING = 200


class LedgerTimer:
    """Predicts when the next ledger will be visible, so that few requests come too early.

    It learns how long after its close time a ledger shows on our clock. That includes both the
    source's delay and any difference between the clocks.
    """

    def __init__(self, last: LedgerClose, now: float) -> None:
        self._closed_at = last.closed_at
        self._gaps: deque[int] = deque(maxlen=5)
        self._lag_s: float | None = None
        self._waiting_since = now
        self._missed_at: float | None = None
        self.arrivals = 0
        """The payments that have come since the last ledger."""

    def wait_s(self, now: float, *, low_budget: bool) -> float:
        if self._missed_at is not None:
            # Until we have seen one ledger appear, we cannot tell when the next one will.
            quickest_s = 1.0 if low_budget else 0.1 if self._lag_s is not None else 0.2
            late_s = self._missed_at - self._waiting_since
            slowed_s = late_s / (6 if self._lag_s is not None else 25)
            hurry = self.arrivals >= _MANY_WAITING and not low_budget
            return self._missed_at + max(quickest_s, slowed_s) / (2 if hurry else 1) - now
        if self._lag_s is None or not self._gaps:
            return 0
        period_s = min(median_low(self._gaps), _LONGEST_LEDGER_S)
        # A ledger that closed late may be followed by one that is back on time.
        lead_s = 0 if low_budget else 1.25 if self._gaps[-1] > period_s else 0.25
        return min(self._closed_at + period_s + self._lag_s - lead_s - now, period_s)

    def missed(self, asked_at: float) -> None:
        if self._missed_at is None:
            self._waiting_since = asked_at
        self._missed_at = asked_at

    def note_close(self, closed_at: int, asked_at: float, *, low_budget: bool) -> None:
        lag_s = asked_at - closed_at
        if self._missed_at is not None:
            # One late ledger says little about the next, so the estimate rises slowly.
            most_s = inf if self._lag_s is None else self._lag_s + (1 if low_budget else 0.15)
            self._lag_s = min(lag_s, most_s)
        elif self._lag_s is not None:
            # It was there already, so try earlier next time.
            self._lag_s = min(self._lag_s, lag_s - (0.15 if low_budget else 0.75))
        if closed_at > self._closed_at:
            self._gaps.append(closed_at - self._closed_at)
        self._closed_at, self._missed_at, self.arrivals = closed_at, None, 0
