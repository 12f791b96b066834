"""What the API and the metrics show."""

from collections import Counter
from collections.abc import Sequence

import asyncpg
from prometheus_client import Gauge

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.auth import shown_to
from counterfoil_chassis.review.evidence import evidence_for
from counterfoil_chassis.runtime.health import QUEUE_DELAY
from counterfoil_contracts.email_events import message_id
from counterfoil_contracts.receipt_views import (
    AttemptView,
    EvidenceView,
    ProviderView,
    ReceiptOverview,
    ReceiptView,
    SuppressionView,
)
from counterfoil_contracts.receipts import ReceiptKind, ReceiptState
from counterfoil_contracts.review_views import Caller, Evidence
from receipt_sender.domain import amendments, wording
from receipt_sender.domain.provider_health import ProviderStatus
from receipt_sender.domain.receipt import Attempt, Receipt
from receipt_sender.domain.state import attempt_state
from receipt_sender.rendering.renderer import Renderer
from receipt_sender.settings import Settings
from receipt_sender.store import documents, overview, receipts, restores, suppressions
from receipt_sender.store.provider_health import read_status

UNKNOWN_SENDS = Gauge("counterfoil_unknown_sends", "Receipts that may or may not have been sent.")
QUEUED = Gauge("counterfoil_receipts_queued", "Receipts that have not gone out.")
OLDEST_QUEUED = Gauge("counterfoil_receipt_oldest_queued_age_seconds", "The longest wait so far.")
SENDING_PAUSED = Gauge("counterfoil_sending_paused", "1 if paused by the setting or a restore.")
PROVIDER_UP = Gauge("counterfoil_email_provider_up", "0 if failing or paused.", ["provider"])


def provider_view(status: ProviderStatus) -> ProviderView:
    return ProviderView.model_validate(status, from_attributes=True)


def suppression_view(caller: Caller, row: asyncpg.Record) -> SuppressionView:
    return SuppressionView(**{**row, "address": _address(caller, row["address"])})


def _address(caller: Caller, address: str | None) -> str | None:
    return address and shown_to(caller, address)


class Views:
    def __init__(self, db: Database, settings: Settings, renderer: Renderer) -> None:
        self._db = db
        self._settings = settings
        self._renderer = renderer

    async def _sending(self) -> tuple[ProviderStatus, bool]:
        status = await read_status(self._db, self._settings.email_provider)
        return status, self._settings.sending_paused or status.restoring

    async def why_paused(self) -> str | None:
        """Why no receipt is going out just now, if none is."""
        provider, paused = await self._sending()
        if paused:
            return "sending is paused"
        return None if provider.health == "ok" else f"{provider.name} is {provider.health}"

    async def receipts(self, caller: Caller, keys: Sequence[str]) -> list[ReceiptView]:
        found = await receipts.read(self._db, keys)
        if not found:
            return []
        provider, paused = await self._sending()
        evidence = await evidence_for(self._db, keys)
        contents = await documents.read(self._db, found)
        with_pdf = await documents.read_parties(self._db, found)
        hashes = {key: _last_address_hash(receipt) for key, receipt in found.items()}
        active = {
            row["address_hash"]: suppression_view(caller, row)
            for row in await suppressions.read(self._db, hashes.values())
            if row["active"]
        }
        views = []
        for key, receipt in found.items():
            document, suppression = contents[key], active.get(hashes[key])
            receipt.unusable = amendments.describe(self._renderer.unusable_fields(document.payment))
            domain = self._renderer.domain(document)
            next_step, at = wording.next_step(
                receipt, provider_view(provider), paused, suppression is not None
            )
            views.append(
                ReceiptView(
                    receipt_key=key,
                    kind=receipt.kind,
                    number=document.number,
                    refund_id=document.refund.refund_id if document.refund else None,
                    has_pdf=key in with_pdf or not self._renderer.why_no_pdf(document),
                    payment_id=receipt.payment_id,
                    order_id=receipt.order_id,
                    customer_id=receipt.customer_id,
                    message_type=receipt.message_type,
                    state=receipt.state,
                    cause=receipt.cause,
                    complained=receipt.complained,
                    version=receipt.version,
                    created_at=receipt.created_at,
                    updated_at=receipt.updated_at,
                    next_step=next_step,
                    next_step_at=at,
                    actions=receipt.actions,
                    suppression=suppression,
                    attempts=[_attempt(caller, each, domain) for each in receipt.attempts],
                    evidence=_timeline(receipt, evidence[key]),
                )
            )
        return views

    async def overview(self) -> ReceiptOverview:
        provider, paused = await self._sending()
        by_hour = await overview.outcomes_by_hour(self._db)
        outcomes: Counter[ReceiptState] = Counter()
        for each in by_hour:
            outcomes[each.state] += each.count
        backlog = await overview.backlog(self._db)
        return ReceiptOverview(
            sending_paused=paused,
            provider=provider_view(provider),
            outcomes=outcomes,
            outcomes_by_hour=by_hour,
            queued=backlog.queued,
            oldest_queued_at=backlog.oldest_queued_at,
            unknown_sends=backlog.unknown_sends,
            restore=await restores.latest(self._db),
        )

    async def refresh_gauges(self) -> None:
        provider, paused = await self._sending()
        queued, unknown, oldest, now = await overview.backlog(self._db)
        QUEUED.set(queued)
        UNKNOWN_SENDS.set(unknown)
        OLDEST_QUEUED.set((now - (oldest or now)).total_seconds())
        SENDING_PAUSED.set(paused)
        PROVIDER_UP.labels(provider.name).set(provider.health == "ok")
        delay_s = -provider.seconds_to(provider.next_due_at)
        QUEUE_DELAY.labels(self._db.schema, "sends").set(max(delay_s, 0))


def _last_address_hash(receipt: Receipt) -> str | None:
    return next(filter(None, (each.address_hash for each in reversed(receipt.attempts))), None)


def _attempt(caller: Caller, attempt: Attempt, domain: str) -> AttemptView:
    assert attempt.started_at
    state, cause = attempt_state(attempt.facts) or (None, None)
    return AttemptView(
        number=attempt.number,
        state=state,
        cause=cause if state else next(filter(None, attempt.facts.values()), None),
        provider=attempt.provider,
        provider_message_id=attempt.provider_message_id,
        message_id=attempt.provider and message_id(attempt.attempt_id, domain),
        address=_address(caller, attempt.address),
        in_flight=not attempt.facts,
        started_at=attempt.started_at,
    )


def _timeline(receipt: Receipt, evidence: list[Evidence]) -> list[EvidenceView]:
    # The receipt's own row is the evidence that it was queued.
    kind = "queued" if receipt.kind is ReceiptKind.RECEIPT else f"{receipt.kind}_queued"
    queued = Evidence(id=0, at=receipt.created_at, kind=kind, actor=None, detail={})
    return [
        EvidenceView(
            at=each.at,
            kind=each.kind,
            actor=each.actor,
            summary=wording.summary(each.kind, each.detail),
            detail=each.detail,
        )
        for each in (queued, *evidence)
    ]
