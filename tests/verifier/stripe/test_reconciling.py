from collections import Counter
from datetime import UTC, datetime
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil_sandbox.simulators.faults import Fault
from payment_verifier.rails.stripe.rules import balance_transactions
from tests.verifier.stripe.conftest import open_verifier

DAY = 86_400
SHOWN = ("network", "account", "asset", "compared_from", "compared_to")


@pytest.fixture(scope="module")
async def books(module_database_url):
    async with open_verifier(module_database_url) as verifier:
        await verifier.sweep(0)
        yield verifier


@pytest.fixture
async def verifier(books):
    await books.sweep(DAY)
    books.since = books.stripe.now()
    yield books
    books.stripe.faults.clear()


async def paid(verifier, amount=10_000, currency="gbp", account=None, expected=None):
    intent_id = verifier.stripe.create_intent(amount, currency, confirm=True, account=account or "")
    card = {"amount_minor": expected or amount, "currency": currency, "account": account}
    await verifier.submit(intent_id, **card)
    return verifier.stripe.intent(intent_id)


async def figures(verifier, asset="GBP", account="stripe", **period):
    """The figures that are not zero, with the change in the balance in place of its two ends."""
    await verifier.wait(1)
    report = await verifier.reconcile(**{"since": verifier.since} | period)
    assert report["missing"] == []
    (line,) = (e for e in report["items"] if (e["asset"], e["account"]) == (asset, account))
    assert line["difference"] is not None
    line["change"] = f"{float(line.pop('closing')) - float(line.pop('opening')):.2f}"
    return {k: v for k, v in line.items() if k not in SHOWN and v not in ([], "0.00", "0")}


async def test_every_kind_of_movement_has_its_figure_and_nothing_is_left_over(verifier):
    stripe, intent = verifier.stripe, await paid(verifier)
    await paid(verifier, 4_000, expected=5_000)
    stripe.create_intent(2_000, confirm=True)
    stripe.refunds.create(intent, 1_000)
    stripe.refunds.set_status(stripe.refunds.create(intent, 300), "failed")
    stripe.disputes.set_status(stripe.disputes.create(intent, 500), "won")
    stripe.disputes.create(intent, 700)
    stripe.balance.pay_out("", 3_000, "gbp")
    await verifier.sweep()

    assert await figures(verifier) == {
        "paid_for_orders": "100.00",
        "in_review": "40.00",
        "unclaimed": "20.00",
        "refunded": "10.00",
        "disputes": "7.00",
        "payouts": "30.00",
        "fees": "43.00",
        "change": "70.00",
    }
    (line,) = (
        e
        for e in (await verifier.reconcile(1))["items"]
        if e["account"] == "stripe" and e["asset"] == "GBP"
    )
    held = stripe.balance.of("")["available"][0]["amount"]
    assert (line["opening"], float(line["closing"]) * 100) == ("0.00", held)


async def test_a_period_may_begin_and_end_anywhere_in_an_hour(verifier):
    moments = []
    for n in range(6):
        moments.append(verifier.stripe.now())
        await paid(verifier, 10_000 * 2**n)
        await verifier.wait(1_700)
    moments.append(verifier.stripe.now())

    for first, end in combinations(range(7), 2):
        found = await figures(verifier, since=moments[first], until=moments[end])
        assert float(found["paid_for_orders"]) == 100 * (2**end - 2**first)
        assert "difference" not in found
    query = "SELECT count(*) FROM stripe_ledger_lines WHERE NOT totalled AND at >= to_timestamp($1)"
    assert await verifier.rig.db.fetchval(query, moments[0]) == 0


async def test_a_converted_payment_shows_in_both_currencies(verifier):
    verifier.stripe.refunds.create(await paid(verifier, 10_000, "eur", "acct_shop"), 2_000)
    await verifier.sweep()
    assert await figures(verifier, "EUR", "acct_shop") == {
        "paid_for_orders": "100.00",
        "refunded": "20.00",
        "conversions": "-80.00",
    }
    settled = {"conversions": "68.00", "fees": "1.47", "change": "66.53"}
    assert await figures(verifier, "GBP", "acct_shop") == settled


