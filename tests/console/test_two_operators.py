"""An action does what its form showed, once, or nothing at all."""

import asyncio

from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.checkout import SHOP
from counterfoil_sandbox.simulators.stellar import USDC
from tests.console import troubles
from tests.support.waiting import eventually


async def test_an_accept_is_refused_once_a_colleague_has_dismissed_its_case(
    shop, operator, colleague
):
    case = (await troubles.landed_after_close(shop, "raced")).case
    await operator.find(case)
    on_the_case = await operator.page.get_attribute("a[href^='/actions/accept']", "href")
    await operator.open("/orders/order-raced")
    await operator.choose("accept")
    await colleague.settle(case, "dismiss", reason="Refunded by hand")

    assert (await operator.enter("reason", "Ship it")).status == 409
    refusals = [await operator.text("[role=alert]")]
    assert not await operator.has_form()
    await operator.open(on_the_case)
    refusals.append(await operator.text("[role=alert]"))
    assert not await operator.has_form()
    for refusal in refusals:
        assert "operator" in refusal and "UTC: Refunded by hand" in refusal
    assert (await shop.client.payment("pay-raced"))["state"] == "closed"

    await operator.open("/orders/order-raced")
    await operator.choose("accept")
    assert "dismissed the case “Landed after it was closed”" in await operator.text(".warning")


async def test_a_redelivery_is_refused_after_a_dismissal(shop, operator, colleague):
    case = (await troubles.unacknowledged(shop, "by-hand")).case
    await operator.open("/orders/order-by-hand")
    await operator.choose("redeliver")
    await colleague.settle(case, "dismiss", reason="Canceled and refunded")
    await operator.enter("reason", "They are waiting")
    assert "Canceled and refunded" in await operator.text("[role=alert]")
    history = await shop.client.get("verifier", "/v1/order-history/order-by-hand")
    assert "redeliver" not in [entry["kind"] for entry in history["timeline"]]


async def test_an_action_on_a_record_that_has_changed_by_itself_is_refused(shop, operator):
    sale = await shop.sell("stale", lands=False)
    await operator.open("/orders/order-stale")
    await operator.choose("close")
    await shop.checkout.land(sale.envelope)
    await shop.payment("stale", "confirmed")
    assert (await operator.enter("reason", "It will never land")).status == 409
    assert "has changed since it was shown" in await operator.text("[role=alert]")
    assert not await operator.has_form()


async def test_going_back_to_a_form_that_was_sent_shows_its_result(shop, operator):
    await shop.sell("back")
    await shop.receipt("back", "recipient_accepted")
    await operator.open("/orders/order-back")
    for action in ("resend", "redeliver"):
        await operator.act(action)
        await operator.page.go_back()
        assert "This form has already been sent" in await operator.text("[role=status]")
        assert not await operator.has_form()
        await operator.follow("text=Go back")
    await eventually(lambda: shop.emails_for("back") == 2)


async def test_a_double_click_acts_once_and_ends_on_the_result(shop, operator):
    await shop.sell("double")
    await shop.receipt("double", "recipient_accepted")
    for action, done in (("resend", "A new attempt"), ("redeliver", "queued for fulfilment")):
        await operator.open("/orders/order-double")
        await operator.choose(action)
        form = {"reason": "Lost"}
        for name in ("csrf", "shown"):
            form[name] = await operator.page.input_value(f".decide [name={name}]")
        clicks = [
            operator.page.request.post(operator.page.url, form=form, max_redirects=0) for _ in "123"
        ]
        for reply in await asyncio.gather(*clicks):
            assert reply.headers["location"] == "/orders/order-double"
        await operator.open("/orders/order-double")
        assert done in await operator.text("[role=status]")
    assert (await operator.page.locator(".decision").count()) == 2


