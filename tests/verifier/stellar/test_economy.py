"""How many requests it takes, counted at the simulator. The clock moves only when told to."""

import time
from functools import cache
from inspect import signature
from random import Random

import pytest

from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import NATIVE, USDC, Leg, Node, Wallet, keypair
from payment_verifier.rails.stellar.lookup import Lookup
from payment_verifier.rails.stellar.wiring import open_rail
from payment_verifier.rails.stellar.workers import checker, ledger_reader
from tests.verifier.stellar.world import CONFIRMED, EXPIRED, LEDGER_S, PENDING, START

STRANGERS = 200


@cache
def signed(buyer, count):
    """Signing is the slow part, so the tests share envelopes. Each has its own destination."""
    wallet = Wallet(buyer, clock=lambda: START)
    return [wallet.pay(shop(n), "1", max_time=0) for n in range(count)]


@cache
def shop(number):
    return keypair(f"shop {number}").public_key


def payable(world, count, buyer="regular", most=2000):
    envelopes = signed(buyer, most)[:count]
    world.network.fund(envelopes[0].source, {NATIVE: 10**15}, sequence=0)
    for envelope in envelopes:
        world.network.fund(envelope.legs[0].destination, {NATIVE: 10**7})
    return envelopes


def messages(envelopes):
    return [envelope.message(envelope.hash) for envelope in envelopes]


