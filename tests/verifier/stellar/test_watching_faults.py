"""Whatever a server gets wrong, a credit is recorded once or a case names the gap (G11)."""

from base64 import b64decode, b64encode

import pytest

from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import LOOKALIKE_USDC, USDC, Leg, Node
from tests.verifier.stellar.books import CHECKPOINT_S, watching

WEEK_S = 7 * 86400
_TABLES = ("watched_accounts", "credits", "account_entries", "account_balances")


def pay(world, *amounts):
    return world.network.land(*(world.buyer.pay(world.shop, str(n), USDC).xdr for n in amounts))


async def restart(world, *urls, **settings):
    await world.start(*urls, stellar_accounts=world.shop, **settings)
    await world.run(5)


async def test_a_week_of_downtime_loses_nothing(stopped):
    books = await watching(stopped)
    await stopped.stop()
    for count in (1, 210, 3, 0, 12, 1, 1):
        pay(stopped, *[1] * count)
        await stopped.skip(WEEK_S / 7)
    await restart(stopped)
    assert len(await books.credits()) == 228
    await books.assert_complete()


async def test_a_cursor_older_than_the_history_opens_a_case_that_names_the_gap(stopped):
    books = await watching(stopped)
    await stopped.stop()
    first_lost = stopped.network.latest.sequence + 1
    pay(stopped, 1)
    await stopped.skip(3600)
    stopped.sim.node.oldest_ledger = oldest = pay(stopped, 2).sequence
    await restart(stopped)
    await stopped.run(CHECKPOINT_S)
    (gap,) = await books.gaps()
    assert f"to {oldest - 1}." in gap and int(gap.split()[5]) <= first_lost
    assert await books.credits() == [2]
    assert await books.read_to() > stopped.clock() - CHECKPOINT_S


async def test_history_that_one_source_has_pruned_is_read_from_another(stopped):
    archive = await stopped.sim.add_endpoint()
    urls = stopped.url(stopped.sim), stopped.url(archive)
    books = await watching(stopped, *urls)
    await stopped.stop()
    pay(stopped, 1)
    await stopped.skip(3600)
    stopped.sim.node.oldest_ledger = pay(stopped, 2).sequence
    await restart(stopped, *urls)
    await books.assert_complete()


@pytest.mark.parametrize("pruned", [(0,), (1,), (0, 1), (0, 2)])
async def test_pruned_nodes_behind_a_balancer_open_no_gap(stopped, pruned):
    books = await watching(stopped)
    await stopped.stop()
    pay(stopped, 1)
    await stopped.skip(3600)
    oldest = pay(stopped, 2).sequence
    stopped.sim.nodes += [Node() for _ in pruned]
    for number in pruned:
        stopped.sim.nodes[number].oldest_ledger = oldest
    await restart(stopped)
    await books.assert_complete()
    assert await books.credits() == [1, 2]


async def test_a_source_that_lacks_the_history_only_for_a_moment_opens_no_gap(stopped):
    books = await watching(stopped)
    await stopped.stop()
    pay(stopped, 1)
    await stopped.skip(3600)
    stopped.sim.node.oldest_ledger = pay(stopped, 2).sequence
    await restart(stopped)
    await stopped.run(15)
    stopped.sim.node.oldest_ledger = Node().oldest_ledger
    await books.assert_complete()


async def test_a_quiet_account_outlasts_a_short_retention(stopped):
    stopped.sim.node.retention_ledgers = 20
    books = await watching(stopped)
    await stopped.run(200)
    await stopped.stop()
    await restart(stopped)
    pay(stopped, 1)
    await books.assert_complete()


