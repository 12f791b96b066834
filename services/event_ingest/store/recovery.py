"""Repairs what a restore from backup, or a loss in Kafka, has left undone."""

from datetime import timedelta

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.transaction import Transaction
from counterfoil_chassis.kafka.republishing import PAGE_SIZE, Wanted
from counterfoil_chassis.review import decisions
from counterfoil_chassis.runtime.settings import KafkaSettings
from counterfoil_contracts.email_events import EmailEvent
from counterfoil_contracts.recovery import IngestDecided
from event_ingest.store import queries

# The receipt sender knows only the time that an event gave for itself, by a mail server's clock.
CLOCK_ERROR = timedelta(days=1)


async def email_events(db: Database, wanted: Wanted) -> tuple[list[EmailEvent], str | None]:
    period = wanted.since and wanted.since - CLOCK_ERROR, wanted.until
    rows = await db.fetch(queries.EMAIL_EVENTS_BETWEEN, int(wanted.cursor or 0), *period, PAGE_SIZE)
    events = [EmailEvent.model_validate(dict(row)) for row in rows]
    return events, str(rows[-1]["id"]) if len(rows) == PAGE_SIZE else None


async def relearn(db: Database, settings: KafkaSettings) -> int:
    """Returns how many of its operators' decisions were forgotten."""

    async def count_forgotten(tx: Transaction, events: list[IngestDecided]) -> int:
        return len(await decisions.relearn(tx, events))

    return await decisions.read_forgotten(db, settings, IngestDecided, count_forgotten)
