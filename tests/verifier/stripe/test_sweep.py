"""No webhook is delivered in these tests, unless one says so."""

import asyncpg
import pytest

from counterfoil_sandbox.simulators.faults import Fault
from payment_verifier.rails.stripe.store import sweeps
from tests.verifier.core.test_migrations import write_as_released
from tests.verifier.stripe.conftest import START, open_verifier

DAY = 86_400
OURS = {"metadata": {"order": "1"}}


@pytest.fixture(scope="module")
async def swept(module_database_url):
    settings = {"stripe_renewals_customer_key": "member", "stripe_metadata_key": "order"}
    async with open_verifier(module_database_url, **settings) as verifier:
        await verifier.sweep(0)
        yield verifier


@pytest.fixture
async def verifier(swept):
    yield swept
    swept.stripe.faults.clear()


async def paid(verifier, account=None):
    intent_id = verifier.stripe.create_intent(confirm=True, account=account or "", **OURS)
    assert (await verifier.submit(intent_id, account=account))["state"] == "confirmed"
    return verifier.stripe.intent(intent_id)


async def adjustments(verifier, intent):
    published = await verifier.published("payment.adjusted", intent["id"])
    return [(each["kind"], each["status"]) for each in published]


def subscription(stripe, account="", **metadata):
    customer = stripe.subscriptions.create_customer(account)
    terms = {"payment_method": "pm_card_visa", "metadata": metadata}
    stripe.subscriptions.collect(made := stripe.subscriptions.create(customer, 900, "gbp", **terms))
    return made


async def confirmations(verifier, invoice_id):
    published = await verifier.rig.published("payment.confirmed")
    return [each for each in published if each["order_id"] == invoice_id]


@pytest.mark.parametrize("account", [None, "acct_shop"])
async def test_refunds_disputes_and_their_later_changes_are_found(verifier, account):
    stripe, intent = verifier.stripe, await paid(verifier, account)
    await verifier.sweep(20 * DAY)
    refund, dispute = stripe.refunds.create(intent, 500), stripe.disputes.create(intent, 700)
    await verifier.sweep()
    await verifier.sweep(20 * DAY)
    stripe.refunds.set_status(refund, "failed")
    stripe.disputes.set_status(dispute, "won")
    await verifier.sweep()
    assert sorted(await adjustments(verifier, intent)) == [
        ("dispute", "needs_response"),
        ("dispute", "won"),
        ("refund", "failed"),
        ("refund", "succeeded"),
    ]


async def test_a_success_that_no_payment_names_is_a_case_within_15_minutes(verifier):
    await verifier.sweep()
    ours = verifier.stripe.create_intent(confirm=True, **OURS)
    another_products = verifier.stripe.create_intent(confirm=True)
    await verifier.sweep()
    await verifier.wait(300)
    assert await verifier.cases(ours) == ["unclaimed_success"]
    assert await verifier.cases(another_products) == []


@pytest.mark.parametrize("refunded_after_s", [0, 1000])
async def test_an_unclaimed_success_has_a_case_only_while_we_hold_some_of_it(
    verifier, refunded_after_s
):
    stripe = verifier.stripe
    intent = stripe.intent(stripe.create_intent(confirm=True, **OURS))
    stripe.refunds.create(intent, 500)

    async def cases():
        await verifier.sweep()
        await verifier.wait(300)
        await verifier.catch_up()
        return await verifier.cases(intent["id"])

    if refunded_after_s:
        await verifier.sweep(refunded_after_s)
        assert await cases() == ["unclaimed_success"]
    rest = stripe.refunds.create(intent, 11_500)
    assert await cases() == []
    stripe.refunds.set_status(rest, "failed")
    assert await cases() == ["unclaimed_success"]


async def test_a_thin_event_of_another_products_intent_opens_no_case(verifier):
    intent_id = verifier.stripe.create_intent(confirm=True)
    await verifier.deliver_events(intent_id, thin=True)
    await verifier.sweep(901)
    assert await verifier.cases(intent_id) == []


async def test_a_session_that_is_polled_rarely_is_confirmed_by_the_next_sweep(verifier):
    session = verifier.stripe.sessions.create("", 12_000, "gbp")
    await verifier.submit(session["id"])
    await verifier.sweep(20 * 3600)
    verifier.stripe.sessions.pay(session)
    await verifier.sweep()
    assert (await verifier.payment(session["id"]))["state"] == "confirmed"


