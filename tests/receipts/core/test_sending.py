"""The four ways in which a send ends, and what holds sending back."""

import asyncio

import pytest

from counterfoil_chassis.db.database import DATABASE_OUTAGES
from receipt_sender.domain.outcomes import Accepted, Fault, Refused, Retry, Unknown
from receipt_sender.store import receipts
from receipt_sender.workers.sender import SENDS_PER_TASK, Sender
from tests.receipts.core.replica import ScriptedProvider, event
from tests.receipts.mail.smtp_server import smtp_server
from tests.support.clock import set_clock
from tests.support.waiting import eventually

BAD_KEY = Refused("bad_key", Fault.ACCOUNT)


async def test_an_accepted_receipt_is_announced_and_never_sent_again(start):
    replica = await start(mail := ScriptedProvider())
    for hour in (0, 1, 48):
        await replica.pay(1, 1)
        await replica.work(at=hour * 3600)
    assert mail.addresses == ["reader1@example.org"]
    assert (await replica.receipt(1))["number"] in mail.sent[0].text
    statuses = await replica.published("receipts.status.v1")
    assert [(s["state"], s["state_version"]) for s in statuses] == [
        ("queued", 1),
        ("api_accepted", 2),
    ]


async def test_a_payment_that_asks_for_no_receipt_gets_none(start):
    replica = await start(ScriptedProvider())
    await replica.pay(1, receipt=False)
    await replica.pay(2, customer_id=None)
    assert await replica.db.fetchval("SELECT count(*) FROM receipts") == 0


async def test_replicas_share_a_backlog_without_overlap(start):
    mail = ScriptedProvider(concurrency=2)
    replicas = [await start(mail) for _ in range(3)]
    await replicas[0].pay(*range(150), known=False, customer_id="cus-0")
    await replicas[0].put("cus-0", email="reader@example.org")
    await asyncio.gather(*(replica.work("sender") for replica in replicas))
    assert len(mail.sent) == len({email.text for email in mail.sent}) == 150
    assert (await replicas[0].get("/v1/overview"))["outcomes"] == {"api_accepted": 150}


async def test_the_oldest_receipts_go_first_so_that_a_batch_cut_short_leaves_only_newer_ones(start):
    replica = await start(mail := ScriptedProvider(concurrency=1))
    oldest_first = [7, 2, 9, 4, 0, 5, 8, 1, 6, 3]
    for n in range(10):
        await set_clock(replica.db, oldest_first.index(n))
        await replica.pay(n)
    await replica.work("sender", at=10)
    assert mail.addresses == [f"reader{n}@example.org" for n in oldest_first]


async def test_batches_take_turns_on_the_providers_connections(start, monkeypatch):
    replica = await start(mail := ScriptedProvider(concurrency=1))
    await replica.pay(*range(SENDS_PER_TASK))
    await set_clock(replica.db, 1)
    await replica.pay(99)
    send_all, second_is_ready = Sender._send_all, asyncio.Event()

    async def noting_the_second(sender, ready, status):
        if len(ready) == 1:
            second_is_ready.set()
        return await send_all(sender, ready, status)

    monkeypatch.setattr(Sender, "_send_all", noting_the_second)
    monkeypatch.setattr("receipt_sender.workers.sender.START_WITHIN_S", 600)
    mail.in_flight = lambda _: second_is_ready.wait()
    first = asyncio.create_task(replica.steps["sender"]())
    await eventually(lambda: mail.sent)
    await asyncio.gather(first, replica.steps["sender"]())
    assert mail.addresses.index("reader99@example.org") <= 2


async def test_retry_after_holds_back_every_receipt(start):
    replica = await start(mail := ScriptedProvider(Retry("rate_limited", 120), concurrency=1))
    await replica.pay(1, 2, 3)
    await replica.work()
    await replica.work(at=119)
    assert len(mail.sent) == 1
    await replica.work(at=120)
    assert (await replica.get("/v1/overview"))["outcomes"] == {"api_accepted": 3}


async def test_replicas_share_the_providers_rate(start):
    mail = ScriptedProvider(sends_per_second=1)
    first, second = await start(mail), await start(mail)
    await first.pay(90, 91, known=False)
    await first.pay(1, 2, 3, 4)
    for now in range(3):
        await first.work(at=now)
        await second.work()
        assert len(mail.sent) == now + 1


