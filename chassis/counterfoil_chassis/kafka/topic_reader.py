"""Reads back what we have published, which a restored database may have forgotten."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import datetime
from typing import TypeVar

from aiokafka import AIOKafkaConsumer

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.kafka.aiokafka_internals import close_consumer
from counterfoil_chassis.kafka.clients import client_options, require_topic
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.message import Event, Refusal, read

E = TypeVar("E", bound=Event)

BATCH_SIZE = 1000
FETCH_TIMEOUT_S = 60.0


async def read_back(
    db: Database,
    settings: KafkaSettings,
    model: type[E],
    *steps: Callable[[Transaction, list[E]], Awaitable[int | None]],
) -> int:
    """Gives every batch of the model's topic to the steps, and adds up what they return."""
    total = 0
    async with aclosing(read_topic(settings, model)) as batches:
        async for events in batches:
            async with db.transaction() as tx:
                total += sum([await step(tx, events) or 0 for step in steps])
    return total


async def read_topic(
    settings: KafkaSettings, model: type[E], since: datetime | None = None
) -> AsyncGenerator[list[E], None]:
    """Yields the model's topic up to its present end. It joins no group and commits nothing."""
    await require_topic(settings, model.topic)
    consumer = AIOKafkaConsumer(
        settings.topic_prefix + model.topic,
        **client_options(settings),
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        fetch_max_wait_ms=250,
    )
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_S):
            await consumer.start()
            if not (partitions := list(consumer.assignment())):
                raise TimeoutError(f"{model.topic} has no partitions yet")
            ends = await consumer.end_offsets(partitions)
            if since:
                moments = dict.fromkeys(partitions, int(since.timestamp() * 1000))
                for partition, found in (await consumer.offsets_for_times(moments)).items():
                    consumer.seek(partition, found.offset if found else ends[partition])
        while True:
            async with asyncio.timeout(FETCH_TIMEOUT_S):
                if all([await consumer.position(tp) >= end for tp, end in ends.items()]):
                    return
                fetched = await consumer.getmany(timeout_ms=250, max_records=BATCH_SIZE)
            batch = []
            for record in (record for part in fetched.values() for record in part):
                # One that is refused is of another type, or someone else wrote it.
                with suppress(Refusal):
                    batch.append(read(model, record.value))
            yield batch
    finally:
        await close_consumer(consumer)
