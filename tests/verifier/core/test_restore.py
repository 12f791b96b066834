"""What was published after a backup comes back when its payments are read again."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.postgres import scratch
from payment_verifier.domain.checks import Outcome
from payment_verifier.rails.interface import Concern
from payment_verifier.store import restore
from tests.support.clock import set_clock
from tests.support.lost_database import PUBLISHED, as_kafka
from tests.verifier.core.rig import open_rig
from tests.verifier.core.scripted import (
    LEDGER,
    SCRIPTED,
    SHOP,
    act,
    bare_hash,
    card,
    decide,
    hash_of,
    intent_of,
    open_cases,
    paid,
    short,
    state_of,
    submit,
    watched,
)
from tests.verifier.core.shop import credit
from tests.verifier.core.test_contested_credits import pay_by_hash
from tests.verifier.stellar.conftest import EMPTY


async def relearn(rig, lost):
    return await read_back(rig.db, await lost.db.fetch(PUBLISHED))


async def read_back(db, rows):
    """Runs the real reading back, with the lost database's outbox in place of Kafka."""

    with as_kafka(rows, restore):
        return await restore.relearn_payments(db, None)


@asynccontextmanager
async def another(postgres):
    with scratch(postgres) as url:
        async with open_rig(url, SCRIPTED) as rig:
            yield rig


async def statuses(rig, payment_id):
    published = await rig.published("payment.status")
    return [(e["state"], e["state_version"]) for e in published if e["payment_id"] == payment_id]


async def test_decisions_come_back_and_no_version_falls(rig, postgres):
    names = ("closed", "closed-in-backup", "accepted", "released", "paid")
    messages = {name: card(name, f"order-{name}", submit=True) for name in names}
    messages["twice"] = card("twice", "order-paid")
    for message in messages.values():
        await submit(rig, message)
    await act(rig, "close", "closed")
    await act(rig, "close", "closed-in-backup")
    await decide(rig, "accepted", short)
    await act(rig, "accept", "accepted", tx_hash=intent_of("accepted"))
    await act(rig, "release", "order-released", accept_risk=True)
    await decide(rig, "paid")
    await decide(rig, "twice")
    (case,) = await rig.cases()
    dismissal = {"reason": "Refunded to ann@buyer.example", "version": case["version"]}
    assert (await rig.api.post(f"/v1/cases/{case['id']}/dismiss", json=dismissal)).is_success
    assert "ann@" not in str(await rig.published("operator.decided"))
    assert await relearn(rig, rig) == (0, 0)
    assert await rig.db.fetch("SELECT FROM forgotten") == []

    async with another(postgres) as restored:
        await submit(restored, messages["closed-in-backup"])
        await restored.db.execute("DELETE FROM outbox")
        assert await relearn(restored, rig) == (3, 5)
        assert await relearn(restored, rig) == (3, 0)
        await restored.step("restore")
        await restored.deliver(Topic.PAYMENTS_SUBMITTED, *messages.values())

        assert await state_of(restored, "closed") == ("closed", "operator")
        assert await state_of(restored, "closed-in-backup") == ("closed", "operator")
        assert await state_of(restored, "accepted") == ("confirmed", "operator")
        assert await restored.db.fetchval("SELECT bool_and(sending = 'ended') FROM payments")
        order = await restored.get("/v1/orders/order-released", payment_id="released")
        assert order["may_pay_again"]
        timeline = (await restored.get("/v1/order-history/order-accepted"))["timeline"]
        assert [e["actor"] for e in timeline if e["kind"] == "accept"] == [
            e["actor"] for e in await rig.evidence("accepted") if e["kind"] == "accept"
        ]

        await decide(restored, "closed")
        await decide(restored, "twice")
        await decide(restored, "paid")
        assert await open_cases(restored) == [("landed_after_close", "closed")]
        for name in ("closed", "closed-in-backup", "accepted", "paid", "twice"):
            last_state, last_version = (await statuses(rig, name))[-1]
            told = await statuses(restored, name)
            assert {state for state, _ in told} == {last_state}
            assert min(version for _, version in told) > last_version
        assert await confirmations(restored) == await confirmations(rig)
        assert await restored.db.fetch("SELECT FROM forgotten") == []