async def trade(world, per_second, seconds, *, late=False):
    """Ledgers with strangers in them, and one payment in 500 that never lands.

    Messages come just before their transactions are submitted, or if `late` after they land.
    Returns the number of requests made by the end of each second.
    """
    ours = payable(world, per_second * seconds)
    strangers = payable(world, STRANGERS * seconds // LEDGER_S, "stranger", 1200)
    unpublished, spent = [], []
    for second in range(seconds):
        batch = ours[second * per_second :][:per_second]
        if second * per_second % 500 == 0:
            lost = world.sim.wallet(f"lost {second}").pay(world.shop, "1", valid_seconds=12)
            await world.deliver(*messages([lost]))
        if late and second % LEDGER_S == 0:
            await world.deliver(*messages(unpublished))
            unpublished = []
        unpublished += batch
        if not late:
            await world.deliver(*messages(batch))
        crowd = strangers[second * STRANGERS // LEDGER_S :][: STRANGERS // LEDGER_S]
        world.network.stage(envelope.xdr for envelope in batch + crowd)
        await world.run(1)
        spent.append(world.sim.faults.total_requests)
    if late:
        await world.deliver(*messages(unpublished))
    return spent


async def slowest_confirmation_s(world):
    return await world.db.fetchval(
        "SELECT max(extract(epoch FROM updated_at - (verdict::json #>> '{transfer,closed_at}')"
        "::timestamptz)) FROM payments"
    )


async def test_no_requests_while_nothing_is_pending(world):
    await world.run(10)
    assert world.sim.faults.total_requests == 0

    envelopes = payable(world, 20)
    world.network.stage(envelope.xdr for envelope in envelopes)
    await world.send(*messages(envelopes))
    await world.run(6)
    assert await world.states() == {CONFIRMED: 20}
    spent = world.sim.faults.total_requests
    await world.run(120)
    assert world.sim.faults.total_requests == spent


async def test_a_hundred_payments_a_second_cost_a_twentieth_of_a_request_each(world):
    await world.start()  # A second replica adds none.
    count = 100 * len(await trade(world, 100, 20))
    await world.run(0.3)
    assert (await world.states())[CONFIRMED] == count
    assert await slowest_confirmation_s(world) <= 0.25

    await world.run(25)
    assert await world.states() == {CONFIRMED: count, EXPIRED: 4}
    assert world.sim.faults.total_requests <= 0.05 * count


@pytest.mark.parametrize(("kind", "told"), [("rpc", True), ("horizon", False)])
async def test_fifty_payments_a_second_fit_in_the_default_quota(stopped, told):
    world = stopped
    world.sim.limit_rate(3600)
    await world.start(**{"stellar_requests_per_hour": 3600} if told else {})
    spent = await trade(world, 50, 30, late=not told)
    await world.run(2)
    assert await world.states() == {CONFIRMED: 1500, EXPIRED: 2, PENDING: 1}
    # The first ledgers cost a few more, to learn the network and its rhythm.
    assert spent[9] <= 30
    assert spent[29] - spent[9] <= 20


@pytest.mark.parametrize(("kind", "remembered_bytes"), [("rpc", 2**25), ("horizon", 2**17)])
async def test_a_backlog_that_has_landed_is_read_in_pages(world, monkeypatch, remembered_bytes):
    monkeypatch.setattr(ledger_reader, "_RECENT_BYTES", remembered_bytes)
    envelopes = payable(world, 900)
    for start in range(0, 900, 300):
        world.network.land(*(envelope.xdr for envelope in envelopes[start : start + 300]))
    await world.skip(3600)
    backlog = messages(Random(1).sample(envelopes, 900))

    await world.send(*backlog[:600])
    await world.send(*backlog[600:])

    assert await world.states() == {CONFIRMED: 900}
    assert world.sim.faults.total_requests <= 0.05 * 900
    assert await world.db.fetchval(
        "SELECT count(*) = 900 FROM evidence WHERE detail->>'status' = 'in_ledger'"
    )


async def test_a_thin_backlog_is_looked_up_by_hash(world):
    envelopes = payable(world, 60)
    for envelope in envelopes:
        world.network.land(envelope.xdr)
    await world.skip(3600)
    await world.send(*messages(envelopes))
    assert await world.states() == {CONFIRMED: 60}
    assert world.sim.faults.total_requests <= 60 + 15


async def test_a_crowd_of_new_payments_does_not_hide_one_from_an_unread_ledger(world):
    early = world.buyer.pay(world.shop, "5")
    world.network.land(early.xdr)
    await world.skip(60)
    await world.send(*messages(payable(world, 20)))
    await world.send(early.message("pay"))
    await world.run(16)
    assert await world.state() == CONFIRMED


@pytest.mark.parametrize("trouble", ["stale node", "errors"])
async def test_no_page_is_skipped_when_a_source_falters(world, trouble):
    envelopes = payable(world, 450)
    await world.send(*messages(envelopes))
    if trouble == "errors":
        world.sim.faults.add(Fault(times=None, probability=0.3))
    else:
        world.sim.nodes.append(Node(stalled_at_ledger=world.network.latest.sequence))
    world.network.stage(envelope.xdr for envelope in envelopes)
    await world.run(14)
    assert await world.states() == {CONFIRMED: 450}
    assert world.sim.faults.total_requests < 60


async def test_a_contract_call_reported_after_its_ledger_was_read_costs_one_request(world):
    call = world.buyer.contract_transfer(Leg(world.shop, "5", USDC))
    crowd = payable(world, 100)
    await world.send(*messages(crowd))
    world.network.stage(envelope.xdr for envelope in (*crowd, call))
    await world.run(LEDGER_S + 1)
    before = world.sim.faults.total_requests

    await world.send(call.message("pay"))

    assert (await world.state(), world.sim.faults.total_requests - before) == (CONFIRMED, 1)


async def test_overdue_payments_get_a_trickle_and_fresh_ones_go_first(world):
    await world.deliver(*messages(payable(world, 300)))
    await world.skip(7200)
    await world.db.execute("UPDATE checks SET overdue = true")
    envelope = world.buyer.pay(world.shop, "5")
    world.network.land(envelope.xdr)

    await world.send(envelope.message("pay"))

    assert await world.states() == {CONFIRMED: 1, PENDING: 300}
    assert world.sim.faults.total_requests <= 2 + 10 * 2
    await world.run(1)
    assert 10 < await world.db.fetchval("SELECT count(*) FROM checks WHERE checks > 0") <= 50


async def test_payments_that_an_outage_made_overdue_are_caught_up_as_a_backlog(world):
    envelopes = payable(world, 600)
    await world.deliver(*messages(envelopes))
    world.network.land(*(envelope.xdr for envelope in envelopes))
    await world.skip(7200)
    await world.db.execute("UPDATE checks SET overdue = true")

    await world.run(1)

    assert await world.states() == {CONFIRMED: 600}
    assert world.sim.faults.total_requests < 40


async def test_overdue_payments_are_decided_though_fresh_ones_never_let_up(world, monkeypatch):
    monkeypatch.setattr(checker, "_BATCH", 12)
    envelopes = payable(world, 52)
    await world.deliver(*messages(envelopes[:40]))
    world.network.land(*(envelope.xdr for envelope in envelopes[:40]))
    await world.skip(7200)
    await world.db.execute("UPDATE checks SET overdue = true")
    await world.deliver(*messages(envelopes[40:]))

    for _ in range(8):
        await world.db.execute("UPDATE checks SET due_at = stored_at - '1h'::interval")
        await world.replicas[0].workers["checks:testnet"].step()

    assert await world.states() == {CONFIRMED: 40, PENDING: 12}


async def test_with_no_time_for_all_the_oldest_payment_is_not_the_one_left_over(world, monkeypatch):
    oldest, recent, *young = payable(world, 14)
    world.network.land(oldest.xdr)
    world.network.land(recent.xdr)
    for batch, seconds in (([oldest], 100), ([recent], 100), (young, 1)):
        await world.deliver(*messages(batch))
        await world.skip(seconds)
    # Left over before, it is now at the back of the queue.
    await world.db.execute("UPDATE checks SET due_at = clock() WHERE payment_id = $1", oldest.hash)
    check = Lookup.check

    async def slowly(*arguments, **options):
        world.clock.elapsed_s += 6
        return await check(*arguments, **options)

    monkeypatch.setattr(Lookup, "check", slowly)
    monkeypatch.setattr(checker, "WORTH_A_PAST_LEDGER", 0)

    await world.replicas[0].workers["checks:testnet"].step()

    assert [await world.state(each.hash) for each in (oldest, recent)] == [CONFIRMED, PENDING]


@pytest.mark.parametrize("age_s", [600, 7200], ids=["fresh", "overdue"])
async def test_a_429_costs_a_backlog_only_the_wait_that_it_asks_for(world, age_s):
    envelopes = payable(world, 60)
    await world.deliver(*messages(envelopes))
    for start in range(0, 60, 2):
        world.network.land(*(envelope.xdr for envelope in envelopes[start : start + 2]))
    await world.skip(age_s)
    world.sim.faults.add(Fault(status=429, retry_after=2, skip=14))

    await world.run(3)

    assert await world.states() == {CONFIRMED: 60}
    assert sum(world.sim.faults.injected.values()) == 1


def test_the_rail_times_its_pauses_by_a_clock_that_cannot_be_set_back():
    assert signature(open_rail).parameters["clock"].default is time.monotonic


async def test_a_second_source_is_followed_when_the_first_stalls(stopped):
    world = stopped
    await world.start(world.url(world.sim), world.url(await world.sim.add_endpoint(Node())))
    world.sim.node.stalled_at_ledger = world.network.latest.sequence
    envelopes = payable(world, 100)
    await world.send(*messages(envelopes))
    world.network.stage(envelope.xdr for envelope in envelopes)
    await world.run(10)
    assert await world.states() == {CONFIRMED: 100}


async def test_a_backlog_is_not_held_up_by_its_payments_that_never_landed(world):
    envelopes = payable(world, 1530)
    read_first, abandoned, read_last = envelopes[:1500], envelopes[1510:], envelopes[1500:1510]
    for part in (read_first, read_last):
        world.network.land(*(envelope.xdr for envelope in part))
    await world.skip(3600)

    for part in (read_first, abandoned[:12], read_last):
        await world.send(*messages(part))

    assert await world.states() == {CONFIRMED: 1510, PENDING: 12}
    assert world.sim.faults.total_requests <= 0.05 * 1510
