"""A way to bring about each kind of case in a running shop. `outages.py` has the slow ones."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.checkout import SHOP, request
from counterfoil_sandbox.client import ApiError
from counterfoil_sandbox.simulators.faults import Fault
from counterfoil_sandbox.simulators.stellar import LOOKALIKE_USDC, USDC, Leg
from tests.support.waiting import eventually

UNREADABLE_BODY = b"<h1>Moved</h1> ann@buyer.example"


@dataclass
class Trouble:
    """`paid_by` is the hash of the transaction that paid, where that is not the sale's own."""

    case: dict
    sale: object = None
    paid_by: str | None = None


async def _decide(shop, path, version, **fields):
    body = {"reason": "Setting the scene", "version": version, **fields}
    await shop.client.call("POST", "verifier", f"/v1/{path}", json=body)


async def decide_payment(shop, name, action, **fields):
    version = (await shop.client.payment(f"pay-{name}"))["state_version"]
    await _decide(shop, f"payments/pay-{name}/{action}", version, **fields)


async def hurry(shop, name):
    """Saves waiting for the next check. It is refused if that has just been made."""
    with suppress(ApiError):
        await decide_payment(shop, name, "recheck")


async def overdue(shop, name):
    sale = await shop.sell(name, lands=False)
    return Trouble(await shop.case("overdue", name), sale)


async def mismatch(shop, name):
    sale = await shop.sell(name, asset=LOOKALIKE_USDC)
    return Trouble(await shop.case("mismatch", name), sale)


async def claimed_twice(shop, name):
    first = await shop.sell(f"{name}-first")
    await shop.payment(first.name, "confirmed")
    await shop.client.submit(first.message(payment_id=f"pay-{name}", order_id=f"order-{name}"))
    return Trouble(await shop.case("claimed_twice", name), first)


async def surplus(shop, name):
    wallet = await shop.checkout.wallet(name)
    price = Leg(SHOP, "12.50", USDC)
    await shop.checkout.land(envelope := wallet.pay_many([price, Leg(SHOP, "1", USDC)]))
    ids, expected = (f"pay-{name}", f"order-{name}"), [price._asdict()]
    await shop.client.submit(envelope.message(*ids, stellar={"expected": expected}))
    return Trouble(await shop.case("surplus", name))


async def unclaimed_credit(shop, name):
    """The buyer sends the wrong memo. The test cuts short the 15 minutes before the case."""
    await shop.client.submit(request(f"pay-{name}", f"order-{name}", "41.50"))
    envelope = (await shop.checkout.wallet(name)).pay(SHOP, "41.50", USDC, memo="<b>Hi</b>")
    await shop.checkout.land(envelope)
    hurry = """
        UPDATE credits SET unclaimed_at = clock(), due_at = clock() WHERE credit_id = $1
        RETURNING true, pg_notify('verifier', 'credits')"""
    credit_id = f"{envelope.hash}:0"
    async with shop.database("verifier") as database:
        await eventually(lambda: database.fetchval(hurry, credit_id))
    return Trouble(await shop.case("unclaimed_credit", subject=credit_id))


async def refund(shop, name, amount, *, lands=True, **stellar):
    """Reports a refund of a sale of 12.50 that it has just made."""
    sale = await shop.sell(name)
    await shop.payment(name, "confirmed")
    envelope = (await shop.checkout.wallet(f"till {name}")).pay(sale.envelope.source, amount, USDC)
    if lands:
        await shop.checkout.land(envelope)
    message = envelope.message(f"pay-{name}", f"order-{name}", stellar=stellar)
    return message | {"type": "refund.submitted", "refund_id": f"rf-{name}"}


async def refund_refused(shop, name):
    message = await refund(shop, name, "13", lands=False, submit=True)
    return await _refused(shop, "refund_refused", name, "refunds", message)


async def refund_exceeds_payment(shop, name):
    await shop.client.call("POST", "verifier", "/v1/refunds", json=await refund(shop, name, "13"))
    return Trouble(await shop.case("refund_exceeds_payment", name))


async def refund_not_sent(shop, name):
    """Over HTTP this refund would be refused. From Kafka it is stored, and never submitted."""
    message = await refund(shop, name, "13", lands=False, submit=True)
    await shop.client.publish(message, topic=Topic.REFUNDS_SUBMITTED)
    return Trouble(await shop.case("refund_not_sent", name))


async def refund_may_be_lost(shop, name):
    """The buyer pays from an exchange's account, and the refund goes back to it with no memo."""
    await shop.checkout.land((await shop.checkout.wallet(name)).require_memo())
    await shop.client.call("POST", "verifier", "/v1/refunds", json=await refund(shop, name, "5"))
    return Trouble(await shop.case("refund_may_be_lost", name))


async def _refused(shop, kind, name, route, message):
    with suppress(ApiError):
        await shop.client.call("POST", "verifier", f"/v1/{route}", json={"version": 1, **message})
    return Trouble(await shop.case(kind, name))


async def payment_refused(shop, name):
    message = {"type": "payment.submitted", "order_id": f"order-{name}"}
    return await _refused(shop, "payment_refused", name, "payments", message)


async def revision_refused(shop, name):
    message = {"type": "order.revised", "order_id": f"order-{name}"}
    return await _refused(shop, "revision_refused", name, "revisions", message)


async def acknowledgement_refused(shop, name):
    message = {"type": "fulfilment.acknowledged", "fulfilment_key": f"fulfil:order-{name}"}
    return await _refused(shop, "acknowledgement_refused", name, "acknowledgements", message)


async def customer_id_unusable(shop, name):
    wallet = await shop.checkout.wallet(name)
    ids = f"pay-{name}", f"order-{name}"
    await shop.client.submit(wallet.pay(SHOP, "12.50").message(*ids, customer_id="a@b.example"))
    return Trouble(await shop.case("customer_id_unusable", name))


