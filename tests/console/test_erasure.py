"""Erasing a customer from their order's page."""

import asyncio
import re


async def test_an_operator_erases_a_customer_and_no_url_holds_their_address(
    shop, operator, colleague, support
):
    await shop.sell("erased", description="For Lovelace")
    await shop.receipt("erased", "recipient_accepted")
    await support.open("/orders/order-erased")
    assert "Lovelace" in await support.text() and "Erase" not in await support.text()

    await colleague.open("/orders/order-erased")
    await colleague.choose("resend")

    await operator.open("/orders/order-erased")
    await operator.choose("erase")
    preview = await operator.text("#preview")
    assert "buyer.erased@buyer.example" in preview and "backups" in preview
    assert "buyer.example" not in operator.page.url
    await operator.enter("reason", "Ticket 7")
    page = await operator.text()
    assert "Erased in all three services" in page and "12.50" in page
    assert "Lovelace" not in page and "buyer.erased" not in page

    await colleague.enter("reason", "They lost it")
    assert re.search(
        r"chose “Erase customer” at .*: Ticket 7$", await colleague.text("[role=alert]")
    )


async def test_a_double_click_does_not_say_that_the_erasure_is_incomplete(shop, operator):
    await shop.client.put_recipient("cus-twice", "twice@buyer.example")
    await operator.open("/actions/erase?target=cus-twice&version=0")
    page, form = operator.page, {"reason": "Ticket 8"}
    for name in ("csrf", "shown"):
        form[name] = await page.input_value(f".decide [name={name}]")
    clicks = [page.request.post(page.url, form=form, max_redirects=0) for _ in "12"]
    assert [reply.status for reply in await asyncio.gather(*clicks)] == [303, 303]


async def test_a_second_erase_is_refused_with_who_erased_and_why(shop, operator, colleague):
    await shop.client.put_recipient("cus-both", "both@buyer.example")
    for user in (operator, colleague):
        await user.open("/actions/erase?target=cus-both&version=0")
    await colleague.enter("reason", "Ticket 9")
    await operator.enter("reason", "Ticket 10")
    refusal = await operator.text("[role=alert]")
    assert re.search(r"operator chose “Erase customer” at .* UTC: Ticket 9$", refusal)
