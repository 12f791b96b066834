"""Signing in, roles, and the guards on forms and pages."""

import re

import httpx
import pytest

from counterfoil_chassis.http import guess_limit
from counterfoil_console.web.session import COOKIE, Session
from counterfoil_contracts.topics import Topic
from tests.console.browser import open_console
from tests.support.waiting import eventually


def csrf_in(reply):
    return re.search(r'name="csrf" value="([^"]+)"', reply.text)[1]


@pytest.fixture
async def http(shop):
    async with httpx.AsyncClient(
        base_url=shop.stack.endpoints["console"], timeout=60, verify=False, trust_env=False
    ) as client:
        yield client


async def sign_in(http, token, **form):
    form |= {"csrf": csrf_in(await http.get("/sign-in")), "token": token}
    return await http.post("/sign-in", data=form)


@pytest.fixture(scope="module")
async def closing(shop):
    """The address of the form that would close a pending payment."""
    await shop.sell("guarded", lands=False)
    version = (await shop.client.payment("pay-guarded"))["state_version"]
    yield f"/actions/close?target=pay-guarded&version={version}&form={32 * 'a'}"
    assert (await shop.client.payment("pay-guarded"))["state"] == "confirmation_pending"


async def test_a_link_leads_through_sign_in_to_its_page_until_sign_out(shop, browser, closing):
    tokens = shop.stack.endpoints["tokens"]
    async with open_console(browser, shop) as user:
        await user.open("/orders/order-guarded")
        await user.enter("token", f"  {tokens['operator']} ")
        assert await user.text("h1") == "order-guarded"
        [cookie] = await user.page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
        assert tokens["operator"] not in cookie["value"]

        await user.follow("text=Sign out")
        await user.open("/orders/order-guarded")
        assert await user.text("h1") == "Sign in"


async def test_a_copy_of_the_cookie_stops_working_at_sign_out_on_every_replica(shop, http, closing):
    await sign_in(http, shop.stack.endpoints["token"])
    copy, form = dict(http.cookies), {"csrf": csrf_in(await http.get("/cases")), "reason": "Mine"}
    await http.post("/sign-out", data=form)
    http.cookies = copy
    async with shop.another_console() as url:
        replies = [await http.get(url + path) for path in ("/", "/cases", "/suppressions")]
    for reply in (*replies, await http.post(closing, data=form)):
        assert reply.headers["location"].startswith("/sign-in")


async def test_a_service_that_missed_a_sign_out_learns_of_it_from_the_others(shop, http, closing):
    await sign_in(http, shop.stack.endpoints["token"])
    copy, form = dict(http.cookies), {"csrf": csrf_in(await http.get("/cases")), "reason": "Mine"}
    async with shop.another_console(without="verifier") as url:
        await http.post(f"{url}/sign-out", data=form)
    http.cookies = copy
    for reply in (await http.get("/credits"), await http.post(closing, data=form)):
        assert reply.headers["location"].startswith("/sign-in")

    session = Session(csrf=form["csrf"])
    async with shop.database("verifier") as db:
        revoked = "SELECT true FROM revoked_sessions WHERE session_id = $1"
        await eventually(lambda: db.fetchval(revoked, session.id))


async def test_guesses_at_sign_in_are_slowed_and_lock_nobody_out(shop, http, monkeypatch):
    monkeypatch.setattr(guess_limit, "GUESSES_A_MINUTE", 2)
    monkeypatch.setattr(guess_limit, "DELAY_S", 0)
    async with shop.another_console() as http.base_url:
        guesses = [await sign_in(http, f"guess-{number}") for number in range(3)]
        assert [reply.status_code for reply in guesses] == [403, 403, 429]
        assert (await sign_in(http, shop.stack.endpoints["token"])).headers["location"] == "/"


