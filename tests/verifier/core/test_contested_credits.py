"""A credit under a request's reference that another payment or an operator also lays claim to."""

import pytest

from counterfoil_contracts.payment_views import PaymentView
from counterfoil_contracts.payments import PaymentState, Reason, Received
from counterfoil_operator.previews import holds_money
from payment_verifier.domain.verdict import Transfer, Verdict
from tests.verifier.core.scripted import (
    LEDGER,
    SHOP,
    act,
    bare_hash,
    decide,
    open_cases,
    state_of,
    submit,
)
from tests.verifier.core.shop import (
    FAKE_USDC,
    credit,
)
from tests.verifier.core.test_requests import AFTER, AWAITING, CONFIRMED, LAPSED, ids


async def pay_by_hash(rig, paid, order="2", found=(PaymentState.CONFIRMED, Reason.MATCHED)):
    """Another payment names the credit's transaction, and its rail finds it."""
    message = bare_hash("pay-2", f"order-{order}", paid.tx_hash)
    message["stellar"]["expected"][0] |= {"asset": paid.asset, "amount": paid.amount}
    await submit(rig, message)
    transfer = Transfer(paid.tx_hash, (Received(**paid._asdict()),))
    await decide(rig, "pay-2", Verdict(*found, transfer))


@pytest.mark.parametrize("amount", ["12.5", "5"])
async def test_what_a_request_took_confirms_no_payment_sent_by_hash(rig, shop, amount):
    await shop.ask()
    await shop.read(paid := credit("a", amount))
    await pay_by_hash(rig, paid)
    await shop.match()
    assert await state_of(rig, "pay-2") == ("needs_review", "claimed_twice")
    assert ids(await rig.payment("pay-1")) == [paid.credit_id]


async def assert_in_review_for(rig, shop, reason, words):
    assert await state_of(rig, "pay-1") == ("needs_review", reason)
    (case,) = [each for each in await rig.cases() if each["subject"] == "pay-1"]
    assert case["kind"] == reason and words in case["summary"]
    order = await shop.order()
    assert (order["may_pay_again"], order["next_action"]) == (False, "contact_support")


async def test_a_request_whose_money_another_order_took_by_hash_does_not_lapse(rig, shop):
    await shop.ask()
    await pay_by_hash(rig, paid := credit("a"))
    await shop.read(paid, read_to=AFTER)
    assert await state_of(rig, "pay-2") == CONFIRMED
    await assert_in_review_for(rig, shop, "claimed_twice", f"{paid.tx_hash}, but payment pay-2")


@pytest.mark.parametrize(("rest", "reason"), [(None, "claimed_twice"), ("7.5", "mismatch")])
async def test_money_given_away_before_its_message_came_sends_the_request_to_review(
    rig, shop, rest, reason
):
    await shop.ask("2", memo="other")
    await shop.read(early := credit("a", "5"))
    await shop.decide("give", early, payment_id="pay-2")
    await shop.ask()
    assert await state_of(rig, "pay-1") == AWAITING
    await shop.read(*[credit("b", rest, when=20)] if rest else [], read_to=AFTER)
    await assert_in_review_for(rig, shop, reason, "but payment pay-2 has taken it")
    assert (await shop.show(early))["payment_id"] == "pay-2"


async def test_money_set_aside_before_its_message_came_waits_for_an_operator(rig, shop):
    await rig.accounts.set_own(LEDGER, [SHOP])
    await shop.read(early := credit("a"), read_to=AFTER)
    await shop.decide("set-aside", early)
    await shop.ask()
    await assert_in_review_for(rig, shop, "claimed_twice", "but on-call has set it aside")
    assert (await shop.decide("give", early, payment_id="pay-1"))["state"] == "confirmed"
    assert await open_cases(rig) == []


async def test_a_request_does_not_lapse_when_the_money_in_its_case_is_given_away(rig, shop):
    await shop.ask()
    await shop.ask("2", memo="other")
    await shop.read(part := credit("a", "5"), read_to=AFTER)
    await shop.decide("give", part, payment_id="pay-2")
    await assert_in_review_for(rig, shop, "claimed_twice", "but payment pay-2 has taken it")


async def test_late_money_can_be_accepted_for_a_request_whose_own_was_taken(rig, shop):
    async def is_offered():
        return holds_money(PaymentView(**await rig.payment("pay-1")))

    await shop.ask()
    await pay_by_hash(rig, paid := credit("a"))
    await shop.read(paid, read_to=AFTER)
    assert not await is_offered()
    await shop.read(late := credit("b", when=AFTER))
    assert await is_offered()
    assert ids(await shop.decide("give", late, payment_id="pay-1")) == [late.credit_id]
    assert await open_cases(rig) == []


async def test_money_given_to_a_lapsed_request_with_its_reference_sends_it_to_review(rig, shop):
    await shop.ask("2")
    await shop.read(read_to=AFTER)
    await shop.ask(since=2000, pay_by=4000)
    await shop.read(part := credit("a", "5", when=2010), read_to=4005)
    await shop.decide("give", part, payment_id="pay-2")
    await assert_in_review_for(rig, shop, "claimed_twice", "but payment pay-2 has taken it")


async def test_a_release_does_not_cover_money_that_another_order_takes_afterwards(rig, shop):
    await shop.ask()
    await act(rig, "release", "order-1", accept_risk=True)
    await pay_by_hash(rig, paid := credit("a"))
    await shop.read(paid, read_to=AFTER)
    await assert_in_review_for(rig, shop, "claimed_twice", "but payment pay-2 has taken it")
    await act(rig, "release", "order-1", accept_risk=True)
    await shop.match()
    assert (await shop.order())["may_pay_again"]


async def test_a_late_message_takes_its_money_from_another_payments_review(rig, shop):
    await rig.accounts.set_own(LEDGER, [SHOP])
    await pay_by_hash(rig, paid := credit("a"), found=(PaymentState.NEEDS_REVIEW, Reason.MISMATCH))
    await shop.read(paid, read_to=AFTER)
    assert (await shop.show(paid))["status"] == "in_review"
    await shop.ask()
    assert await state_of(rig, "pay-1") == CONFIRMED


@pytest.mark.parametrize(
    "taken",
    [credit("a", when=AFTER), credit("a", asset=FAKE_USDC), credit("a", "0.0000001")],
    ids=["late", "another asset", "dust"],
)
async def test_it_lapses_if_what_another_order_took_could_not_have_paid_it(rig, shop, taken):
    await shop.ask()
    await shop.ask("2", memo="other")
    await shop.store(taken)
    await shop.decide("give", taken, payment_id="pay-2")
    await shop.read(read_to=AFTER)
    assert await state_of(rig, "pay-1") == LAPSED


async def test_it_lapses_if_its_own_order_took_the_money_by_hash(rig, shop):
    await shop.ask()
    await pay_by_hash(rig, paid := credit("a"), order="1")
    await shop.read(paid, read_to=AFTER)
    assert [await state_of(rig, f"pay-{n}") for n in "12"] == [LAPSED, CONFIRMED]
    assert await open_cases(rig) == []


async def test_it_lapses_if_the_money_paid_an_earlier_request_with_its_reference(rig, shop):
    await shop.ask("2")
    await shop.read(credit("a"))
    await shop.ask()
    await shop.read(read_to=AFTER)
    assert [await state_of(rig, f"pay-{n}") for n in "12"] == [LAPSED, CONFIRMED]
