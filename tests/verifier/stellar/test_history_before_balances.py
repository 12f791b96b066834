"""History from before an account's first balances, which no earlier balances can check (G11)."""

from random import Random

import pytest
from stellar_sdk import StrKey

from counterfoil_sandbox.simulators.stellar import USDC, Leg, Node
from payment_verifier.rails.stellar.sources.rpc_feeds import RpcFeeds
from payment_verifier.rails.stellar.workers.checkpoint import CheckpointAttempt
from tests.system.request_plans import Request
from tests.verifier.stellar.books import CHECKPOINT_S, Books
from tests.verifier.stellar.test_watching_faults import pay


@pytest.mark.parametrize("pruned", [0, 1])
async def test_a_pruned_node_hides_no_history_from_before_the_first_balances(world, pruned):
    await world.run(10)
    pay(world, 1)
    await world.run(30)
    world.sim.nodes.append(Node())
    world.sim.nodes[pruned].oldest_ledger = pay(world, 2).sequence
    books = Books(world, world.shop)
    await books.request(since_s_ago=35)
    await world.run(CHECKPOINT_S)
    assert (await books.credits(), await books.gaps()) == ([1, 2], [])


async def paid_before_watching(world, since_s_ago=35):
    await world.run(10)
    pay(world, 1)
    await world.run(30)
    books = Books(world, world.shop)
    await books.request(since_s_ago)
    return books


async def test_a_source_that_hides_what_came_before_the_first_balances_opens_a_case(world):
    world.sim.node.filtered = True
    books = await paid_before_watching(world)
    await world.run(CHECKPOINT_S)
    assert ["no source lists" in gap for gap in await books.gaps()] == [True]


async def test_what_one_source_hides_before_the_first_balances_is_read_from_another(stopped):
    honest = await stopped.sim.add_endpoint()
    stopped.sim.node.filtered = True
    await stopped.start(stopped.url(stopped.sim), stopped.url(honest))
    books = await paid_before_watching(stopped)
    await stopped.run(CHECKPOINT_S)
    assert (await books.credits(), await books.gaps()) == ([1], [])


@pytest.mark.parametrize("retention_ledgers", [None, 6])
async def test_a_change_just_before_the_wanted_history_opens_no_case(world, retention_ledgers):
    world.sim.node.retention_ledgers = retention_ledgers
    books = await paid_before_watching(world, since_s_ago=15)
    await world.run(CHECKPOINT_S)
    assert (await books.credits(), await books.gaps()) == ([], [])
    assert await books.read_to() > world.clock() - CHECKPOINT_S


@pytest.mark.parametrize("kind", ["rpc"])
async def test_a_change_before_the_wanted_history_starts_no_scan(stopped, monkeypatch):
    other = stopped.sim.wallet("other").address
    for number in range(120):
        to = stopped.shop if number == 100 else other
        stopped.network.stage([stopped.buyer.pay(to, "1", USDC).xdr])
        await stopped.skip(5)
    await stopped.start()
    monkeypatch.setattr(RpcFeeds, "scan", lambda *_: pytest.fail("it scans the whole network"))
    request = Request(Random(0), stopped.shop, 1, int(stopped.clock()) - 90, pay_within_s=60)
    await stopped.send(request.message | {"payment_id": "pay", "order_id": "order"})
    await stopped.run(5)
    assert await stopped.state() == ("closed", "lapsed")


async def test_a_change_that_is_hidden_from_a_request_that_reaches_further_back_opens_a_case(world):
    world.sim.node.filtered = True
    books = await paid_before_watching(world, since_s_ago=0)
    await world.run(10)
    assert await books.gaps() == []
    await books.request(since_s_ago=45)
    await world.run(CHECKPOINT_S)
    (gap,) = await books.gaps()
    assert "no source lists" in gap and "from 2027-01-01 00:00:05" in gap


async def test_a_pruned_start_does_not_excuse_a_hidden_change_after_it(world):
    await world.run(20)
    world.sim.node.oldest_ledger = world.network.latest.sequence
    world.sim.node.filtered = True
    books = await paid_before_watching(world, since_s_ago=55)
    await world.run(2 * CHECKPOINT_S)
    assert ["no source lists" in gap for gap in await books.gaps()] == [False, True]


@pytest.mark.parametrize("kind", ["horizon"])
@pytest.mark.parametrize("pruned", [0, 1])
async def test_a_page_that_may_have_skipped_pruned_history_is_not_taken_as_complete(world, pruned):
    await world.run(10)
    pay(world, 1)
    await world.run(30)
    # One node claims to have the first payment's ledger, and the other lists only the second.
    world.sim.nodes[:] = [Node(filtered=True)]
    world.sim.nodes.insert(pruned, Node(oldest_ledger=pay(world, 2).sequence))
    books = Books(world, world.shop)
    await books.request(since_s_ago=35)
    await world.run(CHECKPOINT_S)
    assert await books.credits() == [2]
    assert ["has pruned" in gap for gap in await books.gaps()] == [True]


@pytest.mark.parametrize("kind", ["horizon"])
@pytest.mark.parametrize("pruned", [0, 1])
async def test_a_page_that_may_have_skipped_a_contracts_history_opens_a_case(world, pruned):
    contract = StrKey.encode_contract(bytes(range(32)))
    await world.run(10)
    world.network.land(world.buyer.contract_transfer(Leg(contract, "1", USDC)).xdr)
    await world.run(30)
    world.sim.nodes[:] = [Node(filtered=True)]
    world.sim.nodes.insert(pruned, Node(oldest_ledger=pay(world, 2).sequence))
    books = Books(world, contract)
    await books.request(since_s_ago=35)
    await world.run(CHECKPOINT_S)
    assert ["has pruned" in gap for gap in await books.gaps()] == [True]


@pytest.mark.parametrize("kind", ["horizon"])
@pytest.mark.parametrize("pruned", [0, 1])
async def test_a_credit_does_not_wait_while_nodes_disagree_about_earlier_history(world, pruned):
    await world.run(40)
    world.sim.nodes.append(Node())
    world.sim.nodes[pruned].oldest_ledger = pay(world, 2).sequence
    books = Books(world, world.shop)
    await books.request(since_s_ago=35)
    await world.run(10)
    assert (await books.credits(), await books.gaps()) == ([2], [])


@pytest.mark.parametrize("kind", ["horizon"])
async def test_reading_again_ends_although_retention_keeps_pruning_the_start(world, monkeypatch):
    search = CheckpointAttempt.search

    async def search_for_a_ledger(*arguments):
        await world.skip(5)
        return await search(*arguments)

    monkeypatch.setattr(CheckpointAttempt, "search", search_for_a_ledger)
    await world.run(300)
    world.sim.node.retention_ledgers, world.sim.node.filtered = 40, True
    books = await paid_before_watching(world, since_s_ago=300)
    await world.run(4 * CHECKPOINT_S)
    assert ["no source lists" in gap for gap in await books.gaps()] == [False, True]
    assert await books.read_to() > world.clock() - CHECKPOINT_S


async def test_a_request_older_than_all_history_opens_a_case(world):
    await world.run(60)
    world.sim.node.oldest_ledger = world.network.latest.sequence - 2
    books = Books(world, world.shop)
    await books.request(since_s_ago=50)
    await world.run(35)
    assert ["has pruned the ledgers before" in gap for gap in await books.gaps()] == [True]
