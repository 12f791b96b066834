"""Leases due receipts and sends each one once."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import NamedTuple

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.rate_limit import RateLimit
from counterfoil_chassis.runtime.backoff import backoff_s
from receipt_sender.domain import amendments, credit_notes, restores, sends
from receipt_sender.domain.document import Document, Parties
from receipt_sender.domain.email import Email, Mailbox
from receipt_sender.domain.outcomes import Accepted, Outcome, Refused, Retry, Unknown
from receipt_sender.domain.provider_health import ProviderStatus, RecentSends, is_provider_wide
from receipt_sender.domain.receipt import ERASED, PROVIDER_DOWN, UNUSABLE_DETAILS, Attempt, Receipt
from receipt_sender.domain.recipient import HashedRecipient
from receipt_sender.providers.interface import Provider
from receipt_sender.rendering.renderer import Renderer, RenderError
from receipt_sender.settings import Settings
from receipt_sender.store import (
    account_faults,
    documents,
    provider_health,
    send_queue,
    suppressions,
)
from receipt_sender.store.send_queue import Lease
from receipt_sender.store.send_writer import SendWriter
from receipt_sender.workers.recipient_lookup import (
    CHECKOUT_CONCURRENCY,
    CHECKOUT_TIMEOUT_S,
    RecipientLookup,
)

# A batch starts no send after this long, so that a stopping service finishes within its grace.
START_WITHIN_S = 2.0
# If marking a send in flight takes longer than this, too little of its lease may be left.
MARK_WITHIN_S = 10.0
SENDS_PER_TASK = 16
RETRY_FIRST_S, RETRY_MAX_S = 1.0, 900.0


class _Job(NamedTuple):
    lease: Lease
    to: HashedRecipient
    document: Document
    parties: Parties | None  # None if it gets no PDF.


@dataclass(frozen=True)
class _Batch:
    ready: Iterator[_Job]
    status: ProviderStatus
    backoffs: int
    start_by: float


class Sender:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        provider: Provider,
        rate_limit: RateLimit | None,
        renderer: Renderer,
        recipients: RecipientLookup,
        rng: Random,
    ) -> None:
        self._db = db
        self._settings = settings
        self._provider = provider
        self._rate_limit = rate_limit
        self._renderer = renderer
        self._recipients = recipients
        self._rng = rng
        lease_s = provider.limits.in_flight_seconds + MARK_WITHIN_S
        self._writer = SendWriter(db, provider.name, lease_s)
        self._recent = RecentSends()
        # Counts the times that sending had to back off, so that a batch under way can stop.
        self._backoffs = 0
        # Shared by the copies of `step`, so that one slow send does not hold up the next batch.
        self._slots = asyncio.Semaphore(provider.limits.concurrency)

    async def step(self) -> float | None:
        await self._writer.flush()
        status = await provider_health.read_status(self._db, self._provider.name)
        if self._settings.sending_paused or status.restoring or status.next_due_at is None:
            return None
        wait_s = max(status.seconds_to(status.next_due_at), status.seconds_to(status.next_try_at))
        if wait_s > 0:
            return wait_s
        allowed = self._batch_size() if status.health == "ok" else 1
        if self._rate_limit:
            allowed, wait_s = await self._rate_limit.take(allowed)
            if not allowed:
                return wait_s
        lease_s = CHECKOUT_TIMEOUT_S + START_WITHIN_S + self._provider.limits.in_flight_seconds
        leases = await send_queue.lease(self._db, allowed, lease_s, probe=status.health != "ok")
        ready = await self._prepare(leases)
        unused = await self._send_all(ready, status)
        await self._writer.flush()
        await send_queue.release(self._db, unused)
        if self._rate_limit:
            await self._rate_limit.give_back(allowed - len(ready) + len(unused))
        # If nothing could be leased, others have locked whatever is due.
        return 0 if leases else 0.05

    def close(self) -> None:
        self._writer.close()

    def _batch_size(self) -> int:
        if self._recipients.asks_checkout:
            return CHECKOUT_CONCURRENCY
        return self._provider.limits.concurrency * SENDS_PER_TASK

    async def _prepare(self, leases: list[Lease]) -> list[_Job]:
        """The receipts that may be sent now. The others wait or are stopped."""
        if not leases:
            return []
        contents = await documents.read(self._db, (lease.receipt_key for lease in leases))
        found = await self._recipients.find({lease.customer_id for lease in leases})
        hashes = [each.address_hash for each in found.values() if isinstance(each, HashedRecipient)]
        suppressed = await suppressions.active_among(self._db, hashes)
        ready = []
        for lease in leases:
            to, document = found[lease.customer_id], contents[lease.receipt_key]
            if lease.predates_restore:
                self._change_if_still_leased(lease, restores.mark_possibly_sent)
            elif cause := credit_notes.reason_to_withdraw(document):
                self._change_if_still_leased(lease, partial(credit_notes.withdraw, cause=cause))
            elif to == ERASED:
                self._change_if_still_leased(lease, partial(sends.suppress, cause=ERASED))
            elif unusable := self._renderer.unusable_fields(document.payment):
                wait = partial(self._wait_for_amendment, amendments.describe(unusable))
                self._change_if_still_leased(lease, wait)
            elif credit_notes.awaits_credit_note(document):
                wait = partial(self._postpone, cause=credit_notes.CREDIT_NOTE_PENDING)
                self._change_if_still_leased(lease, wait)
            elif isinstance(to, str):
                self._change_if_still_leased(lease, partial(self._postpone, cause=to))
            elif to.address_hash in suppressed:
                attempt = Attempt(address=to.email, address_hash=to.address_hash)
                suppress = partial(sends.suppress, cause=sends.ADDRESS_SUPPRESSED, attempt=attempt)
                self._change_if_still_leased(lease, suppress)
            else:
                parties = self._renderer.parties(document, to.name, to.locale)
                ready.append(_Job(lease, to, document, parties))
        await documents.save_parties(self._db, [(j.lease, j.parties) for j in ready if j.parties])
        return ready

    async def _send_all(self, ready: list[_Job], status: ProviderStatus) -> list[Lease]:
        """Returns the leases that were not tried."""
        batch = _Batch(iter(ready), status, self._backoffs, time.monotonic() + START_WITHIN_S)
        if ready and (status.health == "ok" or await provider_health.take_probe(self._db, status)):
            tasks = range(min(len(ready), self._provider.limits.concurrency))
            # One task's failure must not cancel a send that another has in flight.
            ends = await asyncio.gather(
                *(self._send_in_turn(batch) for _ in tasks), return_exceptions=True
            )
            if error := next(filter(None, ends), None):
                raise error
        return [job.lease for job in batch.ready]

    async def _send_in_turn(self, batch: _Batch) -> None:
        while True:
            # Taken for one send at a time, so that no batch waits until its time has run out.
            async with self._slots:
                stopped = self._backoffs != batch.backoffs or time.monotonic() >= batch.start_by
                if stopped or not (job := next(batch.ready, None)):
                    return
                if outcome := await self._send(job, batch.status):
                    await self._update_health(outcome, batch.status)

    async def _update_health(self, outcome: Outcome, before: ProviderStatus) -> None:
        if backoff := self._recent.backoff_after(outcome):
            self._backoffs += 1
            async with self._db.transaction() as tx:
                await provider_health.back_off(tx, before.name, backoff)
            if isinstance(outcome, Refused):
                # Each failed probe does this again, which catches other replicas' late failures.
                await self._writer.flush()
                async with self._db.transaction() as tx:
                    await account_faults.requeue_failed(tx, outcome.cause)
        elif before.health != "ok" and not is_provider_wide(outcome):
            async with self._db.transaction() as tx:
                await provider_health.recover(tx, before)

    async def _send(self, job: _Job, status: ProviderStatus) -> Outcome | None:
        lease, to = job.lease, job.to
        attempt = Attempt(provider=self._provider.name, address=to.email)
        attempt.address_hash = to.address_hash
        try:
            email = await self._render(job, attempt.attempt_id)
        except RenderError as error:
            self._change_if_still_leased(lease, partial(self._postpone, cause=error.cause))
            return None
        if self._provider.limits.idempotency_window_seconds:
            attempt.payload = email.freeze()
        may_send = False

        async def mark_in_flight() -> bool:
            nonlocal may_send
            asked_at = time.monotonic()
            marked = await self._writer.mark(lease.receipt_key, lease.turn, attempt)
            may_send = marked and time.monotonic() - asked_at < MARK_WITHIN_S
            return may_send

        outcome = None
        try:
            if outcome := await self._provider.send(email, mark_in_flight):
                outcome = self._recent.reclassify(outcome, status, lease.cause, to.address_hash)
        finally:
            # A mark may have committed even if it raised. Without `may_send`, nothing went out.
            fallback = Unknown("sender_error") if may_send else Retry("interrupted", None, False)
            end = partial(
                self._record_outcome, lease, attempt, outcome or fallback, status.health != "ok"
            )
            self._writer.add(lease.receipt_key, end)
        if isinstance(outcome, Accepted):
            self._writer.accepted(attempt.attempt_id, outcome.provider_message_id)
        elif may_send:
            # Until this commits, a crash would leave the send unknown.
            await self._writer.flush()
        return outcome

    async def _render(self, job: _Job, attempt_id: str) -> Email:
        mailbox = Mailbox(job.to.email, job.to.name or "")
        email = self._renderer.render(
            job.document, mailbox, locale=job.to.locale, attempt_id=attempt_id, now=job.lease.now
        )
        if not self._provider.limits.carries_attachments:
            return email
        return await self._renderer.attach_pdf(email, job.document, job.parties)

    def _record_outcome(
        self, lease: Lease, sent: Attempt, outcome: Outcome, probing: bool, receipt: Receipt
    ) -> None:
        attempt = receipt.attempt(sent.attempt_id)
        if attempt is None and receipt.turn != lease.turn:
            return
        final = isinstance(outcome, Refused) and not is_provider_wide(outcome)
        if attempt is None and final:
            # Refused before the mark, as at SMTP's RCPT.
            attempt = receipt.add_attempt(Attempt(sent.attempt_id, sent.provider, sent.address))
            attempt.address_hash = sent.address_hash
        if attempt:
            sends.end_send(receipt, attempt, outcome)
        if final or isinstance(outcome, Accepted | Unknown):
            return
        if isinstance(outcome, Refused) or (probing and outcome.provider_wide):
            # The provider's health says when to try again, and the next probe is another receipt.
            cause = PROVIDER_DOWN if probing else outcome.cause
            receipt.postpone(cause, 0, self._settings.receipt_overdue_s)
        else:
            self._postpone(receipt, outcome.cause, outcome.after_seconds)

    def _postpone(self, receipt: Receipt, cause: str, at_least_s: float | None = None) -> None:
        wait_s = backoff_s(
            receipt.tries,
            self._rng,
            first_s=RETRY_FIRST_S,
            max_s=RETRY_MAX_S,
            retry_after_s=at_least_s,
        )
        receipt.postpone(cause, wait_s, self._settings.receipt_overdue_s)

    def _wait_for_amendment(self, unusable: str, receipt: Receipt) -> None:
        # It is still retried, because a restart may bring the brand that it lacks.
        receipt.unusable = unusable
        self._postpone(receipt, UNUSABLE_DETAILS)

    def _change_if_still_leased(self, lease: Lease, change: Callable[[Receipt], None]) -> None:
        """Drops the change if anything else has changed the receipt since it was leased."""
        self._writer.add(lease.receipt_key, lambda r: change(r) if r.turn == lease.turn else None)