async def test_an_idle_account_costs_one_request_a_sweep(verifier):
    await verifier.sweep()
    accounts, requests = (
        len(await sweeps.accounts(verifier.rig.db)),
        verifier.stripe.faults.requests,
    )
    before = requests.total()
    await verifier.sweep(599)
    assert requests.total() == before
    await verifier.sweep(1)
    assert requests.total() == before + accounts


async def test_a_sweep_that_is_cut_short_goes_on_from_its_position(verifier):
    stripe, oldest = verifier.stripe, await paid(verifier)
    await verifier.sweep()
    await verifier.sweep()
    await verifier.rig.db.execute("DELETE FROM stripe_sweeps WHERE account <> ''")
    stripe.refunds.create(oldest, 1)
    for _ in range(250):
        stripe.create_intent(confirm=True)
    stripe.faults.add(Fault(path="/v1/events", skip=2, status=500))
    before = stripe.faults.requests["GET /v1/events"]
    await verifier.sweep()
    assert await adjustments(verifier, oldest) == []
    await verifier.sweep(5)
    assert await adjustments(verifier, oldest) == [("refund", "succeeded")]
    assert stripe.faults.requests["GET /v1/events"] - before == 4


async def test_after_stripe_has_forgotten_the_events_the_objects_are_listed(verifier):
    stripe, intent = verifier.stripe, await paid(verifier)
    member, dispute = subscription(stripe, member="c-1"), stripe.disputes.create(intent, 700)
    await verifier.sweep()
    stripe.disputes.set_status(dispute, "lost")
    stripe.refunds.create(intent, 500)
    renewal, stray = stripe.subscriptions.renew(member), stripe.create_intent(confirm=True, **OURS)
    await verifier.sweep(45 * DAY)
    await verifier.wait(120)

    assert sorted((await adjustments(verifier, intent))[1:]) == [
        ("dispute", "lost"),
        ("refund", "succeeded"),
    ]
    assert len(await confirmations(verifier, renewal["id"])) == 1
    await verifier.catch_up()
    assert await verifier.cases(stray) == ["unclaimed_success"]


async def test_an_account_that_cannot_be_swept_is_a_case_until_it_catches_up(verifier):
    intent = await paid(verifier)
    verifier.stripe.faults.add(Fault(path="/v1/events", status=500, times=None))
    verifier.stripe.refunds.create(intent, 1)
    for _ in range(8):
        await verifier.sweep()
    assert await verifier.cases("sweep/stripe") == ["stripe_sweep_failing"]
    verifier.stripe.faults.clear()
    await verifier.sweep(900)
    assert await verifier.cases("sweep/") == []
    assert await adjustments(verifier, intent) == [("refund", "succeeded")]


async def test_one_odd_event_spoils_nothing_else_on_its_page(verifier):
    stripe, intent = verifier.stripe, await paid(verifier)
    (event,) = stripe.events(stripe.refunds.create(intent, 1)["id"])
    event["data"]["object"]["payment_intent"] = None
    page = {"data": [event | {"id": "evt_odd", "created": "noon"}, event], "has_more": False}
    stripe.faults.add(Fault(path="/v1/events", status=200, body=page, times=None))
    await verifier.rig.db.execute("DELETE FROM stripe_sweeps WHERE account <> ''")
    await verifier.sweep()
    assert await verifier.cases("evt_odd") == ["stripe_item_unreadable"]
    assert await adjustments(verifier, intent) == [("refund", "succeeded")]


async def test_a_renewal_becomes_one_order_when_it_is_paid(verifier):
    stripe, member = verifier.stripe, subscription(verifier.stripe, member=" c-7 ")
    first_invoice = member["latest_invoice"]
    invoice = stripe.subscriptions.renew(member, "pm_card_chargeDeclined")
    await verifier.sweep()
    assert await confirmations(verifier, invoice["id"]) == []

    stripe.invoices.pay(invoice, "pm_usBankAccount_processing")
    await verifier.sweep(5 * DAY)
    stripe.intents.resolve(stripe.invoices.default_intent(invoice), True)
    await verifier.sweep()
    await verifier.deliver_events(invoice["id"], thin=True)
    await verifier.sweep(901)

    (confirmed,) = await confirmations(verifier, invoice["id"])
    assert (confirmed["customer_id"], confirmed["fulfils_order"]) == ("c-7", True)
    assert confirmed["metadata"]["stripe_subscription"] == member["id"]
    assert confirmed["received"][0]["amount"] == "9.00"
    assert await confirmations(verifier, first_invoice) == [], "the checkout reports that one"


