"""Work that cannot move says so, and holds up nothing else."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import httpx
import pytest
from aiokafka import errors
from prometheus_client import REGISTRY
from pydantic import SecretStr

from counterfoil_chassis.kafka import relay
from counterfoil_chassis.kafka.aiokafka_internals import client_of
from counterfoil_chassis.kafka.clients import open_admin, require_topic
from counterfoil_chassis.kafka.consumer import group_id
from counterfoil_chassis.kafka.protocol import set_topic_configs
from counterfoil_chassis.kafka.publisher import Publisher, Unwritable
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_chassis.kafka.topics import create_topics
from counterfoil_chassis.runtime import worker
from counterfoil_chassis.runtime.service import Parts, running
from counterfoil_contracts.topics import Topic
from tests.chassis.cable import cable_to
from tests.chassis.notes import OPERATOR, SERVICE, Note, note, noted
from tests.chassis.test_database import at
from tests.chassis.test_kafka import announced, committed, reaches, send, stored
from tests.support.waiting import eventually

LAG = ("counterfoil_consumer_lag", {"service": "notes", "topic": Note.topic})


async def test_a_bad_deploy_holds_the_offset_and_fails_the_health_check(db, settings, monkeypatch):
    monkeypatch.setattr(worker, "CRASHING_S", 0.2)

    async def store(tx, notes):
        raise AttributeError

    @asynccontextmanager
    async def wire(settings, db):
        yield Parts(subscriptions=[Subscription(Note, store)])

    async def unhealthy():
        return (await http.get("/healthz")).status_code == 503

    await send(settings, *map(note, "abc"))
    async with (
        running(replace(SERVICE, wire=wire), settings) as url,
        httpx.AsyncClient(base_url=url) as http,
    ):
        await eventually(unhealthy)
        assert REGISTRY.get_sample_value(*LAG) == 3
    assert (await committed(settings), await db.fetch("SELECT FROM dead_letters")) == (0, [])

    async with running(SERVICE, settings):
        await reaches(settings, 3)
    assert await stored(db) == ["a", "b", "c"]


async def test_a_service_creates_no_topic_and_says_that_it_is_blocked(db, settings):
    blocked = "counterfoil_loop_blocked_seconds", {"service": "notes", "loop": Note.topic}

    async def blocked_for_a_while():
        await http.get("/metrics", headers={"Authorization": f"Bearer {OPERATOR}"})
        return REGISTRY.get_sample_value(*blocked) > 0.5

    async with running(SERVICE, settings) as url, httpx.AsyncClient(base_url=url) as http:
        await eventually(blocked_for_a_while)
        assert (await http.get("/healthz")).status_code == 200
        assert REGISTRY.get_sample_value(*LAG) is None
        with pytest.raises(errors.UnknownTopicOrPartitionError):
            await require_topic(settings, Note.topic)
        await send(settings, note("a"))
        await reaches(settings, 1)


async def test_a_topic_that_cannot_be_written_holds_up_no_other(db, settings, monkeypatch):
    monkeypatch.setattr(relay, "CASE_AFTER_S", 0)
    await create_topics(settings)
    blocked = Topic.ORDERS_STATUS
    open_cases = "SELECT summary FROM cases WHERE closed_at IS NULL"

    async def limit_size(limit):
        async with open_admin(settings) as admin:
            name = settings.topic_prefix + blocked
            await set_topic_configs(client_of(admin), name, {"max.message.bytes": str(limit)})

    async def refuses():
        publisher = Publisher(settings, "notes")
        await publisher.start()
        try:
            await publisher.publish([(blocked, "", b"{}")])
        except Unwritable:
            return True
        finally:
            await publisher.close()

    await limit_size(1)
    # A broker applies a topic's new settings a moment after it has acknowledged them.
    await eventually(refuses)
    many = relay.BATCH_SIZE + 1
    queue = "INSERT INTO outbox (topic, key, value) SELECT $1, '', '{}' FROM generate_series(1, $2)"
    await db.execute(queue, blocked, many)
    async with db.transaction() as tx:
        tx.publish(noted("behind them", "order"))

    async with running(SERVICE, settings):
        (record,) = await announced(settings, 1)
        assert json.loads(record.value)["payment_id"] == "behind them"
        assert f"{blocked} cannot be written (MessageSizeTooLargeError)" in await db.fetchval(
            open_cases
        )
        assert await db.fetchval("SELECT count(*) FROM outbox WHERE topic = $1", blocked) == many
        await limit_size(1_000_000)
        await eventually(lambda: db.fetchval("SELECT count(*) = 0 FROM outbox"))

    assert await db.fetch(open_cases) == await db.fetch("SELECT FROM blocked_topics") == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cut", "swallow"])
async def test_a_replica_that_is_cut_off_gives_up_its_partitions(db, settings, database_url, how):
    async def both_joined():
        async with open_admin(settings) as admin:
            (reply,) = await admin.describe_consumer_groups(
                [group_id(settings, "notes", Note.topic)]
            )
        (group,) = reply.to_object()["groups"]
        return group["state"] == "Stable" and len(group["members"]) == 2

    async def all_stored():
        return len(await stored(db)) == 3

    await send(settings, note("before"))
    port = urlsplit(database_url).port
    async with cable_to(port) as cable:
        url = SecretStr(at(database_url, cable.port))
        async with (
            running(SERVICE, settings.model_copy(update={"database_url": url})),
            running(SERVICE, settings),
        ):
            await reaches(settings, 1)
            await eventually(both_joined)
            getattr(cable, how)()
            for number in (0, 1):
                await send(settings, note(f"on {number}"), partition=number)
            await eventually(all_stored, timeout_s=30)
            cable.cut()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "state"), [(200_000, "idle in transaction"), (30_000_000, "active")]
)
async def test_a_relay_whose_connection_vanishes_publishes_again_within_30_seconds(
    db, settings, database_url, size, state
):
    """Every timer has its default, and there is no other replica to help."""
    queue = """
    INSERT INTO outbox (topic, key, value)
    SELECT $1, '', repeat('0', $2)::bytea FROM generate_series(1, 200)
    """
    lock_holder = """
    SELECT state FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = 'outbox'::regclass AND datname = current_database()
      AND wait_event_type = 'Client'
    """

    async def stranded():
        return await db.fetchval(lock_holder) == state

    await create_topics(settings)
    await db.execute(queue, Topic.ORDERS_STATUS, size // 200)
    port = urlsplit(database_url).port
    async with cable_to(port) as cable:
        url = SecretStr(at(database_url, cable.port))
        cable.lose_a_connection_after(100_000)
        async with running(SERVICE, settings.model_copy(update={"database_url": url})):
            await cable.lost.wait()
            async with asyncio.timeout(30):
                await eventually(stranded)
                await eventually(lambda: db.fetchval("SELECT count(*) = 0 FROM outbox"))
