"""An account's feed finds the payments to it for fewer requests than lookups or whole ledgers."""

from random import Random

import pytest

from counterfoil_sandbox.simulators.faults import Fault
from payment_verifier.rails.stellar.lookup import Lookup
from tests.verifier.stellar.world import CONFIRMED, MISMATCH

pytestmark = pytest.mark.parametrize("kind", ["horizon"])


async def sell(world, count):
    """One payment every two seconds, reported just before it is submitted."""
    for _ in range(count):
        envelope = world.buyer.pay(world.shop, "1")
        await world.deliver(envelope.message(envelope.hash))
        world.network.stage([envelope.xdr])
        await world.run(2)


@pytest.mark.parametrize(("watched", "budget"), [(False, 0), (False, 3600), (True, 3600)])
async def test_a_quiet_shop_costs_under_900_requests_an_hour(stopped, watched, budget):
    own = stopped.shop if watched else ""
    await stopped.start(stellar_requests_per_hour=budget, stellar_accounts=own)
    await sell(stopped, 10)
    before = stopped.sim.faults.total_requests
    await sell(stopped, 40)
    assert stopped.sim.faults.total_requests - before <= 80 * 900 / 3600
    await stopped.run(2)
    assert await stopped.states() == {CONFIRMED: 50}


async def test_a_payment_that_the_feed_does_not_list_is_looked_up_after_all(world):
    await sell(world, 5)
    astray = world.buyer.pay(world.sim.wallet("stranger").address, "1")
    expected = [{"destination": world.shop, "asset": "native", "amount": "1"}]
    world.network.stage([astray.xdr])
    await world.deliver(astray.message("pay", stellar={"expected": expected}))
    await sell(world, 9)
    assert await world.state() == MISMATCH


async def test_a_source_without_feeds_is_asked_by_hash(world):
    world.sim.faults.add(Fault(path="/accounts/*/transactions", status=501, times=None))
    await sell(world, 8)
    await world.run(16)
    assert await world.states() == {CONFIRMED: 8}


async def test_a_scattered_backlog_costs_a_request_for_every_fifty_payments(stopped):
    await stopped.start(stellar_requests_per_hour=3600)
    rng, envelopes = Random(1), []
    while len(envelopes) < 600:
        ledger = [
            stopped.buyer.pay(stopped.shop, "1", max_time=0) for _ in range(rng.randint(1, 5))
        ]
        stopped.network.land(*(each.xdr for each in ledger))
        envelopes += ledger
    await stopped.skip(400)
    rng.shuffle(envelopes)
    await stopped.send(*(each.message(each.hash) for each in envelopes))
    await stopped.run(1)
    assert await stopped.states() == {CONFIRMED: len(envelopes)}
    assert stopped.sim.faults.total_requests <= 0.02 * len(envelopes)


async def test_on_a_low_budget_no_ledger_is_followed_for_a_backlog_that_has_landed(
    stopped, monkeypatch
):
    await stopped.start(stellar_requests_per_hour=3600)
    envelopes = [stopped.buyer.pay(stopped.shop, "1") for _ in range(60)]
    for envelope in envelopes:
        stopped.network.land(envelope.xdr)
    await stopped.deliver(*(each.message(each.hash) for each in envelopes))
    follower = stopped.replicas[0].workers["follower:testnet"]
    check = Lookup.check

    async def while_the_follower_runs(*arguments, **options):
        await follower.step()
        return await check(*arguments, **options)

    monkeypatch.setattr(Lookup, "check", while_the_follower_runs)
    await stopped.run(3)
    assert await stopped.states() == {CONFIRMED: 60}
    assert not [route for route in stopped.sim.faults.requests if "/ledgers/" in route]


async def test_the_feed_rests_while_whole_ledgers_are_followed(stopped):
    await stopped.start(stellar_requests_per_hour=3600)
    feed_pages = []
    for _ in range(16):
        envelopes = [stopped.buyer.pay(stopped.shop, "1") for _ in range(12)]
        await stopped.deliver(*(each.message(each.hash) for each in envelopes))
        stopped.network.stage(each.xdr for each in envelopes)
        await stopped.run(1)
        feed_pages.append(stopped.sim.faults.requests["GET /accounts/{id}/transactions"])
    assert 0 < feed_pages[5] == feed_pages[-1]
    await sell(stopped, 25)  # Following ends, and the feed takes over.
    await stopped.run(5)
    assert await stopped.states() == {CONFIRMED: 16 * 12 + 25}


async def test_a_backlog_read_by_feed_is_not_held_up_by_payments_that_never_landed(stopped):
    await stopped.start(stellar_requests_per_hour=3600)
    in_feed = [stopped.buyer.pay(stopped.shop, "1", max_time=0) for _ in range(600)]
    other, elsewhere = stopped.sim.wallet("other buyer"), stopped.sim.wallet("other shop").address
    last, *abandoned = (other.pay(elsewhere, "1", max_time=0) for _ in range(11))
    for part in ([last], in_feed):
        stopped.network.land(*(each.xdr for each in part))
    await stopped.skip(3600)

    for part in (in_feed, abandoned, [last]):
        await stopped.send(*(each.message(each.hash) for each in part))

    assert await stopped.state(last.hash) == CONFIRMED
