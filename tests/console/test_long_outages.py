"""Troubles that need other settings or a long wait, provoked in a stack of their own."""

import socket
from typing import NamedTuple

import pytest
from aiohttp import web

from counterfoil_operator.case_kinds import KINDS
from counterfoil_sandbox.simulators.server import serve
from tests.cli.operator.shell import Shell
from tests.console import outages, troubles
from tests.console.browser import open_console
from tests.console.outages import restart, skip_time
from tests.console.shop import open_shop
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


class Expected(NamedTuple):
    """What the pages say of a case. It ends by `action`, or by itself with `resolution`."""

    finding: str
    action: str | None = None
    resolution: str | None = None
    overview: str | None = None


# Each is a function in outages.py. A restore is noticed by comparing the receipts' clock with
# Kafka's, so it comes before `provider_failing` moves that clock. The last rewinds every topic.
OUTAGES = {
    "webhook_undelivered": Expected(
        "The fulfilment webhook is not taking events (HTTP 500)", resolution="has caught up"
    ),
    "mailbox_failing": Expected("Bounces are not being read: connecting"),
    "stripe_key_refused": Expected(
        "Stripe will not let COUNTERFOIL_STRIPE_SECRET_KEY read",
        resolution="accepts the key again",
        overview="stripe:127.0.0.1 is failing",
    ),
    "stripe_sweep_failing": Expected("We cannot sweep the Stripe account", resolution="swept"),
    "stripe_item_unreadable": Expected("evt_odd", "dismiss"),
    "renewal_without_customer": Expected('metadata key "member"', "dismiss"),
    "adjustment_unreadable": Expected("a refund that we cannot read (500", "dismiss"),
    "history_gap": Expected("may be missing from our records", "dismiss"),
    "records_lost": Expected("Kafka no longer has records of payments.submitted.v1", "dismiss"),
    "topic_unwritable": Expected(
        "payments.confirmed.v1 cannot be written", resolution="can be written again"
    ),
    "restore_undeclared": Expected("from a backup", "restores", overview="Sending is paused"),
    "provider_failing": Expected("keeps failing", "resume", overview="postmark is failing"),
    "records_forgotten": Expected("The database no longer has records", resolution="rewound"),
}


class Fulfilment:
    status = 200

    async def answer(self, request):
        return web.Response(status=self.status)


@pytest.fixture(scope="module")
async def shop(tmp_path_factory, kafka, postgres):
    fulfilment, app = Fulfilment(), web.Application()
    app.router.add_post("/", fulfilment.answer)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with serve(app) as url:
            settings = {
                "FULFILMENT_WEBHOOK_URL": url,
                "FULFILMENT_WEBHOOK_SECRET": "whsec_" + 32 * "A",
                "IMAP_HOST": "127.0.0.1",
                "IMAP_PORT": str(deaf.getsockname()[1]),
                "IMAP_USERNAME": "bounces",
                "IMAP_PASSWORD": "a-password",
                "STRIPE_SWEEP_INTERVAL_S": "0.5",
                "STRIPE_RENEWALS_CUSTOMER_KEY": "member",
                "SELLER_NAME": "Harbour Books Ltd",
                "SELLER_ADDRESS": "1 Quay Street",
            }
            directory = tmp_path_factory.mktemp("outages")
            async with open_shop(directory, kafka, postgres, **settings) as opened:
                opened.fulfilment = fulfilment
                yield opened


@pytest.fixture(scope="module")
async def operator(browser, shop):
    async with open_console(browser, shop, "operator") as user:
        yield user


