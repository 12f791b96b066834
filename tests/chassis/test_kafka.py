"""Each way in which a consumer or producer commonly loses messages, on a real broker."""

import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException, GroupCoordinatorNotAvailableError
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer import message_accumulator
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from faststream.kafka.parser import AioKafkaBatchParser
from prometheus_client import REGISTRY
from pydantic import SecretStr
from structlog.testing import capture_logs

from counterfoil_chassis.kafka import consumer as chassis_consumer
from counterfoil_chassis.kafka.clients import open_admin
from counterfoil_chassis.kafka.consumer import group_id
from counterfoil_chassis.kafka.relay import Relay
from counterfoil_chassis.kafka.topics import create_topics
from counterfoil_chassis.runtime.service import running
from counterfoil_chassis.runtime.settings import SetupError
from counterfoil_contracts.message import MAX_MESSAGE_BYTES
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.kafka import Kafka
from tests.chassis.cable import cable_to
from tests.chassis.notes import SERVICE, TOKENS, Note, Noted, note, noted
from tests.chassis.test_database import at
from tests.support.waiting import eventually


async def send(settings, *values, headers=None, partition=0):
    """All in one record batch, so that they are fetched and stored together."""
    await create_topics(settings)
    async with AIOKafkaProducer(
        bootstrap_servers=settings.kafka_bootstrap, max_batch_size=900_000
    ) as producer:
        batch = producer.create_batch()
        for position, value in enumerate(values):
            own = (headers or {}).get(position)
            assert batch.append(key=b"k", value=value, timestamp=None, headers=own)
        topic = settings.topic_prefix + Note.topic
        await (await producer.send_batch(batch, topic, partition=partition))


async def announced(settings, count):
    topic, records = settings.topic_prefix + Noted.topic, []
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=settings.kafka_bootstrap, auto_offset_reset="earliest"
    ) as consumer:
        while len(records) < count:
            records.append(await consumer.getone())
    return records


async def committed(settings):
    async with open_admin(settings) as admin:
        offsets = await admin.list_consumer_group_offsets(group_id(settings, "notes", Note.topic))
    found = offsets.get(TopicPartition(settings.topic_prefix + Note.topic, 0))
    return found.offset if found else 0


async def reaches(settings, offset):
    async def reached():
        with suppress(GroupCoordinatorNotAvailableError):  # a new broker is still electing one
            return await committed(settings) == offset

    await eventually(reached)


async def stored(db):
    return sorted(row["id"] for row in await db.fetch("SELECT id FROM notes"))


def kafka_tasks():
    """What aiokafka's clients have running in the background."""
    return {t for t in asyncio.all_tasks() if "/aiokafka/" in repr(t)}


@asynccontextmanager
async def process(settings, **environment):
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.chassis.notes"),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ
        | environment
        | {
            "COUNTERFOIL_PORT": "0",
            "COUNTERFOIL_TOKENS": TOKENS,
            "COUNTERFOIL_DATABASE_URL": settings.database_url.get_secret_value(),
            "COUNTERFOIL_KAFKA_BOOTSTRAP": settings.kafka_bootstrap,
            "COUNTERFOIL_TOPIC_PREFIX": settings.topic_prefix,
        },
    )
    try:
        while json.loads(await child.stderr.readline())["event"] != "started":
            pass
        yield child
    finally:
        if child.returncode is None:
            child.kill()
        await child.communicate()


async def test_a_new_group_reads_the_backlog_and_bad_records_do_not_harm_their_neighbours(
    db, settings
):
    bad = {
        "empty": None,
        "not_utf8": b'{"payment_id": "\xff"}',
        "not_json": b"{",
        "invalid": b'{"type": "note", "version": 1}',
        "unknown_version": b'{"type": "note", "version": 2, "payment_id": "v2"}',
        "too_large": note("x" * MAX_MESSAGE_BYTES),
        "not_stored": note("negative", size=-1),
    }
    await send(settings, note("first"), *bad.values(), note("last"))

    async with running(SERVICE, settings):
        await reaches(settings, len(bad) + 2)
        events = await announced(settings, 2)

    assert await stored(db) == ["first", "last"]
    assert [json.loads(e.value)["payment_id"] for e in events] == ["first", "last"]
    assert dict(map(tuple, await db.fetch("SELECT cause, value FROM dead_letters"))) == bad


async def test_no_header_loses_a_record_or_redirects_a_reply(db, settings, monkeypatch):
    class NotUtf8(str):
        def encode(self, _):
            return b"\xff"

    monkeypatch.setattr(fetcher, "MemoryRecords", fetcher.MemoryRecords)
    headers = {
        0: [("trace", None)],
        1: [("trace", b"\xff\xfe")],
        2: [(NotUtf8("?"), b"")],
        3: [("reply_to", (settings.topic_prefix + Topic.PAYMENTS_CONFIRMED).encode())],
    }
    with monkeypatch.context() as patch:
        patch.setattr(
            message_accumulator, "DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy
        )
        await send(settings, *map(note, "abcd"), headers=headers)

    with capture_logs() as logs:
        async with running(SERVICE, settings):
            await reaches(settings, 4)

    assert await stored(db) == ["a", "b", "d"]
    assert [each for each in logs if each["log_level"] == "error"] == []
    letters = await db.fetch("SELECT cause, value FROM dead_letters")
    assert list(map(tuple, letters)) == [("bad_header", note("c"))]
    confirmed = TopicPartition(settings.topic_prefix + Topic.PAYMENTS_CONFIRMED, 0)
    async with AIOKafkaConsumer(bootstrap_servers=settings.kafka_bootstrap) as consumer:
        ends = await consumer.end_offsets([confirmed, confirmed._replace(partition=1)])
    assert set(ends.values()) == {0}


