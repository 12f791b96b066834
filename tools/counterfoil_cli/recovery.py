"""The steps that `counterfoil rewind` and `counterfoil restore` share."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import asyncpg
import typer
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from counterfoil_chassis.db.database import open_database
from counterfoil_chassis.kafka.aiokafka_internals import close_consumer
from counterfoil_chassis.kafka.clients import client_options, open_admin
from counterfoil_chassis.kafka.consumer import group_id
from counterfoil_chassis.kafka.positions import close_forgotten_cases
from counterfoil_chassis.runtime.service import Service
from counterfoil_chassis.runtime.settings import KafkaSettings, SetupError
from counterfoil_cli.services import ServiceName, database_url, service_named
from counterfoil_contracts.topics import ACCESS, Topic
from event_ingest.service import SERVICE as INGEST
from event_ingest.store import recovery as ingest
from payment_verifier.service import SERVICE as VERIFIER
from payment_verifier.store.restore import relearn
from receipt_sender.service import SERVICE as RECEIPTS
from receipt_sender.store import decisions as receipts


def run(command: str, steps: Coroutine[Any, Any, None]) -> None:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        asyncio.run(steps)
    except (KafkaError, OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise SetupError(
            f"The {command} is not complete: {error!r}\n"
            f"Run counterfoil doctor, then {command} again before you start any service."
        ) from None


async def idle_groups(settings: KafkaSettings) -> dict[str, Topic]:
    """Our consumer groups that exist. Raises `SetupError` if a replica is running."""
    async with open_admin(settings) as admin:
        existing = {name for name, *_ in await admin.list_consumer_groups()}
        groups = {
            group: topic
            for service, access in ACCESS.items()
            for topic in access.consumes
            if (group := group_id(settings, service, topic)) in existing
        }
        for group in groups:
            await _require_idle(admin, settings, group)
    return groups


async def _require_idle(admin: AIOKafkaAdminClient, settings: KafkaSettings, group: str) -> None:
    (reply,) = await admin.describe_consumer_groups([group])
    if reply.to_object()["groups"][0]["members"]:
        raise SetupError(
            f"Nothing was changed, because {group} is in use. Stop every replica. One that was"
            f" killed stays in its group for {settings.kafka_session_timeout_s} seconds."
        )


async def relearn_and_rewind(settings: KafkaSettings, groups: dict[str, Topic]) -> None:
    async with open_database(database_url(VERIFIER), VERIFIER.name) as db:
        confirmations, decisions = await relearn(db, settings)
    for service, relearn_decisions in ((RECEIPTS, receipts.relearn), (INGEST, ingest.relearn)):
        if url := _url_if_set(service):
            async with open_database(url, service.name) as db:
                decisions += await relearn_decisions(db, settings)
    typer.echo(f"Confirmations that this database has yet to make again: {confirmations}")
    typer.echo(f"Operators' decisions that are brought back: {decisions}")
    async with open_admin(settings) as admin:
        for group, topic in groups.items():
            if partitions := list(await admin.list_consumer_group_offsets(group)):
                messages, deleted = await _to_start(settings, group, partitions)
                gone = f"; {deleted} older ones are no longer in Kafka" if deleted else ""
                typer.echo(f"{topic}: {messages} messages to read again{gone}")
    for name in ServiceName:
        if url := _url_if_set(service_named(name)):
            async with open_database(url, name.value) as db:
                await close_forgotten_cases(db)


def _url_if_set(service: Service[Any]) -> str | None:
    """A rewind needs only the verifier's URL."""
    with suppress(SetupError):
        return database_url(service)
    return None


async def _to_start(
    settings: KafkaSettings, group: str, partitions: list[TopicPartition]
) -> tuple[int, int]:
    """How many messages there are to read, and how many retention has deleted."""
    consumer = AIOKafkaConsumer(
        **client_options(settings), group_id=group, enable_auto_commit=False
    )
    try:
        await consumer.start()
        consumer.assign(partitions)
        starts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
        await consumer.commit(starts)
    finally:
        await close_consumer(consumer)
    return sum(ends.values()) - sum(starts.values()), sum(starts.values())
