"""Money with no order is found in the browser, and given to its order or set aside."""

from tests.console import troubles
from tests.support.waiting import eventually


async def test_a_forgotten_memo_is_given_to_the_order_that_its_case_suggests(shop, operator):
    case = (await troubles.unclaimed_credit(shop, "forgot")).case
    await operator.open("/orders/order-forgot")
    assert "web+stellar:pay?" in await operator.text()
    await operator.find(case)
    assert "pay-forgot" in await operator.text("#suggestions")
    await operator.settle(case, "give", payment_id="pay-forgot")
    (received,) = (await shop.payment("forgot", "confirmed"))["received"]
    assert received["credit_id"] == case["subject"]


async def test_a_strangers_memo_is_shown_as_text_and_its_credit_set_aside(shop, operator):
    case = (await troubles.unclaimed_credit(shop, "stranger")).case
    await operator.open("/credits?status=unclaimed")
    assert "<b>Hi</b>" in await operator.text("table.list")
    await operator.follow(f"a[href^='/credits/{case['detail']['tx_hash']}']")
    await operator.act("set-aside", "A supplier's rebate")
    assert "set aside by operator: A supplier's rebate" in await operator.text()


async def test_a_credit_is_not_given_to_a_payment_that_a_colleague_has_just_closed(shop, operator):
    await operator.find((await troubles.unclaimed_credit(shop, "given-up")).case)
    await operator.choose("give")
    await operator.preview(payment_id="pay-given-up")
    await troubles.decide_payment(shop, "given-up", "close")
    await operator.enter("reason", "It is theirs")
    assert "operator chose “Close payment”" in await operator.text("[role=alert]")
    assert (await shop.client.payment("pay-given-up"))["state"] == "closed"


async def test_money_for_no_order_is_found_by_what_its_payer_knows(shop, support):
    case = (await troubles.unclaimed_credit(shop, "searched")).case
    tx_hash = case["detail"]["tx_hash"]
    for pasted in (tx_hash.upper(), case["subject"], case["detail"]["payer"]):
        await support.open(f"/search?q={pasted}")
        assert "Nothing found" not in await support.text()
        await support.follow("main a[href^='/credits/']")
        assert "41.50" in await support.text()
    listed = await shop.client.get("verifier", "/v1/credits", tx_hash=tx_hash.upper())
    assert [each["credit_id"] for each in listed["items"]] == [case["subject"]]


async def test_giving_a_card_payment_warns_that_part_of_it_was_refunded(shop, operator):
    case = (await troubles.unclaimed_success(shop, "part-back")).case
    part = {"action": "refund", "amount": 2_000}
    await shop.client.call("POST", "stripe", f"/_sim/intents/{case['subject']}", json=part)
    (unpaid,) = (await shop.client.call("POST", "stripe", "/_sim/intents", json={}))["ids"]
    await troubles.submit_card(shop, "part-back", unpaid)
    await eventually(lambda: shop.client.payment("pay-part-back"))
    await operator.find(case)
    await operator.choose("give")
    await operator.preview(payment_id="pay-part-back")
    assert "20.00 GBP of this money has already been refunded" in await operator.text("#preview")
