"""Wires the ingest service."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from counterfoil_chassis.db.database import DATABASE_OUTAGES, Database
from counterfoil_chassis.db.retention import pruning_worker
from counterfoil_chassis.erasure.eraser import Eraser
from counterfoil_chassis.http import client
from counterfoil_chassis.kafka.republishing import Republisher
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_chassis.review.pending_decisions import PendingDecisions
from counterfoil_chassis.runtime.service import Parts, Service
from counterfoil_chassis.runtime.worker import Worker
from counterfoil_contracts.receipts import RecipientErased
from counterfoil_contracts.recovery import IngestDecided
from counterfoil_contracts.topics import Topic
from event_ingest.api import webhooks
from event_ingest.api.operator import event_routes
from event_ingest.api.parsers import parsers_for
from event_ingest.providers import imap, sns
from event_ingest.settings import Settings
from event_ingest.store import events, recovery
from event_ingest.store.erasure import IngestTables
from event_ingest.workers.mailbox import MailboxReader

# SNS waits 15 s for our answer, which may take a certificate and a confirmation.
SNS_TIMEOUT_S = 5.0
# Providers take far longer than this to send an event.
RELAY_INTERVAL_S = 0.05


async def fetch_from_sns(http: httpx.AsyncClient, url: str) -> tuple[int, bytes]:
    try:
        reply = await client.request(http, "GET", url, timeout_s=SNS_TIMEOUT_S)
    except client.NoReply as error:
        raise sns.SnsUnavailable(f"SNS did not answer: {error}") from None
    return reply.status, reply.body


@asynccontextmanager
async def wire(
    settings: Settings, db: Database, fetch: sns.Fetch | None = None
) -> AsyncIterator[Parts]:
    rules = events.retention_rules(timedelta(days=settings.raw_retention_days))
    eraser = Eraser(db, IngestTables(settings.address_key.get_secret_value()), shares=False)
    republisher = Republisher(db, {Topic.EMAIL_EVENTS: partial(recovery.email_events, db)})
    subscriptions: list[Subscription[Any]] = [
        Subscription(RecipientErased, events.erase),
        republisher.subscription,
    ]
    workers = [
        pruning_worker(db, settings.retention, rules),
        eraser.worker,
        republisher.worker,
        PendingDecisions(db, IngestDecided, subscriptions).worker,
    ]
    mailbox = None
    # Parsing holds the GIL, so more threads would only slow the event loop.
    with ThreadPoolExecutor(1, "parser") as thread:
        async with client.open_client() as http:
            if account := settings.mailbox():
                key = settings.address_key.get_secret_value()
                folder = imap.Folder(account, http, db)
                mailbox = MailboxReader(db, folder, key, settings.imap_poll_s)
                workers.append(Worker("mailbox", mailbox.step))
            parsers = parsers_for(settings, fetch or partial(fetch_from_sns, http), thread)
            yield Parts(
                subscriptions=subscriptions,
                workers=workers,
                routers=[webhooks.webhook_routes(db, parsers), event_routes(db), eraser.router],
                open_paths={webhooks.PREFIX: settings.webhook_max_body_bytes},
                decided=IngestDecided,
                relay_interval_s=RELAY_INTERVAL_S,
            )
    if mailbox:
        with suppress(*DATABASE_OUTAGES):
            await mailbox.lease.release()


SERVICE = Service("ingest", Settings, Path(__file__).parent / "store/migrations", wire)