@pytest.mark.parametrize(
    ("step", "reply", "state", "cases", "emails"),
    [
        ("rcpt", "450 4.7.1 Greylisted", "api_accepted", [], 1),
        ("rcpt", "drop", "api_accepted", [], 1),
        ("message", "451 4.3.0 Try later", "api_accepted", [], 1),
        ("rcpt", "550 5.1.1 No such user", "failed", [], 0),
        ("message", "552 5.3.4 Too big", "failed", ["receipt_refused"], 0),
        ("message", "drop", "unknown", ["unknown_send"], 1),
    ],
)
async def test_each_smtp_reply_leads_to_its_end(start, step, reply, state, cases, emails):
    async with smtp_server() as server:
        server.replies[step] = [reply]
        replica = await start(**server.settings)
        await replica.pay(1)
        for now in (0, 5, 1000):
            await replica.work(at=now)
    assert ((await replica.receipt(1))["state"], await replica.cases()) == (state, cases)
    assert len(server.messages) == emails


async def test_an_account_fault_opens_one_case_and_the_receipts_wait_for_the_repair(start):
    replica = await start(mail := ScriptedProvider(*[BAD_KEY] * 100))
    await replica.pay(*range(30))
    await replica.work()
    tried = len(mail.sent)
    assert tried <= mail.limits.concurrency
    await replica.work(at=7200)
    assert len(mail.sent) == tried + 1, "one probe"
    overview = await replica.get("/v1/overview")
    assert (overview["queued"], await replica.cases()) == (30, ["provider_paused"])

    mail.script.clear()
    action = {"reason": "new key", "version": overview["provider"]["version"]}
    assert (await replica.api.post("/v1/providers/smtp/resume", json=action)).status_code == 200
    assert (await replica.api.post("/v1/providers/smtp/resume", json=action)).status_code == 409
    await replica.work()
    assert (await replica.get("/v1/overview"))["outcomes"] == {"api_accepted": 30}
    assert await replica.cases() == []


async def test_a_paused_provider_resumes_when_a_probe_gets_through(start):
    replica = await start(ScriptedProvider(BAD_KEY, concurrency=1))
    await replica.pay(1, 2)
    await replica.work()
    await replica.pay(3, known=False)
    await replica.work(at=300)
    assert (await replica.get("/v1/overview"))["outcomes"] == {"api_accepted": 2, "queued": 1}
    assert await replica.cases() == []


async def test_an_outage_leaves_a_few_receipts_unknown_and_not_the_backlog(start):
    replica = await start(mail := ScriptedProvider(*[Unknown("http_503")] * 100, concurrency=1))
    await replica.pay(*range(20))
    await replica.work("sender")
    await replica.work("sender", at=900)
    assert (await replica.get("/v1/overview"))["outcomes"] == {"unknown": 6, "queued": 14}
    assert await replica.cases() == ["provider_failing"]
    mail.script.clear()
    await replica.work("sender", at=960)
    assert (await replica.get("/v1/overview"))["outcomes"] == {"unknown": 6, "api_accepted": 14}
    assert await replica.cases() == []


async def test_a_quota_reported_after_acceptance_pauses_and_then_sends_again(start):
    replica = await start(mail := ScriptedProvider())
    await replica.pay(1)
    await replica.work()
    await replica.receive(event("failed", cause="quota", attempt_id=mail.sent[0].attempt_id))
    await replica.work()
    assert (len(mail.sent), await replica.cases()) == (1, ["provider_paused"])
    await replica.work(at=300)
    assert (len(mail.sent), await replica.state(1)) == (2, ("api_accepted", None))


async def test_a_message_type_without_a_template_waits_and_becomes_a_case(start):
    replica = await start(mail := ScriptedProvider())
    await replica.pay(1, message_type="gift")
    await replica.work()
    await replica.work(at=3600)
    assert await replica.state(1) == ("queued", "no_template")
    assert (mail.sent, await replica.cases()) == ([], ["receipt_overdue"])
    assert (await replica.act(1, "cancel")).json()["state"] == "failed"
    assert await replica.cases() == []


