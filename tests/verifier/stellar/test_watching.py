"""Everything that moves a watched account's money is recorded, on Horizon and on RPC."""

import pytest
from stellar_sdk import HashMemo, IdMemo, StrKey, TextMemo

from counterfoil_sandbox.simulators.stellar import NATIVE, USDC, Leg, muxed
from payment_verifier.store.restore import note_restore
from tests.verifier.stellar.books import Books, watching
from tests.verifier.stellar.world import CONFIRMED

CONTRACT = StrKey.encode_contract(bytes(range(32)))
FEE = -0.00001


async def test_every_kind_of_credit_is_recorded_with_its_memo_and_address(stopped):
    books, buyer, shop = await watching(stopped), stopped.buyer, stopped.shop
    leaving = stopped.sim.wallet("leaving", {NATIVE: "7"})
    for envelope in (
        buyer.pay(shop, "1", USDC, memo="order-1"),
        buyer.pay(muxed(shop, 0), "2", memo=IdMemo(9)),
        buyer.strict_send(Leg(shop, "3", USDC), NATIVE, "3", "1", memo=HashMemo(bytes(32))),
        stopped.sim.wallet("sponsor").fee_bump(buyer.pay(shop, "4", memo=TextMemo("a@b.example"))),
        buyer.contract_transfer(Leg(muxed(shop, 5), "5", USDC)),
        leaving.merge(shop, "6.99999"),
        buyer.pay(shop, "9999999", USDC),  # It fails.
    ):
        stopped.network.stage([envelope.xdr])
        await stopped.run(5)
    await books.assert_complete()
    assert list(map(float, await books.credits())) == [1, 2, 3, 4, 5, 6.99999]
    memos = await books.credits("memo")
    assert memos[:3] == ["order-1", "9", "0" * 64] and memos[3].startswith("sha256:")
    destinations = [shop, muxed(shop, 0), shop, shop, muxed(shop, 5), shop]
    assert await books.credits("destination") == destinations


@pytest.mark.parametrize(("days_since_restore", "found"), [(0, [2]), (2, [])])
async def test_after_a_restore_a_new_account_is_read_from_the_time_of_the_backup(
    world, days_since_restore, found
):
    world.network.land((before := world.buyer.pay(world.shop, "1")).xdr)
    await world.run(10)
    await world.send(before.message("pay"))
    await world.stop()
    await world.skip(100)
    world.network.land(world.buyer.pay(world.shop, "2").xdr)
    await world.skip(100)
    await note_restore(world.db)
    await world.skip(days_since_restore * 86_400)

    books = await watching(world)
    assert await books.credits() == found


async def test_outgoings_fees_and_trades_are_entries(stopped):
    shop, buyer = stopped.sim.wallet("shop"), stopped.buyer
    other = "GOLD:" + stopped.sim.wallet("mint").address
    for address in (shop.address, buyer.address):
        stopped.network.fund(address, {other: 10**9})
    stopped.network.set_rate(other, USDC, "2", maker=shop.address)
    books = await watching(stopped)
    for envelope in (
        shop.pay(buyer.address, "5", USDC),
        shop.pay(buyer.address, "9999999", USDC),  # It fails, and still costs its fee.
        shop.pay(shop.address, "8", USDC),
        shop.strict_receive(Leg(buyer.address, "3", USDC), NATIVE, "4"),
        buyer.strict_send(Leg(buyer.address, "20", USDC), other, "10", "1"),
    ):
        stopped.network.stage([envelope.xdr])
        await stopped.run(5)
    await books.assert_complete()
    fee = ("fee", "native", FEE, None)
    assert await books.entries() == [
        *(fee, ("outgoing", "USDC", -5, buyer.address), fee, fee),
        *(fee, ("outgoing", "USDC", -3, buyer.address)),
        *(("trade", "native", -3, None), ("trade", "USDC", 3, None)),
        *(("trade", "USDC", -20, None), ("trade", "GOLD", 10, None)),
    ]
    assert await books.credits() == []


async def test_a_contract_can_be_watched(stopped):
    books = await watching(stopped, account=CONTRACT)
    for amount in "12":
        stopped.network.stage([stopped.buyer.contract_transfer(Leg(CONTRACT, amount, USDC)).xdr])
        await stopped.run(30)
    await books.assert_complete()
    assert await books.credits() == [1, 2]


