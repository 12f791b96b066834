"""A payment request is paid by the credits under its reference, and ended only by history."""

from decimal import Decimal
from functools import partial
from itertools import accumulate
from random import Random

import pytest

from counterfoil_contracts.payments import PaymentConfirmed
from payment_verifier.domain.accounts import Gap
from payment_verifier.store.restore import relearn_claims
from tests.support.clock import set_clock
from tests.verifier.core.conftest import empty
from tests.verifier.core.scripted import (
    LEDGER,
    SHOP,
    act,
    card,
    open_cases,
    state_of,
    submit,
)
from tests.verifier.core.shop import (
    FAKE_USDC,
    PAY_BY,
    USDC,
    at,
    claimable,
    credit,
    muxed,
    request,
)

AWAITING, CONFIRMED, LAPSED = (
    ("awaiting_customer", None),
    ("confirmed", "matched"),
    ("closed", "lapsed"),
)
AFTER = PAY_BY + 5


def ids(view):
    return [each["credit_id"] for each in view["received"]]


async def test_an_open_request_asks_for_its_amount_and_costs_no_check(rig, shop):
    view = await shop.ask()
    assert (view["state"], view["outstanding"], view["received"]) == (AWAITING[0], "12.5000000", [])
    assert view["pay_uri"].startswith(f"web+stellar:pay?destination={SHOP}&amount=12.5&")
    order = await shop.order()
    assert (order["next_action"], order["may_pay_again"]) == ("pay_request", False)
    await act(rig, "recheck", "pay-1")
    assert await rig.payments.lease_due(LEDGER, limit=9, lease_s=9) == []


async def test_two_parts_confirm_it_once(rig, shop):
    first, second = credit("a", "5"), credit("b", "7.5", when=60)
    await shop.ask(label="Ticket")
    await shop.read(first)
    view = await rig.payment("pay-1")
    assert (view["state"], view["outstanding"]) == (AWAITING[0], "7.5000000")
    assert "amount=7.5&" in view["pay_uri"] and ids(view) == [first.credit_id]
    assert "part of your payment" in (await shop.order())["customer_message"]
    await act(rig, "recheck", "pay-1")
    await shop.read(first)
    assert (await rig.payment("pay-1"))["state_version"] == view["state_version"]

    await shop.read(second, read_to=AFTER)
    (event,) = await rig.published("payment.confirmed")
    assert ids(event) == [first.credit_id, second.credit_id]
    assert (event["tx_hash"], event["received"][0]["label"]) == (second.tx_hash, "Ticket")
    view = await rig.payment("pay-1")
    assert (view["outstanding"], view["pay_uri"], await open_cases(rig)) == ("0.0000000", None, [])
    assert {each["status"] for each in await shop.credits(order_id="order-1")} == {"paid"}


@pytest.mark.parametrize("or_more", [False, True])
async def test_an_excess_is_a_surplus_unless_the_amount_is_a_minimum(rig, shop, or_more):
    await shop.ask(or_more=or_more)
    await shop.read(credit("a", "20"))
    await shop.wait_until(9000)
    assert await state_of(rig, "pay-1") == CONFIRMED
    cases = [(c["kind"], c["order_id"], c["detail"]["amount"]) for c in await rig.cases()]
    assert cases == ([] if or_more else [("surplus", "order-1", "7.5000000")])


async def test_a_second_payment_under_a_paid_reference_is_a_surplus(rig, shop):
    first, again = credit("a"), credit("b", when=20)
    await shop.ask()
    await shop.read(first, again, credit("spam", "0.0001", when=30))
    assert ids(await rig.payment("pay-1")) == [first.credit_id]
    assert await open_cases(rig) == [("surplus", again.credit_id)]


async def test_another_issuers_asset_pays_nothing_and_opens_a_case(rig, shop):
    fake = credit("a", asset=FAKE_USDC)
    await shop.ask()
    await shop.read(fake)
    (case,) = await rig.cases(order_id="order-1")
    assert case["subject"] == fake.credit_id and f"asked for {USDC}" in case["summary"]
    assert await state_of(rig, "pay-1") == AWAITING and ids(await rig.payment("pay-1")) == []