@pytest.mark.parametrize("fresh_nodes", [1, 2])
async def test_a_stale_node_behind_a_balancer_delays_and_hides_nothing(stopped, fresh_nodes):
    books = await watching(stopped)
    stopped.sim.nodes += [Node() for _ in range(fresh_nodes)]
    stopped.sim.node.stalled_at_ledger = stopped.network.latest.sequence
    for amount in range(1, 16):
        closed_at = pay(stopped, amount).close_time
        for _ in range(2):
            await stopped.run(4)
            assert await books.read_to() < closed_at or amount in await books.credits()
    await stopped.run(CHECKPOINT_S)
    await books.assert_complete()


@pytest.mark.parametrize("kind", ["horizon"])
async def test_a_feed_that_is_silently_behind_proves_nothing_even_if_the_balance_is_unchanged(
    stopped,
):
    books, shop = await watching(stopped), stopped.sim.wallet("shop")
    stopped.sim.node.filtered = True
    closed_at = pay(stopped, 5).close_time
    sweep = stopped.buyer.fee_bump(shop.pay(stopped.buyer.address, "5", USDC))
    stopped.network.land(sweep.xdr)
    stopped.sim.faults.add(Fault(path="/ledgers/*/transactions", status=404, times=None))
    await stopped.run(2 * CHECKPOINT_S)
    assert await books.read_to() < closed_at
    stopped.sim.node.filtered = False
    await stopped.run(10)
    await books.assert_complete()
    assert await books.credits() == [5]


async def test_a_transaction_that_the_only_source_hides_opens_a_case(stopped):
    books = await watching(stopped)
    stopped.sim.node.filtered = True
    pay(stopped, 5)
    await stopped.run(CHECKPOINT_S)
    (gap,) = await books.gaps() or [""]
    if stopped.kind == "horizon":
        assert f"holds 5.0000000 {USDC} more" in gap
    stopped.network.land(stopped.buyer.pay(stopped.shop, "2").xdr)
    await stopped.run(CHECKPOINT_S)
    assert "holds 2.0000000 native more" in (await books.gaps())[-1]


@pytest.mark.parametrize("kind", ["horizon"])
async def test_a_transaction_that_one_source_hides_is_read_from_another(stopped):
    honest = await stopped.sim.add_endpoint()
    books = await watching(stopped, stopped.sim.horizon_url, honest.horizon_url)
    stopped.sim.node.filtered = True
    pay(stopped, 5)
    await books.assert_complete()


@pytest.mark.parametrize("kind", ["horizon"])
async def test_failover_between_horizon_and_rpc_counts_nothing_twice(stopped):
    rpc, shop = await stopped.sim.add_endpoint(), stopped.sim.wallet("shop")
    books = await watching(stopped, stellar_rpc_url=rpc.rpc_url)
    for down in (stopped.sim, rpc, stopped.sim):
        down.faults.add(Fault(status=503, times=None))
        before = len(await books.credits())
        call = stopped.buyer.contract_transfer(Leg(stopped.shop, "3", USDC))
        stopped.network.land(call.xdr, shop.pay(stopped.buyer.address, "1", USDC).xdr)
        pay(stopped, 1, 2)
        await stopped.run(40)
        assert len(await books.credits()) == before + 3
        down.faults.clear()
    await books.assert_complete()


@pytest.mark.parametrize("kind", ["rpc"])
@pytest.mark.parametrize("from_the_start", [True, False])
async def test_an_rpc_server_without_classic_events_misses_nothing(stopped, from_the_start):
    stopped.sim.node.classic_events = not from_the_start
    stopped.sim.crowd.strangers_per_ledger = 1
    books = await watching(stopped)
    await stopped.run(CHECKPOINT_S)
    stopped.sim.node.classic_events = False
    stopped.network.land(stopped.buyer.pay(stopped.shop, "1").xdr)
    pay(stopped, 2)
    await stopped.run(7)
    assert len(await books.credits()) == 2 * from_the_start
    await books.assert_complete()


