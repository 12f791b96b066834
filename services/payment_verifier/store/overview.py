"""The figures for the operator's overview, and the gauges that alerts watch."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping

from prometheus_client import Gauge

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.runtime.health import QUEUE_DELAY
from counterfoil_contracts.payment_views import (
    RECENT_DAYS,
    AdjustmentCount,
    Bucket,
    PaymentFigure,
    PaymentsOverview,
    SourceView,
)
from counterfoil_contracts.payments import PaymentState
from payment_verifier.domain.payment import Payment
from payment_verifier.store import rows, sql
from payment_verifier.store.orders import WEBHOOKS, Store
from payment_verifier.store.paging import cursor_after, start_of_page

PENDING = Gauge("counterfoil_pending_payments", "Payments whose outcome is unknown.")
OLDEST_PENDING = Gauge("counterfoil_oldest_pending_payment_seconds", "The oldest one's age.")
UNDELIVERED = Gauge("counterfoil_undelivered_webhooks", "Events still waiting for a 2xx.")
SOURCE_HEALTHY = Gauge(
    "counterfoil_source_healthy",
    "1 if a source's last answer was usable and its ledgers are recent.",
    ["network", "source"],
)
SOURCE_FAILING = Gauge(
    "counterfoil_source_failing_seconds",
    "How long a source had been failing, or showing no new ledger, when it was last asked.",
    ["network", "source"],
)
SOURCE_LAG = Gauge(
    "counterfoil_source_lag_seconds",
    "How old a source's latest ledger was when it was last reported.",
    ["network", "source"],
)

_STALLED_AFTER_S = 60
# The latest known ledger can be 80 s old while one replica takes the probing over from another.
_ALERT_WHEN_STALLED_S = 90
_AGES_S = {"1 min": 60, "15 min": 900, "1 h": 3600, "1 day": 86400}
_TIMES_S = {"1 s": 1, "5 s": 5, "15 s": 15, "1 min": 60, "15 min": 900}


async def overview(db: Database, *, live: bool) -> PaymentsOverview:
    pending = await db.fetch(sql.overview.PENDING_BY_AGE, list(_AGES_S.values()))
    times = sorted(row[0] for row in await db.fetch(sql.overview.SECONDS_TO_CONFIRM))
    adjustments = await db.fetch(sql.overview.COUNT_ADJUSTMENTS, RECENT_DAYS)
    limits = list(_TIMES_S.values())
    return PaymentsOverview(
        live=live,
        unsettled={row[0]: row[1] for row in await db.fetch(sql.overview.UNSETTLED_BY_STATE)},
        pending=sum(row["count"] for row in pending),
        pending_by_age=_buckets(_AGES_S, {row[0]: row["count"] for row in pending}),
        oldest_pending_s=max((row["max"] for row in pending), default=None),
        confirmed_sample=len(times),
        time_to_confirm=_buckets(_TIMES_S, Counter(bisect_right(limits, s) for s in times)),
        time_to_confirm_p50_s=times[len(times) // 2] if times else None,
        time_to_confirm_p99_s=times[len(times) * 99 // 100] if times else None,
        unacknowledged_fulfilments=await db.fetchval(sql.overview.COUNT_UNACKNOWLEDGED),
        undelivered_webhooks=await db.fetchval(sql.overview.COUNT_DELIVERIES),
        oldest_undelivered_s=await db.fetchval(sql.overview.OLDEST_DELIVERY_S, WEBHOOKS),
        adjustments=[AdjustmentCount(**row) for row in adjustments],
        sources=[
            _unless_stalled(SourceView(**row)) for row in await db.fetch(sql.overview.SOURCES)
        ],
    )


async def payments_counted(
    store: Store,
    figure: PaymentFigure,
    *,
    state: PaymentState | None,
    bucket: int | None,
    cursor: str | None,
    limit: int,
) -> tuple[list[Payment], str | None]:
    """A page of the payments behind a figure, and the next page's cursor."""
    limits = list(_limits_of(figure).values())
    after = start_of_page(cursor, None)
    found = await store.db.fetch(
        sql.overview.LIST[figure], *after, state, bucket, limits, limit + 1
    )
    payments = [rows.to_payment(row[1:], store.rails) for row in found[:limit]]
    more = cursor_after(found[limit - 1]["at"], payments[-1].payment_id) if found[limit:] else None
    return payments, more


def bucket_label(figure: PaymentFigure, bucket: int) -> str | None:
    return next((each.label for each in _buckets(_limits_of(figure), {})[bucket:]), None)


def _limits_of(figure: PaymentFigure) -> Mapping[str, int]:
    return _TIMES_S if figure == "confirmed" else _AGES_S


async def refresh_gauges(db: Database, *, live: bool) -> None:
    figures = await overview(db, live=live)
    PENDING.set(figures.pending)
    OLDEST_PENDING.set(figures.oldest_pending_s or 0)
    UNDELIVERED.set(figures.undelivered_webhooks)
    for queue, delay_s in (await db.fetch(sql.overview.QUEUE_DELAYS_S, WEBHOOKS))[0].items():
        QUEUE_DELAY.labels(db.schema, queue).set(max(delay_s or 0, 0))
    failing = {(row[0], row[1]): row[2] for row in await db.fetch(sql.overview.SECONDS_FAILING)}
    for gauge in (SOURCE_HEALTHY, SOURCE_FAILING, SOURCE_LAG):
        gauge.clear()
    for each in figures.sources:
        name, lag_s = (each.network, each.source), _lag_s(each)
        SOURCE_HEALTHY.labels(*name).set(each.healthy)
        stalled_s = lag_s if lag_s > _ALERT_WHEN_STALLED_S else 0
        SOURCE_FAILING.labels(*name).set(max(failing.get(name) or 0, stalled_s))
        if each.latest_closed_at:
            SOURCE_LAG.labels(*name).set(lag_s)


def _lag_s(source: SourceView) -> float:
    closed_at = source.latest_closed_at or source.reported_at
    return max((source.reported_at - closed_at).total_seconds(), 0)


def _unless_stalled(source: SourceView) -> SourceView:
    """A source that answers but shows no new ledgers cannot confirm a payment."""
    if source.healthy and (lag_s := _lag_s(source)) > _STALLED_AFTER_S:
        source.healthy, source.problem = False, f"its latest ledger is {lag_s:,.0f} s old"
    return source


def _buckets(limits: Mapping[str, int], counts: Mapping[int, int]) -> list[Bucket]:
    labels = [*(f"under {name}" for name in limits), f"{list(limits)[-1]} or more"]
    return [Bucket(label=label, count=counts.get(at, 0)) for at, label in enumerate(labels)]
