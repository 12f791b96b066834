"""Serving HTTP, and running a process until it is told to stop."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from typing import cast

import structlog
import uvicorn
import uvloop
from starlette.types import ASGIApp

from counterfoil_chassis.http.connections import IDLE_TIMEOUT_S, Clients, LimitedConnection
from counterfoil_chassis.runtime.settings import ServerSettings, SetupError

REQUEST_GRACE_S = 3

log = structlog.get_logger()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to `run_until_stopped`, which must stop the workers as well."""
        yield


@asynccontextmanager
async def serving(app: ASGIApp, settings: ServerSettings) -> AsyncIterator[str]:
    """Yields the base URL. Port 0 takes any free port."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
    # asyncio sets this on accepted sockets only if it made the listening one itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    clients = Clients()
    config = uvicorn.Config(
        app,
        lifespan="off",
        http=cast(type[asyncio.Protocol], partial(LimitedConnection, clients)),
        ws="none",
        log_config=None,
        # A URL may hold whatever a caller typed, including an email address.
        access_log=False,
        server_header=False,
        # The limit on guessing at tokens needs the connection's own address.
        proxy_headers=False,
        timeout_keep_alive=IDLE_TIMEOUT_S,
        timeout_graceful_shutdown=REQUEST_GRACE_S,
    )
    server = _Server(config)
    with listener:
        task = asyncio.create_task(server.serve([listener]))
        sweeping = asyncio.create_task(clients.drop_overdue())
        try:
            yield f"http://{settings.host}:{listener.getsockname()[1]}"
        finally:
            sweeping.cancel()
            server.should_exit = True
            await task


def run_until_stopped(running: AbstractAsyncContextManager[str]) -> None:
    """Enters `running`, and leaves it on SIGTERM or Ctrl-C."""

    async def run() -> None:
        async with running as url:
            log.info("started", url=url)
            # Batches make many short-lived objects, so collect less often, and never scan the
            # objects that were loaded at start-up.
            gc.freeze()
            gc.set_threshold(200_000)
            await asyncio.Event().wait()

    async def main() -> None:
        task = asyncio.create_task(run())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancelling() or task.cancel()
            )
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        log.info("stopped")

    uvloop.run(main())