async def test_an_accept_shows_the_transaction_that_was_typed_before_it_is_confirmed(
    shop, operator
):
    await shop.sell("typed", lands=False)
    wallet = await shop.checkout.wallet("typed-friend")
    for envelope in (envelopes := [wallet.pay(SHOP, amount, USDC) for amount in ("3", "4")]):
        await shop.checkout.land(envelope)
    await operator.open("/orders/order-typed")
    await operator.choose("accept")
    assert await operator.page.locator("button:text('Accept as paid')").count() == 0
    await operator.preview(tx_hash=envelopes[0].hash)
    assert "3.00 USDC, for an order of 12.50 USDC" in await operator.text("#preview")

    await operator.page.fill("[name=tx_hash]", envelopes[1].hash)
    await operator.enter("reason", "The other one")
    assert "would not do what was shown" in await operator.text("[role=alert]")
    assert "4.00 USDC, for an order of" in await operator.text("#preview")
    assert wallet.address in await operator.text("#preview")
    assert (await shop.client.payment("pay-typed"))["state"] == "confirmation_pending"
    await operator.follow("button:text('Accept as paid')")
    assert (await shop.payment("typed", "confirmed"))["tx_hash"] == envelopes[1].hash


async def test_an_accept_says_that_another_payment_has_paid_the_order(shop, operator):
    sale = await shop.sell("extra-paid", amount="1")
    case = await shop.case("mismatch", "extra-paid")
    await shop.checkout.land(right := sale.wallet.pay(SHOP, "12.50", USDC))
    await shop.client.submit(sale.message(right, payment_id="pay-extra-paid-2"))
    await shop.payment("extra-paid-2", "confirmed")
    await operator.find(case)
    await operator.choose("accept")
    assert "Another payment has paid this order" in await operator.text("#preview")
    assert "Nothing is fulfilled" not in await operator.text()


async def test_a_refund_while_a_redelivery_is_considered_stops_it_with_a_warning(shop, operator):
    await troubles.submit_card(shop, "gone-back", intent := await shop.charge_card())
    await shop.payment("gone-back", "confirmed")
    await operator.open("/orders/order-gone-back")
    await operator.choose("redeliver")
    await shop.take_back("gone-back", intent, "refund")
    assert (await operator.enter("reason", "They are waiting")).status == 409
    assert "has kept none of this order's money" in await operator.text("#preview")
    events = await shop.client.events(Topic.PAYMENTS_CONFIRMED)
    assert [event["order_id"] for event in events].count("order-gone-back") == 1


async def test_a_resend_goes_only_to_the_address_that_it_showed(shop, operator):
    await shop.sell("moving")
    await shop.receipt("moving", "recipient_accepted")
    await operator.open("/orders/order-moving")
    await operator.choose("resend")
    assert "buyer.moving@buyer.example" in await operator.text("#preview")
    await shop.client.put_recipient("cus-moving", "new.moving@buyer.example")
    assert (await operator.enter("reason", "Lost")).status == 409
    assert "new.moving@buyer.example" in await operator.text("#preview")
    assert len((await shop.client.receipts("pay-moving"))[0]["attempts"]) == 1


async def test_with_horizon_down_an_accept_says_only_that_nothing_was_done(shop, operator):
    trouble = await troubles.mismatch(shop, "blind")
    await operator.find(trouble.case)
    await operator.choose("accept")
    async with shop.fault("horizon", path=f"/transactions/{trouble.sale.envelope.hash}*"):
        assert (await operator.enter("reason", "The issuer redeems at par")).status == 503
    assert (await operator.text("[role=alert]")).startswith("Nothing was done")
    assert "may have been done" not in await operator.text()
    assert await operator.page.input_value("[name=reason]") == "The issuer redeems at par"

    async def previewed():
        return (await operator.follow("[name=preview]")).ok

    await eventually(previewed)
    await operator.follow("button:text('Accept as paid')")
    await shop.payment("blind", "confirmed")


async def test_a_second_resume_is_refused_with_who_resumed_and_why(shop, operator, colleague):
    await troubles.provider_paused(shop, "resumed-twice")
    for user in (operator, colleague):
        await user.open("/")
        await user.choose("resume")
    await colleague.enter("reason", "The key is replaced")
    await operator.enter("reason", "Trying again")
    refusal = await operator.text("[role=alert]")
    assert "operator chose “Resume sending”" in refusal and "UTC: The key is replaced" in refusal
