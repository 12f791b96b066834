"""COUNTERFOIL_EXPLORE_SEEDS names other seeds to run: `17`, or `100-199`."""

import os

import pytest

from tests.system.explore.world import World

ORDERS = 350


def seeds(usual, slow=()):
    if not (named := os.environ.get("COUNTERFOIL_EXPLORE_SEEDS")):
        return [usual, *(pytest.param(seed, marks=pytest.mark.slow) for seed in slow)]
    first, _, last = named.partition("-")
    return range(int(first), int(last or first) + 1)


def findings(result):
    return "\n".join([*map(str, result.violations[:20]), *result.errors[:3]])


@pytest.mark.parametrize("seed", seeds(0, slow=range(1, 5)))
async def test_the_guarantees_hold_and_everything_is_decided(explore, seed, record_property):
    result = await explore(seed, ORDERS)

    replay = f'COUNTERFOIL_EXPLORE_SEEDS={seed} make test ARGS="{__file__}"'
    assert not findings(result), f"{findings(result)}\nTo replay it: {replay}"
    assert result.payments >= ORDERS
    common = {"matched", "mismatch", "expired", "superseded", "canceled", "receipt api_accepted"}
    common |= {"adjust", "charge_afresh", "receipt suppressed"}
    common |= {"batch", "split", "top-up", "case surplus"}
    # A pruned source can leave a gap in the account's history, which sends requests to review.
    if "case history_gap" not in result.endings:
        common |= {"request", "case unclaimed_credit"}
    common |= {"refund succeeded", "refund failed", "case refund_not_sent"}
    assert common <= result.endings.keys()
    record_property("payments", result.payments)
    record_property("faults", dict(result.weather.struck))


async def test_an_unexpected_exception_ends_the_run_at_once(explore, monkeypatch):
    def broken(*arguments):
        raise RuntimeError("a mistake in the rig")

    monkeypatch.setattr(World, "wake", broken)

    with pytest.raises(AssertionError, match="a mistake in the rig"):
        await explore(0, 20)


async def test_a_seed_replays_its_run_turn_for_turn(explore):
    # SES is the provider whose client also works in another thread.
    first, again = [await explore(5, 20, mail="ses", oddity=2) for _ in range(2)]

    assert first.fingerprint == again.fingerprint
    assert first.weather.struck == again.weather.struck
    assert first.weather.struck.total() > 20


@pytest.mark.parametrize("seed", seeds(2))
async def test_garbled_replies_stop_no_worker_confirm_nothing_and_leak_nothing(explore, seed):
    result = await explore(seed, 40, replicas=1, only=["garbled reply"])

    assert result.weather.struck["garbled reply"] > 20
    assert not result.errors, result.errors[0]
    assert not [each for each in result.violations if each.guarantee in ("G1", "G3", "G6", "G10")]
