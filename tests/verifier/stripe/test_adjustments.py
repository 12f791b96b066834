import json

import pytest

from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import keypair
from payment_verifier.rails.stripe.rules import adjustments
from payment_verifier.store.adjustments import latest_events
from tests.verifier.core.rig import NOWHERE
from tests.verifier.stripe.conftest import CardVerifier, open_cards


async def confirmed_intent(verifier):
    intent_id = verifier.stripe.create_intent(confirm=True)
    assert (await verifier.submit(intent_id))["state"] == "confirmed"
    return intent_id, verifier.stripe.intent(intent_id)


async def changes(verifier, intent_id):
    published = await verifier.published("payment.adjusted", intent_id)
    return [(e["kind"], e["amount"], e["status"], e["state_version"]) for e in published]


async def listed(verifier, intent_id):
    query = {"order_id": f"order-pay-{intent_id}"}
    return (await verifier.rig.api.get("/v1/adjustments", params=query)).json()["items"]


async def test_refunds_and_disputes_have_their_own_records_and_leave_the_payment_alone(verifier):
    intent_id, intent = await confirmed_intent(verifier)
    before, stripe = await verifier.payment(intent_id), verifier.stripe
    refund = stripe.refunds.create(intent, 2_000)
    await verifier.deliver_events(intent_id)
    stripe.refunds.set_status(refund, "failed")
    await verifier.deliver_events(intent_id)
    dispute = stripe.disputes.create(intent)
    await verifier.deliver_events(intent_id)
    stripe.disputes.set_status(dispute, "lost")
    await verifier.deliver_events(intent_id)

    assert await changes(verifier, intent_id) == [
        ("refund", "20.00", "succeeded", 1),
        ("refund", "20.00", "failed", 2),
        ("dispute", "120.00", "needs_response", 1),
        ("dispute", "120.00", "lost", 2),
    ]
    statuses = {each["adjustment_id"]: each["status"] for each in await listed(verifier, intent_id)}
    assert statuses == {refund["id"]: "failed", dispute["id"]: "lost"}
    assert await verifier.payment(intent_id) == before

    _, failed, _, lost = await verifier.published("payment.adjusted", intent_id)
    again = await latest_events(verifier.rig.payments.store, [refund["id"], dispute["id"]])
    by_kind = {each.kind: each.model_dump(mode="json") for each in again}
    assert by_kind == {"refund": failed, "dispute": lost}


async def test_the_refunds_of_an_accepted_intent_are_recorded_without_events(verifier):
    named, paid = verifier.stripe.create_intent(), verifier.stripe.create_intent(confirm=True)
    verifier.stripe.refunds.create(verifier.stripe.intent(paid), 2_000)
    await verifier.submit(named)
    assert (await verifier.act(named, "accept", tx_hash=paid)).is_success
    await verifier.wait(10)
    assert await changes(verifier, paid) == [("refund", "20.00", "succeeded", 1)]


async def test_the_customer_is_told_of_a_full_refund_for_as_long_as_it_stands(verifier):
    intent_id, intent = await confirmed_intent(verifier)

    async def shown():
        await verifier.deliver_events(intent_id)
        payment, order = await verifier.payment(intent_id), await verifier.order(intent_id)
        return payment["state"], payment["message_code"], "Thank you" in order["customer_message"]

    verifier.stripe.refunds.create(intent, 2_000)
    assert await shown() == ("confirmed", "payment_confirmed", True)
    rest = verifier.stripe.refunds.create(intent)
    assert await shown() == ("confirmed", "payment_refunded", False)
    verifier.stripe.refunds.set_status(rest, "failed")
    assert await shown() == ("confirmed", "payment_confirmed", True)


async def test_an_old_event_cannot_bring_back_an_old_status(verifier):
    intent_id, intent = await confirmed_intent(verifier)
    verifier.stripe.refunds.set_status(verifier.stripe.refunds.create(intent), "failed")
    await verifier.deliver_events(intent_id, "refund.failed")
    await verifier.deliver_events(intent_id, "refund.created")
    assert await changes(verifier, intent_id) == [("refund", "120.00", "failed", 1)]


