"""Recipients and operators' decisions from after the backup, once the database is restored."""

import asyncio
from datetime import timedelta
from itertools import permutations

import pytest

from counterfoil_contracts.email_events import address_hash
from counterfoil_contracts.recovery import ReceiptsDecided, RecipientsChanged
from receipt_sender.domain.outcomes import Fault, Refused
from receipt_sender.domain.receipt import Attempt
from receipt_sender.store import decisions, recipients, restores, suppressions
from receipt_sender.workers import restore
from tests.receipts.core.replica import ADDRESS_KEY, START, ScriptedProvider, event
from tests.support.clock import set_clock
from tests.support.lost_database import as_kafka, back_up, put_back
from tests.support.waiting import eventually

LATER = START.replace(year=2028)
WAITING_FOR_A_LOCK = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock'
"""


async def lose(replica, backup, *paid):
    """Restores the backup, and reads these payments again. Returns the decisions brought back."""
    return await recover(replica, await put_back(replica.db, backup), *paid)


async def recover(replica, published, *paid):
    assert "@example.org" not in str([value for _, value in published])
    await set_clock(replica.db, 1000)
    async with replica.db.transaction() as tx:
        await restores.declare(tx, None, "restore", "a drill")
    with as_kafka(published, restore):
        count = await decisions.relearn(replica.db, None)
        assert await decisions.relearn(replica.db, None) == 0
        await replica.work("restore", "decisions")
    await replica.pay(*paid, known=False)
    await replica.work("restore", "decisions", "sender", at=1010)
    return count


async def attempts_of(replica, n):
    query = "SELECT attempt_id FROM attempts WHERE receipt_key = $1 ORDER BY number"
    return [
        row[0] for row in await replica.db.fetch(query, (await replica.receipt(n))["receipt_key"])
    ]


async def decided(replica, n):
    entries = await replica.db.fetch(
        "SELECT kind, actor, detail ->> 'reason' FROM evidence"
        " WHERE subject = $1 AND actor = 'operator-1' ORDER BY at, id",
        (await replica.receipt(n))["receipt_key"],
    )
    return list(map(tuple, entries))


async def test_a_lost_address_is_asked_for_and_a_replaced_one_is_never_mailed(start):
    replica = await start(provider := ScriptedProvider())
    for n in (1, 2, 4, 6):
        await replica.put(f"cus-{n}", email=f"old{n}@example.org")
    backup = await back_up(replica.db)
    await set_clock(replica.db, 10)
    await replica.put("cus-1", email="old1@example.org")
    for n in (2, 3, 4, 5):
        await replica.put(f"cus-{n}", email=f"new{n}@example.org")
    await set_clock(replica.db, 20)
    for n in (4, 5, 6):
        await replica.api.delete(f"/v1/recipients/cus-{n}")
    await set_clock(replica.db, 30)
    await replica.put("cus-6", email="new6@example.org")

    await lose(replica, backup)
    await replica.pay(1, 2, 3, 4, 5, 6, known=False, occurred_at=LATER)
    await replica.work()

    assert provider.addresses == ["old1@example.org"]
    assert [await replica.state(n) for n in (2, 3, 6)] == [("queued", "recipient_lost")] * 3
    assert [await replica.state(n) for n in (4, 5)] == [("suppressed", "erased")] * 2
    cases = {case["order_id"]: case for case in (await replica.get("/v1/cases"))["items"]}
    assert sorted(cases) == ["order-2", "order-3", "order-6"]
    assert "lost in a restore" in cases["order-2"]["summary"]
    assert "recipient of cus-2 again" in cases["order-2"]["summary"]

    for n in (2, 3, 6):
        await replica.put(f"cus-{n}", email=f"new{n}@example.org")
    await replica.work()
    assert sorted(provider.addresses[1:]) == [f"new{n}@example.org" for n in (2, 3, 6)]
    assert await replica.cases() == []


async def test_resends_and_cancels_come_back_and_open_no_case(start):
    refusals = [Refused("too_large", Fault.MESSAGE)] * 3
    replica = await start(provider := ScriptedProvider(*refusals))
    backup = await back_up(replica.db)
    await replica.pay(1, 2)
    await replica.pay(3, known=False)
    await replica.work()
    for second in (1, 2):
        await set_clock(replica.db, second)
        assert (await replica.act(1, "resend", reason=f"try {second}")).is_success
        await replica.work()
    for n in (2, 3):
        assert (await replica.act(n, "cancel")).is_success

    async def everything():
        attempts = [await attempts_of(replica, n) for n in (1, 2, 3)]
        of_each = [(await replica.state(n), await decided(replica, n)) for n in (1, 2, 3)]
        return attempts, of_each, await replica.cases(), len(provider.sent)

    before = await everything()
    assert await lose(replica, backup, 1, 2, 3) == 4
    assert await everything() == before
    assert await replica.cases() == []
    assert await replica.db.fetch("SELECT FROM pending_decisions") == []


@pytest.mark.parametrize("suppressed_in_backup", [False, True])
@pytest.mark.parametrize("ground", ["bounce", "complaint", "refusal"])
async def test_a_suppression_comes_back_unless_it_was_lifted(start, ground, suppressed_in_backup):
    no_mailbox = Refused("smtp_rcpt_550_5.1.1", Fault.MESSAGE, suppresses_address=True)
    replica = await start(ScriptedProvider(*[no_mailbox] * 2 * (ground == "refusal")))
    backup = await back_up(replica.db)
    await replica.pay(1, 2)
    await replica.work()
    hashes = {n: address_hash(ADDRESS_KEY, f"reader{n}@example.org") for n in (1, 2)}
    events = []
    for n in (1, 2) if ground != "refusal" else ():
        (attempt_id,) = await attempts_of(replica, n)
        about = {"attempt_id": attempt_id, "recipient_hash": hashes[n]}
        bounce = event("bounced", cause="no_such_mailbox", **about)
        events.append(bounce if ground == "bounce" else event(None, complaint=True, **about))
    await replica.receive(*events)
    if suppressed_in_backup:
        backup = await back_up(replica.db)
    await set_clock(replica.db, 10)
    lift = {"reason": "the mailbox is back", "version": 1}
    assert (await replica.api.post(f"/v1/suppressions/{hashes[1]}/lift", json=lift)).is_success

    assert await lose(replica, backup, 1, 2) == 1
    await replica.receive(*events)

    suppressed = (await replica.get("/v1/suppressions"))["items"]
    assert [each["address_hash"] for each in suppressed] == [hashes[2]]
    assert await decided(replica, 1) == [("lift", "operator-1", "the mailbox is back")]
    assert await replica.cases() == []


async def test_an_amendment_comes_back(start):
    replica = await start(ScriptedProvider())
    backup = await back_up(replica.db)
    await replica.pay(1, brand="unknown")
    await replica.work()
    assert (await replica.act(1, "amend")).is_success
    await replica.work()
    amended = await replica.db.fetchval("SELECT amended::json FROM snapshots")

    assert await lose(replica, backup, 1) == 1
    assert amended
    assert await replica.db.fetchval("SELECT amended::json FROM snapshots") == amended


def amendment(receipt, second):
    return ReceiptsDecided(
        event_id=f"amend-{second}",
        occurred_at=START + timedelta(seconds=second),
        subject=receipt["receipt_key"],
        order_id=receipt["order_id"],
        kind="amend",
        operator="operator-1",
        reason="Ada rang",
        amended={"description": f"As of {second}"},
    )


async def test_the_later_of_two_amendments_stands_whichever_is_made_again_first(start):
    replica = await start(ScriptedProvider())
    await replica.pay(1)
    receipt = await replica.receipt(1)
    amendments = [amendment(receipt, second) for second in (1, 2)]
    with as_kafka([(each.topic, each.model_dump_json().encode()) for each in amendments]):
        assert await decisions.relearn(replica.db, None) == 2

    async with replica.db.transaction() as tx:
        assert [await decisions.make_again(tx, each) for each in amendments[::-1]] == [True, True]

    assert "As of 2" in await replica.db.fetchval("SELECT amended::text FROM snapshots")


async def test_the_eraser_does_not_deadlock_with_a_decision_that_is_being_made_again(start):
    replica = await start(ScriptedProvider())
    await replica.pay(1)
    decision = amendment(await replica.receipt(1), 1)
    with as_kafka([(decision.topic, decision.model_dump_json().encode())]):
        await decisions.relearn(replica.db, None)
    asked = {"order_ids": ["order-1"], "reason": "Ticket 7"}
    (await replica.api.post("/v1/erasures", json=asked)).raise_for_status()

    # As the worker does, this locks the decision first and its receipt afterwards.
    async with replica.db.transaction() as tx:
        await tx.execute("SELECT FROM pending_decisions FOR NO KEY UPDATE")
        erasing = asyncio.create_task(replica.work("erasure"))
        await eventually(lambda: replica.db.fetchval(WAITING_FOR_A_LOCK))
        assert await decisions.make_again(tx, decision)
    await erasing

    assert "As of" not in await replica.db.fetchval("SELECT amended::text FROM snapshots")


async def save_name_for_pdf(replica):
    key = (await replica.receipt(1))["receipt_key"]
    named = "INSERT INTO pdf_parties VALUES ($1, 'Shop', NULL, 'Shop Ltd', 'Quay 1', 'GB1', 'Ada')"
    await replica.db.execute(named, key)


@pytest.mark.parametrize("new_address", ["never", "before the loss", "after the restore"])
async def test_a_name_that_no_send_had_used_is_erased_again(start, new_address):
    replica = await start(ScriptedProvider())
    await replica.pay(1)
    await save_name_for_pdf(replica)
    backup = await back_up(replica.db)
    await set_clock(replica.db, 10)
    await replica.api.delete("/v1/recipients/cus-1")
    await set_clock(replica.db, 20)
    if new_address == "before the loss":
        await replica.put("cus-1", email="new@example.org")

    published = await put_back(replica.db, backup)
    await set_clock(replica.db, 30)
    if new_address == "after the restore":
        await replica.put("cus-1", email="new@example.org")
    await recover(replica, published)

    assert await replica.db.fetchval("SELECT count(recipient_name) FROM pdf_parties") == 0


@pytest.mark.parametrize("names_customer", [True, False])
async def test_a_shared_address_is_erased_again_only_for_whoever_asked(start, names_customer):
    """Version 0.1 published only the address, so there the restore cannot tell who asked."""
    replica = await start(ScriptedProvider())
    for customer_id in ("cus-1", "cus-2"):
        await replica.put(customer_id, email="home@example.org")
    backup = await back_up(replica.db)
    for at in (10, 20):
        await set_clock(replica.db, at)
        await replica.api.delete("/v1/recipients/cus-1")

    published = await put_back(replica.db, backup)
    await recover(
        replica, [e for e in published if names_customer or e[0] != RecipientsChanged.topic]
    )

    left = await replica.db.fetch("SELECT customer_id FROM recipients WHERE email IS NOT NULL")
    assert [row[0] for row in left] == ["cus-2"] * names_customer


async def test_an_erasure_from_before_the_backup_leaves_a_later_name_alone(start):
    replica = await start(ScriptedProvider())
    await replica.pay(1)
    await set_clock(replica.db, 10)
    await replica.api.delete("/v1/recipients/cus-1")
    await set_clock(replica.db, 20)
    await replica.put("cus-1", email="new@example.org")
    await save_name_for_pdf(replica)

    await lose(replica, await back_up(replica.db))

    assert await replica.db.fetchval("SELECT count(recipient_name) FROM pdf_parties") == 1


@pytest.mark.parametrize("steps", list(permutations(["erase", "put", "delete"])), ids=" ".join)
async def test_a_customer_who_was_erased_last_is_erased_in_any_order_of_reading(db, steps):
    """The eraser repeats the first erasure while the restore reads the two later changes."""
    for step in steps:
        at = START + timedelta(seconds={"erase": 10, "put": 20, "delete": 30}[step])
        change = {"event_id": step, "customer_ids": ["cus-1"], "erased": step == "delete"}
        async with db.transaction() as tx:
            if step == "erase":
                await recipients.forget(tx, "cus-1", at)
            else:
                await recipients.relearn_changes(tx, [RecipientsChanged(occurred_at=at, **change)])

    assert await recipients.read(db, ["cus-1"]) == {"cus-1": "erased"}


async def test_a_complaint_comes_back_on_the_attempt_that_it_was_about(start):
    replica = await start(ScriptedProvider())
    backup = await back_up(replica.db)
    await replica.pay(1)
    await replica.work()
    (first,) = await attempts_of(replica, 1)
    await replica.put("cus-1", email="new@example.org")
    assert (await replica.act(1, "resend")).is_success
    await replica.work()
    # The status that this causes names the second attempt, and says that there was a complaint.
    old = address_hash(ADDRESS_KEY, "reader1@example.org")
    complaint = event(None, complaint=True, attempt_id=first, recipient_hash=old)
    await replica.receive(complaint)

    await lose(replica, backup, 1)
    await replica.receive(complaint)

    complained = await replica.db.fetch(
        "SELECT attempt_id FROM attempts WHERE facts ? 'complained'"
    )
    assert [row[0] for row in complained] == [first]
    assert [each["address_hash"] for each in (await replica.get("/v1/suppressions"))["items"]] == [
        old
    ]


async def test_a_lifted_complaint_does_not_hide_a_later_bounce_in_the_same_batch(start):
    replica = await start(ScriptedProvider())
    await replica.pay(1, 2)
    await replica.work()
    ids = [(await attempts_of(replica, n))[0] for n in (1, 2)]
    first, second = (Attempt(each, address_hash="hash") for each in ids)
    async with replica.db.transaction() as tx:
        await suppressions.lift_again(tx, "hash", [(first.attempt_id, True)])
        await suppressions.add(tx, [(first, "complained"), (second, "no_such_mailbox")])
    assert await suppressions.active_among(replica.db, ["hash"]) == {"hash"}
