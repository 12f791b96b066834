"""Decides what to ask about each pending payment, and when, given the request budget.

Times here only schedule requests. They are never evidence about a payment.
"""

from enum import Enum, auto
from math import ceil, inf
from random import Random
from typing import NamedTuple

YOUNG_S = 15.0
"""Most transactions land within three ledgers. One that has not gets a thorough check."""
_LIKELY_TO_LAND_S = 900.0
# However well the ledgers are followed, a payment is still asked about this often.
_FALLBACK_CHECK_S = 300.0
_SLOWEST_CHECK_S = 3600.0
_QUICKEST_CLAIM_CHECK_S = 5.0
# A proof of expiry needs a ledger that closed after `max_time`, and ledgers are up to 6 s apart.
_SURE_EXPIRY_MARGIN_S, _EARLIEST_EXPIRY_MARGIN_S = 7.0, 1.0
_MISSES_BEFORE_ACCOUNT_FIRST = 3
# Deferred payments fall due this many times faster than the budget can serve them. Many will have
# been settled by then, and the budget should not sit idle while it waits for the others.
_OVERSUBSCRIPTION = 20
# They fall due in groups that get about this many requests, so that their proofs share some.
_REQUESTS_A_GROUP, _LONGEST_GROUP_S = 10, 10.0


class Priority(Enum):
    """The share of the budget's burst that a kind of request must leave for more urgent ones."""

    URGENT = 0.0
    FRESH = 0.1
    BACKLOG = 0.3
    SPARE = 0.6


class Pending(NamedTuple):
    """What the planner knows about one payment."""

    age_s: float
    """The time since it was stored or, if we submitted it, since its first send."""
    expired_s: float | None = None
    """The time since its `max_time`, which is negative before it. None if it has none."""
    refused: bool = False
    """A submission of it was refused."""
    missed_at: float = -inf
    """When a source last said that it had not landed, on the clock of `Conditions.now`."""
    awaits_claim: bool = False
    """It landed as a claimable balance, whose claim is in a transaction that it does not name."""
    unlisted: bool = False
    """What we have read since before it was submitted would list it, and does not."""

    @property
    def may_land_soon(self) -> bool:
        if self.awaits_claim:
            return False
        return self.age_s < _LIKELY_TO_LAND_S and (self.expired_s is None or self.expired_s <= 0)


class Conditions(NamedTuple):
    """What the planner knows about the network at one moment."""

    now: float
    low_budget: bool = False
    busy: bool = False
    """So many payments are pending that we want to follow the ledgers."""
    following: bool = False
    """We are following them, so a payment that lands from now on needs no lookup."""
    followed_since: float = inf
    """Every ledger that has closed since this moment has been read, or will be."""
    following_until: float = inf
    """When following will stop, unless more payments come."""


class Step(Enum):
    SKIP = auto()
    """Following the ledgers will find it."""
    SAMPLE = auto()
    """Ask only for as long as samples find payments that following the ledgers would not."""
    ASK = auto()


class Question(NamedTuple):
    priority: Priority
    thorough: bool
    """Ask every source, and try the proofs of failure."""
    account_first: bool
    """Start at the source account, which alone answers for a transaction that has not landed."""


