"""Reports whether Stripe is answering, and opens one case when it refuses our key."""

import time

from counterfoil_chassis.db.database import Database
from payment_verifier.rails.interface import Payments, SourceHealth
from payment_verifier.rails.stripe.rules.objects import Failure

KEY_REFUSED = "stripe_key_refused"

# Failures are reported more often, because an alert waits for the report of a later one.
_REPORT_EVERY_S, _REPORT_FAILURES_EVERY_S = 30.0, 5.0


class Health:
    def __init__(self, db: Database, payments: Payments, network: str, source: str) -> None:
        self.source = source
        self._db = db
        self._payments = payments
        self._network = network
        self._healthy: bool | None = None
        self._reported_at = 0.0
        # A restricted key has a separate permission for each kind of object.
        self._refused: dict[str, bool] = {}

    async def note(self, purpose: str, path: str, failure: Failure | None) -> None:
        """Writes only when something has changed, or the last report is getting old."""
        if purpose == "reconcile":
            return  # Whoever asked is shown the failure, and no payment is waiting.
        refused = failure is not None and failure.refuses_key
        down = failure is not None and (failure.is_outage or failure.status == 429)
        objects = path.removeprefix("checkout/").partition("/")[0]
        verb = "confirm" if purpose == "confirm" else "read"
        permission = verb if objects == "payment_intents" else f"{verb} {objects}"
        if not down and self._refused.get(permission) != refused:
            await self._record_key(permission, f"{verb} {objects}", failure if refused else None)
            self._refused[permission] = refused
        if purpose not in ("read", "sweep"):
            return
        healthy = not (refused or down)
        every_s = _REPORT_EVERY_S if healthy else _REPORT_FAILURES_EVERY_S
        if healthy != self._healthy or time.monotonic() - self._reported_at > every_s:
            self._healthy, self._reported_at = healthy, time.monotonic()
            problem = failure.code if failure and not healthy else None
            report = SourceHealth(self._network, self.source, healthy, problem)
            await self._payments.report_sources([report])

    async def _record_key(self, permission: str, action: str, refusal: Failure | None) -> None:
        subject = f"{self._network}/{permission}"
        async with self._db.transaction() as tx:
            if refusal is None:
                tx.close_cases(subject, [KEY_REFUSED], "Stripe accepts the key again.")
                return
            summary = (
                f"Stripe will not let COUNTERFOIL_STRIPE_SECRET_KEY {action} ({refusal.code})."
                " Whatever needs this waits until it does."
            )
            tx.open_case(subject, KEY_REFUSED, summary)