@pytest.mark.parametrize("metadata", [{"order": "1"}, {"member": "ann@example.org"}], ids=str)
async def test_a_renewal_with_no_usable_customer_is_fulfilled_and_is_a_case(verifier, metadata):
    invoice = verifier.stripe.subscriptions.renew(subscription(verifier.stripe, **metadata))
    await verifier.sweep()
    (confirmed,) = await confirmations(verifier, invoice["id"])
    assert confirmed.get("customer_id") is None
    assert await verifier.cases(invoice["id"]) == ["renewal_without_customer"]


async def test_a_renewal_that_the_checkout_has_reported_makes_no_second_order(verifier):
    invoice = verifier.stripe.subscriptions.renew(subscription(verifier.stripe, member="c-1"))
    await verifier.submit(invoice["id"], amount_minor=900)
    await verifier.sweep()
    assert (await verifier.rig.api.get(f"/v1/payments/{invoice['id']}")).status_code == 404


async def billed_between_renewals(verifier, reason="subscription_update", **metadata):
    """Returns the invoice and its intent, once a case about them has had time to open."""
    stripe = verifier.stripe
    invoice = stripe.subscriptions.bill_between_renewals(
        subscription(stripe, **metadata), reason, 450
    )
    await verifier.sweep()
    await verifier.sweep(901)
    return invoice, stripe.invoices.default_intent(invoice)


@pytest.mark.parametrize("reason", ["subscription_update", "subscription_threshold"])
async def test_a_change_of_plan_is_no_renewal_and_is_a_case_until_it_is_reported(verifier, reason):
    invoice, intent = await billed_between_renewals(verifier, reason, member="c-2")
    assert await confirmations(verifier, invoice["id"]) == []
    assert await verifier.cases(intent["id"]) == ["unclaimed_success"]

    assert (await verifier.submit(invoice["id"], amount_minor=450))["state"] == "confirmed"
    await verifier.sweep()
    assert await verifier.cases(intent["id"]) == []


async def test_a_refund_closes_the_case_of_a_change_of_plan(verifier):
    _, intent = await billed_between_renewals(verifier, member="c-2")
    assert await verifier.cases(intent["id"]) == ["unclaimed_success"]
    verifier.stripe.refunds.create(intent)
    await verifier.sweep()
    assert await verifier.cases(intent["id"]) == []


async def test_another_products_subscription_makes_no_order_and_no_case(verifier):
    renewal = verifier.stripe.subscriptions.renew(subscription(verifier.stripe))
    _, intent = await billed_between_renewals(verifier)
    assert await confirmations(verifier, renewal["id"]) == []
    assert await verifier.cases(intent["id"]) == []


@pytest.mark.parametrize("shared", [{}, {"stripe_metadata_key": "order"}], ids=str)
async def test_the_books_show_unreported_invoices_as_unclaimed(database_url, shared):
    settings = {"stripe_renewals_customer_key": "member"} | shared
    async with open_verifier(database_url, **settings) as verifier:
        await verifier.sweep(0)
        _, intent = await billed_between_renewals(verifier, member="c-2")
        assert await verifier.cases(intent["id"]) == ["unclaimed_success"]
        (statement,) = (await verifier.reconcile(START - 1))["items"]
    # The first invoice, which was not reported either, was for 9.00.
    assert (statement["unclaimed"], statement["set_aside"]) == ("13.50", "0.00")


async def test_the_first_sweep_after_an_upgrade_goes_back_to_the_first_payment(
    database_url, tmp_path
):
    await write_as_released(database_url, tmp_path)
    db = await asyncpg.connect(database_url)
    await db.execute(
        """UPDATE verifier.payments SET stored_at = '2026-03-01Z', facts = '{"account":"acct_1"}'"""
    )
    await db.close()
    async with open_verifier(database_url) as verifier:
        (row,) = await verifier.rig.db.fetch("SELECT * FROM stripe_sweeps")
    assert (row["account"], f"{row['swept_to']:%F}") == ("acct_1", "2026-03-01")
    assert row["watched_from"] > row["swept_to"], "successes from before the upgrade open no case"
