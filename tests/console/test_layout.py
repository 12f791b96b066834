"""A card hides whatever overflows it, so a cell that is too wide for a phone is lost unnoticed."""

from tests.console import troubles
from tests.console.browser import open_console

CUT_OFF = """() => [...document.querySelectorAll("main *")].filter(element => {
    const frame = element.parentElement.closest(".card") ?? document.documentElement;
    return element.getBoundingClientRect().right > frame.getBoundingClientRect().right + 1;
}).map(element => element.outerHTML.slice(0, 80))"""


async def test_nothing_is_cut_off_on_a_small_phone(shop, browser):
    case = (await troubles.surplus(shop, "narrow")).case
    await shop.sell("small")
    await shop.receipt("small", "recipient_accepted")
    async with open_console(browser, shop, "operator") as user:
        await user.page.set_viewport_size({"width": 340, "height": 700})
        for path in (
            *("/", "/cases", "/cases?state=closed", f"/cases/verifier/{case['id']}"),
            *("/credits", "/receipts?state=recipient_accepted", "/orders/order-small"),
        ):
            assert (await user.open(path)).ok
            assert await user.page.evaluate(CUT_OFF) == [], path
