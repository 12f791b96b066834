import asyncio
from functools import partial

import pytest

from counterfoil_chassis.runtime.worker import Heartbeat, run_worker
from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stripe import Mishap
from tests.support.waiting import eventually
from tests.verifier.stripe.cards import confirm_path
from tests.verifier.stripe.conftest import CHECKS, CardVerifier, open_cards


def break_confirms(verifier, intent, **fault):
    verifier.stripe.faults.add(Fault(method="POST", path=confirm_path(intent), **fault))


async def test_nothing_is_confirmed_unless_we_are_asked_to(verifier):
    intent = verifier.stripe.create_intent()
    assert (await verifier.submit(intent))["state"] == "confirmation_pending"
    assert verifier.stripe.summary(intent)["confirms"] == 0
    assert (await verifier.submit(intent, submit=True))["state"] == "confirmed"


@pytest.mark.parametrize("asked", [{"amount": 12_600}, {"currency": "usd"}])
async def test_an_intent_at_another_price_is_never_confirmed(verifier, asked):
    intent = verifier.stripe.create_intent(**asked)
    payment = await verifier.submit(intent, submit=True)
    assert (payment["state"], payment["reason"]) == ("needs_review", "mismatch")
    assert [each["field"] for each in payment["differences"]] == list(asked)
    assert verifier.stripe.summary(intent)["confirms"] == 0


async def test_an_amount_that_changes_after_our_read_is_not_charged(verifier, monkeypatch):
    intents = verifier.stripe.intents
    confirm = intents.confirm

    def confirm_after_an_update(intent, *arguments, **options):
        return confirm(intents.update(intent, {"amount": 99_000}), *arguments, **options)

    monkeypatch.setattr(intents, "confirm", confirm_after_an_update)
    intent = verifier.stripe.create_intent(12_000)
    assert (await verifier.submit(intent, submit=True))["state"] == "confirmed"
    assert verifier.stripe.intent(intent)["amount_received"] == 12_000


@pytest.mark.parametrize(
    "fault",
    [{"kind": "reset"}, {"kind": "empty_504"}, {"kind": "proxy_error"}, {"status": 429}],
    ids=str,
)
async def test_a_confirm_that_never_ran_is_sent_again(verifier, fault):
    intent = verifier.stripe.create_intent()
    break_confirms(verifier, intent, **fault)
    assert (await verifier.submit(intent, submit=True))["state"] == "confirmation_pending"
    await verifier.wait(5)
    assert (await verifier.payment(intent))["state"] == "confirmed"
    sent = await verifier.rig.evidence(f"pay-{intent}")
    keys = [e["detail"]["code"] for e in sent if e["detail"].get("status") == "confirm_sent"]
    assert keys == 2 * verifier.stripe.summary(intent)["idempotency_keys"]


async def test_the_key_is_stored_before_it_is_sent(verifier):
    intent = verifier.stripe.create_intent()
    verifier.stripe.api.mishaps[intent] = Mishap(kind="stall", seconds=600)
    await verifier.post(intent, submit=True)
    checking = asyncio.create_task(verifier.rig.step(CHECKS))
    await eventually(lambda: intent not in verifier.stripe.api.mishaps)
    checking.cancel()
    stored = await verifier.rig.db.fetchval("SELECT memory FROM checks")

    await verifier.wait(120)
    (repeat,) = verifier.stripe.record(intent)["confirms"]
    assert repeat["status"] == 409
    assert repeat["idempotency_key"] in stored
    assert (await verifier.payment(intent))["state"] == "confirmation_pending"


async def test_a_500_after_the_charge_is_settled_by_a_read(verifier):
    intent = verifier.stripe.create_intent()
    verifier.stripe.api.mishaps[intent] = Mishap(kind="error_after")
    assert (await verifier.submit(intent, submit=True))["state"] == "confirmed"
    assert [each["status"] for each in verifier.stripe.record(intent)["confirms"]] == [500]


async def test_a_replayed_500_proves_nothing_and_earns_no_second_key(verifier):
    intent = verifier.stripe.create_intent()
    verifier.stripe.api.mishaps[intent] = Mishap(kind="error_before")
    break_confirms(verifier, intent, kind="lose_reply")
    await verifier.submit(intent, submit=True)
    for _ in range(3):
        await verifier.wait(600)
    first, second = verifier.stripe.record(intent)["confirms"]
    assert second == first | {"replayed": True}
    assert (await verifier.payment(intent))["state"] == "confirmation_pending"
    assert not (await verifier.order(intent))["may_pay_again"]


async def test_a_declined_card_can_be_retried_on_the_same_intent(verifier):
    intent = verifier.stripe.create_intent(payment_method="pm_card_chargeDeclinedInsufficientFunds")
    declined = await verifier.submit(intent, submit=True)
    assert (declined["state"], declined["result_code"]) == (
        "awaiting_customer",
        "insufficient_funds",
    )
    order = await verifier.order(intent)
    assert (order["may_pay_again"], order["next_action"]) == (False, "retry_or_cancel_intent")

    verifier.stripe.pay(intent, "pm_card_visa")
    await verifier.deliver_events(intent)
    assert (await verifier.payment(intent))["state"] == "confirmed"


