"""Stores each event once, and deletes bodies on erasure and events when they are old."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.retention import Retention
from counterfoil_chassis.db.transaction import Transaction, columns
from counterfoil_contracts.receipts import RecipientErased
from event_ingest.domain.stored_event import EventRow, StorableEvent, address_mark
from event_ingest.domain.webhook import TOKEN_TOLERANCE_SECONDS, VerifiedWebhook
from event_ingest.store import queries

# Longer than any provider retries, and than Stripe's 30 days of manual resends.
DEDUPE_RETENTION = timedelta(days=45)
# A token's time may be ahead of our clock by the tolerance, and then stay valid for as long again.
TOKEN_RETENTION = timedelta(seconds=3 * TOKEN_TOLERANCE_SECONDS)

UNREADABLE_EVENT = "unreadable_event"


async def store_webhooks(db: Database, webhooks: Sequence[VerifiedWebhook]) -> list[int | None]:
    """For each, how many of its events were new, or None if its token belongs to another event."""
    async with db.transaction() as tx:
        bound: dict[bytes, bytes] = {}
        if tokens := dict(webhook.token for webhook in reversed(webhooks) if webhook.token):
            rows = await tx.fetch(queries.BIND_TOKENS, list(tokens), list(tokens.values()))
            bound = {row["signed_digest"]: row["event_digest"] for row in rows}
        authentic = [
            None if token and bound[token.signed_digest] != token.event_digest else events
            for events, token in webhooks
        ]
        new = await store_events(tx, (event for events in authentic for event in events or ()))
    return [
        None if events is None else sum(new.get(e.row.event_id) is e for e in events)
        for events in authentic
    ]


async def store_events(
    tx: Transaction, events: Iterable[StorableEvent]
) -> dict[str, StorableEvent]:
    """Stores and publishes the events not seen before, and returns them by event id."""
    distinct: dict[str, StorableEvent] = {}
    for event in events:
        distinct.setdefault(event.row.event_id, event)
    if not distinct:
        return {}
    await tx.execute(queries.BEGIN_STORING)
    rows = columns((event.row for event in distinct.values()), len(EventRow._fields))
    inserted = {row[0] for row in await tx.fetch(queries.INSERT_EVENTS, *rows)}
    new = {event_id: event for event_id, event in distinct.items() if event_id in inserted}
    for row, message in new.values():
        if message:
            tx.publish(message)
        if row.problem:
            summary = f"An event from {row.provider} could not be read: {row.problem}."
            tx.record(row.event_id, "unreadable", {"provider": row.provider, "why": row.problem})
            tx.open_case(row.event_id, UNREADABLE_EVENT, summary, dismissible=True)
    return new


async def erase(tx: Transaction, erased: list[RecipientErased]) -> None:
    await erase_bodies(tx, [event.recipient_hash for event in erased])


async def erase_bodies(tx: Transaction, address_hashes: list[str]) -> None:
    await tx.execute(queries.TAKE_ERASURE_LOCK)
    await tx.execute(queries.ERASE, [address_mark(each) for each in address_hashes])


def retention_rules(keep_bodies: timedelta) -> list[Retention]:
    return [
        Retention(
            "events", "received_at", keep_bodies, "raw IS NOT NULL", ("raw", "address_marks")
        ),
        Retention("events", "received_at", max(keep_bodies, DEDUPE_RETENTION), "raw IS NULL"),
        Retention("mailgun_tokens", "received_at", TOKEN_RETENTION),
    ]
