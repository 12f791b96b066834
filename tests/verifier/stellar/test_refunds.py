"""A refund is verified as a payment is, ends as an adjustment, and never pays the buyer twice."""

import asyncio
import json

import pytest

from counterfoil_contracts.adjustments import PaymentAdjusted
from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import USDC, Leg
from payment_verifier.store.restore import relearn_refunds
from tests.support.lost_database import PUBLISHED
from tests.verifier.core.test_restore import read_back
from tests.verifier.stellar.conftest import EMPTY
from tests.verifier.stellar.refunding import open_shop, refund
from tests.verifier.stellar.world import CONFIRMED, MISMATCH

BOTH_SOURCES = pytest.mark.parametrize("kind", ["horizon", "rpc"])


@pytest.fixture
def kind():
    return "horizon"


@pytest.fixture
async def shop(world, monkeypatch):
    async with open_shop(world, monkeypatch) as shop:
        yield shop


@BOTH_SOURCES
async def test_a_refund_ends_as_an_adjustment_and_leaves_its_payment_alone(world, shop):
    paid, _ = await shop.take("10")
    before, told = await shop.get("/v1/payments/pay"), len(await world.events(None))
    envelope = shop.sign("4")
    view = await shop.post(refund(envelope))
    assert (view["status"], view["warnings"]) == ("pending", [])
    await world.run(6)
    await shop.post(refund(envelope), 200)

    copy, event = (await world.events(None))[told:]
    assert (copy["type"], event["type"]) == ("refund.submitted", "payment.adjusted")
    names = ("status", "amount", "asset", "payment_id", "tx_hash", "refund_tx_hash")
    facts = ("succeeded", "4.0000000", USDC, "pay", paid.hash, envelope.hash)
    assert tuple(event[name] for name in names) == facts
    assert (shop.sent, await world.cases()) == ([envelope.xdr], [])
    assert (await shop.get("/v1/payments"))["items"] == [before]
    assert len((await shop.get("/v1/confirmations"))["items"]) == 1
    assert (await shop.get("/v1/search", q=envelope.hash))["order_ids"] == ["order"]
    (left,) = (await shop.get("/v1/refundable", payment_id="pay"))["items"]
    assert (left["amount"], left["payer"]) == ("6.0000000", shop.buyer)


async def test_a_retry_after_a_timeout_is_not_sent_while_the_first_could_land(world, shop):
    await shop.take("10")
    first = shop.sign("10")
    await shop.post(refund(first))
    world.sim.faults.add(Fault(kind="empty_504", handled=True))
    await world.run(0)
    assert (await shop.status(), shop.sent) == ("pending", [first.xdr])

    retry = refund(shop.sign("10"), "again")
    assert "0.0000000 is left" in (await shop.post(retry, 409))["detail"]
    await shop.publish(retry)
    assert await shop.status("again") == "held"
    await world.run(12)
    assert (await shop.status(), await shop.status("again")) == ("succeeded", "not_sent")
    assert (shop.sent, await world.cases()) == ([first.xdr], ["refund_not_sent"])
    assert await shop.adjusted() == [("rf", "succeeded", "10.0000000")]


async def test_a_held_refund_is_sent_once_the_first_is_proven_to_have_failed(world, shop):
    await shop.take("10")
    lost = shop.sign("10", valid_seconds=15)
    second = shop.sign("10", sequence=lost.sequence)
    await shop.publish(refund(lost, submit=False), refund(second, "again"))
    await world.run(10)
    assert (await shop.status("again"), shop.sent) == ("held", [])
    await world.run(60)
    outcomes = [("rf", "failed", "10.0000000"), ("again", "succeeded", "10.0000000")]
    assert (await shop.adjusted(), shop.sent) == (outcomes, [second.xdr])


