"""The shape that all three services have, and how one is run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import asyncpg
import structlog
from fastapi import APIRouter, FastAPI

from counterfoil_chassis.db.database import DATABASE_OUTAGES, Database, is_outage, open_database
from counterfoil_chassis.db.migrate import require_migrated
from counterfoil_chassis.db.tls import TlsFailed
from counterfoil_chassis.db.transaction import RELAY
from counterfoil_chassis.http.app import create_app
from counterfoil_chassis.http.server import run_until_stopped, serving
from counterfoil_chassis.kafka.consumer import consume
from counterfoil_chassis.kafka.relay import BLOCKED_RELAY, Relay
from counterfoil_chassis.kafka.subscription import Subscription
from counterfoil_chassis.review.cases import BeforeDismissal, case_routes
from counterfoil_chassis.review.dead_letters import dead_letter_routes, replay_our_errors
from counterfoil_chassis.review.operators import operator_routes
from counterfoil_chassis.runtime.health import health_routes
from counterfoil_chassis.runtime.logs import configure_logs
from counterfoil_chassis.runtime.settings import ServiceSettings, SetupError, load
from counterfoil_chassis.runtime.tracing import open_tracing
from counterfoil_chassis.runtime.worker import (
    Heartbeat,
    Worker,
    retry_forever,
    run_worker,
    stop_tasks,
)
from counterfoil_contracts.recovery import Decision

S = TypeVar("S", bound=ServiceSettings)

# At shutdown, a request in progress gets this long to finish, so that its outcome is known.
STEP_GRACE_S = 10.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Parts:
    """What a service gives the chassis to run."""

    subscriptions: Sequence[Subscription[Any]] = ()
    workers: Sequence[Worker] = ()
    routers: Sequence[APIRouter] = ()
    # Path prefixes whose routes authenticate callers themselves, with their body limits.
    open_paths: Mapping[str, int] = field(default_factory=dict)
    refresh_gauges: Callable[[], Awaitable[None]] | None = None
    before_dismissal: BeforeDismissal | None = None
    # The message in which its operators' decisions are published, for a restore to read back.
    decided: type[Decision] | None = None
    # Under load, a longer interval publishes later, in fewer and cheaper batches.
    relay_interval_s: float = Worker.interval_s


@dataclass(frozen=True)
class Service(Generic[S]):
    """`name` is also the name of its PostgreSQL schema."""

    name: str
    settings: type[S]
    migrations: Path
    wire: Callable[[S, Database], AbstractAsyncContextManager[Parts]]


def run(service: Service[S]) -> None:
    """Runs it until the process is told to stop. Raises `SetupError` if it cannot start."""
    settings = load(service.settings)
    configure_logs(service.name, settings)
    run_until_stopped(running(service, settings))


@asynccontextmanager
async def running(service: Service[S], settings: S) -> AsyncIterator[str]:
    """Runs its consumers, workers and API, and yields the API's base URL."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        url = settings.database_url.get_secret_value()
        db = await enter(open_database(url, service.name, settings.database_pool_size))
        await _wait_for_schema(db, service.migrations)
        db.on_commit = stack.enter_context(open_tracing(service.name, settings))
        parts = await enter(service.wire(settings, db))
        heartbeats = await enter(_loops(db, settings, parts))
        yield await enter(serving(app_for(db, settings, parts, heartbeats), settings))


def app_for(
    db: Database, settings: ServiceSettings, parts: Parts, heartbeats: Sequence[Heartbeat] = ()
) -> FastAPI:
    routers = [
        *parts.routers,
        case_routes(db, parts.before_dismissal, parts.decided),
        operator_routes(db),
        dead_letter_routes(db, parts.subscriptions, parts.decided),
        health_routes(db, heartbeats, parts.refresh_gauges),
    ]
    return create_app(db, settings, routers, parts.open_paths)


async def _wait_for_schema(db: Database, migrations: Path) -> None:
    while True:
        try:
            return await require_migrated(db, migrations)
        except (*DATABASE_OUTAGES, ValueError, asyncpg.PostgresError) as error:
            if isinstance(error, TlsFailed) or not is_outage(error):
                raise SetupError(f"cannot use the {db.schema} database: {error}") from None
            log.warning("waiting_for_database", error=repr(error))
            await asyncio.sleep(1)


@asynccontextmanager
async def _loops(
    db: Database, settings: ServiceSettings, parts: Parts
) -> AsyncIterator[list[Heartbeat]]:
    relay, blocked_relay = Relay(db, settings), Relay(db, settings)
    stopping = asyncio.Event()
    heartbeats: list[Heartbeat] = []

    def start_reader(name: str, read: Callable[[Heartbeat], Awaitable[None]]) -> asyncio.Task[None]:
        heartbeats.append(heartbeat := Heartbeat(name))
        return asyncio.create_task(retry_forever(name, partial(read, heartbeat), heartbeat))

    def start_worker(worker: Worker) -> asyncio.Task[None]:
        heartbeats.append(heartbeat := Heartbeat(worker.name, worker.longest_step_s))
        return asyncio.create_task(run_worker(db, worker, heartbeat, stopping))

    # These are safe to cancel at any point, because uncommitted work is done again.
    interruptible = [
        start_reader("database", lambda heartbeat: db.monitor(heartbeat.beat)),
        start_worker(Worker(RELAY, relay.step, interval_s=parts.relay_interval_s)),
        start_worker(Worker(BLOCKED_RELAY, blocked_relay.retry_blocked)),
        start_worker(Worker("replays", partial(replay_our_errors, db, parts.subscriptions))),
        *(
            start_reader(s.model.topic, partial(consume, db, settings, s))
            for s in parts.subscriptions
        ),
    ]
    workers = [start_worker(worker) for worker in parts.workers for _ in range(worker.copies)]
    try:
        yield heartbeats
    finally:
        stopping.set()
        for worker in parts.workers:
            db.wake_here(worker.name)
        await asyncio.gather(stop_tasks(interruptible, 0), stop_tasks(workers, STEP_GRACE_S))
        await asyncio.gather(relay.close(), blocked_relay.close())
