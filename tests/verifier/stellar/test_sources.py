"""Failover, keys, budgets and replicas."""

import pytest

from counterfoil_chassis.runtime.settings import SetupError
from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import Node, stellar_simulator
from payment_verifier.rails.stellar.probe import check_endpoints
from payment_verifier.rails.stellar.settings import PASSPHRASES, StellarSettings
from payment_verifier.store import sql
from tests.verifier.core.rig import open_rig
from tests.verifier.stellar.world import CONFIRMED, PENDING


def port(endpoint):
    return int(endpoint.horizon_url.rpartition(":")[2])


def landed(world, name="pay"):
    envelope = world.buyer.pay(world.shop, "5")
    world.network.land(envelope.xdr)
    return envelope.message(name)


async def test_a_failing_source_is_passed_over_and_later_used_again(stopped):
    world, first = stopped, stopped.sim
    second = await first.add_endpoint(Node())
    await world.start(world.url(first), world.url(second))
    first.faults.add(Fault(status=500))

    await world.send(landed(world, "a"))
    await world.run(2)
    await world.send(landed(world, "b"))
    assert (await world.states(), first.faults.total_requests) == ({CONFIRMED: 2}, 1)
    health = await world.health()
    assert ("HTTP 500" in health[port(first)], health[port(second)]) == (True, None)

    await world.skip(600)
    await world.send(landed(world, "c"))
    assert await world.health() == {port(first): None, port(second): None}


async def test_an_outage_soon_passes_the_alerts_threshold(world):
    world.sim.faults.add(Fault(status=500, times=None))
    await world.send(landed(world))

    await world.run(40)

    [(_, _, failing_s)] = await world.db.fetch(sql.overview.SECONDS_FAILING)
    assert failing_s > 15


async def test_a_second_source_has_what_a_stalled_one_lacks(stopped):
    world = stopped
    await world.start(world.url(world.sim), world.url(await world.sim.add_endpoint(Node())))
    world.sim.node.stalled_at_ledger = world.network.latest.sequence
    await world.send(landed(world))
    await world.run(16)
    assert await world.state() == CONFIRMED


async def test_retry_after_is_obeyed(world):
    world.sim.faults.add(Fault(status=429, retry_after=20))
    await world.send(landed(world, "a"))
    await world.run(10)
    await world.send(landed(world, "b"))
    await world.run(9)
    assert world.sim.faults.total_requests == 1
    await world.run(6)
    assert await world.states() == {CONFIRMED: 2}


@pytest.mark.parametrize(("key", "state"), [("key-one", CONFIRMED), ("key-two", PENDING)])
async def test_an_api_key_is_sent_and_never_shown(stopped, key, state):
    world = stopped
    world.sim.node.required_headers = {"X-Api-Key": "key-one"}
    await world.start(f"{world.url(world.sim)}?token={key}", stellar_headers={"X-Api-Key": key})
    await world.send(landed(world))
    assert await world.state() == state
    shown = str([await world.health(), await world.db.fetch("SELECT e::text FROM evidence e")])
    assert key not in shown
    assert ("check the API key" in shown) == (state == PENDING)


async def test_replicas_keep_to_one_budget_and_one_takes_over_from_another(stopped):
    world = stopped
    for _ in range(2):
        await world.start(stellar_requests_per_hour=360)
    await world.send(*(world.buyer.pay(world.shop, "5").message(f"never-{n}") for n in range(4)))
    await world.run(20)
    dead = world.replicas.pop(0)
    before = world.sim.faults.total_requests
    await world.run(40)
    await dead.stop()

    burst, refill = 9, 6
    assert before < world.sim.faults.total_requests <= burst + refill


async def test_another_replica_probes_before_a_dead_ones_report_is_a_minute_old(stopped):
    world = stopped
    for _ in range(2):
        await world.start()
    dead, living = (
        next(worker for worker in each.rig.parts.workers if worker.name.startswith("health/"))
        for each in world.replicas
    )
    await dead.step()
    await living.step()
    before = world.sim.faults.total_requests

    for _ in range(11):
        await world.skip(5)
        await living.step()

    assert world.sim.faults.total_requests > before


async def test_two_networks_in_one_process(stopped):
    world = stopped
    async with stellar_simulator(passphrase="Ours", clock=world.clock) as ours:
        endpoints = [{"kind": world.kind, "url": world.url(sim)} for sim in (world.sim, ours)]
        await world.start(
            stellar_networks={
                "testnet": {"endpoints": endpoints[:1]},
                "sandbox": {"endpoints": endpoints[1:], "passphrase": "Ours"},
            }
        )
        envelope = ours.wallet("buyer").pay(ours.wallet("shop").address, "5")
        ours.network.land(envelope.xdr)
        real_money = envelope.message("c", stellar={"network": "mainnet"})
        await world.send(landed(world, "a"), envelope.message("b"), real_money)

    events = await world.events("payment.confirmed")
    assert {e["payment_id"]: e["network"] for e in events} == {"a": "testnet", "b": "sandbox"}
    assert (await world.events("payment.refused"))[0]["field"] == "stellar.network"


async def test_an_operator_can_name_the_transaction_that_paid(world, stellar_database):
    await world.send(world.sim.wallet("other").pay(world.shop, "6").message("pay"))
    paid, failed = world.buyer.pay(world.shop, "5"), world.buyer.pay(world.shop, "9999999")
    unrelated = world.buyer.pay(world.sim.wallet("another shop").address, "5")
    world.network.land(paid.xdr, failed.xdr, unrelated.xdr)

    url = {f"stellar_{world.kind}_url": world.url(world.sim)}
    async with open_rig(stellar_database[1], **url) as rig:
        statuses = []
        for tx_hash in ("0" * 64, "no-hash", failed.hash, unrelated.hash, paid.hash.upper()):
            action = {"tx_hash": tx_hash, "reason": "Paid by a friend.", "version": 1}
            reply = await rig.api.post("/v1/payments/pay/accept", json=action)
            statuses.append(reply.status_code)

    assert statuses == [422, 422, 422, 422, 200]
    (event,) = await world.events("payment.confirmed")
    assert (event["tx_hash"], float(event["received"][0]["amount"])) == (paid.hash, 5)


async def test_the_probe_reports_on_each_endpoint(stopped):
    sim = stopped.sim
    other = await sim.add_endpoint(Node(passphrase=PASSPHRASES["public"]))
    urls = {f"stellar_{stopped.kind}_url": f"{stopped.url(sim)}, {stopped.url(other)}"}
    sound, wrong = await check_endpoints(StellarSettings(_env_file=None, **urls), live=False)
    assert (sound.healthy, sound.latest_ledger) == (True, sim.network.latest.sequence)
    assert (wrong.healthy, "Public Global" in wrong.problem) == (False, True)


@pytest.mark.parametrize(
    ("settings", "live", "words"),
    [
        ({"stellar_network": "testnet"}, True, "live deployment cannot use"),
        ({"stellar_network": "Mainnet"}, False, "test deployment cannot use"),
        ({"stellar_network": "ours", "stellar_passphrase": "Ours"}, False, "HORIZON_URL"),
        ({"stellar_network": "ours", "stellar_rpc_url": "http://127.0.0.1"}, False, "passphrase"),
        ({"stellar_network": "testnet", "stellar_passphrase": "Ours"}, False, "passphrase of"),
    ],
)
def test_settings_that_could_mistake_one_network_for_another_are_refused(settings, live, words):
    with pytest.raises(SetupError, match=words):
        StellarSettings(_env_file=None, **settings).stellar_endpoints(live=live)