async def test_money_from_another_payer_than_the_one_named_is_a_case(rig, shop):
    message = request()
    message["stellar"]["payer"] = SHOP
    await submit(rig, message)
    await shop.read(credit("a"))
    assert await state_of(rig, "pay-1") == AWAITING
    assert "another payer" in (await rig.cases())[0]["summary"]


async def test_a_muxed_destination_is_a_reference_whatever_the_memo(rig, shop):
    await shop.ask("1", memo=None, destination=muxed(1))
    await shop.ask("2", memo=None, destination=muxed(2))
    await shop.read(credit("a", to=muxed(2), memo="from my exchange"))
    assert [await state_of(rig, f"pay-{n}") for n in "12"] == [AWAITING, CONFIRMED]


async def test_only_money_from_its_own_time_counts(rig, shop):
    await shop.ask(since=100.7)
    await shop.read(credit("before", when=99), credit("a", "6", when=100))
    assert (await rig.payment("pay-1"))["outstanding"] == "6.5000000"
    await shop.read(credit("last ledger", "6.5", when=PAY_BY), read_to=AFTER)
    assert await state_of(rig, "pay-1") == CONFIRMED


async def test_history_lapses_it_and_our_clock_only_opens_a_case(rig, shop):
    await shop.ask()
    await shop.read(read_to=PAY_BY)
    await shop.wait_until(PAY_BY + 899)
    assert await open_cases(rig) == []
    await shop.wait_until(PAY_BY + 900)
    assert await state_of(rig, "pay-1") == AWAITING
    assert await open_cases(rig) == [("overdue", "pay-1")]
    assert not (await shop.order())["may_pay_again"]

    await shop.read(read_to=AFTER)
    order = await shop.order()
    assert await state_of(rig, "pay-1") == LAPSED and await open_cases(rig) == []
    assert (order["may_pay_again"], order["next_action"]) == (True, "pay_again")
    assert order["attempts"][0]["message_code"] == "payment_expired"


async def test_a_gap_in_its_time_sends_it_to_review(rig, shop):
    await shop.ask()
    await shop.read(read_to=AFTER, gaps=[Gap(at(50), at(60), "The server has dropped it.")])
    assert await state_of(rig, "pay-1") == ("needs_review", "unreadable")
    assert not (await shop.order())["may_pay_again"]


async def test_too_little_goes_to_review_and_a_late_top_up_can_be_accepted(rig, shop):
    parts = credit("a", "2"), credit("b", "3", when=20), credit("c", "7.5", when=AFTER)
    await shop.ask()
    await shop.read(*parts[:2], read_to=AFTER)
    assert await state_of(rig, "pay-1") == ("needs_review", "mismatch")
    await shop.wait_until(9000)
    assert await open_cases(rig) == [("mismatch", "pay-1")]
    assert {each["status"] for each in await shop.credits()} == {"in_review"}

    await shop.read(parts[2])
    assert await state_of(rig, "pay-1") == ("needs_review", "mismatch")
    view = await shop.decide("give", parts[2], payment_id="pay-1")
    assert view["reason"] == "operator" and sorted(ids(view)) == sorted(p.credit_id for p in parts)
    assert await open_cases(rig) == []


async def test_closing_a_short_request_sets_its_money_aside_in_the_operators_name(rig, shop):
    part = credit("a", "5")
    await shop.ask()
    await shop.read(part, read_to=AFTER)
    await act(rig, "close", "pay-1")
    await shop.wait_until(9000)
    shown = await shop.show(part)
    assert (shown["status"], shown["set_aside_by"]) == ("set_aside", "on-call")
    assert await open_cases(rig) == []

    await act(rig, "release", "order-1", accept_risk=True)
    await shop.read(more := credit("b", when=9000))
    assert await open_cases(rig) == [("unclaimed_credit", more.credit_id)]
    assert not (await shop.order())["may_pay_again"]


