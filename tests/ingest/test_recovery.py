"""Ingest's part in repairing a loss in Kafka, and a restore from backup."""

from counterfoil_contracts.recovery import RepublishRequested
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.simulators.mail.samples import bounce
from event_ingest.store import recovery
from tests.ingest.config import OPERATOR
from tests.support.lost_database import as_kafka, back_up, put_back


async def ask_for(ingest, topic, request_id, since):
    request = RepublishRequested(
        event_id=request_id, occurred_at="2027-01-11T00:00:00Z", lost_topic=topic, since=since
    )
    (requests,) = (s for s in ingest.parts.subscriptions if s.model is RepublishRequested)
    async with ingest.db.transaction() as tx:
        await tx.execute("DELETE FROM outbox")
        await requests.store(tx, [request])
    while await ingest.step("republish") == 0:
        pass
    return await ingest.published()


async def test_lost_email_events_are_published_again_unchanged(ingest, monkeypatch):
    monkeypatch.setattr(recovery, "PAGE_SIZE", 2)
    for day, provider in enumerate(["resend", "sendgrid", "postmark", "mailgun", "ses", "dsn"]):
        await ingest.age(2 * day)
        await ingest.send(provider, bounce(provider))
    first = await ingest.published()
    assert len(first) == 6

    assert await ask_for(ingest, Topic.EMAIL_EVENTS, "all", None) == first
    assert await ask_for(ingest, Topic.EMAIL_EVENTS, "all", None) == []
    assert await ask_for(ingest, Topic.EMAIL_EVENTS, "some", "2027-01-07T12:00:00Z") == first[3:]
    assert await ask_for(ingest, Topic.PAYMENTS_CONFIRMED, "not ours", None) == []


async def test_a_dismissal_comes_back_after_a_restore(ingest):
    async with ingest.db.transaction() as tx:
        tx.open_case("an event", "unreadable_event", "It cannot be read.", dismissible=True)
    backup = await back_up(ingest.db)
    (case,) = await ingest.items("/v1/cases")
    await ingest.http.post(
        f"/v1/cases/{case['id']}/dismiss",
        json={"reason": "A test message", "version": case["version"]},
        headers={"authorization": f"Bearer {OPERATOR}"},
    )
    (dismissed,) = await ingest.items("/v1/cases?state=closed")

    with as_kafka(await put_back(ingest.db, backup)):
        assert await ingest.items("/v1/cases") != []
        assert [await recovery.relearn(ingest.db, None) for _ in range(2)] == [1, 0]

    assert await ingest.items("/v1/cases?state=closed") == [dismissed]