async def predates_submission(shop, name):
    later = datetime.now(UTC) + timedelta(minutes=3)
    sale = await shop.sell(name, submitted_at=later.isoformat())
    return Trouble(await shop.case("predates_submission", name), sale)


async def possibly_paid_elsewhere(shop, name):
    sale = await shop.sign(name)
    rival = sale.wallet.pay(SHOP, "12.50", USDC, sequence=sale.envelope.sequence, memo="again")
    await shop.checkout.land(rival)
    await shop.client.submit(sale.message())
    await hurry(shop, name)
    return Trouble(await shop.case("possibly_paid_elsewhere", name), sale, rival.hash)


async def landed_after_close(shop, name):
    sale = (await overdue(shop, name)).sale
    await decide_payment(shop, name, "close")
    await shop.checkout.land(sale.envelope)
    await hurry(shop, name)
    return Trouble(await shop.case("landed_after_close", name), sale)


async def landed_after_release(shop, name):
    sale = (await overdue(shop, name)).sale
    order = await shop.client.get("verifier", f"/v1/order-history/order-{name}")
    await _decide(shop, f"orders/order-{name}/release", order["version"], accept_risk=True)
    await shop.checkout.land(sale.envelope)
    await hurry(shop, name)
    return Trouble(await shop.case("landed_after_release", name), sale)


async def paid_twice(shop, name):
    sale = await shop.sell(name)
    await shop.payment(name, "confirmed")
    await shop.checkout.land(second := sale.wallet.pay(SHOP, "12.50", USDC))
    await shop.client.submit(sale.message(second, payment_id=f"pay-{name}-2"))
    return Trouble(await shop.case("paid_twice", name), sale)


async def may_be_paid_twice(shop, name):
    sale = (await overdue(shop, name)).sale
    await shop.checkout.land(paid := (await shop.sign(f"{name}-friend")).envelope)
    await decide_payment(shop, name, "accept", tx_hash=paid.hash)
    return Trouble(await shop.case("may_be_paid_twice", name), sale, paid.hash)


async def unacknowledged(shop, name):
    sale = await shop.sell(name)
    return Trouble(await shop.case("unacknowledged", name), sale)


async def submit_card(shop, name, intent, **more):
    card = {"payment_intent_id": intent, "amount_minor": 12_000, "currency": "gbp"}
    message = (await shop.sign(name)).message(stripe={**card, "livemode": False}, **more)
    del message["stellar"]
    await shop.client.submit(message)


async def _taken_back(shop, name, event, kind):
    intent = await shop.charge_card()
    part = {"action": event, "amount": 2_000}
    taken = await shop.client.call("POST", "stripe", f"/_sim/intents/{intent}", json=part)
    if event == "dispute":
        won = {"status": "won"}
        await shop.client.call("POST", "stripe", f"/_sim/disputes/{taken['id']}", json=won)
    await submit_card(shop, name, intent)
    return Trouble(await shop.case(kind, name), paid_by=intent)


async def already_refunded(shop, name):
    return await _taken_back(shop, name, "refund", "already_refunded")


async def already_disputed(shop, name):
    return await _taken_back(shop, name, "dispute", "already_disputed")


async def unreadable(shop, name):
    (intent,) = (await shop.client.call("POST", "stripe", "/_sim/intents", json={}))["ids"]
    path, key = f"/v1/payment_intents/{intent}", shop.stack.endpoints["stripe_key"]
    true = await shop.client.call("GET", "stripe", path, headers={"Authorization": f"Bearer {key}"})
    newer = {"path": path, "times": None, "status": 200, "body": true | {"status": "newer"}}
    await shop.client.call("POST", "stripe", "/_sim/faults", json={"faults": [newer]})
    await submit_card(shop, name, intent)
    return Trouble(await shop.case("unreadable", name))


async def unclaimed_success(shop, name):
    return Trouble(await shop.case("unclaimed_success", subject=await shop.charge_card()))


async def unknown_send(shop, name):
    await shop.sending_done()
    shop.mail.searchable = False
    shop.mail.faults.add(Fault(kind="lose_reply", method="POST", path=shop.mail.send_path))
    await shop.sell(name, address="silent")
    return Trouble(await shop.case("unknown_send", name, "receipts"))


async def recipient_missing(shop, name):
    await shop.sell(name, address=None)
    return Trouble(await shop.case("recipient_missing", name, "receipts"))


async def receipt_overdue(shop, name):
    await shop.sell(name, message_type="raffle")
    return Trouble(await shop.case("receipt_overdue", name, "receipts"))


async def receipt_details_unusable(shop, name):
    await shop.sell(name, items=[{"name": "Tide tables", "quantity": 1, "unit_amount": "9.99"}])
    return Trouble(await shop.case("receipt_details_unusable", name, "receipts"))


async def receipt_refused(shop, name):
    await shop.sending_done()
    refusal = {"ErrorCode": 300, "Message": "Error parsing 'To': Illegal email address."}
    shop.mail.faults.add(Fault(method="POST", path=shop.mail.send_path, status=422, body=refusal))
    await shop.sell(name)
    return Trouble(await shop.case("receipt_refused", name, "receipts"))


async def provider_paused(shop, name):
    """The account is mended again by the time this returns."""
    shop.mail.account = "bad_key"
    try:
        await shop.sell(name)
        return Trouble(await shop.case("provider_paused", service="receipts"))
    finally:
        shop.mail.account = "ok"


async def unreadable_event(shop, name):
    await shop.post_webhook(UNREADABLE_BODY)
    return Trouble(await shop.case("unreadable_event", service="ingest"))