async def test_only_support_and_operator_tokens_sign_in(shop, http):
    tokens = shop.stack.endpoints["tokens"]
    refusals = {
        "wrong": "not known",
        "é\r\nX: y": "not known",
        tokens["checkout"]: "a checkout token",
    }
    for token, says in refusals.items():
        assert says in (await sign_in(http, token)).text
        assert (await http.get("/")).headers["location"] == "/sign-in"


@pytest.mark.parametrize(
    "back", ["//shop.example", "https://shop.example", "/\\shop.example", "/\t/x"]
)
async def test_sign_in_leads_only_to_our_own_pages(shop, http, back):
    reply = await sign_in(http, shop.stack.endpoints["token"], back=back)
    assert reply.headers["location"] == "/"


async def test_support_reads_with_addresses_masked_and_is_offered_nothing(shop, support):
    await shop.sell("masked", address="bounce")
    await shop.receipt("masked", "bounced")
    letter = await shop.dead_letter(Topic.PAYMENTS_SUBMITTED, b"for bounce.masked@buyer.example")
    for path in ("/orders/order-masked", "/suppressions", letter, f"{letter}?download=true"):
        page = await (await support.page.request.get(path)).text()
        assert "b•••@buyer.example" in page
        assert "bounce.masked" not in page
        assert "/actions/" not in page


async def test_support_cannot_act_by_posting_the_form(shop, http, closing):
    await sign_in(http, shop.stack.endpoints["tokens"]["support"])
    form = {"csrf": csrf_in(await http.get("/cases")), "reason": "Please"}
    assert (await http.post(closing, data=form)).status_code == 403


async def test_a_form_needs_its_sessions_token_our_origin_and_a_reason(shop, http, closing):
    before = csrf_in(await http.get("/sign-in"))
    await sign_in(http, shop.stack.endpoints["token"])
    form = {"csrf": csrf_in(await http.get(closing)), "reason": "Why not"}
    for wrong in ("", "é", before):
        assert (await http.post(closing, data=form | {"csrf": wrong})).status_code == 403
    elsewhere = {"Sec-Fetch-Site": "same-site"}
    assert (await http.post(closing, data=form, headers=elsewhere)).status_code == 403
    assert "Give a reason" in (await http.post(closing, data=form | {"reason": " "})).text
    assert (await http.post(closing, data=form | {"reason": "x" * 20_000})).status_code == 413


async def test_sign_in_itself_needs_the_form(shop, http):
    reply = await http.post("/sign-in", data={"token": shop.stack.endpoints["token"], "csrf": ""})
    assert reply.status_code == 403


async def test_a_session_holds_on_any_replica_with_the_key_until_it_ends(shop, http):
    await sign_in(http, shop.stack.endpoints["token"])
    async with shop.another_console(console_key="another-key-altogether") as url:
        assert (await http.get(f"{url}/cases")).status_code == 303
    async with shop.another_console() as url:
        assert (await http.get(f"{url}/cases")).status_code == 200
    async with shop.another_console(console_session_hours=1 / 3600) as url:

        async def ended():
            return (await http.get(f"{url}/suppressions")).status_code == 303

        await eventually(ended)


async def test_the_cookie_needs_https_anywhere_but_on_localhost(http):
    for headers in ({"Host": "console.shop.example"}, {"X-Forwarded-Proto": "https"}):
        cookie = (await http.get("/sign-in", headers=headers)).headers["set-cookie"]
        assert cookie.startswith(COOKIE) and cookie.endswith("; Secure")


async def test_the_browser_refuses_any_script_or_inline_style(operator):
    reply = await operator.open("/suppressions")
    assert reply.headers["cache-control"] == "no-store"
    assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]
    ran = await operator.page.evaluate("""() => {
        const script = Object.assign(document.createElement("script"), {text: "window.ran = 1"});
        document.body.append(script);
        document.body.setAttribute("style", "display: none");
        return [window.ran ?? 0, getComputedStyle(document.body).display];
    }""")
    assert ran == [0, "block"]
    await eventually(lambda: len(operator.violations) >= 2)
    operator.violations.clear()
