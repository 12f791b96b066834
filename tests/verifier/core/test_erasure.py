"""What erasure and pruning do to the verifier's tables, with the workers stepped by hand."""

from datetime import timedelta

import asyncpg
import pytest

from counterfoil_chassis.db import retention
from counterfoil_chassis.erasure import eraser
from counterfoil_contracts.payments import PaymentState, Reason, Received
from counterfoil_contracts.topics import Topic
from payment_verifier.domain.verdict import Transfer, Verdict
from payment_verifier.rails.interface import Observation, Outcome
from tests.support.clock import set_clock
from tests.verifier.core.rig import SUPPORT, bearer
from tests.verifier.core.scripted import (
    SHOP,
    act,
    bare_hash,
    card,
    decide,
    hash_of,
    submit,
    watched,
)

ADA = {"customer_id": "cus-ada", "description": "For Lovelace"}
DAY_S = 86_400


async def erase(rig, *, finish=True, **names):
    body = {"reason": "Ticket 7", **(names or {"customer_ids": ["cus-ada"]})}
    (await rig.api.post("/v1/erasures", json=body)).raise_for_status()
    while finish and await rig.step("erasure") == 0:
        pass


def labelled():
    message = bare_hash("pay-1", "order-1", hash_of("tx")) | ADA
    message["stellar"]["expected"][0]["label"] = "Lovelace"
    return message


async def test_a_confirmation_in_the_outbox_loses_its_text_and_keeps_its_id(rig):
    await submit(rig, card(outer=ADA))
    await decide(rig, "pay-1")
    (before,) = await rig.published("payment.confirmed")
    await erase(rig)
    assert await rig.published("payment.confirmed") == [before | {"description": None}]
    assert "Lovelace" not in str(await rig.published())


async def test_a_check_that_began_before_the_erasure_does_not_bring_a_label_back(rig):
    await submit(rig, labelled())
    checking = await watched(rig, "pay-1")
    await erase(rig)
    names = {"credit_id": hash_of("tx") + ":0", "tx_hash": hash_of("tx")}
    credit = Received(destination=SHOP, asset="native", amount="120", label="Lovelace", **names)
    verdict = Verdict(PaymentState.CONFIRMED, Reason.MATCHED, Transfer(hash_of("tx"), (credit,)))
    await rig.payments.settle([Outcome(checking, verdict, [])])
    payment = await rig.payment("pay-1")
    assert payment["state"] == "confirmed"
    assert "Lovelace" not in str([payment, await rig.published()])


async def test_a_repeat_of_the_original_message_changes_nothing(rig):
    await submit(rig, labelled())
    await erase(rig)
    before = await rig.payment("pay-1"), await rig.evidence("pay-1"), await rig.published()
    await submit(rig, labelled(), 200)
    await rig.deliver(Topic.PAYMENTS_SUBMITTED, labelled())
    assert (
        await rig.payment("pay-1"),
        await rig.evidence("pay-1"),
        await rig.published(),
    ) == before


async def test_an_order_from_before_the_erasure_loses_its_text_and_a_later_one_keeps_it(rig):
    await erase(rig)
    later = ADA | {"submitted_at": "2027-01-01T00:00:01Z"}
    assert (await submit(rig, card(outer=ADA)))["description"] is None
    assert (await submit(rig, card("pay-2", "order-2", outer=later)))["description"] is not None


async def test_an_order_that_names_no_customer_is_erased_with_its_search_terms(rig):
    await submit(rig, card(outer={"description": "For Lovelace"}))
    await rig.db.execute(
        "INSERT INTO search_terms SELECT term_hash('memo'), stored_at, 'pay-1' FROM payments"
    )
    assert len((await rig.get("/v1/search", q="memo"))["payments"]) == 1
    await erase(rig, order_ids=["order-1"])
    assert (await rig.payment("pay-1"))["description"] is None
    assert (await rig.get("/v1/search", q="memo"))["payments"] == []


async def test_erasure_is_batched_and_records_one_entry(rig, monkeypatch):
    monkeypatch.setattr(eraser, "BATCH_SIZE", 2)
    orders = (card(f"pay-{n}", f"order-{n}", outer=ADA) for n in range(5))
    await rig.deliver(Topic.PAYMENTS_SUBMITTED, *orders)
    logged = []
    monkeypatch.setattr(rig.db, "on_commit", logged.extend)
    await erase(rig, finish=False)
    remaining = []
    while await rig.step("erasure") == 0:
        remaining.append((await rig.get("/v1/erasures"))["remaining"])
    assert remaining == [5, 3, 1, 0]
    assert [entry.kind for entry in logged] == ["erase"]


