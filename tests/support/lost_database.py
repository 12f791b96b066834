"""Loses a service's database as a restore from backup does, with its outbox in place of Kafka."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

from counterfoil_chassis.kafka import topic_reader
from counterfoil_contracts.message import Refusal, read

PUBLISHED = "SELECT topic, value FROM outbox ORDER BY id"
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


async def back_up(db):
    rows = "SELECT coalesce(json_agg(t), '[]')::text FROM {} t"
    return {name: await db.fetchval(rows.format(name)) for (name,) in await db.fetch(_TABLES)}


async def put_back(db, backup):
    """Returns everything that had been published."""
    published = await db.fetch(PUBLISHED)
    async with db.transaction() as tx:
        await tx.execute("SET LOCAL session_replication_role = replica")
        for name, rows in backup.items():
            await tx.execute(f"DELETE FROM {name}")
            await tx.execute(
                f"INSERT INTO {name} OVERRIDING SYSTEM VALUE"
                f" SELECT * FROM json_populate_recordset(NULL::{name}, $1::text::json)",
                rows,
            )
    return published


@contextmanager
def as_kafka(published, *readers):
    """`readers` are the modules that call `read_topic` themselves. Each batch has one event.

    Kafka keeps only each key's order, so this gives the newest key first.
    """

    async def read_topic(settings, model):
        by_key = defaultdict(list)
        for value in (value for topic, value in published if topic == model.topic):
            with suppress(Refusal):
                event = read(model, value)
                by_key[event.key].append(event)
        for events in reversed(by_key.values()):
            for event in events:
                yield [event]

    with ExitStack() as stack:
        for module in (topic_reader, *readers):
            stack.enter_context(patch.object(module, "read_topic", read_topic))
        yield
