"""Payment requests, paid on the simulated network and found by watching their destination."""

from datetime import UTC, datetime
from math import inf

import pytest

from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import USDC, Leg, Node
from payment_verifier.rails.stellar.rules.watch_cursor import Cursor
from tests.verifier.stellar.books import watching
from tests.verifier.stellar.world import CONFIRMED


async def ask(world, *, since_s_ago=0, for_s=600, to=None, send=None):
    since, pay_by = (
        datetime.fromtimestamp(world.clock() + s, UTC).isoformat() for s in (-since_s_ago, for_s)
    )
    leg, memo = Leg(to or world.shop, "10", USDC)._asdict(), {"type": "text", "value": "order-1"}
    terms = {"network": "testnet", "pay_by": pay_by, "memo": memo, "expected": [leg]}
    ids = {"payment_id": "pay", "order_id": "order-1", "submitted_at": since}
    await (send or world.send)({"type": "payment.submitted", "version": 1, **ids, "stellar": terms})


async def state_after(world, seconds):
    await world.run(seconds)
    for _ in range(2):
        await world.replicas[0].rig.step("credits")
    return await world.state()


async def test_a_request_is_paid_by_parts_from_before_and_after_its_message(world):
    await world.run(10)
    world.network.land(world.buyer.pay(world.shop, "4", USDC, memo="order-1").xdr)
    await world.run(20)
    await ask(world, since_s_ago=25)
    assert (await state_after(world, 5))[0] == "awaiting_customer"
    world.network.land(world.buyer.pay(world.shop, "6", USDC, memo="order-1").xdr)
    assert await state_after(world, 7) == CONFIRMED


async def test_a_request_lapses_only_when_a_source_has_shown_a_ledger_past_its_end(world):
    await ask(world, for_s=20)
    await world.run(10)
    world.sim.node.stalled_at_ledger = world.network.latest.sequence
    assert (await state_after(world, 60))[0] == "awaiting_customer"
    world.sim.node.stalled_at_ledger = None
    assert await state_after(world, 15) == ("closed", "lapsed")


async def show_classic_events(world):
    """Until RPC has shown a fee event, every transaction is read and no event is relied on."""
    world.sim.crowd.strangers_per_ledger = 1
    await world.run(10)


@pytest.mark.parametrize("kind", ["rpc"])
@pytest.mark.parametrize("place", range(4))
async def test_one_node_without_classic_events_does_not_hide_money_from_before_the_message(
    world, place
):
    await show_classic_events(world)
    await world.run(120)  # Reading begins a ledger back for each second that it has to cover.
    world.network.land(world.buyer.pay(world.shop, "10", USDC, memo="order-1").xdr)
    await world.run(15)
    world.sim.nodes[:] = [Node(classic_events=n != place) for n in range(4)]
    await ask(world, since_s_ago=20, for_s=10)
    assert await state_after(world, 30) == CONFIRMED


@pytest.mark.parametrize(("claimant", "state"), [("shop", "confirmed"), ("buyer", "closed")])
async def test_a_request_waits_for_its_claimable_balance(world, claimant, state):
    await show_classic_events(world)
    await ask(world, for_s=20)
    await world.run(5)
    leg = Leg(world.shop, "10", USDC)
    made = world.buyer.claimable_balance(leg, reclaim_after_seconds=20, memo="order-1")
    world.network.land(made.xdr)
    assert (await state_after(world, 40))[0] == "awaiting_provider"
    world.network.land(world.sim.wallet(claimant).claim(made).xdr)
    assert (await state_after(world, 75))[0] == state


@pytest.mark.parametrize("kind", ["rpc"])
@pytest.mark.parametrize(
    ("payer", "claimed"), [("buyer", False), ("issuer", False), ("buyer", True)]
)
async def test_a_claimable_balance_made_before_the_message_is_found(stopped, payer, claimed):
    world, leg = stopped, Leg(stopped.shop, "10", USDC)
    await show_classic_events(world)
    books = await watching(world)
    made = world.sim.wallet(payer).claimable_balance(leg, memo="order-1")
    stranger = leg._replace(destination=world.sim.wallet("stranger").address)
    world.network.land(made.xdr, world.sim.wallet("other").claimable_balance(stranger).xdr)
    if claimed:
        world.network.land(world.sim.wallet("shop").claim(made).xdr)
    await world.run(15)
    await ask(world, since_s_ago=20, for_s=10)
    assert (await state_after(world, 30))[0] == ("confirmed" if claimed else "awaiting_provider")
    assert await world.db.fetchval("SELECT count(*) FROM claimable_balances") == 1
    assert await books.gaps() == []


@pytest.mark.parametrize("kind", ["horizon"])
@pytest.mark.parametrize(("amount", "state"), [("10", "confirmed"), (None, "closed")])
async def test_a_request_to_an_issuer_does_not_lapse_while_the_history_lags(world, amount, state):
    """A payment in its own asset changes none of an issuer's balances, so they prove nothing."""
    issuer = world.sim.wallet("issuer").address
    await world.run(20)
    await ask(world, for_s=20, to=issuer)
    await world.run(10)
    empty = {"_embedded": {"records": []}}
    for feed in ("transactions", "effects"):
        world.sim.faults.add(Fault(path=f"/accounts/*/{feed}", status=200, body=empty, times=None))
    world.sim.faults.add(Fault(path="/ledgers/*/transactions", status=404, times=None))
    if amount:
        world.network.land(world.buyer.pay(issuer, amount, USDC, memo="order-1").xdr)
    assert (await state_after(world, 40))[0] == "awaiting_customer"
    world.sim.faults.clear()
    assert (await state_after(world, 15))[0] == state


async def test_a_request_can_be_paid_to_the_assets_issuer(world):
    issuer = world.sim.wallet("issuer").address
    await ask(world, to=issuer)
    await world.run(20)
    world.network.land(world.buyer.pay(issuer, "10", USDC, memo="order-1").xdr)
    assert await state_after(world, 7) == CONFIRMED


@pytest.mark.parametrize("kind", ["horizon"])
async def test_new_money_does_not_wait_for_a_long_earlier_history(world):
    for _ in range(3):
        world.network.land(*(world.buyer.pay(world.shop, "1", USDC).xdr for _ in range(150)))
    await world.run(20)
    await ask(world, since_s_ago=60, send=world.deliver)
    (watcher,) = (w for name, w in world.replicas[0].workers.items() if name.startswith("watcher"))
    await watcher.step()
    await world.skip(10)
    world.network.land(world.buyer.pay(world.shop, "10", USDC, memo="order-1").xdr)
    await watcher.step()
    await world.replicas[0].rig.step("credits")
    assert await world.state() == CONFIRMED
    count = "SELECT count(*) FROM credits"
    assert await world.db.fetchval(count) < 451
    await world.run(5)
    assert await world.db.fetchval(count) == 451


def test_only_the_part_of_a_period_that_was_not_searched_is_read_again():
    cursor = Cursor(0, 2, 0, 0, 0, claimable={USDC: [100, 200]})
    wanted = {(120, 180): inf, (90, 180): 90, (120, 300): 200, (250, 300): 250}
    assert {period: cursor.unsearched_from({USDC: period}) for period in wanted} == wanted
    assert cursor.unsearched_from({"native": [120, 180]}) == 120