async def test_only_an_operator_may_erase(rig):
    for path in ("/v1/erasures", "/v1/erasures/preview"):
        reply = await rig.api.post(path, json={"reason": "No"}, headers=bearer(SUPPORT))
        assert reply.status_code == 403


async def test_a_decision_keeps_who_and_what_and_can_be_changed_in_no_other_way(rig):
    await submit(rig, card(outer=ADA))
    await act(rig, "close", "pay-1")
    before = await rig.evidence("pay-1")
    await erase(rig)
    for entry in before:
        if entry["kind"] == "close":
            entry["detail"]["reason"] = "[erased]"
    assert await rig.evidence("pay-1") == before
    for change in ("SET detail = '{}'", "SET actor = 'someone else'"):
        with pytest.raises(asyncpg.RaiseError, match="append-only"):
            await rig.db.execute(f"UPDATE evidence {change} WHERE kind = 'close'")


async def test_only_routine_evidence_of_settled_payments_is_pruned(rig, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_SIZE", 1)
    statuses = ("not_found", "unavailable", "proof", "send_in_flight")
    for n in (1, 2):
        await submit(rig, card(f"pay-{n}", f"order-{n}"))
        seen = [Observation("script", status) for status in statuses]
        await rig.payments.settle([Outcome(await watched(rig, f"pay-{n}"), None, seen)])
    await decide(rig, "pay-1")

    async def left(payment_id):
        return {entry["detail"].get("status") for entry in await rig.evidence(payment_id)}

    await set_clock(rig.db, 400 * DAY_S - 1)
    assert await rig.step("prune") is None
    await set_clock(rig.db, 400 * DAY_S)
    assert [await rig.step("prune") for _ in range(3)] == [retention.PAUSE_S] * 2 + [None]
    assert await left("pay-1") == {None, "read", "proof", "send_in_flight"}
    assert await left("pay-2") == {None, *statuses}


async def test_a_case_that_closed_by_itself_is_pruned_and_a_dismissed_one_stays_closed(rig):
    async def open_all():
        async with rig.db.transaction() as tx:
            for subject in ("dismissed", "mended", "open"):
                tx.open_case(subject, "stuck", "It is stuck.", dismissible=True)

    await open_all()
    path = f"/v1/cases/{(await rig.cases())[0]['id']}/dismiss"
    headers = {"Idempotency-Key": "once"}
    await rig.api.post(path, json={"reason": "Known", "version": 1}, headers=headers)
    await rig.api.post(
        "/v1/sign-outs", json={"remember_s": 9}, headers={"Counterfoil-Session": "s"}
    )
    async with rig.db.transaction() as tx:
        tx.close_cases("mended", ["stuck"], "It was mended.")
    short_lived = "SELECT key FROM action_keys UNION SELECT session_id FROM revoked_sessions"
    await rig.step("prune")
    assert {"once", "s"} <= {row[0] for row in await rig.db.fetch(short_lived)}

    await set_clock(rig.db, 400 * DAY_S)
    await rig.step("prune")
    assert [case["subject"] for case in await rig.cases(state="all")] == ["dismissed", "open"]
    assert await rig.db.fetch(short_lived) == []
    await open_all()
    assert [case["subject"] for case in await rig.cases()] == ["open", "mended"]


async def test_pruning_a_batch_reads_no_more_of_the_backlog_than_it_deletes(rig):
    await rig.db.execute(
        """CREATE SEQUENCE rows_read;
        INSERT INTO evidence (subject, at, kind, actor, detail)
        SELECT md5(n::text), now() - interval '500 days', 'observation', 'horizon',
               '{"status":"not_found","code":null}' FROM generate_series(1, 5000) AS n;
        ANALYZE evidence"""
    )
    unchecked = "NOT EXISTS (SELECT FROM checks WHERE payment_id = subject)"
    counted = f"{unchecked} AND nextval('rows_read') > 0"
    rule = retention.routine_evidence(timedelta(days=400), counted)
    assert await retention.prune(rig.db, [rule]) == retention.PAUSE_S
    assert await rig.db.fetchval("SELECT last_value FROM rows_read") == retention.BATCH_SIZE
    await rig.db.execute("DROP SEQUENCE rows_read; DELETE FROM evidence WHERE actor = 'horizon'")


async def test_each_retention_rule_reads_an_index(rig):
    (worker,) = (each for each in rig.parts.workers if each.name == retention.WORKER)
    async with rig.db.transaction() as tx:
        await tx.execute("SET LOCAL enable_seqscan = off")
        for rule in worker.step.args[1]:
            plan = "\n".join(
                r[0] for r in await tx.fetch(f"EXPLAIN {rule.statement}", rule.keep, 1)
            )
            assert f"Index Cond: (({rule.since} " in plan or f"Index Cond: ({rule.since} " in plan
