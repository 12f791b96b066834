"""What support and operators are shown, and what guards an action on it."""

from datetime import UTC, datetime, timedelta

import pytest

from payment_verifier.rails.interface import SourceHealth
from tests.support.clock import set_clock
from tests.verifier.core.scripted import FAILED, act, card, decide, intent_of, paid, short, submit


async def dismiss(rig):
    [case] = await rig.cases()
    body = {"reason": "Refunded", "version": case["version"]}
    assert (await rig.api.post(f"/v1/cases/{case['id']}/dismiss", json=body)).status_code == 200


async def listed(rig, figure, **query):
    ids, cursor = [], {}
    while True:
        page = await rig.get("/v1/overview/payments", figure=figure, limit=2, **query, **cursor)
        ids += [payment["payment_id"] for payment in page["items"]]
        if not page["next_cursor"]:
            return ids
        cursor = {"cursor": page["next_cursor"]}


async def test_an_accept_that_was_chosen_before_a_dismissal_is_refused(rig):
    await submit(rig, card())
    await act(rig, "close", "pay-1")
    await decide(rig, "pay-1")
    shown = (await rig.payment("pay-1"))["state_version"]
    await dismiss(rig)
    refused = await act(rig, "accept", "pay-1", 409, tx_hash=intent_of("pay-1"), version=shown)
    assert refused["cause"] == "stale"
    assert await rig.published("payment.confirmed") == []


async def test_a_dismissal_refuses_an_earlier_redelivery_and_changes_no_confirmation(rig):
    for payment_id in ("pay-1", "pay-2"):
        await submit(rig, card(payment_id))
        await decide(rig, payment_id)
    shown = (await rig.get("/v1/order-history/order-1"))["version"]
    confirmations = await rig.published("payment.confirmed")
    await dismiss(rig)
    await act(rig, "redeliver", "order-1", 409, version=shown)
    await act(rig, "redeliver", "order-1")
    assert await rig.published("payment.confirmed") == confirmations * 2


async def test_a_preview_shows_what_an_accept_would_do_and_does_nothing(rig):
    await submit(rig, card())
    shown = (await rig.get("/v1/order-history/order-1"))["version"]
    await submit(rig, card("pay-2"))
    await decide(rig, "pay-2")
    before = await rig.get("/v1/order-history/order-1"), await rig.published()

    reply = await rig.api.post("/v1/payments/pay-1/accept-preview", json={"tx_hash": "pi_other"})
    preview = reply.json()
    assert (await rig.get("/v1/order-history/order-1"), await rig.published()) == before
    assert not preview["fulfils_order"]

    await act(rig, "accept", "pay-1", 409, tx_hash="pi_other", order_version=shown)
    accepted = await act(rig, "accept", "pay-1", tx_hash="pi_other")
    assert accepted == preview["payment"]
    assert sorted(case["summary"] for case in await rig.cases()) == sorted(preview["opens_cases"])


async def test_a_case_that_an_operator_closes_keeps_the_reason(rig):
    await submit(rig, card())
    await decide(rig, "pay-1", short)
    await act(rig, "close", "pay-1", reason="Refunded by bank transfer")
    [case] = await rig.cases(state="closed")
    assert (case["resolution"], case["dismissed"]) == ("Refunded by bank transfer", False)


@pytest.mark.parametrize("proven", [True, False])
async def test_only_proof_tells_a_customer_that_the_payment_was_not_completed(rig, proven):
    await submit(rig, card())
    await act(rig, "release", "order-1", accept_risk=True)
    if proven:
        await decide(rig, "pay-1", FAILED)
    order = await rig.get("/v1/orders/order-1", payment_id="pay-1")
    assert order["may_pay_again"]
    assert ("not completed" in order["customer_message"]) == proven


async def test_an_order_says_whether_its_confirmation_is_still_in_the_outbox(rig):
    async def waiting():
        return (await rig.get("/v1/order-history/order-1"))["delivery"]["in_outbox_since"]

    await submit(rig, card())
    assert not await waiting()
    await decide(rig, "pay-1")
    assert await waiting()
    await rig.db.execute("DELETE FROM outbox")
    assert not await waiting()


async def test_each_figure_lists_the_payments_that_it_counts(rig):
    for number in range(7):
        await set_clock(rig.db, 50 * number)
        await submit(rig, card(f"pay-{number}", f"order-{number}"))
    await decide(rig, "pay-0", short)
    await decide(rig, "pay-1")
    await act(rig, "release", "order-2", accept_risk=True)
    await set_clock(rig.db, 10_000)
    await decide(rig, "pay-3")
    await rig.step("deadlines")

    figures = await rig.get("/v1/overview")
    assert figures["unsettled"] == {"confirmation_pending": 4, "needs_review": 1}
    assert len(await listed(rig, "unsettled")) == 5
    assert await listed(rig, "unsettled", state="needs_review") == ["pay-0"]
    assert figures["unacknowledged_fulfilments"] == 2
    assert await listed(rig, "unacknowledged") == ["pay-1", "pay-3"]
    for figure, histogram in (("pending", "pending_by_age"), ("confirmed", "time_to_confirm")):
        counts = [bucket["count"] for bucket in figures[histogram]]
        assert [len(await listed(rig, figure, bucket=n)) for n in range(len(counts))] == counts
        assert any(counts)


async def test_a_source_whose_ledgers_have_stopped_is_not_healthy(rig):
    async def health(now_s, ledger, closed_s):
        await set_clock(rig.db, now_s)
        closed_at = await rig.db.fetchval("SELECT clock()") - timedelta(0, now_s - closed_s)
        await rig.payments.report_sources(
            [SourceHealth("testnet", "a", True, None, ledger, closed_at)]
        )
        [source] = (await rig.get("/v1/overview"))["sources"]
        return source["healthy"], source["latest_ledger"]

    assert await health(1000, 9, 995) == (True, 9)
    assert await health(1010, 2, 100) == (True, 9)
    assert await health(1060, 9, 995) == (False, 9)


async def test_a_payment_is_found_by_its_payer(rig):
    await submit(rig, card())
    await decide(rig, "pay-1", lambda reference: paid(reference, payer="GPAYER"))
    assert (await rig.get("/v1/search", q=" GPAYER\n"))["order_ids"] == ["order-1"]


async def test_a_source_counts_as_failing_only_between_failures_with_no_answer_among_them(rig):
    async def failing_s(at, *, healthy=None, closed_at=None):
        await set_clock(rig.db, at)
        if healthy is not None:
            report = SourceHealth("testnet", "a", healthy, None, 9, closed_at)
            await rig.payments.report_sources([report])
        gauge = 'counterfoil_source_failing_seconds{network="testnet",source="a"} '
        return float((await rig.api.get("/metrics")).text.partition(gauge)[2].split()[0])

    assert [await failing_s(0, healthy=False), await failing_s(20)] == [0, 0]
    assert await failing_s(30, healthy=False) == 30
    assert [await failing_s(40, healthy=True), await failing_s(50, healthy=False)] == [0, 0]
    closed_at = datetime(2027, 1, 1, 0, 1, tzinfo=UTC)
    assert await failing_s(140, healthy=True, closed_at=closed_at) == 0
    assert await failing_s(160, healthy=True, closed_at=closed_at) == 100