async def test_refunds_posted_at_once_cannot_share_the_same_money(world, shop):
    paid, _ = await shop.take("10", "5")
    surplus = {"credit_id": f"{paid.hash}:1"}
    messages = [refund(shop.sign("5"), f"rf-{n}", of=n % 2 and surplus) for n in range(6)]
    replies = await asyncio.gather(*(shop.api.post("/v1/refunds", json=m) for m in messages))
    assert sorted(reply.status_code for reply in replies) == [201] * 3 + [409] * 3


async def test_one_that_others_sent_beyond_what_arrived_is_recorded_with_a_case(world, shop):
    await shop.take("10")
    await shop.land(envelope := shop.sign("12"))
    await shop.post(refund(envelope, submit=False))
    await world.run(6)
    assert await shop.adjusted() == [("rf", "succeeded", "12.0000000")]
    assert await world.cases() == ["refund_exceeds_payment"]


async def test_one_operation_serves_one_refund(world, shop):
    await shop.take("10")
    await shop.land(both := shop.wallet.pay_many([Leg(shop.buyer, "3", USDC)] * 2))
    leg = [Leg(shop.buyer, "3", USDC)._asdict()]
    await shop.publish(*(refund(both, name, submit=False, expected=leg) for name in "abc"))
    await world.run(6)
    statuses = {await shop.status(name): name for name in "abc"}
    assert (len(await shop.adjusted()), await world.cases()) == (2, ["claimed_twice"])
    await shop.act("record", statuses["needs_review"], 409)
    await shop.act("abandon", statuses["needs_review"])
    (left,) = (await shop.get("/v1/refundable", payment_id="pay"))["items"]
    assert (left["amount"], await world.cases()) == ("4.0000000", [])


@pytest.mark.parametrize("by_credit", [False, True])
async def test_a_refunded_surplus_closes_its_case_and_can_pay_for_nothing(world, shop, by_credit):
    paid, message = await shop.take("10", "5")
    credit_id = f"{paid.hash}:1"
    await shop.post(refund(shop.sign("5"), of=by_credit and {"credit_id": credit_id}))
    await world.run(6)
    (event,) = await world.events("payment.adjusted")
    assert event["parts"] == [{"credit_id": credit_id, "amount": "5.0000000", "unapplied": True}]
    assert (event["unapplied_amount"], await world.cases()) == ("5.0000000", [])
    assert (await shop.get(f"/v1/credits/{credit_id}"))["set_aside_rule"] == "refunded"

    terms = message["stellar"] | {"expected": [Leg(world.shop, "5", USDC)._asdict()]}
    await world.send(message | {"payment_id": "late", "order_id": "other", "stellar": terms})
    await world.run(6)
    assert await world.state("late") == ("needs_review", "claimed_twice")


async def test_refunding_all_of_a_double_payment_closes_its_case(world, shop):
    await shop.take("10", payment_id="first")
    await shop.take("10")
    for refund_id, amount, cases in (("a", "4", ["paid_twice"]), ("b", "6", [])):
        await shop.post(refund(shop.sign(amount), refund_id))
        await world.run(6)
        assert await world.cases() == cases


async def test_money_in_review_cannot_be_accepted_while_its_refund_may_land(world, shop):
    paid, _ = await shop.take("8")
    await shop.post(refund(shop.sign("8", valid_seconds=15), submit=False))
    version = (await shop.get("/v1/payments/pay"))["state_version"]
    accept = {"reason": "near enough", "version": version, "tx_hash": paid.hash}
    assert (await shop.api.post("/v1/payments/pay/accept", json=accept)).is_client_error
    assert await world.state() == MISMATCH
    await world.run(60)
    assert await shop.status() == "failed"
    assert (await shop.api.post("/v1/payments/pay/accept", json=accept)).is_success


async def test_an_operator_records_what_a_mismatched_refund_really_paid(world, shop):
    await shop.take("10")
    await shop.land(envelope := shop.sign("7"))
    await shop.post(refund(envelope, submit=False, expected=[Leg(shop.buyer, "6", USDC)._asdict()]))
    await world.run(6)
    assert (await shop.adjusted(), await world.cases()) == ([], ["mismatch"])
    await shop.post(refund(shop.sign("4"), "rest"), 409)
    await shop.act("record")
    assert await shop.adjusted() == [("rf", "succeeded", "7.0000000")]


