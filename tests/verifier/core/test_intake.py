import asyncio
import json

import pytest
from stellar_sdk import Keypair

from counterfoil_contracts.topics import Topic
from tests.support.clock import set_clock
from tests.support.waiting import eventually
from tests.verifier.core.rig import CHECKOUT, SUPPORT, bearer, open_rig
from tests.verifier.core.scripted import (
    CARDS,
    FAILED,
    SCRIPTED,
    bare_hash,
    card,
    decide,
    hash_of,
    submit,
)

SUBMITTED = Topic.PAYMENTS_SUBMITTED


async def test_a_payment_is_stored_with_its_evidence_and_event_before_the_reply(rig):
    view = await submit(rig, card())
    assert (view["state"], view["message_code"]) == ("confirmation_pending", "payment_checking")
    assert await rig.payment("pay-1") == view
    assert [entry["kind"] for entry in await rig.evidence("pay-1")] == ["submitted"]
    assert [(e["type"], e.get("state_version")) for e in await rig.published()] == [
        ("payment.submitted", None),
        ("payment.status", 1),
    ]


async def test_the_copy_of_a_posted_payment_comes_back_from_kafka_as_a_plain_repeat(rig):
    view = await submit(rig, card())
    published = await rig.published()
    await rig.deliver(SUBMITTED, *await rig.published("payment.submitted"))
    assert (await rig.payment("pay-1"), await rig.published()) == (view, published)


async def test_a_posted_memo_that_is_an_address_is_checked_but_never_published(rig):
    message = bare_hash("pay-1", "order-1", hash_of("gift"))
    message["stellar"]["memo"] = {"type": "text", "value": "reader@example.org"}
    await submit(rig, message)
    published = await rig.published()
    assert [event["type"] for event in published] == ["message.withheld", "payment.status"]
    assert "reader" not in str(published)


async def test_a_repeat_changes_nothing_and_the_first_submitted_at_stands(rig):
    first = await submit(rig, card())
    later = card(outer={"submitted_at": "2027-02-01T00:00:00Z"})
    assert await submit(rig, later, 200) == first
    await rig.deliver(SUBMITTED, card(), later)
    assert len(await rig.published()) == 2
    assert len(await rig.evidence("pay-1")) == 1


async def test_a_repeat_may_add_the_request_to_submit(rig):
    await submit(rig, card())
    await submit(rig, card(submit=True), 200)
    await submit(rig, card(), 200)
    [payment] = await rig.payments.lease_due(CARDS, limit=10, lease_s=30)
    assert payment.may_submit


@pytest.mark.parametrize(
    ("other", "field"),
    [
        (card(order_id="order-2"), "order_id"),
        (card(outer={"customer_id": "cus-2"}), "customer_id"),
        (card(outer={"message_type": "donation"}), "message_type"),
        (card(payment_intent_id="pi_other"), "stripe.payment_intent_id"),
        (card(amount_minor=1), "stripe.amount_minor"),
        (bare_hash("pay-1", "order-1", hash_of("tx")), "stellar"),
    ],
)
async def test_another_use_of_an_id_is_a_conflict_that_names_the_field(rig, other, field):
    first = await submit(rig, card(outer={"customer_id": "cus-1"}))
    assert (await submit(rig, other, 409))["field"] == field
    assert await rig.payment("pay-1") == first


async def test_one_id_posted_at_once_under_many_orders_is_stored_once(rig, shared_database_url):
    async with open_rig(shared_database_url, SCRIPTED) as replica:
        apis = [rig.api, replica.api] * 5
        replies = await asyncio.gather(
            *(api.post("/v1/payments", json=card("pay-1", f"o-{n}")) for n, api in enumerate(apis))
        )
    assert sorted(reply.status_code for reply in replies) == [201] + [409] * 9


async def test_test_and_real_money_never_meet(rig, shared_database_url):
    assert (await submit(rig, card(livemode=True), 422))["field"] == "stripe.livemode"
    async with open_rig(shared_database_url, SCRIPTED, live=True) as live:
        problem = await submit(live, bare_hash("pay-2", "order-2", hash_of("tx")), 422)
        assert problem["field"] == "stellar.network"
        await submit(live, card(livemode=True))


async def test_a_refused_record_is_a_dead_letter_and_an_event_and_its_neighbours_go_on(rig):
    await rig.deliver(
        SUBMITTED,
        card("pay-1", "order-1"),
        card("pay-2", "order-2", acount="acct_1"),
        b"\xff",
        card("pay-1", "order-3"),
        card("pay-4", "order-4"),
    )
    stored = (await rig.get("/v1/payments"))["items"]
    assert [each["payment_id"] for each in stored] == ["pay-1", "pay-4"]
    assert len((await rig.get("/v1/dead-letters"))["items"]) == 3
    refused = await rig.published("payment.refused")
    assert [(e["order_id"], e["cause"], e["field"]) for e in refused] == [
        ("order-2", "invalid", "stripe.acount"),
        ("order-3", "conflict", "order_id"),
    ]