async def test_what_came_before_the_first_read_is_recorded_without_any_event(verifier):
    intent_id = verifier.stripe.create_intent(currency="kwd", confirm=True)
    verifier.stripe.refunds.create(verifier.stripe.intent(intent_id), 500)
    dispute = verifier.stripe.disputes.create(verifier.stripe.intent(intent_id), 1_000)
    verifier.stripe.disputes.set_status(dispute, "won")
    assert (await verifier.submit(intent_id, currency="kwd"))["state"] == "confirmed"
    assert sorted(await changes(verifier, intent_id)) == [
        ("dispute", "1.000", "won", 1),
        ("refund", "0.500", "succeeded", 1),
    ]
    assert await verifier.cases(intent_id) == ["already_disputed", "already_refunded"]


async def test_refunds_beyond_the_first_page_are_read(verifier):
    intent_id, intent = await confirmed_intent(verifier)
    refunds = {verifier.stripe.refunds.create(intent, 1)["id"] for _ in range(105)}
    await verifier.deliver_events(intent_id, "refund.created")
    assert {each["adjustment_id"] for each in await listed(verifier, intent_id)} == refunds


async def test_a_refund_that_cannot_be_read_is_a_case_until_it_can(verifier):
    intent_id, intent = await confirmed_intent(verifier)
    verifier.stripe.refunds.create(intent)
    verifier.stripe.faults.add(Fault(path="/v1/refunds", status=403, times=None))
    await verifier.deliver_events(intent_id)
    await verifier.wait(901)
    assert await verifier.cases(intent_id) == ["adjustment_unreadable"]
    verifier.stripe.faults.clear()
    await verifier.wait(60)
    assert await verifier.cases(intent_id) == []
    assert await changes(verifier, intent_id) == [("refund", "120.00", "succeeded", 1)]


@pytest.mark.parametrize("garbled", [{"id": keypair("careless").secret}, {"reason": ".."}])
async def test_a_refund_that_could_not_be_published_is_unreadable(verifier, garbled):
    intent_id, intent = await confirmed_intent(verifier)
    page = {"data": [verifier.stripe.refunds.create(intent) | garbled], "has_more": False}
    verifier.stripe.faults.add(Fault(path="/v1/refunds", status=200, body=page, times=None))
    await verifier.deliver_events(intent_id)
    await verifier.wait(901)
    assert await verifier.cases(intent_id) == ["adjustment_unreadable"]
    assert await changes(verifier, intent_id) == []


async def test_a_refund_is_queued_for_the_status_webhook(verifier, verifier_database):
    intent_id, intent = await confirmed_intent(verifier)
    refund = verifier.stripe.refunds.create(intent)
    hook = {"status_webhook_url": f"http://{NOWHERE}", "status_webhook_secret": "whsec_" + 32 * "A"}
    async with open_cards(verifier_database, stripe_api_url=verifier.url, **hook) as rig:
        await CardVerifier(rig, verifier.stripe, verifier.url).deliver_events(intent_id)

    ((webhook, body),) = await verifier.rig.db.fetch(
        "DELETE FROM deliveries RETURNING webhook, body"
    )
    assert (webhook, json.loads(body)["adjustment_id"]) == ("webhook/status", refund["id"])


@pytest.mark.parametrize("status", ["refunded", "needs_response", "warning_under_review", "lost"])
async def test_money_that_was_taken_back_before_our_first_read_fulfils_nothing(verifier, status):
    stripe = verifier.stripe
    intent = stripe.intent(intent_id := stripe.create_intent(confirm=True))
    if status == "refunded":
        stripe.refunds.create(intent)
    else:
        stripe.disputes.set_status(stripe.disputes.create(intent), status)
    payment = await verifier.submit(intent_id)
    assert (payment["state"], payment["received"][0]["amount"]) == ("needs_review", "120.00")
    assert "before we first read it" in payment["explanation"]
    assert await verifier.published("payment.confirmed", intent_id) == []
    assert len(await listed(verifier, intent_id)) == 1