async def test_a_refund_with_no_outcome_is_overdue_and_is_abandoned_only_knowingly(world, shop):
    await shop.take("10")
    await shop.post(refund(shop.sign("10", max_time=0), submit=False))
    await world.skip(24 * 3600)
    await world.run(0)
    assert await world.cases() == ["overdue"]
    assert (await shop.get("/v1/overview"))["pending"] == 0
    await shop.act("abandon", status=409)
    await shop.act("abandon", accept_risk=True)
    assert (await world.cases(), await shop.adjusted()) == ([], [])
    await shop.post(refund(shop.sign("10"), "again"))


async def test_an_envelope_that_could_pay_more_than_it_states_is_not_submitted(world, shop):
    await shop.take("10")
    leg = Leg(shop.buyer, "1", USDC)
    for envelope in (
        shop.wallet.pay_many([leg, leg._replace(amount="500")]),
        shop.wallet.pay_many([leg, Leg(world.sim.wallet("other").address, "1", USDC)]),
        shop.wallet.strict_send(leg, "native", "500", "1"),
        shop.wallet.contract_transfer(leg, forwarded=True),
    ):
        problem = await shop.post(refund(envelope, expected=[leg._asdict()]), 422)
        assert "will not be submitted" in problem["detail"]
    assert await world.cases() == ["refund_refused"]
    await shop.post(refund(shop.wallet.contract_transfer(leg)))
    assert await world.cases() == []


@BOTH_SOURCES
async def test_nothing_goes_to_an_exchange_without_the_memo_that_it_requires(world, shop):
    await shop.land(world.buyer.require_memo())
    await shop.take("10")
    (warning,) = (await shop.get("/v1/refundable", payment_id="pay"))["warnings"]
    assert "requires a memo" in warning
    bare = shop.sign("5")
    await shop.post(refund(bare), 422)
    await shop.publish(refund(bare))
    assert (await shop.status(), shop.sent) == ("not_sent", [])
    view = await shop.post(refund(shop.sign("5", memo="4711", sequence=bare.sequence), "again"))
    assert view["status"] == "pending" and "is shared" in view["warnings"][0]


async def test_a_destination_that_cannot_be_read_is_warned_about(world, shop):
    await shop.take("10")
    world.sim.faults.add(Fault(kind="reset"))
    (warning,) = (await shop.post(refund(shop.sign("5"), submit=False)))["warnings"]
    assert "cannot tell" in warning and "could not be read" in warning


@pytest.mark.parametrize("relearn", [True, False])
async def test_a_restore_brings_refunds_back_in_any_order_and_pays_none_twice(world, shop, relearn):
    _, payment = await shop.take("10")
    first, retry = refund(shop.sign("10")), refund(shop.sign("10"), "again")
    await shop.publish(first, retry)
    await world.run(12)
    (before,) = await world.events("payment.adjusted")

    await world.db.execute(EMPTY)
    shop.sent.clear()
    if relearn:
        async with world.db.transaction() as tx:
            await relearn_refunds(tx, [PaymentAdjusted.model_validate_json(json.dumps(before))])
        await world.send(payment)
        await shop.publish(retry)
        await world.run(6)
    await shop.publish(first, retry)
    await world.send(payment)
    await world.run(12)
    after, *_ = await world.events("payment.adjusted")
    assert (after["event_id"], after["status"]) == (before["event_id"], "succeeded")
    assert (await world.state(), shop.sent) == (CONFIRMED, [])
    assert (await shop.status("again"), await world.cases()) == ("not_sent", ["refund_not_sent"])