async def test_late_money_is_a_case_and_stops_a_second_payment_until_it_is_decided(rig, shop):
    late = credit("a", when=PAY_BY + 1)
    await shop.ask()
    await shop.read(read_to=AFTER)
    await shop.read(late)
    order = await shop.order()
    assert await state_of(rig, "pay-1") == LAPSED
    assert await open_cases(rig) == [("unclaimed_credit", late.credit_id)]
    assert (order["may_pay_again"], order["next_action"]) == (False, "contact_support")
    await shop.decide("set-aside", late)
    assert (await shop.order())["may_pay_again"] and await open_cases(rig) == []


async def test_a_message_that_arrives_after_its_money_still_takes_it(rig, shop):
    await rig.accounts.set_own(LEDGER, [SHOP])
    await shop.read(credit("a"), read_to=AFTER)
    await shop.wait_until(9000)
    assert [kind for kind, _ in await open_cases(rig)] == ["unclaimed_credit"]
    await shop.ask()
    assert await state_of(rig, "pay-1") == CONFIRMED and await open_cases(rig) == []


async def test_an_open_reference_is_refused_even_within_one_batch(rig, shop):
    await rig.deliver("payments.submitted.v1", request("1"), request("2"), request("1"))
    (letter,) = (await rig.get("/v1/dead-letters"))["items"]
    assert (letter["payment_id"], letter["field"]) == ("pay-2", "stellar.memo")
    assert "pay-1" in (await shop.ask("3", status=409))["detail"]
    assert (await shop.ask("1", pay_by=9000, status=409))["field"] == "stellar.pay_by"
    assert (await shop.ask("4", memo="x", pay_by=0, status=422))["field"] == "stellar.pay_by"


@pytest.mark.parametrize("first_was_paid", [False, True])
async def test_a_later_request_takes_the_money_of_a_reference_used_again(rig, shop, first_was_paid):
    await shop.ask("1")
    await shop.read(*[credit("a")][:first_was_paid], read_to=AFTER)
    await shop.read(paid := credit("b", when=2010))
    assert len(await open_cases(rig)) == 1
    await shop.ask("2", since=2000, pay_by=4000)
    assert ids(await rig.payment("pay-2")) == [paid.credit_id] and await open_cases(rig) == []
    assert (await shop.order("1"))["may_pay_again"] is not first_was_paid


async def test_an_open_request_holds_a_submission_and_a_revision_until_it_lapses(rig, shop):
    await shop.ask()
    await submit(rig, card("card-1", "order-1", submit=True))
    revision = {"type": "order.revised", "version": 1, "revision_id": "r1", "payment_id": "pay-2"}
    await shop.ask("2", memo="other")
    total = {"order_id": "order-2", "amount": "20", "asset": USDC}
    await rig.deliver("orders.revised.v1", revision | total)
    assert await state_of(rig, "card-1") == ("confirmation_pending", "held")
    assert (await shop.order("2"))["revisions"][0]["outcome"] is None
    await shop.read(read_to=AFTER)
    assert await state_of(rig, "card-1") == ("confirmation_pending", None)
    assert (await shop.order("2"))["revisions"][0]["outcome"] == "charge_afresh"


@pytest.mark.parametrize("claimed_by_the_shop", [True, False])
async def test_a_claimable_balance_keeps_it_open_until_it_is_claimed(
    rig, shop, claimed_by_the_shop
):
    await shop.ask()
    await shop.read(claimable_balances=[claimable("gift")], read_to=AFTER)
    assert await state_of(rig, "pay-1") == ("awaiting_provider", None)
    assert (await shop.order())["next_action"] == "wait"
    if claimed_by_the_shop:
        await shop.read(credit("claim", when=5000, memo=None)._replace(balance_id="Bgift"))
    else:
        await shop.read(reclaimed=[("Bgift", at(5000))])
    assert await state_of(rig, "pay-1") == (CONFIRMED if claimed_by_the_shop else LAPSED)


@pytest.mark.parametrize(("amount", "ends"), [("5", "awaiting_provider"), ("0.001", "closed")])
async def test_a_small_claimable_balance_does_not_stop_the_customer_paying(rig, shop, amount, ends):
    await shop.ask()
    await shop.read(claimable_balances=[claimable("small", amount=amount)])
    assert await state_of(rig, "pay-1") == AWAITING
    await shop.read(read_to=AFTER)
    assert (await rig.payment("pay-1"))["state"] == ends