async def test_credits_that_were_given_or_set_aside_stay_so(rig, shop):
    credits = [credit(name, memo=None) for name in ("given", "set aside", "dismissed")]
    given, set_aside, dismissed = credits

    async def trade():
        await rig.accounts.set_own(LEDGER, [SHOP])
        await shop.ask()
        await shop.read(*credits)
        await shop.wait_until(900)

    await trade()
    await shop.decide("give", given, payment_id="pay-1")
    await shop.decide("set-aside", set_aside)
    (case,) = await rig.cases()
    dismissal = {"reason": "sent back by hand", "version": case["version"]}
    assert (await rig.api.post(f"/v1/cases/{case['id']}/dismiss", json=dismissal)).is_success
    published = await rig.db.fetch(PUBLISHED)

    await rig.db.execute(EMPTY)
    await set_clock(rig.db, 0)
    await read_back(rig.db, published)
    await trade()

    assert (await state_of(rig, "pay-1"), await open_cases(rig)) == (("confirmed", "operator"), [])
    shown = [await shop.show(each) for each in credits]
    assert [(each["status"], each["set_aside_by"]) for each in shown] == [
        ("paid", None),
        *[("set_aside", "on-call")] * 2,
    ]
    await pay_by_hash(rig, dismissed)
    assert await state_of(rig, "pay-2") == ("needs_review", "claimed_twice")


async def test_only_what_was_news_before_the_restore_opens_a_case_after_it(rig, postgres):
    async def confirm(verifier, name, refunded_minor):
        payment = await watched(verifier, name)
        verdict = paid(payment.reference)
        verdict = replace(
            verdict, transfer=replace(verdict.transfer, refunded_minor=refunded_minor)
        )
        concerns = [Concern("already_refunded", "It had been refunded.")] * bool(refunded_minor)
        await verifier.payments.settle([Outcome(payment, verdict, [], concerns=concerns)])

    names = ("refunded-first", "refunded-later", "seen", "topped-up")
    messages = [card(name, f"order-{name}") for name in names]
    await rig.deliver(Topic.PAYMENTS_SUBMITTED, *messages)
    await confirm(rig, "refunded-first", 500)
    await confirm(rig, "refunded-later", 0)
    for name in ("seen", "topped-up"):
        await decide(rig, name, short)
        await act(rig, "close", name)

    async with another(postgres) as restored:
        await relearn(restored, rig)
        await restored.deliver(Topic.PAYMENTS_SUBMITTED, *messages)
        await confirm(restored, "refunded-first", 500)
        await confirm(restored, "refunded-later", 500)
        await decide(restored, "seen", short)
        await decide(restored, "topped-up")

        assert await open_cases(restored) == [
            ("already_refunded", "refunded-first"),
            ("landed_after_close", "topped-up"),
        ]
        assert (await restored.payment("seen"))["received"] == (await rig.payment("seen"))[
            "received"
        ]
        assert await restored.db.fetch("SELECT FROM forgotten") == []


async def work(rig, name):
    while await rig.step(name) == 0:
        pass


async def test_a_payment_whose_memo_is_an_address_is_asked_for_again(rig, postgres):
    kept, lost = (bare_hash(name, f"order-{name}", hash_of(name)) for name in ("kept", "lost"))
    for message in (kept, lost):
        message["stellar"]["memo"] = {"type": "text", "value": "reader@example.org"}
        await submit(rig, message)
    assert "reader" not in str(await rig.published())

    async with another(postgres) as restored:
        await submit(restored, kept)
        for _ in range(2):
            await relearn(restored, rig)
        await work(restored, "restore")
        (case,) = await restored.cases()
        assert (case["kind"], case["order_id"]) == ("payment_refused", "order-lost")
        assert "payment lost was lost in a restore" in case["summary"]
        assert not (await restored.get("/v1/orders/order-lost"))["may_pay_again"]

        await submit(restored, lost)
        assert await restored.cases() == []