async def test_a_testnet_reset_is_a_case_and_watching_goes_on(stopped):
    books = await watching(stopped)
    pay(stopped, 1)
    await stopped.run(3 * CHECKPOINT_S)
    stopped.network.reset()
    stopped.buyer, _ = stopped.sim.wallet("buyer"), stopped.sim.wallet("shop")
    await stopped.run(5)
    pay(stopped, 2)
    await stopped.run(2 * CHECKPOINT_S)
    (gap,) = await books.gaps()
    assert "The network was reset" in gap
    assert await books.credits() == [1, 2]
    assert await books.read_to() > stopped.clock() - CHECKPOINT_S


async def test_a_database_restored_under_a_running_verifier_reads_on_from_its_cursor(stopped):
    books = await watching(stopped)
    pay(stopped, 1)
    await stopped.run(10)
    backup = {t: await stopped.db.fetchval(f"SELECT json_agg({t})::text FROM {t}") for t in _TABLES}
    pay(stopped, 2)
    await stopped.run(CHECKPOINT_S)
    for table, rows in backup.items():
        await stopped.db.execute(f"DELETE FROM {table}")
        rows_of = f"json_populate_recordset(NULL::{table}, $1::text::json)"
        await stopped.db.execute(f"INSERT INTO {table} SELECT * FROM {rows_of}", rows)
    assert await books.credits() == [1]
    await books.assert_complete()
    assert await books.credits() == [1, 2]


@pytest.mark.parametrize("kind", ["horizon"])
async def test_a_replica_that_leads_again_drops_the_balances_that_it_read_before(stopped):
    books = await watching(stopped)
    pay(stopped, 1)
    await stopped.run(10)
    # With the feed failing, its next checkpoint gets no further than the balances.
    stopped.sim.faults.add(Fault(path="/accounts/*/transactions", status=400, times=None))
    await stopped.db.execute("UPDATE watched_accounts SET balance_wanted_at = clock()")
    await stopped.run(CHECKPOINT_S)
    paused = stopped.replicas.pop()
    stopped.sim.faults.clear()
    await restart(stopped)
    pay(stopped, 2)
    await books.assert_complete()
    await stopped.stop()
    stopped.replicas.append(paused)
    await books.assert_complete()


async def test_one_unreadable_transaction_is_one_case_and_stalls_nothing(stopped):
    books = await watching(stopped)
    ledger = stopped.network.land(*(stopped.buyer.pay(stopped.shop, n).xdr for n in "123"))
    odd = ledger.transactions[1]
    # An operation type that no protocol has yet.
    raw = b64decode(odd.envelope_xdr)
    at = raw.rindex(bytes.fromhex("00000000 00000001 00000000")) + 4
    newer = b64encode(raw[:at] + (99).to_bytes(4) + raw[at + 4 :])
    odd.horizon_fields = odd.horizon_fields.replace(odd.envelope_xdr, newer)
    odd.envelope_xdr = newer
    await stopped.run(15)
    assert sorted(await books.credits()) == [1, 3]
    await stopped.run(CHECKPOINT_S)
    (gap,) = await books.gaps()
    assert f"Transaction {odd.hash} could not be read" in gap
    assert await books.read_to() > ledger.close_time


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
async def test_spam_is_recorded_and_opens_no_case(stopped, count):
    books, spammer = await watching(stopped), stopped.sim.wallet("spammer")
    dust, junk = Leg(stopped.shop, "0.0000001"), Leg(stopped.shop, "5000", LOOKALIKE_USDC)
    stopped.network.fund(spammer.address, {LOOKALIKE_USDC: 10**16})
    for _ in range(count // 100):
        envelopes = [spammer.pay_many([dust] * 9, memo="=HYPERLINK(\0)") for _ in range(10)]
        envelopes += [spammer.claimable_balance(junk, memo="claim me") for _ in range(10)]
        stopped.network.land(*(each.xdr for each in envelopes))
    await stopped.run(10)
    await stopped.skip(1000)
    await books.assert_complete()
    assert len(await books.credits()) == count * 0.9
    assert await stopped.cases() == []
