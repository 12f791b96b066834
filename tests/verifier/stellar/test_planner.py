"""What to ask and when. These are pure rules, so no server or database is needed."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from payment_verifier.rails.stellar.rules.backlog import (
    FollowingDemand,
    OverduePacer,
    PastLedgerSavings,
    Sampler,
)
from payment_verifier.rails.stellar.rules.envelope import Bounds, Transaction
from payment_verifier.rails.stellar.rules.planner import (
    Conditions,
    Pending,
    Planner,
    Priority,
    Step,
)
from payment_verifier.rails.stellar.rules.sequence_order import transactions_ahead

QUIET = Conditions(now=1000)
FOLLOWING = Conditions(now=1000, busy=True, following=True, followed_since=500)
CANNOT_FOLLOW = Conditions(now=1000, busy=True)


@pytest.fixture
def planner():
    return Planner(Random(0))


@pytest.mark.parametrize(
    ("pending", "conditions", "step"),
    [
        (Pending(1), QUIET, Step.ASK),
        (Pending(1), FOLLOWING, Step.SAMPLE),
        (Pending(1, refused=True), FOLLOWING, Step.ASK),
        (Pending(20), FOLLOWING, Step.ASK),
        (Pending(20, unlisted=True), FOLLOWING, Step.SAMPLE),
        (Pending(20, unlisted=True), CANNOT_FOLLOW, Step.ASK),
        (Pending(300, unlisted=True), FOLLOWING, Step.ASK),
        (Pending(60, expired_s=7, unlisted=True), FOLLOWING, Step.ASK),
        (Pending(60, missed_at=950), FOLLOWING, Step.SKIP),
        (Pending(60, missed_at=950), FOLLOWING._replace(followed_since=960), Step.ASK),
        (Pending(400, missed_at=650), FOLLOWING, Step.ASK),
        (Pending(60, expired_s=3, missed_at=950), FOLLOWING, Step.SKIP),
        (Pending(60, expired_s=7, missed_at=950), FOLLOWING, Step.ASK),
    ],
)
def test_a_payment_is_skipped_only_if_following_is_sure_to_find_it(
    planner, pending, conditions, step
):
    assert planner.step(pending, conditions) is step


@pytest.mark.parametrize(
    ("pending", "conditions", "priority"),
    [
        (Pending(1), QUIET, Priority.FRESH),
        (Pending(100, expired_s=-200), QUIET, Priority.FRESH),
        (Pending(100, expired_s=10), QUIET, Priority.BACKLOG),
        (Pending(2000), QUIET, Priority.BACKLOG),
        (Pending(1), CANNOT_FOLLOW, Priority.FRESH),
        (Pending(100), CANNOT_FOLLOW, Priority.BACKLOG),
        (Pending(100), FOLLOWING, Priority.BACKLOG),
    ],
)
def test_payments_that_will_not_land_leave_the_budget_to_those_that_may(
    planner, pending, conditions, priority
):
    assert planner.question(pending, conditions).priority is priority


def test_a_new_payment_is_looked_up_as_soon_as_following_stops(planner):
    assert planner.next_check_s(Pending(1), FOLLOWING) == 14
    assert planner.next_check_s(Pending(1), FOLLOWING._replace(following_until=1004)) == 4


def test_checks_start_at_the_account_while_nothing_is_being_found(planner):
    expired, starts = Pending(400, expired_s=100), []
    for missed in (True, True, True, True, False):
        planner.note_answer(missed=missed)
        starts.append(planner.question(expired, QUIET).account_first)
    assert starts == [False, False, True, True, False]


@given(st.floats(0, 1e9), st.none() | st.floats(-1e9, 1e9), st.booleans(), st.booleans())
def test_checks_never_stop_and_never_sleep_through_an_expiry(age_s, expired_s, low_budget, busy):
    conditions = Conditions(0, low_budget, busy, following=busy)
    delay_s = Planner(Random(0)).next_check_s(Pending(age_s, expired_s), conditions)
    assert 0 < delay_s <= 3600
    assert expired_s is None or expired_s > 0 or expired_s + delay_s <= 7.001


@pytest.mark.parametrize("count", [50, 2000])
def test_a_deferred_backlog_keeps_the_budget_busy_without_flooding_the_queue(planner, count):
    """One request a second, and each payment needs one."""
    expired, due, now, leases = Pending(400, expired_s=100), Counter({0: count}), 0, 0
    while due:
        spare = min(due) - now
        now += spare
        leases += (batch := due.pop(now))
        for _ in range(batch - spare):
            due[round(now + planner.over_budget_s(expired, Conditions(now), 1, 1))] += 1
    assert now <= 1.1 * count + 10
    assert leases <= count + 25 * now


def test_a_fresh_payment_is_not_deferred_behind_a_backlog(planner):
    for _ in range(5000):
        planner.over_budget_s(Pending(400, expired_s=100), QUIET, 1, 1)
    assert planner.over_budget_s(Pending(2), QUIET, 1, 1) <= 1.2


def test_ledgers_are_followed_during_a_burst_of_arrivals():
    demand = FollowingDemand()
    for second in range(0, 100, 2):
        demand.note_arrivals(1, second, low_budget=False)
    assert not demand.is_high(100)
    demand.note_arrivals(10, 100, low_budget=False)
    assert (demand.is_high(129), demand.is_high(131)) == (True, False)


def test_ledgers_are_followed_while_many_payments_wait_but_not_for_one_that_is_checked_often():
    demand = FollowingDemand()
    for second in range(100):
        demand.note_waiting(second + 1)
        assert not demand.is_high(second)
    for _ in range(20):
        demand.note_waiting(300)
    assert (demand.is_high(300), demand.is_high(310)) == (True, False)


def test_sampling_goes_on_only_while_it_finds_past_ledgers():
    sampler = Sampler()
    assert sampler.allowed(0) == 1
    sampler.note_samples(1, 0, 0, 0, low_budget=False)
    assert (sampler.allowed(1), sampler.allowed(5)) == (0, 1)
    sampler.note_past_find()
    assert sampler.allowed(1) == 8
    for _ in range(20):
        sampler.note_saved(50)
    sampler.note_past_find()
    assert sampler.allowed(1) == 18
    sampler.note_saved(1_000_000)
    assert sampler.allowed(1) == 100
    sampler.note_samples(1, 0, 1, 1, low_budget=False)
    assert sampler.allowed(2) == 0


@pytest.mark.parametrize(("payments_a_page", "least", "most"), [(0, 5, 25), (50, 1000, 1000)])
def test_past_ledgers_are_read_for_as_long_as_that_saves_lookups(payments_a_page, least, most):
    savings, pages = PastLedgerSavings(), 0
    for _ in range(1000):
        if savings.is_worth_reading(1, waiting=100):
            savings.note_reading(1, payments_a_page, low_budget=False)
            pages += 1
    assert least <= pages <= most


def test_overdue_payments_are_checked_slowly_unless_most_have_an_answer():
    pacer, batches = OverduePacer(), []
    for answered, missed in [(0, 10), (8, 2), (0, 0), (10, 490), (0, 10)]:
        batches.append(pacer.begin(30, full_batch=500))
        pacer.end(0, answered, missed, slowly=False)
    assert batches == [10, 10, 500, 500, 10]


@pytest.mark.parametrize(
    ("min_sequence", "account_sequence", "queued", "ahead"),
    [
        (None, 9, None, 0),
        (None, 6, 7, 3),
        (None, 12, None, 0),
        (None, 9, 9, 0),
        (None, 9, 10, 0),
        (2, 5, None, 0),
        (2, 5, 7, 1),
        (7, 5, None, 2),
    ],
)
def test_an_envelope_waits_until_core_could_queue_it(min_sequence, account_sequence, queued, ahead):
    transaction = Transaction("G", 10, Bounds(min_sequence=min_sequence), None, ())
    assert transactions_ahead(transaction, account_sequence, queued) == ahead