@pytest.mark.parametrize("letters_in_backup", [False, True])
async def test_decisions_about_dead_letters_come_back(rig, postgres, letters_in_backup):
    def revision(order_id, **changes):
        ids = {"order_id": order_id, "revision_id": "r", "payment_id": f"pay-{order_id}"}
        return {"type": "order.revised", "version": 1, **ids, "asset": "GBP"} | changes

    async def read_the_topics(verifier, *more):
        await verifier.deliver(Topic.ORDERS_REVISED, *bad, *more, offset=0)
        await verifier.deliver(Topic.FULFILMENT_ACKNOWLEDGED, early, offset=0)
        await submit(verifier, card("paid", "paid"))
        await decide(verifier, "paid")

    async def post(path, record):
        action = {"reason": "Seen by ann@shop.example", "version": record["version"]}
        assert (await rig.api.post(path.format(record["id"]), json=action)).is_success

    async def letters(verifier):
        found = (await verifier.get("/v1/dead-letters", state="all"))["items"]
        return {(each["topic"], each["offset"]): each for each in found}

    bad = [revision("dismissed"), revision("refused-again")]
    early = {"type": "fulfilment.acknowledged", "version": 1, "fulfilment_key": "fulfil:paid"}
    await read_the_topics(rig)
    before = await letters(rig)
    await post("/v1/dead-letters/{}/discard", before[Topic.ORDERS_REVISED, 0])
    await post("/v1/dead-letters/{}/replay", before[Topic.FULFILMENT_ACKNOWLEDGED, 0])
    for case in await rig.cases():
        await post("/v1/cases/{}/dismiss", case)
    unseen = revision("refused-again", amount="-1")
    await rig.deliver(Topic.ORDERS_REVISED, unseen, offset=2)

    async with another(postgres) as restored:
        if letters_in_backup:
            await read_the_topics(restored)
        assert (await relearn(restored, rig))[1] == 4
        assert (await relearn(restored, rig))[1] == 0
        if letters_in_backup:
            await restored.deliver(Topic.ORDERS_REVISED, *bad, unseen, offset=0)
        else:
            await read_the_topics(restored, unseen)
        await work(restored, "decisions")

        assert await open_cases(restored) == await open_cases(rig) != []
        states = [{at: e["state"] for at, e in (await letters(v)).items()} for v in (rig, restored)]
        if not letters_in_backup:
            # The order is now known to be paid, so its early acknowledgement is simply taken.
            del states[0][Topic.FULFILMENT_ACKNOWLEDGED, 0]
        assert states[0] == states[1]
        discarded = (await letters(restored))[Topic.ORDERS_REVISED, 0]
        *_, entry = await restored.evidence(f"dead-letter/{discarded['id']}")
        assert (entry["actor"], entry["detail"]) == (
            "on-call",
            {"reason": "Seen by [address removed]"},
        )
        waiting = await restored.db.fetch("SELECT FROM pending_decisions")
        assert len(waiting) == (0 if letters_in_backup else 1)


async def confirmations(rig):
    later = {"occurred_at": None, "state_version": None, "closed_at": None}
    return {e["payment_id"]: e | later for e in await rig.published("payment.confirmed")}


async def test_confirmations_are_published_again_once_for_each_request(rig):
    for name in ("old", "new"):
        await set_clock(rig.db, 3600 * (name == "new"))
        await submit(rig, card(name, f"order-{name}"))
        await decide(rig, name)
    _, new = await rig.published("payment.confirmed")
    await set_clock(rig.db, 7200)
    request = {"type": "republish.requested", "version": 1, "event_id": "request-1"}
    request["lost_topic"] = Topic.PAYMENTS_CONFIRMED
    request |= dict.fromkeys(("occurred_at", "since"), new["occurred_at"])

    for _ in range(2):
        await rig.deliver(Topic.REPUBLISH_REQUESTED, request)
        while await rig.step("republish") == 0:
            pass

    assert (await rig.published("payment.confirmed"))[2:] == [new]


async def test_a_credit_dismissed_under_two_orders_keeps_both_dismissals(rig, postgres):
    """Each order's decisions are in a partition of their own, so the later may be read first."""
    for second, (kind, order_id) in enumerate([("unclaimed_credit", None), ("surplus", "order-1")]):
        await set_clock(rig.db, second)
        async with rig.db.transaction() as tx:
            tx.open_case("credit-1", kind, "Look at it.", order_id=order_id, dismissible=True)
        (case,) = await rig.cases()
        action = {"reason": "Seen", "version": case["version"]}
        (await rig.api.post(f"/v1/cases/{case['id']}/dismiss", json=action)).raise_for_status()

    async with another(postgres) as restored:
        assert await relearn(restored, rig) == (0, 2)
        dismissed = await restored.db.fetch("SELECT kind FROM cases WHERE dismissed ORDER BY id")
        assert [row[0] for row in dismissed] == ["unclaimed_credit", "surplus"]
