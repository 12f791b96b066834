"""Limits what slow or idle clients can hold: time, connections and bytes of unfinished requests.

When connections or bytes run short, the client that has kept us waiting longest is dropped. A
prompt client is therefore served however many slow ones there are.
"""

import asyncio
import resource
import time
from typing import Any

from prometheus_client import Counter
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# To send a whole request, or to take the next part of a reply.
CLIENT_TIMEOUT_S = 30.0
# Longer than load balancers keep an idle connection, so that they are the ones to close it.
IDLE_TIMEOUT_S = 75
MAX_CONNECTIONS = 4000
# Room for the largest body that a setting allows. Under a flood, memory grows by a few times this.
MAX_UNFINISHED_BYTES = 20 * 1024 * 1024
MAX_HEAD_BYTES = 64 * 1024
# A header takes about 100 bytes of memory, however few it took to send.
MAX_HEADERS = 200
MAX_PIPELINED = 16

DROPPED = Counter(
    "counterfoil_http_clients_dropped",
    "Connections closed because the client was slow, by the limit that was reached.",
    ["limit"],
)


class Clients:
    """One server's connections on which it is the client's turn to send or read."""

    def __init__(self) -> None:
        # Half of the file descriptors are kept for PostgreSQL, Kafka and providers.
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.max_connections = min(MAX_CONNECTIONS, descriptors // 2)
        self.deadlines: dict[LimitedConnection, float] = {}
        """The one that we began to wait for first comes first."""
        self.unfinished_bytes = 0

    async def drop_overdue(self) -> None:
        """Runs until cancelled. One sweep costs less than a timer for each request."""
        while True:
            await asyncio.sleep(CLIENT_TIMEOUT_S / 30)
            now = time.monotonic()
            for connection in [each for each, due in self.deadlines.items() if due < now]:
                connection.drop("time")


class LimitedConnection(HttpToolsProtocol):
    def __init__(self, clients: Clients, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._clients = clients
        self._receiving = False
        self._request_bytes = 0
        # Of the URL, headers or trailers, which httptools would buffer whatever their size.
        self._head_bytes = 0

    def drop(self, limit: str) -> None:
        DROPPED.labels(limit).inc()
        self._request_ended()
        self._abandon_request()
        self.connections.discard(self)
        self.transport.abort()

    def send_400_response(self, msg: str) -> None:
        if len(self.headers or ()) > MAX_HEADERS:
            msg = f"There are more than {MAX_HEADERS} headers."
        self._abandon_request()
        super().send_400_response(msg)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._request_began()
        if len(self.connections) > self._clients.max_connections:
            next(iter(self._clients.deadlines)).drop("connections")

    def connection_lost(self, exc: Exception | None) -> None:
        self._request_ended()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._request_began()
        self._head_bytes += len(data)
        super().data_received(data)
        if self._receiving:
            self._request_bytes += len(data)
            self._clients.unfinished_bytes += len(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are over {MAX_HEAD_BYTES} bytes.")
        while self._clients.unfinished_bytes > MAX_UNFINISHED_BYTES:
            next(each for each in self._clients.deadlines if each._request_bytes).drop("bytes")

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many pipelined requests")  # uvicorn answers 400 and closes.
        self._request_began()
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        if len(self.headers) > MAX_HEADERS:
            raise ValueError("too many headers")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._forget_head()
        self._request_ended()
        self._set_deadline()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:
            # uvicorn would keep the headers, and a body that was not read, until the next request.
            self.cycle.body = bytearray()
            self.cycle.scope = None  # type: ignore[assignment]
        self._set_deadline()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_deadline()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._set_deadline()

    def _request_began(self) -> None:
        if not self._receiving:
            self._receiving = True
            self._clients.deadlines.pop(self, None)
            self._clients.deadlines[self] = time.monotonic() + CLIENT_TIMEOUT_S

    def _request_ended(self) -> None:
        self._clients.deadlines.pop(self, None)
        self._clients.unfinished_bytes -= self._request_bytes
        self._receiving, self._request_bytes, self._head_bytes = False, 0, 0

    def _abandon_request(self) -> None:
        """Frees what has arrived, on a connection that is being closed.

        `connection_lost` is too late, because the event loop first reads from every other client.
        """
        self._forget_head()
        self.parser = None  # type: ignore[assignment]
        if self.cycle:
            self.cycle.disconnected = True
            # `clear` would keep the first byte of each block, so that the blocks are not reused.
            self.cycle.body = bytearray()

    def _forget_head(self) -> None:
        """Once the headers have all arrived, the request's task has its own reference to them."""
        self.url, self.headers = b"", []
        self.scope = None  # type: ignore[assignment]

    def _set_deadline(self) -> None:
        """A request that is still arriving keeps the deadline that it began with."""
        if self._receiving or self not in self.connections:
            return
        self._clients.deadlines.pop(self, None)
        if self.flow.write_paused:
            self._clients.deadlines[self] = time.monotonic() + CLIENT_TIMEOUT_S
        elif self.cycle.response_complete:
            # uvicorn closes an idle connection first, but would wait for ever to flush it.
            self._clients.deadlines[self] = time.monotonic() + IDLE_TIMEOUT_S + 1