@pytest.mark.parametrize("place", ["poll", "parser", "handler"])
async def test_records_dropped_by_an_error_are_read_again_and_not_committed_past(
    db, settings, monkeypatch, place
):
    owner, name = {
        "poll": (AIOKafkaConsumer, "getmany"),
        "parser": (AioKafkaBatchParser, "parse_batch"),
        "handler": (chassis_consumer, "store_then_ack"),
    }[place]
    real, failures = getattr(owner, name), [CorruptRecordException()]

    async def fail_once(*arguments, **options):
        if not failures:
            return await real(*arguments, **options)
        if place == "poll" and not await real(*arguments, **options):
            return {}
        await send(settings, note("next"))
        raise failures.pop()

    monkeypatch.setattr(owner, name, fail_once)
    await send(settings, note("dropped"))

    async with running(SERVICE, settings):
        await reaches(settings, 2)

    assert await stored(db) == ["dropped", "next"]


async def test_an_aborted_transaction_is_not_stored_and_leaves_no_lag(db, settings):
    await create_topics(settings)
    topic = settings.topic_prefix + Note.topic
    async with AIOKafkaProducer(
        bootstrap_servers=settings.kafka_bootstrap, transactional_id=topic
    ) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, note("aborted"), partition=0)
        await producer.abort_transaction()
    await send(settings, note("kept"))
    lag = ("counterfoil_consumer_lag", {"service": "notes", "topic": Note.topic})
    received = {"app_name": "notes", "broker": "kafka", "handler": topic}

    async with running(SERVICE, settings):
        await eventually(lambda: stored(db))
        await eventually(lambda: REGISTRY.get_sample_value(*lag) == 0)

    assert await stored(db) == ["kept"]
    assert REGISTRY.get_sample_value("faststream_received_messages_total", received) == 1


async def test_a_process_killed_while_storing_has_committed_nothing(db, settings):
    await send(settings, note("a"), note("b"))

    async with process(settings, NOTES_HANG="1") as child:
        assert await child.stdout.readline() == b"storing\n"

    assert (await committed(settings), await stored(db)) == (0, [])


async def test_a_database_outage_commits_nothing_and_loses_nothing(db, settings, database_url):
    port = urlsplit(database_url).port
    await create_topics(settings)
    async with cable_to(port) as cable:
        url = SecretStr(at(database_url, cable.port))
        async with running(SERVICE, settings.model_copy(update={"database_url": url})):
            await send(settings, note("before"))
            await reaches(settings, 1)
            cable.cut()
            await send(settings, note("during"))
            await eventually(lambda: cable.refused >= 8)
            assert await committed(settings) == 1
            cable.mend()
            await reaches(settings, 2)
            events = await announced(settings, 2)

    assert await stored(db) == ["before", "during"]
    assert await db.fetchval("SELECT count(*) FROM dead_letters") == 0
    assert json.loads(events[0].value)["payment_id"] == "before"


@pytest.mark.slow
async def test_a_broker_outage_keeps_the_outbox_and_does_not_block_shutdown(db, settings, tmp_path):
    broker = await asyncio.to_thread(Kafka(tmp_path).__enter__)
    settings = settings.model_copy(update={"kafka_bootstrap": broker.bootstrap})
    others = kafka_tasks()
    try:
        await send(settings, note("before"))
        async with process(settings) as stopped, running(SERVICE, settings):
            await reaches(settings, 1)
            await announced(settings, 1)
            await asyncio.to_thread(broker.kill)
            async with db.transaction() as tx:
                tx.publish(noted("during", "order"))
            stopped.send_signal(signal.SIGTERM)
            assert await stopped.wait() == 0
            assert await db.fetchval("SELECT count(*) FROM outbox") >= 1

        await eventually(lambda: not kafka_tasks() - others)
        await asyncio.to_thread(broker.start)
        async with running(SERVICE, settings):
            await eventually(lambda: db.fetchval("SELECT count(*) = 0 FROM outbox"))
    finally:
        await asyncio.to_thread(broker.__exit__, None, None, None)


async def test_the_relay_keeps_each_key_in_order_where_a_java_producer_would_put_it(db, settings):
    count = 3000
    async with db.transaction() as tx:
        for number in range(count):
            tx.publish(noted(str(number), f"order-{number % 7}", padding="x" * 900))
    await create_topics(settings)
    relay = Relay(db, settings)
    while await relay.step() == 0:
        pass
    await relay.close()

    by_key = {}
    for record in await announced(settings, count):
        assert record.partition == DefaultPartitioner()(record.key, [0, 1], [0, 1])
        assert not record.headers
        by_key.setdefault(record.key, []).append(int(json.loads(record.value)["payment_id"]))
    assert by_key == {f"order-{n}".encode(): list(range(n, count, 7)) for n in range(7)}
    assert await db.fetchval("SELECT count(*) FROM outbox") == 0


async def test_topics_get_the_stated_partitions_or_a_clear_error(settings):
    with pytest.raises(SetupError, match=r"(?i)replication factor"):
        await create_topics(settings.model_copy(update={"topic_replication": 3}))

    assert len(await create_topics(settings)) == len(Topic)

    async with open_admin(settings) as admin:
        topics = await admin.describe_topics([settings.topic_prefix + topic for topic in Topic])
    assert [len(topic["partitions"]) for topic in topics] == [2] * len(Topic)
