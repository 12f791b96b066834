from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil_contracts.submission import CardPayment
from payment_verifier.rails.stripe.rules import confirming, verdicts
from payment_verifier.rails.stripe.rules.confirming import WhyNotConfirm
from payment_verifier.rails.stripe.rules.matching import Terms
from payment_verifier.rails.stripe.rules.objects import Failure, Intent
from payment_verifier.rails.stripe.rules.reading import Reading

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
CARD = CardPayment(payment_intent_id="pi_1", amount_minor=12_000, currency="GBP", livemode=False)
UNPAID = {
    "requires_confirmation": "confirmation_pending",
    "requires_payment_method": "awaiting_customer",
    "requires_action": "awaiting_customer",
    "processing": "awaiting_provider",
    "requires_capture": "awaiting_provider",
}


def intent(status="succeeded", at=NOW, **changes):
    charge = {"id": "ch_1", "created": int(at.timestamp()), "amount_refunded": 0, "disputed": False}
    fields = {
        "object": "payment_intent",
        "id": "pi_1",
        "created": int(at.timestamp()),
        "status": status,
        "amount": 12_000,
        "amount_received": 12_000 if status == "succeeded" else 0,
        "currency": "gbp",
        "livemode": False,
        "latest_charge": charge,
    }
    return Intent(**fields | changes)


def judge(found, account=None, card=CARD, **options):
    seen = Reading(account, [found])
    return verdicts.judge(Terms(card, NOW - HOUR, **options), seen)


def first_send(now=NOW, return_url=None):
    return confirming.next_send(None, "pi_1", 12_000, return_url=return_url, now=now)


@given(
    status=st.sampled_from([*UNPAID, "succeeded", "canceled", "something_new"]),
    wrong=st.fixed_dictionaries(
        {},
        optional={
            "id": st.just("pi_2"),
            "account": st.just("acct_other"),
            "livemode": st.just(True),
            "amount_received": st.integers(0, 10**9).filter(lambda amount: amount != 12_000),
            "currency": st.just("usd"),
        },
    ),
)
def test_only_a_matching_success_confirms_and_only_our_own_cancellation_fails(status, wrong):
    verdict = judge(intent(status, **wrong), wrong.get("account"))
    ours = not wrong.keys() & {"id", "account", "livemode"}
    assert (verdict.state == "confirmed") == (status == "succeeded" and not wrong)
    assert (verdict.state == "definitively_failed") == (status == "canceled" and ours)
    if status == "succeeded":
        assert {difference.field for difference in verdict.differences} == wrong.keys()
        assert verdict.reason == ("mismatch" if wrong else "matched")


@pytest.mark.parametrize(("status", "state"), UNPAID.items())
def test_each_unpaid_status_has_its_state(status, state):
    assert judge(intent(status)).state == state


def test_a_bank_debit_may_succeed_days_after_its_charge():
    def debit(age):
        found = intent(at=NOW - age).model_dump()
        found["latest_charge"]["payment_method_details"] = {"type": "sepa_debit"}
        return judge(Intent(**found)).reason

    assert (debit(timedelta(days=14)), debit(timedelta(days=22))) == (
        "matched",
        "predates_submission",
    )


def test_a_new_status_is_for_a_person_to_read():
    assert judge(intent("something_new")).reason == "unreadable"


def test_a_decline_keeps_its_code_and_is_not_final():
    error = {"code": "card_declined", "decline_code": "insufficient_funds"}
    verdict = judge(intent("requires_payment_method", last_payment_error=error))
    assert (verdict.state, verdict.result_code) == ("awaiting_customer", "insufficient_funds")


def test_the_asking_price_matters_only_when_we_would_confirm():
    dearer = intent("requires_confirmation", amount=12_600)
    assert judge(dearer).state == "confirmation_pending"
    (difference,) = judge(dearer, submitting=True).differences
    assert (difference.expected, difference.observed) == ("120.00 GBP", "126.00 GBP")


def test_an_old_charge_does_not_pay_for_a_new_order():
    assert judge(intent(at=NOW - HOUR)).reason == "matched"
    assert judge(intent(at=NOW - HOUR - timedelta(seconds=1))).reason == "predates_submission"


@pytest.mark.parametrize(
    ("currency", "shown"),
    [("gbp", "120.00"), ("jpy", "12000"), ("kwd", "12.000"), ("isk", "120.00")],
)
def test_amounts_follow_the_currencys_decimals(currency, shown):
    card = CARD.model_copy(update={"currency": currency})
    (received,) = judge(intent(currency=currency), card=card).transfer.received
    assert (received.amount, received.amount_minor) == (shown, 12_000)


def test_key_and_parameters_outlast_new_settings_and_the_key_outlasts_a_restore():
    first = first_send(return_url="https://shop.example/back?a=1&b=2")
    again = confirming.next_send(first, "pi_1", 12_000, return_url=None, now=NOW + HOUR)
    assert again == first.model_copy(update={"sends": 2})
    assert first_send(NOW + HOUR).idempotency_key == first.idempotency_key


def test_a_confirm_stored_without_an_amount_gains_one_only_under_a_new_key():
    stored = first_send().model_copy(update={"body": "off_session=true"})
    answered = stored.model_copy(update={"answered": True})
    repeat, second_step = (
        confirming.next_send(each, "pi_1", 12_000, return_url=None, now=NOW)
        for each in (stored, answered)
    )
    assert repeat.body == "off_session=true"
    assert second_step.body == "off_session=true&amount_to_confirm=12000"


@given(hours=st.lists(st.integers(0, 40), min_size=4, max_size=4), remembered=st.booleans())
def test_nothing_is_sent_a_day_after_the_first_send_even_if_that_was_forgotten(hours, remembered):
    created, submitted, sent, now = (NOW + HOUR * hour for hour in sorted(hours))
    why = confirming.why_not_confirm(
        first_send(sent) if remembered else None,
        intent("requires_confirmation", at=created),
        submitted_at=submitted,
        now=now,
        paused=False,
    )
    if now - sent >= 24 * HOUR:
        assert why is WhyNotConfirm.KEY_EXPIRED
    if now - submitted < 23 * HOUR:
        assert why is None


@pytest.mark.parametrize(
    ("reply", "answered", "refusal"),
    [
        (Failure(500, "api_error"), False, None),
        (Failure(500, "api_error", replayed=True), True, None),
        (Failure(500, "api_error", should_retry=False), True, None),
        (Failure(400, "lock_timeout", should_retry=True), False, None),
        (Failure(401, "invalid_request_error", should_retry=False), False, None),
        (Failure(409, "idempotency_key_in_use"), False, None),
        (Failure(429, "rate_limit"), False, None),
        (Failure(None, "timeout"), False, None),
        (Failure(404), False, None),
        (Failure(402, "generic_decline"), True, None),
        (Failure(400, "payment_intent_unexpected_state"), True, None),
        (Failure(400, "idempotency_error"), True, "idempotency_error"),
    ],
)
def test_a_confirm_is_repeated_only_while_that_could_help(reply, answered, refusal):
    after = confirming.after_failure(first_send(), reply)
    assert (after.answered, after.refusal) == (answered, refusal)
