"""Every credit is on a payment, in a case, or set aside by a rule or a named operator (G11)."""

import pytest

from counterfoil_contracts.credit_views import SetAsideRule
from counterfoil_contracts.payments import PaymentState, Reason, Received
from payment_verifier.domain.credits import NewCredit
from payment_verifier.domain.verdict import Transfer, Verdict
from payment_verifier.store.credits import StoredCredits, set_aside
from tests.verifier.core.rig import SUPPORT, bearer
from tests.verifier.core.scripted import (
    CARDS,
    LEDGER,
    SHOP,
    act,
    bare_hash,
    card,
    decide,
    open_cases,
    state_of,
    submit,
    transfer,
)
from tests.verifier.core.shop import BUYER, FAKE_USDC, ISSUER, at, credit
from tests.verifier.core.test_contested_credits import pay_by_hash


@pytest.fixture(autouse=True)
async def watched(rig):
    await rig.accounts.set_own(LEDGER, [SHOP])


async def test_a_forgotten_memo_becomes_a_case_that_suggests_orders_and_can_be_given(rig, shop):
    await shop.ask("older", memo="a")
    await shop.ask("likely", memo="b", since=5)
    await shop.ask("dearer", "99", memo="c")
    await shop.ask("later", memo="d", since=500)
    await shop.read(lost := credit("a", memo=None))
    await shop.wait_until(899)
    assert await open_cases(rig) == []
    await shop.wait_until(900)
    (case,) = await rig.cases()
    assert (case["kind"], case["subject"]) == ("unclaimed_credit", lost.credit_id)
    assert case["detail"]["suggested_orders"] == ["order-likely", "order-older"]

    path = f"/v1/credits/{lost.credit_id}/give-preview"
    preview = (await rig.api.post(path, json={"payment_id": "pay-likely"})).json()
    assert preview["fulfils_order"] and await rig.published("payment.confirmed") == []
    await shop.decide("give", lost, payment_id="pay-likely")
    (event,) = await rig.published("payment.confirmed")
    assert (event["order_id"], event["reason"]) == ("order-likely", "operator")
    assert await open_cases(rig) == []
    shown = await shop.show(lost)
    assert (shown["status"], shown["evidence"][0]["actor"]) == ("paid", "on-call")
    await shop.decide("give", lost, 409, payment_id="pay-older")
    await shop.decide("set-aside", lost, 409)


async def test_a_credit_is_given_only_by_an_operator_as_shown_and_where_it_was_expected(rig, shop):
    await shop.ask(destination=BUYER)
    await submit(rig, card("card-1", "order-2"))
    await shop.read(lost := credit("a", memo=None))
    for payment_id, status in (("pay-1", 422), ("card-1", 422), ("nobody", 404)):
        await shop.decide("give", lost, status, payment_id=payment_id)
    await shop.decide("set-aside", lost, 409, version=7)
    path, body = f"/v1/credits/{lost.credit_id}/set-aside", {"reason": "no", "version": 1}
    assert (await rig.api.post(path, json=body, headers=bearer(SUPPORT))).status_code == 403
    assert (await shop.show(lost))["status"] == "unclaimed"


async def test_a_dismissal_sets_it_aside_and_then_only_an_operator_gives_it_out(rig, shop):
    await shop.read(lost := credit("a", memo=None))
    await shop.wait_until(900)
    (case,) = await rig.cases()
    body = {"reason": "sent back by hand", "version": case["version"]}
    assert (await rig.api.post(f"/v1/cases/{case['id']}/dismiss", json=body)).status_code == 200
    await pay_by_hash(rig, lost)
    await shop.match()
    shown = await shop.show(lost)
    assert (shown["set_aside_by"], shown["set_aside_reason"]) == ("on-call", "sent back by hand")
    assert await state_of(rig, "pay-2") == ("needs_review", "claimed_twice")
    assert (await shop.decide("give", lost, payment_id="pay-2"))["state"] == "confirmed"