async def test_what_was_not_captured_is_neither_income_nor_a_refund(verifier):
    intent_id = verifier.stripe.create_intent(10_000, capture_method="manual", confirm=True)
    verifier.stripe.intents.capture(verifier.stripe.intent(intent_id), 8_000, "2024-06-20")
    await verifier.submit(intent_id, amount_minor=8_000)
    assert await figures(verifier) == {
        "paid_for_orders": "80.00",
        "fees": "1.70",
        "change": "78.30",
    }


async def test_a_refund_that_we_have_not_recorded_is_a_difference_until_we_have(verifier):
    refund = verifier.stripe.refunds.create(await paid(verifier), 1_000)
    found = await figures(verifier)
    assert (found["difference"], "refunded" in found) == ("-10.00", False)
    assert refund["id"] in found["notes"][0]
    await verifier.sweep()
    assert "difference" not in await figures(verifier)


async def test_a_confirmed_payment_that_stripe_never_credited_is_a_difference(
    verifier, monkeypatch
):
    monkeypatch.setattr(verifier.stripe.balance, "collect", lambda *_: None)
    intent = await paid(verifier)
    await verifier.wait(2 * 3600)
    found = await figures(verifier)
    assert (found["paid_for_orders"], found["difference"]) == ("100.00", "-100.00")
    assert intent["id"] in found["notes"][0]


async def test_a_past_period_leaves_out_what_came_later_and_costs_no_more_requests(verifier):
    await paid(verifier, 1_000)
    await verifier.wait(DAY)
    until = verifier.stripe.now()
    await paid(verifier, 2_000)
    await verifier.wait(DAY)
    expected = {"paid_for_orders": "10.00", "fees": "0.35", "change": "9.65"}
    assert await figures(verifier, until=until) == expected
    before = verifier.stripe.faults.total_requests
    assert await figures(verifier, until=until) == expected
    assert verifier.stripe.faults.total_requests == before


async def test_the_rows_of_a_figure_come_in_pages_and_add_up_to_it(verifier):
    made = {verifier.stripe.create_intent(100, confirm=True) for _ in range(130)}
    assert (await figures(verifier))["unclaimed"] == "130.00"
    query = {"network": "stripe-test", "account": "stripe", "asset": "GBP", "figure": "unclaimed"}
    query["since"] = datetime.fromtimestamp(verifier.since, UTC).isoformat()
    first = await verifier.rig.get("/v1/reconciliation/rows", **query)
    last = await verifier.rig.get("/v1/reconciliation/rows", **query, cursor=first["next_cursor"])
    rows = first["items"] + last["items"]
    assert sorted((row["tx_hash"], row["amount"]) for row in rows) == [
        (i, "1.00") for i in sorted(made)
    ]
    assert last["next_cursor"] is None


async def test_an_account_that_cannot_be_read_is_named_and_has_no_statement(verifier):
    verifier.stripe.faults.add(Fault(path="/v1/balance*", status=403, times=None))
    report = await verifier.reconcile(verifier.since - 1)
    assert report["items"] == []
    assert "Your Stripe account" in report["missing"][0] and "403" in report["missing"][0]
    verifier.stripe.faults.clear()
    assert (await verifier.reconcile(verifier.since - 1))["missing"] == []


@given(
    category=st.sampled_from(
        [*balance_transactions._FIGURES, "partial_capture_reversal", "transfer"]
    ),
    amount=st.integers(-(10**6), 10**6),
    fee=st.integers(-1_000, 1_000),
    source=st.none()
    | st.fixed_dictionaries(
        {"id": st.just("ch_1"), "amount": st.integers(1, 10**6)},
        optional={
            "amount_captured": st.integers(0, 10**6),
            "currency": st.sampled_from(["gbp", "eur"]),
        },
    ),
)
def test_the_lines_of_any_transaction_add_up_to_what_it_moved(category, amount, fee, source):
    moved = {"id": "txn_1", "created": 1, "currency": "gbp", "amount": amount, "fee": fee}
    moved |= {"reporting_category": category, "source": source}
    totals = Counter()
    for line in balance_transactions.lines_of(
        balance_transactions.BalanceTransaction(**moved), None
    ):
        totals[line.asset] += line.amount_minor
    assert (totals["GBP"], totals["EUR"]) == (amount - fee, 0)