async def test_late_money_is_not_counted_while_the_history_is_still_being_read(rig, shop):
    await shop.ask()
    await shop.read(late := credit("a", when=AFTER))
    assert (await rig.payment("pay-1"))["outstanding"] == "12.5000000"
    await shop.read(read_to=AFTER)
    assert ids(await rig.payment("pay-1")) == [late.credit_id]
    assert not (await shop.order())["may_pay_again"]


@pytest.mark.parametrize("seed", range(6))
async def test_the_outcome_is_the_same_whenever_the_message_comes(rig, shop, seed):
    rng = Random(seed)
    times = sorted(rng.sample(range(0, 2400, 5), 5))
    history = [credit(f"c{when}", rng.choice("2469"), when=when) for when in times]
    counted = [each for each in history if at(100) <= each.closed_at <= at(PAY_BY)]
    sums = accumulate(Decimal(each.amount) for each in counted)
    needed = next((count for count, total in enumerate(sums, 1) if total >= Decimal("12.5")), 0)

    await rig.accounts.set_own(LEDGER, [SHOP])
    steps = [partial(shop.read, each) for each in history] + [partial(shop.read, read_to=2400)]
    steps.insert(rng.randint(0, len(steps)), partial(shop.ask, since=100))
    for step in steps:
        await step()
    await shop.wait_until(9000)

    view = await rig.payment("pay-1")
    assert view["reason"] == ("matched" if needed else "mismatch" if counted else "lapsed")
    kept = {each.credit_id for each in counted[: needed or None]}
    in_cases = {subject for _, subject in await open_cases(rig)} - {"pay-1"}
    assert kept <= set(ids(view)) and in_cases - kept == {c.credit_id for c in history} - kept


async def test_dust_under_its_reference_cannot_crowd_out_the_payment(rig, shop):
    await shop.ask()
    await shop.read(*(credit(f"dust {n}", "0.0000001") for n in range(450)))
    await shop.read(credit("a", when=60))
    view = await rig.payment("pay-1")
    assert (view["state"], len(view["received"])) == ("confirmed", 200)
    assert await shop.credits(status=["part_payment", "unclaimed"]) == []


async def test_a_restore_gives_the_same_credits_and_keys(rig, shop):
    """One transaction completes two requests, and a third uses the first one's reference."""
    messages = [request("1"), request("2", memo=None, destination=muxed(2)), request("3", since=40)]
    history = [
        credit("a", "5"),
        credit("batch", "7.5", when=20),
        credit("batch", when=20, to=muxed(2), operation=1),
        credit("c", when=50),
    ]
    await rig.deliver("payments.submitted.v1", *messages[:2])
    await shop.read(*history[:3])
    await rig.deliver("payments.submitted.v1", messages[2])
    await shop.read(history[3])
    before = await rig.published("payment.confirmed")
    assert len({event["receipt_key"] for event in before}) == 3

    await empty(rig)
    await set_clock(rig.db, 0)
    async with rig.db.transaction() as tx:
        await relearn_claims(tx, [PaymentConfirmed(**event) for event in before])
    await rig.deliver("payments.submitted.v1", *reversed(messages))
    await shop.read(*history, read_to=AFTER)

    def facts(events):
        return sorted((e["event_id"], e["receipt_key"], e["closed_at"], ids(e)) for e in events)

    assert facts(await rig.published("payment.confirmed")) == facts(before)
    assert await open_cases(rig) == []


async def test_many_requests_are_matched_in_few_batches(rig, shop):
    names = [str(number) for number in range(300)]
    await rig.deliver("payments.submitted.v1", *(request(name, memo=name) for name in names))
    await shop.store(*(credit(name, memo=name) for name in names[:200]), read_to=AFTER)
    assert await shop.match() == 1
    states = await rig.db.fetch("SELECT state, count(*) FROM payments GROUP BY state")
    assert dict(map(tuple, states)) == {"confirmed": 200, "closed": 100}