async def test_spam_is_recorded_and_opens_no_case(rig, shop):
    await shop.ask()
    dust = (credit(f"d{n}", "0.001", memo=f"win {n}", asset="native") for n in range(1200))
    await shop.store(*dust, credit("junk", "5000", memo=None, asset=FAKE_USDC))
    assert await shop.match() == 2
    await shop.wait_until(1000)
    assert await open_cases(rig) == [] and await shop.credits(status="unclaimed") == []
    (junk,) = await shop.credits(set_aside_rule="other_asset")
    assert junk["asset"] == FAKE_USDC and len(await shop.credits(set_aside_rule="dust")) == 100


async def test_no_asset_is_set_aside_until_a_payment_says_what_the_shop_takes(rig, shop):
    await shop.read(first := credit("a", memo=None, asset=FAKE_USDC))
    await shop.wait_until(900)
    assert await open_cases(rig) == [("unclaimed_credit", first.credit_id)]


async def test_an_asset_that_the_shop_starts_to_take_is_looked_at_again(rig, shop):
    """A small amount of it is not dust either, because its prices are small."""
    bitcoin = f"BTC:{ISSUER}"
    await shop.ask()
    await shop.read(early := credit("a", "0.005", memo=None, asset=bitcoin))
    assert (await shop.show(early))["set_aside_rule"] == "other_asset"
    await shop.ask("2", "0.0002", memo="b", asset=bitcoin)
    await shop.wait_until(900)
    assert await open_cases(rig) == [("unclaimed_credit", early.credit_id)]


async def test_money_on_a_payment_in_review_has_no_second_case(rig, shop):
    paid = credit("a", memo=None, asset="native")
    await submit(rig, bare_hash("pay-1", "order-1", paid.tx_hash))
    await shop.read(paid)
    await shop.wait_until(900)
    assert await open_cases(rig) == []
    moved = Transfer(paid.tx_hash, (Received(**paid._asdict()),))
    await decide(rig, "pay-1", Verdict(PaymentState.NEEDS_REVIEW, Reason.MISMATCH, moved))
    await shop.wait_until(5000)
    assert await open_cases(rig) == [("mismatch", "pay-1")]
    assert (await shop.show(paid))["status"] == "in_review"
    await act(rig, "close", "pay-1")
    await shop.match()
    assert (await shop.show(paid))["set_aside_by"] == "on-call"


async def test_a_rail_without_account_history_hands_in_its_credits(rig, shop):
    found = [
        NewCredit(CARDS, transfer(name).received[0], at(0), 60, {"customer": "cus_1"})
        for name in ("pi_lost", "pi_refunded")
    ]
    for _ in range(2):
        async with rig.db.transaction() as tx:
            await StoredCredits().record(tx, found)
    await shop.wait_until(60)
    assert [case["detail"]["customer"] for case in await rig.cases()] == ["cus_1"] * 2
    async with rig.db.transaction() as tx:
        await set_aside(tx, ["pi_refunded"], "It was refunded.", rule=SetAsideRule.REFUNDED)
    await submit(rig, card())
    await shop.decide("give", found[1].received, 409, payment_id="pay-1")
    await shop.decide("give", found[0].received, payment_id="pay-1")
    assert await state_of(rig, "pay-1") == ("confirmed", "operator")
    assert await rig.cases(kind="unclaimed_credit") == []


async def test_the_list_is_filtered_and_paged_newest_first(rig, shop):
    await shop.ask()
    lost = [credit(f"lost {n}", when=20 + n // 2, memo=None) for n in range(5)]
    await shop.read(paid := credit("a"), *lost)
    listed, query = [], {"status": "unclaimed", "account": SHOP, "limit": 2}
    while "cursor" not in query or query["cursor"]:
        page = await rig.get("/v1/credits", **query)
        listed += [each["credit_id"] for each in page["items"]]
        query["cursor"] = page["next_cursor"]
    newest_first = sorted(lost, key=lambda each: (each.closed_at, each.credit_id), reverse=True)
    assert listed == [each.credit_id for each in newest_first]
    (only,) = await shop.credits(status="paid", since=at(10).isoformat(), until=at(11).isoformat())
    assert (only["credit_id"], only["order_id"]) == (paid.credit_id, "order-1")