async def test_a_crash_leaves_unknown_only_the_sends_in_flight(start, monkeypatch):
    monkeypatch.setattr("receipt_sender.store.send_writer.LINGER_S", 3600)
    dying = await start(mail := ScriptedProvider(concurrency=2))
    hung = []

    async def hang_from_the_seventh(email):
        if len(mail.sent) > 6:
            hung.append(email.recipient.address)
            await asyncio.Event().wait()

    mail.in_flight = hang_from_the_seventh
    await dying.pay(*range(20))
    step = asyncio.create_task(dying.steps["sender"]())
    await eventually(lambda: len(hung) == 2)
    step.cancel()
    await asyncio.wait([step])

    replica = await start(after := ScriptedProvider())
    await replica.work(at=60)
    unknown = (await replica.get("/v1/receipts", state="unknown"))["items"]
    assert sorted(each["attempts"][0]["address"] for each in unknown) == sorted(hung)
    assert (await replica.get("/v1/overview"))["outcomes"] == {"unknown": 2, "api_accepted": 18}
    assert len(mail.sent + after.sent) == len({*mail.addresses, *after.addresses}) == 20


async def test_a_replica_that_stalls_before_the_mark_does_not_send(start):
    slow, other = (
        await start(stalled := ScriptedProvider()),
        await start(mail := ScriptedProvider()),
    )
    stalled.before_mark = lambda _: other.work(at=60)
    await slow.pay(1)
    await slow.work()
    assert (len(stalled.sent), len(mail.sent)) == (0, 1)


async def test_a_mark_that_comes_back_too_late_is_not_acted_on(start, monkeypatch):
    replica = await start(mail := ScriptedProvider())
    await replica.pay(1)
    with monkeypatch.context() as patch:
        patch.setattr("receipt_sender.workers.sender.MARK_WITHIN_S", 0)
        await replica.work()
    assert (mail.sent, await replica.state(1)) == ([], ("queued", "interrupted"))
    await replica.work(at=5)
    assert len(mail.sent) == 1


async def test_a_reply_that_comes_after_the_lease_still_counts(start):
    replica, other = await start(mail := ScriptedProvider()), await start(ScriptedProvider())

    async def outlast_the_lease(_):
        await other.work(at=60)
        assert await other.state(1) == ("unknown", "lease_expired")

    mail.in_flight = outlast_the_lease
    await replica.pay(1)
    await replica.work()
    assert await replica.state(1) == ("api_accepted", None)


async def test_a_reply_outlives_a_database_outage(start, monkeypatch):
    replica = await start(mail := ScriptedProvider(Accepted("bad\0id")))
    await replica.pay(1)
    with monkeypatch.context() as patch, pytest.raises(DATABASE_OUTAGES):
        patch.setattr(receipts, "SAVE", "SELECT pg_terminate_backend(pg_backend_pid()), $1||$2||$3")
        await replica.work()
    await replica.work()
    assert (len(mail.sent), await replica.state(1)) == (1, ("api_accepted", None))


async def test_nothing_goes_out_while_sending_is_paused(start):
    replica = await start(mail := ScriptedProvider(), sending_paused=True)
    await replica.pay(1)
    await replica.work()
    assert mail.sent == []
    assert "paused" in (await replica.receipt(1))["next_step"]


async def test_a_receipt_that_alone_is_refused_stops_pausing_the_provider_and_gets_a_case(start):
    replica = await start(mail := ScriptedProvider(concurrency=1))

    async def refuse_the_first_reader(email):
        mail.script = [BAD_KEY] if email.recipient.address.startswith("reader1@") else []

    mail.before_mark = refuse_the_first_reader
    await replica.pay(1)
    await replica.work()
    await replica.pay(2)
    for now in (3600, 3900):
        await replica.work(at=now)
    assert await replica.state(2) == ("api_accepted", None)
    await replica.work(at=5000)
    await replica.pay(3)
    await replica.work()
    assert await replica.state(3) == ("api_accepted", None)
    assert await replica.state(1) == ("queued", "bad_key")
    assert await replica.cases() == ["receipt_overdue"]
