"""Payments that never land cost few requests, and do not keep paid ones waiting."""

from itertools import pairwise

import pytest

from counterfoil_sandbox.simulators.stellar import NATIVE
from tests.verifier.stellar.test_economy import messages, slowest_confirmation_s
from tests.verifier.stellar.world import CONFIRMED, EXPIRED, MISMATCH


def never_landing(world, count, valid_seconds):
    wallets = (world.sim.wallet(f"gone {number}", {NATIVE: "5"}) for number in range(count))
    return [wallet.pay(world.shop, "1", valid_seconds=valid_seconds) for wallet in wallets]


async def pay_steadily(world, count, every_s):
    """Each lands in the first ledger after its message."""
    for _ in range(count):
        envelope = world.buyer.pay(world.shop, "5")
        await world.send(*messages([envelope]))
        world.network.stage([envelope.xdr])
        await world.run(every_s)


@pytest.mark.parametrize(
    ("kind", "told", "count", "valid_seconds", "seconds"),
    [
        ("horizon", False, 200, 30, 105),
        pytest.param("rpc", True, 200, 30, 105, marks=pytest.mark.slow),
        pytest.param("horizon", True, 2000, 300, 910, marks=pytest.mark.slow),
    ],
)
async def test_under_the_default_quota_paid_ones_confirm_and_proofs_keep_coming(
    stopped, told, count, valid_seconds, seconds
):
    world = stopped
    world.sim.limit_rate(3600)
    await world.start(**{"stellar_requests_per_hour": 3600} if told else {})
    await world.send(*messages(never_landing(world, count, valid_seconds)))

    proven = []
    for _ in range(seconds // 35):
        await pay_steadily(world, 5, every_s=7)
        proven.append((await world.states())[EXPIRED])
    await world.run(5)

    assert (await world.states())[CONFIRMED] == 5 * len(proven)
    assert await slowest_confirmation_s(world) <= 5
    since_expiry = proven[valid_seconds // 35 :]
    assert all(later - earlier >= 10 for earlier, later in pairwise(since_expiry))
    assert world.sim.limiter.refused == 0


@pytest.mark.parametrize(
    ("kind", "count", "valid_seconds", "requests_each"),
    [
        ("horizon", 150, 40, 2),
        ("rpc", 150, -10, 1.2),
        pytest.param("horizon", 4000, 300, 2, marks=pytest.mark.slow),
    ],
)
async def test_an_expiry_costs_under_two_requests(world, count, valid_seconds, requests_each):
    await world.send(*messages(never_landing(world, count, valid_seconds)))
    await world.run(max(valid_seconds + 10, 0))
    assert await world.states() == {EXPIRED: count}
    assert world.sim.faults.total_requests <= requests_each * count


@pytest.mark.parametrize("kind", ["horizon"])
@pytest.mark.parametrize(("ledgers_ago", "within_s"), [(10, 16), (70, 460)])
async def test_a_paid_one_among_them_is_found_even_if_its_submitted_at_is_wrong(
    world, ledgers_ago, within_s
):
    paid = world.buyer.pay(world.shop, "5")
    world.network.land(paid.xdr)
    await world.run(5 * ledgers_ago)
    await world.send(*messages(never_landing(world, 40, valid_seconds=600)))
    await world.run(1)
    fresh = world.buyer.pay(world.shop, "5").message("unused")["submitted_at"]
    await world.send(paid.message("pay", stellar={"payer": paid.source}, submitted_at=fresh))
    await world.run(within_s)
    assert await world.state() == CONFIRMED


@pytest.mark.parametrize("kind", ["horizon"])
@pytest.mark.parametrize("bare_hash", [True, False])
async def test_one_that_paid_another_account_is_not_left_to_the_shops_feed(world, bare_hash):
    astray = world.buyer.pay(world.sim.wallet("stranger").address, "5")
    world.network.land(astray.xdr)
    await world.run(20)
    await world.send(*messages(never_landing(world, 40, valid_seconds=600)))
    await world.run(1)
    message = astray.message("pay", bare_hash=bare_hash)
    message["stellar"]["expected"][0]["destination"] = world.shop
    await world.send(message)
    await world.run(16)
    assert await world.state() == MISMATCH


@pytest.mark.parametrize("kind", ["horizon"])
async def test_no_request_is_wasted_on_a_proof_that_the_budget_cannot_finish(stopped):
    world = stopped
    envelopes = never_landing(world, 8, valid_seconds=20)
    await world.start(stellar_requests_per_hour=360)
    await world.deliver(*messages(envelopes))
    await world.skip(60)
    await world.run(240)
    assert await world.states() == {EXPIRED: 8}
    assert world.sim.faults.requests["GET /accounts/{id}"] == 8
