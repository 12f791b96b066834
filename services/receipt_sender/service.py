"""Wires the receipt sender."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.rate_limit import RateLimit
from counterfoil_chassis.db.retention import pruning_worker
from counterfoil_chassis.erasure.eraser import Eraser
from counterfoil_chassis.http import client
from counterfoil_chassis.kafka.republishing import ask_again
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_chassis.review.pending_decisions import PendingDecisions
from counterfoil_chassis.runtime.service import Parts, Service
from counterfoil_chassis.runtime.settings import SetupError
from counterfoil_chassis.runtime.worker import STALL_S, Worker
from counterfoil_contracts.adjustments import PaymentAdjusted
from counterfoil_contracts.email_events import EmailEvent
from counterfoil_contracts.payments import PaymentConfirmed
from counterfoil_contracts.recovery import ReceiptsDecided
from receipt_sender.api.documents import document_routes
from receipt_sender.api.lookups import lookup_routes
from receipt_sender.api.receipts import receipt_routes
from receipt_sender.api.recipients import recipient_routes
from receipt_sender.api.sending import sending_routes
from receipt_sender.api.views import Views
from receipt_sender.providers.interface import Provider
from receipt_sender.providers.registry import build_provider
from receipt_sender.rendering.renderer import Renderer
from receipt_sender.rendering.templates import TemplateError
from receipt_sender.settings import Settings
from receipt_sender.store import decisions, retention, worker_names
from receipt_sender.store.erasure import ReceiptTables
from receipt_sender.workers import intake, restore
from receipt_sender.workers.event_matcher import match_events
from receipt_sender.workers.recipient_lookup import RecipientLookup
from receipt_sender.workers.sender import Sender
from receipt_sender.workers.unknown_sends import UnknownSendResolver
from receipt_sender.workers.upkeep import upkeep

Step = Callable[[], Awaitable[float | None]]

SENDER_COPIES = 3

_ASK_FOR_CONFIRMATIONS = ask_again(
    PaymentConfirmed.topic,
    "The verifier has been asked to publish its confirmations again, so no receipt is lost.",
)
_ASK_FOR_ADJUSTMENTS = ask_again(
    PaymentAdjusted.topic,
    "The verifier has been asked to publish its refunds again, so no credit note is lost.",
)
_ASK_FOR_EVENTS = ask_again(
    EmailEvent.topic, "Ingest has been asked to publish again the events that it still keeps."
)


def _rate_limit(db: Database, provider: Provider) -> RateLimit | None:
    if not (rate := provider.limits.sends_per_second):
        return None
    return RateLimit(db, f"email/{provider.name}", rate, burst=max(1, int(rate / 4)))


@asynccontextmanager
async def wire(
    settings: Settings,
    db: Database,
    provider: Provider | None = None,
    rng: Random | None = None,
    *,
    guard_restores: bool = True,
) -> AsyncIterator[Parts]:
    """Without `guard_restores`, the workers can be stepped with no Kafka."""
    try:
        renderer = Renderer(settings)
        provider = provider or build_provider(settings, db)
    except (TemplateError, ValueError) as error:
        raise SetupError(str(error)) from None
    rng, rate_limit, views = (
        rng or Random(),
        _rate_limit(db, provider),
        Views(db, settings, renderer),
    )
    # Connecting and sending each have the provider's timeout, and a stale connection one more.
    longest_step_s = STALL_S + 6 * provider.limits.in_flight_seconds
    async with aclosing(provider), client.open_client() as http, AsyncExitStack() as stack:
        recipients = RecipientLookup(db, settings, http)
        sender = Sender(db, settings, provider, rate_limit, renderer, recipients, rng)
        stack.callback(sender.close)
        resolver = UnknownSendResolver(db, settings, provider, rate_limit, rng)
        send: Step = sender.step
        resolve: Step = resolver.step
        if guard_restores:
            guard = restore.RestoreGuard(db, settings)
            send, resolve = partial(guard.run, send), partial(guard.run, resolve)
        catch_up = partial(restore.catch_up, db, settings)
        eraser = Eraser(db, ReceiptTables(settings.address_key.get_secret_value()))
        subscriptions: list[Subscription[Any]] = [
            Subscription(
                PaymentConfirmed, intake.store_confirmations, repair=_ASK_FOR_CONFIRMATIONS
            ),
            Subscription(PaymentAdjusted, intake.store_adjustments, repair=_ASK_FOR_ADJUSTMENTS),
            Subscription(EmailEvent, intake.store_events, repair=_ASK_FOR_EVENTS),
            eraser.subscription,
        ]
        yield Parts(
            subscriptions=subscriptions,
            workers=[
                Worker(worker_names.SENDER, send, SENDER_COPIES, longest_step_s),
                Worker(worker_names.UNKNOWN_SENDS, resolve, longest_step_s=longest_step_s),
                Worker(worker_names.EVENT_MATCHER, partial(match_events, db, provider.name)),
                Worker(worker_names.RESTORE, catch_up, longest_step_s=restore.LONGEST_STEP_S),
                Worker("upkeep", partial(upkeep, db, settings)),
                PendingDecisions(db, ReceiptsDecided, subscriptions, decisions.make_again).worker,
                eraser.worker,
                pruning_worker(db, settings.retention, retention.rules(settings.retention)),
            ],
            routers=[
                receipt_routes(db, views, recipients.find),
                document_routes(db, views, renderer),
                lookup_routes(db, views, recipients.find, settings.address_key.get_secret_value()),
                recipient_routes(db, settings.address_key.get_secret_value()),
                sending_routes(db, settings, views),
                eraser.router,
            ],
            refresh_gauges=views.refresh_gauges,
            decided=ReceiptsDecided,
        )


SERVICE = Service("receipts", Settings, Path(__file__).parent / "store/migrations", wire)