@pytest.fixture
def shell(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell.at(shop.stack.endpoints)


async def overview_says(operator, text, selector=".trouble"):
    async def said():
        await operator.open("/")
        return text in " ".join(await operator.page.locator(selector).all_inner_texts())

    await eventually(said)


async def closed(shop, case):
    async def read():
        found = await shop.client.get(case["service"], f"/v1/cases/{case['id']}")
        return found["closed_at"] and found

    return await eventually(read)


async def test_a_credit_note_is_listed_found_and_downloaded_beside_its_receipt(shop, operator):
    await troubles.submit_card(shop, "noted", intent := await shop.charge_card())
    await shop.receipt("noted", "recipient_accepted")
    await shop.take_back("noted", intent, "refund", amount=2000)

    async def listed():
        await operator.open("/orders/order-noted")
        return await operator.page.locator(".email h2").all_inner_texts()

    [title] = await eventually(listed)
    assert title.startswith("Credit note C-")
    for link in await operator.page.locator("text=Download PDF").all():
        pdf = await operator.page.request.get(await link.get_attribute("href"))
        assert (await pdf.body()).startswith(b"%PDF")
    assert await operator.page.locator("text=Download PDF").count() == 2
    await operator.enter("q", title.split()[-1])
    assert await operator.text("h1") == "order-noted"


async def test_an_idle_horizon_that_fails_is_noticed_with_and_without_a_restart(shop, operator):
    await overview_says(operator, "Healthy", "#sources tr:has-text('horizon')")
    async with shop.fault("horizon", status=503):
        await overview_says(operator, "horizon:")
        await restart(shop, "verifier")
        await overview_says(operator, "Failing", "#sources tr:has-text('horizon')")


async def test_a_frozen_horizon_is_not_healthy(shop, operator):
    latest = (await shop.client.call("GET", "horizon", "/"))["history_latest_ledger"]
    frozen = {"nodes": [{"stalled_at_ledger": latest}]}
    await shop.client.call("POST", "horizon", "/_sim/settings", json=frozen)
    await skip_time(shop, "verifier", 300)
    await restart(shop, "verifier")
    await overview_says(operator, "is failing: its latest ledger is 3")
    await shop.client.call("POST", "horizon", "/_sim/settings", json={"nodes": [{}]})


async def test_a_webhook_that_answers_500_is_not_called_told(shop, operator):
    shop.fulfilment.status = 500
    await shop.sell("refused")

    async def headline_is(text):
        await operator.open("/orders/order-refused")
        return text in await operator.headlines()

    await eventually(lambda: headline_is("Webhook failing"))
    assert "HTTP 500" in await operator.text("#fulfilment")
    await skip_time(shop, "verifier", 20)
    await overview_says(operator, "Events that a webhook has not taken: 1.")
    await operator.follow(".trouble:has-text('webhook') a")
    assert "order-refused" in await operator.text()

    shop.fulfilment.status = 200
    await eventually(lambda: headline_is("Acknowledged"))


async def test_money_that_no_payment_takes_for_long_is_a_case(shop, operator):
    await shop.checkout.land(stray := (await shop.sign("stray", "77")).envelope)

    async def recorded():
        credits = await shop.client.get("verifier", "/v1/credits")
        return [each for each in credits["items"] if each["tx_hash"] == stray.hash]

    [credit] = await eventually(recorded)
    await skip_time(shop, "verifier", 1000)
    await restart(shop, "verifier")
    await operator.find(await shop.case("unclaimed_credit", subject=credit["credit_id"]))
    assert "77.00" in await operator.text()


async def test_a_restore_is_declared_from_the_command_and_sending_goes_on(shop, shell):
    await outages.lose_a_send(shop, "undone")
    case = await shop.case("restore_undeclared", service="receipts")
    assert (await shell.one("status"))["receipts"]["sending_paused"]
    declare = "receipts declare-restore --reason 'Disk failure'"
    assert "add --yes" in (await shell.run(declare, exits=2)).stderr
    assert (await shell.one(declare, "--yes"))["declared_by"] == "operator"
    assert (await closed(shop, case))["resolution"] == "Disk failure"
    await shop.sell("restored")
    await shop.receipt("restored", "recipient_accepted")
    assert "history read" in (await shell.run("status")).stdout


@pytest.mark.parametrize("kind", OUTAGES)
async def test_an_outage_is_a_case_that_says_what_happened_and_ends_as_it_says(
    shop, operator, shell, kind
):
    expected = OUTAGES[kind]
    async with getattr(outages, kind)(shop) as case:
        if expected.overview:
            await overview_says(operator, expected.overview)
        await operator.find(case)
        assert expected.finding in await operator.text("#finding")
        assert KINDS[kind].advice in await operator.text("#remedy")

        ref = f"{case['service']}/{case['id']}"
        shown = await shell.one("cases show", ref)
        assert [each["action"] for each in shown["actions"]] == list(KINDS[kind].actions)
        if not shown["actions"]:
            refused = await shell.run(f"cases dismiss {ref} --reason x --if-version 1", exits=1)
            assert KINDS[kind].advice in refused.stderr
        if expected.action:
            await operator.act(expected.action)
            assert (await closed(shop, case))["closed_by"] == "operator"
        elif not shown["actions"]:
            assert await operator.buttons() == []

    if expected.resolution:
        await closed(shop, case)
        await operator.open(f"/cases/{ref}")
        assert expected.resolution in await operator.text("#remedy")