async def test_a_refund_that_kafka_lost_is_published_again_unchanged(world, shop):
    await shop.take("10")
    await shop.post(refund(shop.sign("4")))
    await world.run(6)
    (first,) = await world.events("payment.adjusted")
    request = {"type": "republish.requested", "version": 1, "event_id": "request-1"}
    request |= dict.fromkeys(("occurred_at", "since"), first["occurred_at"])

    rig = world.replicas[0].rig
    await rig.deliver("republish.requested.v1", request | {"lost_topic": "payments.adjusted.v1"})
    await rig.step("republish")

    assert first["parts"]
    assert await world.events("payment.adjusted") == [first, first]


async def test_a_refund_whose_memo_is_an_address_is_asked_for_after_a_restore(world, shop):
    _, payment = await shop.take("10")
    message = refund(shop.sign("4"))
    message["stellar"] |= {"submit": False, "memo": {"type": "text", "value": "a@buyer.example"}}
    await shop.post(message)
    published = await world.db.fetch(PUBLISHED)
    assert "a@buyer" not in str(published)

    await world.db.execute(EMPTY)
    await read_back(world.db, published)
    await world.send(payment)
    await world.replicas[0].rig.step("restore")
    assert await world.cases() == ["refund_refused"]
    await shop.post(message)
    assert await world.cases() == []


async def test_an_id_cannot_be_used_again_for_something_else(world, shop):
    await shop.take("10")
    await shop.post(message := refund(shop.sign("1"), submit=False))
    for other in (
        refund(shop.sign("1"), submit=False),
        message | {"payment_id": "another"},
        message | {"order_id": "another"},
        message | {"order_id": "another", "refund_id": "new"},
    ):
        await shop.post(other, 409)
    assert (await shop.post(message | {"refund_id": "pay"}))["payment_id"] == "pay"
    first = await shop.get("/v1/refunds", limit=1)
    rest = await shop.get("/v1/refunds", cursor=first["next_cursor"])
    assert [each["refund_id"] for each in first["items"] + rest["items"]] == ["pay", "rf"]


@pytest.mark.parametrize("payment_is_stored", [True, False])
async def test_a_refund_that_overtakes_its_payment_still_returns_the_surplus(
    world, shop, payment_is_stored
):
    price = Leg(world.shop, "10", USDC)
    paid = world.buyer.pay_many([price, price._replace(amount="5")])
    payment = paid.message("pay", "order", stellar={"expected": [price._asdict()]})
    if payment_is_stored:
        await world.send(payment)
    await shop.land(envelope := shop.sign("5"))
    await shop.publish(refund(envelope, submit=False))
    await world.run(6)
    assert len(await shop.adjusted()) == (0 if payment_is_stored else 1)
    assert await world.cases() == ["refund_exceeds_payment"]

    await shop.land(paid)
    await world.send(payment)
    await world.run(12)
    await world.replicas[0].rig.step("credits")
    last = (await world.events("payment.adjusted"))[-1]
    assert (last["unapplied_amount"], await world.cases()) == ("5.0000000", [])


async def test_a_restore_brings_back_a_recorded_and_an_abandoned_refund(world, shop):
    _, payment = await shop.take("10")
    await shop.land(envelope := shop.sign("7"))
    short = refund(envelope, submit=False, expected=[Leg(shop.buyer, "6", USDC)._asdict()])
    unwanted = refund(shop.sign("1"), "unwanted")
    await shop.post(short)
    await world.run(6)
    await shop.act("record")
    await shop.post(unwanted)
    await shop.act("abandon", "unwanted", accept_risk=True)
    published, before = await world.db.fetch(PUBLISHED), await shop.adjusted()

    await world.stop()
    await world.db.execute(EMPTY)
    await read_back(world.db, published)
    await world.start()
    await world.send(payment)
    await world.run(6)
    await shop.publish(short, unwanted)
    await world.run(12)
    await world.replicas[0].rig.step("restore")

    assert (await shop.adjusted(), await shop.status("unwanted")) == (before, "closed")
    assert (shop.sent, await world.cases()) == ([], [])
