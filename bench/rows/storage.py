"""How much PostgreSQL and Kafka grow for each payment that is confirmed and mailed."""

from collections import Counter
from functools import partial

import asyncpg

from bench import mail, traffic
from bench.draining import drain
from bench.horizon import open_horizon
from bench.lab import Lab
from bench.payments import to_confirm
from bench.results import Sheet
from counterfoil_sandbox.client import eventually
from counterfoil_sandbox.stack import SERVICES

PAYMENTS = 5_000
SMALLEST_SHOWN_KB = 0.05

_SIZES = """
SELECT schemaname || '.' || relname, pg_total_relation_size(relid) FROM pg_stat_user_tables
"""
_INDEXES = "SELECT sum(pg_indexes_size(relid))::bigint FROM pg_stat_user_tables"
_UNPUBLISHED = " + ".join(f"(SELECT count(*) FROM {service}.outbox)" for service in SERVICES)


async def measure(lab: Lab, sheet: Sheet) -> None:
    """It runs once, because sizes do not vary as timings do."""
    async with (
        open_horizon(lab) as horizon,
        lab.stack(*SERVICES, horizon_url=horizon.url) as (_, client),
        asyncpg.create_pool(client.endpoints["postgres"], min_size=1) as db,
    ):
        await mail.add_customers(client)
        before, indexes_before = await _compacted_sizes(db), await db.fetchval(_INDEXES)
        [backlog] = await horizon.land([lab.sized(PAYMENTS)])
        await drain(lab, client, backlog)
        count = len(to_confirm(backlog.warm_up + backlog.payments))
        await mail.mailbox_holds(client, count)
        sent = "SELECT count(provider_message_id) FROM receipts.attempts"
        await traffic.count_reaches(partial(db.fetchval, sent), count, "recorded sends")
        await eventually(partial(db.fetchval, f"SELECT {_UNPUBLISHED} = 0"), what="the outboxes")
        grown = await _compacted_sizes(db) - before
        indexes = await db.fetchval(_INDEXES) - indexes_before
        segments = lab.kafka.directory.glob(f"data/{client.endpoints['topic_prefix']}*/*.log")
        topics = sum(segment.stat().st_size for segment in segments)
    for name, size in (("Indexes", indexes), ("Kafka", topics)):
        sheet.add(name, {"kb_each": size / count / 1000})
    for table, size in grown.most_common():
        if (kb_each := size / count / 1000) >= SMALLEST_SHOWN_KB:
            sheet.add(f"`{table}`", {"kb_each": kb_each})
    sheet.figures["kb_per_payment"] = grown.total() / count / 1000


async def _compacted_sizes(db: asyncpg.Pool) -> Counter[str]:
    for table, _ in await db.fetch(_SIZES):
        await db.execute(f"VACUUM FULL {table}")
    return Counter(dict(await db.fetch(_SIZES)))
