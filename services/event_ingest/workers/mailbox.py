"""The worker that reads bounces from an IMAP folder."""

import asyncio
from datetime import timedelta

import structlog

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.leader_lease import LeaderLease
from counterfoil_contracts.email_events import attempt_in
from counterfoil_contracts.keys import event_id
from event_ingest.domain.provider_event import ProviderEvent, Unreadable
from event_ingest.domain.stored_event import StorableEvent, to_storable
from event_ingest.providers import dsn, imap
from event_ingest.store import queries
from event_ingest.store.events import store_events

# A new mailbox is read from this far back: longer than servers keep trying a message.
LOOK_BACK = timedelta(days=7)
CASE_AFTER = timedelta(minutes=5)
LEASE_S = 90.0

SUBJECT = "mailbox"
MAILBOX_FAILING = "mailbox_failing"

log = structlog.get_logger()


class MailboxReader:
    def __init__(self, db: Database, folder: imap.Folder, address_key: str, poll_s: float) -> None:
        self._db = db
        self._folder = folder
        self._address_key = address_key
        self._poll_s = poll_s
        # A digest, because the user's name is usually an address.
        account = folder.account
        self._name = event_id(account.host, account.username, account.folder)
        self.lease = LeaderLease(db, SUBJECT, LEASE_S)

    async def step(self) -> float:
        """The position moves in the commit that stores the reports, so a crash skips none."""
        if not await self.lease.acquire():
            return self._poll_s
        ((validity, last_uid, caught_up_at, now),) = await self._db.fetch(
            queries.MAILBOX_POSITION, self._name
        )
        since = (caught_up_at or now) - LOOK_BACK
        try:
            batch = await self._folder.fetch(imap.Position(validity, last_uid), since)
        except imap.MailboxError as error:
            await self._report(error, overdue=not caught_up_at or now - caught_up_at >= CASE_AFTER)
            return self._poll_s
        events = await asyncio.to_thread(self._parse, batch.messages)
        async with self._db.transaction() as tx:
            await store_events(tx, events)
            await tx.execute(
                queries.MOVE_MAILBOX_POSITION,
                *(self._name, batch.position.uid_validity, batch.position.last_uid),
                caught_up_at if batch.more else now,
            )
            tx.close_cases(SUBJECT, [MAILBOX_FAILING], "The mailbox was read.")
        return 0 if batch.more else self._poll_s

    def _parse(self, messages: list[bytes]) -> list[StorableEvent]:
        found = (event for raw in messages for event in _reports_in(raw))
        return [to_storable("dsn", event, self._address_key) for event in found]

    async def _report(self, error: imap.MailboxError, overdue: bool) -> None:
        log.warning("mailbox_failed", detail=str(error))
        if overdue:
            async with self._db.transaction() as tx:
                summary = f"Bounces are not being read: {error}. Check COUNTERFOIL_IMAP_*."
                tx.open_case(SUBJECT, MAILBOX_FAILING, summary)


def _reports_in(raw: bytes) -> list[ProviderEvent]:
    """The mailbox may be somebody's own, so its other mail is never stored."""
    try:
        return [event for event in dsn.parse(raw) if event.kind != dsn.NOT_A_REPORT]
    except Exception as error:
        # One bad message must not block the rest. It opens a case only if it names an attempt,
        # so that strangers cannot fill the review queue.
        problem = str(error) if isinstance(error, Unreadable) else f"{type(error).__name__} raised"
        if attempt_id := attempt_in(raw.decode("latin-1")):
            problem = f"a message in the mailbox about attempt {attempt_id}: {problem}"
            return [ProviderEvent("unreadable", problem=problem)]
        log.warning("mail_skipped", detail=problem)
        return []
