"""Health, readiness and metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from counterfoil_chassis.db.connector import CONNECT_TIMEOUT_S
from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.auth import Anyone
from counterfoil_chassis.review.operators import read_backlog
from counterfoil_chassis.runtime.worker import Heartbeat
from counterfoil_contracts.message import Refusal

OUTBOX_AGE = Gauge(
    "counterfoil_outbox_oldest_age_seconds", "The oldest message not yet in Kafka.", ["service"]
)
DEAD_LETTERS = Gauge("counterfoil_dead_letters", "Open dead letters.", ["service"])
OPEN_CASES = Gauge("counterfoil_open_cases", "Open review cases.", ["service", "kind"])
STALLED = Gauge("counterfoil_stalled_loops", "Consumers and workers that are stuck.", ["service"])
BLOCKED = Gauge(
    "counterfoil_loop_blocked_seconds",
    "How long a consumer or worker has gone without finishing a step, not counting its rests.",
    ["service", "loop"],
)
QUEUE_DELAY = Gauge(
    "counterfoil_queue_delay_seconds",
    "How long the first item in a queue of work has been due.",
    ["service", "queue"],
)


def health_routes(
    db: Database,
    heartbeats: Sequence[Heartbeat],
    refresh_gauges: Callable[[], Awaitable[None]] | None,
) -> APIRouter:
    router = APIRouter(tags=["health"])

    @router.get("/healthz")
    async def healthy() -> dict[str, str]:
        """Fails when a restart may help: a consumer or worker has stalled or keeps crashing."""
        if stalled := [heartbeat.name for heartbeat in heartbeats if heartbeat.stalled]:
            raise Refusal("unavailable", f"stalled: {', '.join(stalled)}")
        return {"status": "ok"}

    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        """Fails when requests cannot be served. They need a writable PostgreSQL, but not Kafka."""
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            await db.require_writable()
        return {"status": "ok"}

    @router.get("/metrics", response_class=Response)
    async def metrics(_: Anyone) -> Response:
        backlog = await read_backlog(db)
        OUTBOX_AGE.labels(db.schema).set(backlog.outbox_age_s or 0)
        DEAD_LETTERS.labels(db.schema).set(sum(each.open for each in backlog.dead_letters))
        STALLED.labels(db.schema).set(sum(heartbeat.stalled for heartbeat in heartbeats))
        # Of a worker's copies, the one that has been blocked for longest is set last.
        for heartbeat in sorted(heartbeats, key=lambda each: each.blocked_s):
            BLOCKED.labels(db.schema, heartbeat.name).set(heartbeat.blocked_s)
        if refresh_gauges:
            await refresh_gauges()
        OPEN_CASES.clear()
        for count in backlog.cases:
            OPEN_CASES.labels(db.schema, count.kind).set(count.open)
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return router