class Planner:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._misses_in_a_row = 0
        self._deferred_until = -inf

    def step(self, pending: Pending, conditions: Conditions) -> Step:
        if pending.awaits_claim or _may_have_failed(pending, conditions):
            return Step.ASK
        if conditions.following and pending.age_s < YOUNG_S:
            return Step.SAMPLE
        if _is_followed(pending, conditions):
            return Step.SKIP
        return Step.SAMPLE if _is_unlisted(pending, conditions) else Step.ASK

    def feed_would_spare(self, pending: Pending, conditions: Conditions) -> bool:
        """Whether it is about to be asked about, and would not be if it were `unlisted`."""
        steps = (self.step(each, conditions) for each in (pending, pending._replace(unlisted=True)))
        return list(steps) == [Step.ASK, Step.SAMPLE]

    def question(self, pending: Pending, conditions: Conditions) -> Question:
        # Following takes most of a low budget, so a proof that is unlikely can wait.
        saving = conditions.following and conditions.low_budget
        thorough_after_s = _FALLBACK_CHECK_S if saving else YOUNG_S
        thorough = _may_have_failed(pending, conditions) or pending.age_s >= thorough_after_s
        unlikely_to_have_landed = (
            _is_followed(pending, conditions)
            or _is_unlisted(pending, conditions)
            or self._misses_in_a_row >= _MISSES_BEFORE_ACCOUNT_FIRST
        )
        if pending.awaits_claim:
            return Question(priority(pending, conditions), thorough=False, account_first=False)
        return Question(
            priority(pending, conditions), thorough, thorough and unlikely_to_have_landed
        )

    def note_answer(self, *, missed: bool) -> None:
        """Takes the result of a thorough check: whether it showed that nothing had landed."""
        self._misses_in_a_row = self._misses_in_a_row + 1 if missed else 0

    def next_check_s(self, pending: Pending, conditions: Conditions) -> float:
        age_s, margin_s = pending.age_s, _expiry_margin_s(conditions)
        if pending.awaits_claim:
            return min(max(age_s / 4, _QUICKEST_CLAIM_CHECK_S), _SLOWEST_CHECK_S)
        proof_in_s = inf if pending.expired_s is None else margin_s - pending.expired_s
        if proof_in_s <= 0:
            # Checks speed up again after the expiry, since the proof is probably a moment away.
            age_s, proof_in_s = min(age_s, -proof_in_s), inf
        elif conditions.following and age_s < YOUNG_S:
            following_s = max(conditions.following_until - conditions.now, 1)
            return min(YOUNG_S - age_s, following_s, proof_in_s)
        if age_s < YOUNG_S:
            return min(3.0 if conditions.low_budget or conditions.following else 1.0, proof_in_s)
        # Jitter spreads out old payments that were stored together.
        jitter = self._rng.uniform(1, 1.1) if age_s >= _FALLBACK_CHECK_S else 1
        return min(age_s / 2 * jitter, proof_in_s, _SLOWEST_CHECK_S)

    def retry_s(self, pending: Pending, conditions: Conditions, retry_after_s: float) -> float:
        """When to check again after a source failed to answer."""
        return max(self.next_check_s(pending, conditions), retry_after_s) * self._rng.uniform(
            1, 1.2
        )

    def over_budget_s(
        self, pending: Pending, conditions: Conditions, retry_after_s: float, requests_per_s: float
    ) -> float:
        """When to check a payment that the budget had no request for.

        The more of a backlog is deferred, the longer the period that it is spread over. So it
        takes what the budget can spare at a steady rate, and never crowds the queue of due checks.
        """
        is_sample = self.step(pending, conditions) is Step.SAMPLE
        if is_sample or priority(pending, conditions) is Priority.FRESH:
            return self.retry_s(pending, conditions, retry_after_s)
        now = conditions.now
        share_s = 1 / (_OVERSUBSCRIPTION * requests_per_s)
        self._deferred_until = min(max(self._deferred_until, now) + share_s, now + _SLOWEST_CHECK_S)
        group_s = min(_REQUESTS_A_GROUP / requests_per_s, _LONGEST_GROUP_S)
        due_at = self._rng.uniform(now + share_s, self._deferred_until)
        return ceil(due_at / group_s) * group_s - now


def priority(pending: Pending, conditions: Conditions) -> Priority:
    """A request is FRESH if a customer is probably waiting, and only a lookup will find them."""
    if conditions.following:
        return Priority.BACKLOG
    awaited = pending.age_s < YOUNG_S or (pending.may_land_soon and not conditions.busy)
    return Priority.FRESH if awaited else Priority.BACKLOG


def leaves_to_feed(pending: Pending, conditions: Conditions) -> bool:
    """Whether to wait for its destination's feed to list it, if that feed is being read."""
    unusual = pending.awaits_claim or _may_have_failed(pending, conditions)
    return pending.age_s < YOUNG_S and not (unusual or conditions.busy)


def _is_followed(pending: Pending, conditions: Conditions) -> bool:
    """Whether it had not landed when we last asked, and every ledger since has been read."""
    return max(conditions.followed_since, conditions.now - _FALLBACK_CHECK_S) < pending.missed_at


def _is_unlisted(pending: Pending, conditions: Conditions) -> bool:
    """This rests on the checkout's `submitted_at`, so it only puts the first lookup off."""
    return pending.unlisted and conditions.following and pending.age_s < _FALLBACK_CHECK_S


def _may_have_failed(pending: Pending, conditions: Conditions) -> bool:
    return pending.refused or (pending.expired_s or 0) >= _expiry_margin_s(conditions)


def _expiry_margin_s(conditions: Conditions) -> float:
    """How long after `max_time` to try for a proof. Trying early may waste a request."""
    saving = conditions.low_budget or conditions.following
    return _SURE_EXPIRY_MARGIN_S if saving else _EARLIEST_EXPIRY_MARGIN_S
