"""Wires the verifier together."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from random import Random

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.retention import pruning_worker
from counterfoil_chassis.erasure.eraser import Eraser
from counterfoil_chassis.http.client import open_client
from counterfoil_chassis.http.standard_webhooks import signing_key
from counterfoil_chassis.review.pending_decisions import PendingDecisions
from counterfoil_chassis.runtime.service import Parts, Service
from counterfoil_chassis.runtime.worker import Worker, retry_forever
from counterfoil_contracts.recovery import OperatorDecided
from payment_verifier.api.checkout import checkout_routes
from payment_verifier.api.credits import credit_routes
from payment_verifier.api.long_poll import LongPolls
from payment_verifier.api.operator import action_routes
from payment_verifier.api.overview import overview_routes
from payment_verifier.api.reconciliation import reconciliation_routes
from payment_verifier.api.refunds import refund_routes
from payment_verifier.api.support import lookup_routes
from payment_verifier.rails.books import Books
from payment_verifier.rails.interface import Deployment, Rail
from payment_verifier.rails.stellar import wiring as stellar
from payment_verifier.rails.stripe import wiring as stripe
from payment_verifier.rails.stripe.store import events as stripe_events
from payment_verifier.settings import VerifierSettings
from payment_verifier.store import credits, overview, retention, sql
from payment_verifier.store.accounts import StoredAccounts
from payment_verifier.store.adjustments import StoredAdjustments
from payment_verifier.store.books import StoredBooks
from payment_verifier.store.check_queue import StoredPayments
from payment_verifier.store.erasure import VerifierTables
from payment_verifier.store.orders import FULFILMENT_WEBHOOK, OUTCOMES, STATUS_WEBHOOK, Store
from payment_verifier.workers import deadlines, recovery, refund_intake, totals
from payment_verifier.workers.credits import CreditMatcher
from payment_verifier.workers.intake import Intake
from payment_verifier.workers.refund_intake import RefundIntake
from payment_verifier.workers.webhooks import MOST_AT_ONCE, Webhook

OpenRail = Callable[
    [VerifierSettings, Database, Deployment], AbstractAsyncContextManager[tuple[Rail, Parts]]
]

# Named by their part of the submitted message.
RAILS: Mapping[str, OpenRail] = {"stellar": stellar.open_rail, "stripe": stripe.open_rail}


@asynccontextmanager
async def wire(
    settings: VerifierSettings,
    db: Database,
    rails: Mapping[str, OpenRail] = RAILS,
    rng: Random | None = None,
) -> AsyncIterator[Parts]:
    rng, live, paused = rng or Random(), settings.live, settings.submitting_paused
    endpoints = _webhook_endpoints(settings)
    # The rails need the store and the store needs their rules, so this is filled in below.
    opened: dict[str, Rail] = {}
    store = Store(db, settings.policy, opened, set(endpoints))
    payments = StoredPayments(store, rng, paused)
    adjustments = StoredAdjustments(store)
    deployment = Deployment(
        payments,
        live,
        paused,
        settings.predates_after_s,
        rng,
        adjustments,
        StoredAccounts(store),
        credits.StoredCredits(),
    )
    # Each source reports itself again. One that has left the settings must not stay unhealthy.
    await retry_forever("forget sources", partial(db.execute, sql.overview.FORGET_SOURCES))

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        of_rails = []
        for name, open_rail in rails.items():
            opened[name], parts = await enter(open_rail(settings, db, deployment))
            of_rails.append(parts)
        books: list[Books] = [StoredBooks(db)]
        books += (rail for rail in opened.values() if isinstance(rail, Books))
        intake = Intake(store, live=live)
        refunds = RefundIntake(store, live=live)
        eraser, keep = Eraser(db, VerifierTables()), settings.retention
        long_polls = LongPolls(db)
        http = await enter(open_client())
        webhooks = [
            Webhook(name, url, key, store, http, rng) for name, (url, key) in endpoints.items()
        ]

        async def refresh_gauges() -> None:
            await overview.refresh_gauges(db, live=live)
            for parts in of_rails:
                if parts.refresh_gauges:
                    await parts.refresh_gauges()

        republisher = recovery.republisher(store)
        subscriptions = [
            *intake.subscriptions,
            republisher.subscription,
            refunds.subscription,
            *(s for p in of_rails for s in p.subscriptions),
            eraser.subscription,
        ]
        yield Parts(
            subscriptions=subscriptions,
            workers=[
                Worker(deadlines.WORKER, partial(deadlines.step, store)),
                Worker(credits.WORKER, CreditMatcher(store, settings.credit_rules).step),
                Worker(totals.WORKER, partial(totals.step, db)),
                Worker(refund_intake.WORKER, refunds.step),
                Worker(recovery.RESTORE, partial(recovery.catch_up, store)),
                PendingDecisions(db, OperatorDecided, subscriptions).worker,
                republisher.worker,
                Worker(OUTCOMES, long_polls.step),
                *(Worker(webhook.name, webhook.step, MOST_AT_ONCE) for webhook in webhooks),
                *(worker for parts in of_rails for worker in parts.workers),
                eraser.worker,
                pruning_worker(db, keep, [*retention.rules(keep), stripe_events.retention(keep)]),
            ],
            routers=[
                *(router for parts in of_rails for router in parts.routers),
                checkout_routes(store, intake, long_polls),
                refund_routes(store, refunds),
                lookup_routes(store),
                eraser.router,
                overview_routes(store, live=live),
                reconciliation_routes(db, books),
                credit_routes(store, opened),
                action_routes(store, opened),
            ],
            refresh_gauges=refresh_gauges,
            before_dismissal=store.before_dismissal,
            decided=OperatorDecided,
            relay_interval_s=0.01,  # A customer is waiting for each confirmation.
        )


def _webhook_endpoints(settings: VerifierSettings) -> dict[str, tuple[str, bytes]]:
    given = {
        FULFILMENT_WEBHOOK: (settings.fulfilment_webhook_url, settings.fulfilment_webhook_secret),
        STATUS_WEBHOOK: (settings.status_webhook_url, settings.status_webhook_secret),
    }
    return {
        name: (str(url), signing_key(secret.get_secret_value()))
        for name, (url, secret) in given.items()
        if url and secret
    }


SERVICE = Service("verifier", VerifierSettings, Path(__file__).parent / "store/migrations", wire)
