"""Records that Kafka has lost are named, and those that it still has are read."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import RecordsToDelete
from hypothesis import given
from hypothesis import strategies as st

from counterfoil_chassis.kafka import positions, progress
from counterfoil_chassis.kafka.clients import open_admin, require_topic
from counterfoil_chassis.kafka.consumer import group_id
from counterfoil_chassis.kafka.positions import Log, Loss, Position, resume
from counterfoil_chassis.kafka.republishing import ask_again
from counterfoil_chassis.kafka.topics import create_topics
from counterfoil_chassis.runtime.service import running
from counterfoil_contracts.recovery import RepublishRequested
from counterfoil_contracts.topics import Topic
from tests.chassis.notes import SERVICE, Note, note
from tests.chassis.test_kafka import reaches, send, stored
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("saved", "log", "read_from", "losses"),
    [
        pytest.param(None, Log("a", 0, 9), 0, [], id="a first start"),
        pytest.param(None, Log("a", 5, 9, 7), 7, [], id="an upgrade"),
        pytest.param(None, Log("a", 5, 9, 2), 5, [("deleted", 2, 5)], id="a late upgrade"),
        pytest.param(7, Log("a", 5, 9), 7, [], id="offsets that expired"),
        pytest.param(7, Log("a", 5, 9, 2), 5, [], id="a rewind, and then retention"),
        pytest.param(7, Log("a", 0, 9, 9), 7, [], id="offsets that were moved forward"),
        pytest.param(7, Log("a", 0, 9, 9, True), 9, [("forgotten", 7, 9)], id="a restore"),
        pytest.param(2, Log("a", 5, 9, 5), 5, [("deleted", 2, 5)], id="a backup past retention"),
        pytest.param(7, Log("b", 0, 9, 7), 0, [("recreated", 7, None)], id="a new topic"),
        pytest.param(7, Log("", 0, 3, 7), 0, [("truncated", 7, None)], id="a shorter log"),
    ],
)
def test_where_reading_resumes(saved, log, read_from, losses):
    plan = resume(saved and Position("a", saved), log)
    assert (plan.read_from, list(plan.losses)) == (read_from, [Loss(*each) for each in losses])


@given(st.lists(st.integers(0, 9), min_size=4, max_size=4), st.booleans())
def test_every_offset_past_our_record_is_read_or_named(offsets, marked):
    saved, committed, *ends = offsets
    log = Log("a", *sorted(ends), committed, marked)
    plan = resume(Position("a", saved), log)
    named = {n for loss in plan.losses for n in range(loss.first, loss.end or 0)}
    assert log.start <= plan.read_from <= plan.record <= log.end
    assert set(range(saved, plan.read_from)) <= named


def partition(settings):
    return TopicPartition(settings.topic_prefix + Note.topic, 0)


async def delete_before(settings, offset):
    async with open_admin(settings) as admin:
        await admin.delete_records({partition(settings): RecordsToDelete(offset)})


async def recreate_topic(settings):
    async def is_gone():
        with suppress(errors.UnknownTopicOrPartitionError):
            return bool(await require_topic(settings, Note.topic))
        return True

    async with open_admin(settings) as admin:
        await admin.delete_topics([partition(settings).topic])
    await eventually(is_gone)
    await create_topics(settings)


async def commit(settings, offset):
    """As version 0.1 or `counterfoil rewind` would."""
    group = group_id(settings, "notes", Note.topic)
    options = {"bootstrap_servers": settings.kafka_bootstrap, "enable_auto_commit": False}
    async with AIOKafkaConsumer(group_id=group, **options) as consumer:
        consumer.assign([partition(settings)])
        await consumer.commit({partition(settings): offset})


async def read_up_to(db, settings, offset):
    query = "SELECT next_offset = $1 FROM positions WHERE partition = 0"
    async with running(SERVICE, settings):
        await eventually(lambda: db.fetchval(query, offset))


async def cases(db):
    return [tuple(row) for row in await db.fetch("SELECT kind, summary FROM cases ORDER BY id")]


async def test_records_deleted_while_we_were_stopped_are_a_case_and_the_rest_are_read(db, settings):
    await send(settings, note("a"))
    await read_up_to(db, settings, 1)
    await send(settings, *map(note, "bcde"))
    await delete_before(settings, 4)

    await read_up_to(db, settings, 5)

    assert await stored(db) == ["a", "e"]
    ((kind, summary),) = await cases(db)
    assert kind == "records_lost"
    assert summary.endswith(": partition 0, offsets 1 to 3.")


async def test_a_crash_while_a_loss_is_being_recorded_does_not_hide_it(db, settings, monkeypatch):
    await send(settings, note("a"))
    await read_up_to(db, settings, 1)
    await send(settings, *map(note, "bcde"))
    await delete_before(settings, 4)
    crashed = asyncio.Event()

    def crash(*arguments):
        crashed.set()
        raise ConnectionResetError

    with monkeypatch.context() as patch:
        patch.setattr(positions, "open_cases", crash)
        async with running(SERVICE, settings):
            await crashed.wait()
    assert (await stored(db), await cases(db)) == (["a"], [])

    await read_up_to(db, settings, 5)

    ((_, summary),) = await cases(db)
    assert summary.endswith(": partition 0, offsets 1 to 3.")


@pytest.mark.parametrize(
    ("first_since_days", "asked_days_ago", "expected_days"),
    [(9, 0.5, 9), (None, 0.5, None), (9, 5, 1)],
)
async def test_a_second_loss_asks_again_for_an_answer_that_may_have_been_lost_too(
    db, first_since_days, asked_days_ago, expected_days
):
    now, repair = datetime.now(UTC), ask_again(Topic.PAYMENTS_CONFIRMED, "Asked.")

    def ago(days):
        return days and now - timedelta(days=days)

    async with db.transaction() as tx:
        await repair(tx, ago(first_since_days))
    async with db.transaction() as tx:
        await tx.execute("SET LOCAL session_replication_role = replica; DELETE FROM outbox")
        await tx.execute("UPDATE evidence SET at = $1", ago(asked_days_ago))
    async with db.transaction() as tx:
        await repair(tx, ago(1))

    request = RepublishRequested.model_validate_json(await db.fetchval("SELECT value FROM outbox"))
    assert request.since == ago(expected_days)


async def test_an_upgrade_a_transaction_marker_and_a_rewind_are_not_losses(db, settings):
    await send(settings, note("old"), note("read by version 0.1"))
    await commit(settings, 2)
    await delete_before(settings, 1)
    topic = partition(settings).topic
    async with (
        AIOKafkaProducer(
            bootstrap_servers=settings.kafka_bootstrap, transactional_id=topic
        ) as shop,
        shop.transaction(),
    ):
        await shop.send(topic, note("a"), partition=0)
    await read_up_to(db, settings, 4)
    await commit(settings, 1)
    await delete_before(settings, 4)
    await send(settings, note("b"))

    await read_up_to(db, settings, 5)

    assert (await stored(db), await cases(db)) == (["a", "b"], [])


async def test_a_database_that_has_lost_commits_says_so_and_reads_them_after_a_rewind(db, settings):
    await send(settings, note("a"), note("b"))
    async with running(SERVICE, settings):
        await reaches(settings, 2)
    await db.execute("UPDATE positions SET next_offset = 0; DELETE FROM notes")

    await read_up_to(db, settings, 2)
    ((kind, summary),) = await cases(db)
    assert (kind, await stored(db)) == ("records_forgotten", [])
    assert "partition 0, offsets 0 to 1" in summary

    await commit(settings, 0)
    async with running(SERVICE, settings):
        await reaches(settings, 2)
    assert await stored(db) == ["a", "b"]


async def test_a_topic_that_is_recreated_and_refilled_unseen_is_read_whole(
    db, settings, monkeypatch
):
    monkeypatch.setattr(progress, "CHECK_EVERY_S", 0.5)
    new = [f"new-{n}" for n in range(9)]
    await send(settings, *map(note, "abc"))

    async def all_stored():
        return await stored(db) == ["a", "b", "c", *new]

    # The client's next poll waits, as it would in a process that is paused.
    awake, real = asyncio.Event(), AIOKafkaConsumer.getmany

    async def poll(consumer, **limits):
        await awake.wait()
        return await real(consumer, **limits)

    monkeypatch.setattr(AIOKafkaConsumer, "getmany", poll)
    awake.set()
    async with running(SERVICE, settings):
        await reaches(settings, 3)
        awake.clear()
        await recreate_topic(settings)
        await send(settings, *map(note, new))
        awake.set()
        await eventually(all_stored, timeout_s=30)

    ((kind, summary),) = await cases(db)
    assert kind == "records_lost"
    assert "partition 0 of the deleted topic, any from offset 3 on" in summary


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 9], ids=["shorter", "longer"])
async def test_a_recreated_topic_is_read_within_30_seconds_on_default_timers(db, settings, count):
    new = [f"new-{n}" for n in range(count)]

    async def all_stored():
        return await stored(db) == ["a", "b", "c", *new]

    await send(settings, *map(note, "abc"))
    async with running(SERVICE, settings):
        await reaches(settings, 3)
        await recreate_topic(settings)
        await send(settings, *map(note, new))
        await eventually(all_stored, timeout_s=30)