@pytest.mark.parametrize(
    ("ending", "state", "charges"), [("cancel", "confirmed", 1), ("pay", "closed", 0)]
)
async def test_a_second_card_waits_for_the_first(verifier, ending, state, charges):
    first = verifier.stripe.create_intent(payment_method="pm_card_threeDSecure2Required")
    second = verifier.stripe.create_intent()
    await verifier.submit(first, submit=True)
    held = await verifier.submit(second, submit=True, order_id=f"order-pay-{first}")
    assert (held["reason"], verifier.stripe.summary(second)["confirms"]) == ("held", 0)

    if ending == "cancel":
        verifier.stripe.intents.cancel(verifier.stripe.intent(first))
    else:
        verifier.stripe.intents.resolve(verifier.stripe.intent(first), succeed=True)
    await verifier.deliver_events(first)
    await verifier.wait(5)
    assert (await verifier.payment(second))["state"] == state
    assert verifier.stripe.summary(second)["charges"] == charges


async def test_a_pause_stops_confirms_and_not_reads(verifier, verifier_database):
    unpaid, paid = verifier.stripe.create_intent(), verifier.stripe.create_intent(confirm=True)
    async with open_cards(
        verifier_database, stripe_api_url=verifier.url, submitting_paused=True
    ) as rig:
        paused = CardVerifier(rig, verifier.stripe, verifier.url)
        assert (await paused.submit(paid, submit=True))["state"] == "confirmed"
        assert "paused" in (await paused.submit(unpaid, submit=True))["explanation"]
    assert verifier.stripe.summary(unpaid)["confirms"] == 0
    await verifier.wait(5)
    assert (await verifier.payment(unpaid))["state"] == "confirmed"


async def test_hung_replies_keep_no_other_payment_waiting(verifier):
    db, mishaps = verifier.rig.db, verifier.stripe.api.mishaps
    (worker,) = (each for each in verifier.rig.parts.workers if each.name == CHECKS)
    loop = partial(run_worker, db, worker, Heartbeat(CHECKS), asyncio.Event())
    loops = [asyncio.create_task(loop()) for _ in range(worker.copies)]
    try:
        for _ in range(12):
            intent = verifier.stripe.create_intent()
            mishaps[intent] = Mishap(kind="stall", seconds=600)
            await verifier.post(intent, submit=True)
            db.wake_here(CHECKS)
            await eventually(lambda: not mishaps)
        paid = verifier.stripe.create_intent(confirm=True)
        await verifier.post(paid)
        db.wake_here(CHECKS)
        await eventually(lambda: verifier.published("payment.confirmed", paid))
        assert len(await db.fetch("SELECT FROM checks WHERE leased")) == 12
    finally:
        mishaps.clear()
        for each in loops:
            each.cancel()
        await asyncio.wait(loops)


def manual_intent(verifier):
    terms = {"payment_method": "pm_card_threeDSecure2Required", "confirmation_method": "manual"}
    intent = verifier.stripe.create_intent(**terms)
    return intent, partial(verifier.stripe.intents.resolve, verifier.stripe.intent(intent), True)


@pytest.mark.parametrize("first_reply", ["arrives", "is lost", "is forgotten in a restore"])
async def test_a_manual_intent_is_confirmed_again_after_3d_secure(verifier, first_reply):
    intent, authenticate = manual_intent(verifier)
    if first_reply == "is lost":
        break_confirms(verifier, intent, kind="lose_reply")
    await verifier.submit(intent, submit=True)
    if first_reply == "is forgotten in a restore":
        await verifier.rig.db.execute("UPDATE checks SET memory = '{}'")
    authenticate()
    await verifier.wait(5)

    assert (await verifier.payment(intent))["state"] == "confirmed"
    summary, key = verifier.stripe.summary(intent), f"counterfoil:confirm:{intent}"
    assert (summary["charges"], summary["idempotency_keys"]) == (1, [key, f"{key}:2"])


async def test_another_card_after_3d_secure_is_the_checkouts_to_confirm(verifier):
    intent, _ = manual_intent(verifier)
    await verifier.submit(intent, submit=True)
    verifier.stripe.intents.update(
        verifier.stripe.intent(intent), {"payment_method": "pm_card_visa"}
    )
    await verifier.wait(5)
    assert verifier.stripe.summary(intent)["confirms"] == 1


async def test_off_session_is_passed_on_and_cannot_be_changed(verifier):
    intent = verifier.stripe.create_intent(payment_method="pm_card_threeDSecure2Required")
    payment = await verifier.submit(intent, submit=True, off_session=True)
    assert payment["result_code"] == "authentication_required"
    refused = await verifier.post(intent, submit=True)
    assert (refused.status_code, refused.json()["field"]) == (409, "stripe.off_session")