async def test_a_seed_is_refused_and_never_kept(rig):
    seed = Keypair.from_raw_ed25519_seed(bytes(32)).secret
    message = card(outer={"description": seed})
    problem = await submit(rig, message, 422)
    await rig.deliver(SUBMITTED, message)
    kept = [problem, await rig.published(), await rig.get("/v1/order-history/order-1")]
    assert problem["cause"] == "secret"
    assert seed not in json.dumps(kept)


async def test_text_that_grows_when_its_addresses_are_removed_can_be_read_again(rig):
    text = "a@b.co " * 71
    await submit(rig, card(outer={"description": text, "metadata": {"note": text}}))
    await decide(rig, "pay-1")
    [event] = await rig.published("payment.confirmed")
    assert "@" not in event["description"]


async def test_replaying_every_topic_from_the_start_changes_nothing(rig):
    revised = {"type": "order.revised", "version": 1, "order_id": "order-1", "asset": "GBP"}
    topics = {
        SUBMITTED: [
            card("pay-1"),
            card("pay-1", submit=True),
            card("pay-2", submit=True),
            card("pay-3", "order-3"),
            card("pay-3", "order-3", amount_minor=5),
            card("pay-4", "order-4"),
            card("pay-4", "order-4", submission={"http_status": 504}),
            b"{",
        ],
        Topic.ORDERS_REVISED: [
            revised | {"revision_id": "r-1", "payment_id": "pay-2", "amount": "126"}
        ],
    }
    for topic, messages in topics.items():
        await rig.deliver(topic, *messages, offset=0)
    await decide(rig, "pay-1")
    await decide(rig, "pay-3", FAILED)
    taken = {"type": "fulfilment.acknowledged", "version": 1, "fulfilment_key": "fulfil:order-1"}
    topics[Topic.FULFILMENT_ACKNOWLEDGED] = [taken]
    await rig.deliver(Topic.FULFILMENT_ACKNOWLEDGED, taken, offset=0)

    async def everything():
        tables = ("orders", "payments", "checks", "refusals", "evidence", "outbox", "dead_letters")
        return [await rig.db.fetch(f"SELECT t::text FROM {name} t ORDER BY 1") for name in tables]

    before = await everything()
    await set_clock(rig.db, 60)
    for topic, messages in topics.items():
        await rig.deliver(topic, *messages, offset=0)
    assert await everything() == before


async def test_ids_may_hold_slashes_and_spaces(rig):
    await submit(rig, card("2027/1 a", "shop/7"))
    assert (await rig.payment("2027%2F1%20a"))["order_id"] == "shop/7"
    assert len((await rig.get("/v1/orders/shop%2F7"))["attempts"]) == 1


async def test_waiting_ends_with_the_outcome(rig):
    posting = asyncio.create_task(rig.api.post("/v1/payments?wait=100", json=card()))
    early = asyncio.create_task(rig.get("/v1/payments/pay-1", wait=100))
    await eventually(lambda: rig.payments.lease_due(CARDS, limit=1, lease_s=30))
    await rig.step("outcomes")
    assert not posting.done() and not early.done()
    await decide(rig, "pay-1")

    async def answered():
        await rig.step("outcomes")
        return posting.done() and early.done()

    await eventually(answered)
    assert posting.result().status_code == 201
    assert posting.result().json()["state"] == early.result()["state"] == "confirmed"


async def test_waiting_in_vain_gives_what_is_known(rig):
    await submit(rig, card())
    assert (await rig.get("/v1/payments/pay-1", wait=0.01))["state"] == "confirmation_pending"
    assert (await rig.api.get("/v1/payments/pay-2?wait=0.01")).status_code == 404


async def test_each_route_takes_only_its_roles(rig):
    async def status(method, path, secret):
        return (await rig.api.request(method, path, headers=bearer(secret), json={})).status_code

    paths = (await rig.get("/openapi.json"))["paths"]
    for_checkout = {"/v1/payments", "/v1/refunds", "/v1/revisions", "/v1/acknowledgements"}
    for path in (path for path in paths if "post" in paths[path] and path != "/v1/sign-outs"):
        assert await status("POST", path, "nobody") == 401
        assert await status("POST", path, SUPPORT) == 403
        assert await status("POST", path, CHECKOUT) == (422 if path in for_checkout else 403)
    for path in ("search?q=a", "overview", "confirmations", "order-history/a"):
        assert await status("GET", f"/v1/{path}", CHECKOUT) == 403