@pytest.mark.parametrize("taken_back_by", ["refunds", "disputes"])
async def test_a_confirmation_that_a_restore_lost_is_made_again_whatever_came_later(
    verifier, taken_back_by
):
    intent_id = verifier.stripe.create_intent(confirm=True)
    getattr(verifier.stripe, taken_back_by).create(verifier.stripe.intent(intent_id))
    relearned = "INSERT INTO claims VALUES ($1, $2, false)"
    await verifier.rig.db.execute(relearned, intent_id, f"pay-{intent_id}")
    assert (await verifier.submit(intent_id))["state"] == "confirmed"
    assert (len(await listed(verifier, intent_id)), await verifier.cases(intent_id)) == (1, [])


@pytest.mark.parametrize("api_version", ["2024-06-20", "2025-03-31.basil"])
@pytest.mark.parametrize("refunded", [0, 2_000])
async def test_what_was_not_captured_is_not_a_refund(verifier, api_version, refunded):
    stripe = verifier.stripe
    intent_id = stripe.create_intent(10_000, capture_method="manual", confirm=True)
    stripe.intents.capture(stripe.intent(intent_id), 8_000, api_version)
    if refunded:
        stripe.refunds.create(stripe.intent(intent_id), refunded)
    await verifier.submit(intent_id, amount_minor=8_000)
    await verifier.deliver_events(intent_id)

    (confirmed,) = await verifier.published("payment.confirmed", intent_id)
    assert confirmed["received"][0]["amount"] == "80.00"
    assert confirmed["amount_refunded_minor"] == refunded
    real = [refunded] if refunded else []
    assert [each["amount_minor"] for each in await listed(verifier, intent_id)] == real
    assert await verifier.cases(intent_id) == ["already_refunded"] * len(real)


async def test_a_canceled_authorisation_is_not_a_refund(verifier):
    intent_id = verifier.stripe.create_intent(capture_method="manual", confirm=True)
    await verifier.submit(intent_id)
    verifier.stripe.intents.cancel(verifier.stripe.intent(intent_id), api_version="2024-06-20")
    await verifier.deliver_events(intent_id)
    assert (await verifier.payment(intent_id))["reason"] == "canceled"
    assert await listed(verifier, intent_id) == []


async def test_a_release_that_was_recorded_as_a_refund_is_withdrawn(verifier, monkeypatch):
    intent_id = verifier.stripe.create_intent(10_000, capture_method="manual", confirm=True)
    verifier.stripe.intents.capture(verifier.stripe.intent(intent_id), 8_000, "2024-06-20")
    with monkeypatch.context() as as_released:
        as_released.setattr(adjustments, "is_release", lambda *_: False)
        await verifier.submit(intent_id, amount_minor=8_000)
    await verifier.deliver_events(intent_id)
    assert await changes(verifier, intent_id) == [
        ("refund", "20.00", "succeeded", 1),
        ("refund", "20.00", "canceled", 2),
    ]


@pytest.mark.parametrize("kinds", ["refund.created", "charge.refunded", "charge.dispute.created"])
async def test_a_thin_event_is_followed_to_its_intent(verifier, kinds):
    intent_id, intent = await confirmed_intent(verifier)
    made = verifier.stripe.disputes if "dispute" in kinds else verifier.stripe.refunds
    adjustment = made.create(intent, 500)
    await verifier.deliver_events(intent_id, kinds, thin=True)
    assert [each["adjustment_id"] for each in await listed(verifier, intent_id)] == [
        adjustment["id"]
    ]

    evidence = await verifier.rig.evidence(f"pay-{intent_id}")
    await verifier.deliver_events(intent_id, kinds)
    assert await verifier.rig.evidence(f"pay-{intent_id}") == evidence, "its twin is a repeat"


async def test_a_refund_with_no_intent_does_not_spoil_its_page(verifier):
    intent_id, intent = await confirmed_intent(verifier)
    refunds = [verifier.stripe.refunds.create(intent, amount) for amount in (1, 2)]
    page = {"data": [refunds[1], refunds[0] | {"payment_intent": None}], "has_more": False}
    verifier.stripe.faults.add(Fault(path="/v1/refunds", status=200, body=page, times=None))
    await verifier.deliver_events(intent_id)
    assert {each["amount_minor"] for each in await listed(verifier, intent_id)} == {1, 2}