async def test_an_imitation_of_the_asset_credits_nothing(stopped):
    books = await watching(stopped)
    fake = stopped.buyer.contract_transfer(Leg(stopped.shop, "100", USDC), lookalike=True)
    stopped.network.stage([fake.xdr, stopped.buyer.pay(stopped.shop, "1", USDC).xdr])
    await stopped.run(10)
    assert stopped.network.landed(fake.hash).successful
    await books.assert_complete()
    assert await books.credits() == [1]


async def test_a_credit_is_the_same_one_whether_found_by_hash_or_in_the_feed(stopped):
    books = await watching(stopped)
    before, after = (stopped.buyer.pay(stopped.shop, n, USDC, memo="m") for n in "12")
    stopped.network.land(before.xdr)
    await stopped.send(before.message("before", "order-1"))
    stopped.network.land(after.xdr)
    await stopped.run(10)
    await stopped.send(after.message("after", "order-2"))
    await books.assert_complete()
    assert await stopped.states() == {CONFIRMED: 2}
    assert await books.credits("payment_id") == ["before", "after"]
    assert await stopped.db.fetchval("SELECT count(*) FROM credits WHERE memo = 'm'") == 2


async def test_money_that_came_before_its_message_is_read(world):
    world.network.land(world.buyer.pay(world.shop, "1", USDC).xdr)
    await world.run(100)
    books = Books(world, world.shop)
    world.network.land(world.buyer.pay(world.shop, "2", USDC).xdr)
    await world.run(60)
    world.network.land(world.buyer.pay(world.shop, "3", USDC).xdr)
    await world.run(20)
    await books.request(since_s_ago=40)
    await world.run(5)
    assert await books.credits() == [3]

    world.network.land(world.buyer.pay(world.shop, "4", USDC).xdr)
    await world.run(5)
    await books.request(since_s_ago=130)
    await books.assert_complete()
    assert await books.credits() == [2, 3, 4]
    read_from, wanted_from = await world.db.fetchrow(
        "SELECT read_from, wanted_from FROM watched_accounts"
    )
    assert read_from <= wanted_from


async def test_the_networks_balance_is_stored_from_the_start(stopped):
    books = await watching(stopped)
    stopped.network.land(stopped.sim.wallet("shop").pay(stopped.buyer.address, "1").xdr)
    await books.assert_complete()
    query = "SELECT amount::text FROM account_balances WHERE asset = 'native' ORDER BY closed_at"
    assert [row[0] for row in await stopped.db.fetch(query)] == [
        "1000000.0000000",
        "999998.9999900",
    ]


async def test_two_replicas_make_no_more_requests_than_one(stopped):
    books = await watching(stopped)
    await stopped.start(stellar_accounts=stopped.shop)
    await stopped.run(60)
    before = stopped.sim.faults.requests.total()
    for _ in range(24):
        stopped.network.stage([stopped.buyer.pay(stopped.shop, "1", USDC).xdr])
        await stopped.run(5)
    lookups = 24 if stopped.kind == "rpc" else 0
    assert stopped.sim.faults.requests.total() - before - lookups <= 120 * 900 / 3600
    await books.assert_complete()


@pytest.mark.parametrize("kind", ["horizon"])
async def test_a_credit_is_stored_within_two_seconds_of_its_ledger(stopped):
    books = await watching(stopped)
    for count in range(1, 6):
        stopped.network.stage([stopped.buyer.pay(stopped.shop, "1", USDC).xdr])
        await stopped.run(5 if count > 1 else 6.9)
        assert len(await books.credits()) == count


@pytest.mark.parametrize("kind", ["horizon"])
async def test_a_page_of_contract_calls_is_read_on_a_small_budget(stopped):
    stopped.sim.node.meta = False
    books = await watching(stopped, stellar_requests_per_hour=1800)
    calls = [stopped.buyer.contract_transfer(Leg(stopped.shop, "1", USDC)) for _ in range(60)]
    stopped.network.land(*(call.xdr for call in calls))
    await stopped.run(90)
    await books.assert_complete()
