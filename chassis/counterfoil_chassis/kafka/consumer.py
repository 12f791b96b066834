"""Reads a topic through FastStream. An offset is committed only after its record is stored (G8)."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from aiokafka import ConsumerRecord, errors
from faststream import AckPolicy
from faststream.kafka.message import KafkaMessage
from prometheus_client import Gauge

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.kafka.acls import group_name
from counterfoil_chassis.kafka.aiokafka_internals import tolerate_bad_header_names
from counterfoil_chassis.kafka.clients import create_broker, require_topic
from counterfoil_chassis.kafka.progress import Progress
from counterfoil_chassis.kafka.storing import store_batch
from counterfoil_chassis.kafka.subscription import Record, Subscription
from counterfoil_chassis.kafka.supervisor import GROUP_TIMEOUT_S, Supervisor
from counterfoil_chassis.runtime.pacer import Pacer
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_chassis.runtime.worker import Heartbeat, retry_forever, stop_tasks
from counterfoil_contracts.message import Refusal

BATCH_SIZE = 1000
POLL_S = 2
BATCH_INTERVAL_S = 0.05
# A compressed batch is unpacked whole, so this bounds memory only roughly.
MAX_FETCH_BYTES = 1024 * 1024
# A replica that has not polled for this long leaves its group, and others take its partitions.
GIVE_UP_PARTITIONS_S = 15
# A record that fails with no other to compare it with is retried for this long, and then blamed.
BLAME_AFTER_S = 10.0
# A batch that keeps failing is fetched afresh after this long, with whatever has arrived behind it.
REFETCH_AFTER_S = 60.0

LAG = Gauge(
    "counterfoil_consumer_lag",
    "Records in this replica's partitions that it has not stored yet.",
    ["service", "topic"],
)


class BatchHeld(errors.KafkaError):  # type: ignore[misc]
    """A batch could not be stored, for reasons that have been logged."""


def group_id(settings: KafkaSettings, service: str, topic: str) -> str:
    return group_name(settings.topic_prefix, service, topic)


async def consume(
    db: Database,
    settings: KafkaSettings,
    subscription: Subscription[Any],
    heartbeat: Heartbeat,
) -> None:
    """Runs until something fails, and raises that error.

    The client's position may then be past records that were not stored, so the caller must call
    this again, which starts a new client at the committed offsets.
    """
    topic = subscription.model.topic
    # A replica that cannot store must not join the group and take partitions from one that can.
    await db.execute("SELECT 1")
    await require_topic(settings, topic)

    def on_poll(fetched: int, unfetched: int) -> None:
        LAG.labels(db.schema, topic).set(fetched + unfetched)
        if not fetched:
            # Records that cannot be fetched are behind a producer's unfinished transaction.
            heartbeat.waiting() if unfetched else heartbeat.beat()

    broker = create_broker(settings, db.schema)
    progress = Progress(db, subscription, settings.topic_prefix + topic)
    supervisor = Supervisor(progress, on_poll)
    await supervisor.attach(broker)
    subscriber = broker.subscriber(
        settings.topic_prefix + topic,
        group_id=group_id(settings, db.schema, topic),
        batch=True,
        max_records=BATCH_SIZE,
        batch_timeout_ms=POLL_S * 1000,
        ack_policy=AckPolicy.MANUAL,
        # `progress` chooses each position, so that no record is skipped in silence.
        auto_offset_reset="none",
        listener=progress,
        max_poll_interval_ms=GIVE_UP_PARTITIONS_S * 1000,
        # A checkout may publish in a transaction and then abort it.
        isolation_level="read_committed",
        parser=_parse_without_headers,
        decoder=_pass_through,
        no_reply=True,
        session_timeout_ms=settings.kafka_session_timeout_s * 1000,
        heartbeat_interval_ms=settings.kafka_session_timeout_s * 1000 // 5,
        max_partition_fetch_bytes=MAX_FETCH_BYTES,
        fetch_max_bytes=8 * MAX_FETCH_BYTES,
        fetch_max_wait_ms=250,
    )

    pacer = Pacer(BATCH_INTERVAL_S)

    @subscriber
    async def handle(batch: KafkaMessage) -> None:
        # The batch has cached itself as its own decoding, and only a garbage collection frees that.
        batch.clear_cache()
        if len(cast(Sequence[ConsumerRecord], batch.raw_message)) < BATCH_SIZE:
            await pacer.wait_turn()
        await store_then_ack(db, subscription, batch, heartbeat, progress.topic_id)
        heartbeat.beat()

    try:
        async with asyncio.timeout(GROUP_TIMEOUT_S):
            await broker.start()
        raise await supervisor.first_error()
    except UnicodeDecodeError as error:
        tolerate_bad_header_names()
        raise BatchHeld(f"a header's name on {topic} is not UTF-8") from error
    finally:
        # Without a client the lag is unknown, and its last value would be taken as true.
        LAG.remove(db.schema, topic)
        try:
            # FastStream would cancel a handler without waiting for its transaction to end.
            await stop_tasks(subscriber.tasks, grace_s=0)
        finally:
            await broker.stop()


async def store_then_ack(
    db: Database,
    subscription: Subscription[Any],
    batch: KafkaMessage,
    heartbeat: Heartbeat | None = None,
    topic_id: str = "",
) -> None:
    records = [
        Record(r.partition, r.offset, r.key, r.value, _header_fault(r.headers))
        for r in cast(Sequence[ConsumerRecord], batch.raw_message)
    ]
    began = time.monotonic()

    async def store() -> bool:
        held_s = time.monotonic() - began
        if held_s < REFETCH_AFTER_S:
            may_wait = held_s < BLAME_AFTER_S
            await store_batch(db, subscription, records, topic_id=topic_id, may_wait=may_wait)
        return held_s < REFETCH_AFTER_S

    if not await retry_forever(f"store {subscription.model.topic}", store, heartbeat):
        raise BatchHeld(subscription.model.topic)
    # These mean that the group was rebalanced. The partitions' new owner reads the batch again.
    with suppress(errors.CommitFailedError, errors.IllegalStateError):
        async with asyncio.timeout(GROUP_TIMEOUT_S):
            await batch.ack()


async def _parse_without_headers(
    records: tuple[ConsumerRecord, ...],
    stock_parser: Callable[[tuple[ConsumerRecord, ...]], Awaitable[KafkaMessage]],
) -> KafkaMessage:
    """FastStream's parser fails a whole batch if one header value is null or is not UTF-8."""
    batch = await stock_parser(tuple(replace(r, headers=()) if r.headers else r for r in records))
    batch.raw_message = records
    return batch


async def _pass_through(batch: Any) -> Any:
    """Decodes nothing. Each record is validated alone, so a bad one cannot fail the others."""
    return batch


def _header_fault(headers: Sequence[tuple[str, bytes | None]]) -> Refusal | None:
    """Kafka allows any bytes as a header's value, so only its name can be at fault."""
    try:
        for name, _ in headers:
            name.encode()
    except UnicodeEncodeError:
        return Refusal("bad_header", "a header's name is not UTF-8")
    return None
