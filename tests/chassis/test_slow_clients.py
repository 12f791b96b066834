"""Slow clients on real sockets. The limits are shrunk, and nothing is timed."""

import asyncio
import tracemalloc
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from counterfoil_chassis.http import connections
from counterfoil_chassis.http.server import serving
from counterfoil_chassis.runtime.settings import ServerSettings
from tests.support.waiting import eventually

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"


def post(length, sent):
    return b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (length, b"x" * sent)


class Site:
    def __init__(self):
        self.started, self.release = 0, asyncio.Event()

    async def __call__(self, scope, receive, send):
        self.started += 1
        with suppress(ClientDisconnect):
            if scope["path"] != "/refuse":
                await Request(scope, receive).body()
            if scope["path"] == "/wait":
                await self.release.wait()
            await Response(b"y" * (32_000_000 if scope["path"] == "/large" else 0))(
                scope, receive, send
            )


@pytest.fixture
def serve(monkeypatch):
    @asynccontextmanager
    async def start(**limits):
        for name, value in limits.items():
            monkeypatch.setattr(connections, name, value)
        site, settings = Site(), ServerSettings(_env_file=None, port=0)
        async with serving(site, settings) as url, AsyncExitStack() as clients:

            async def send(data):
                reader, writer = await asyncio.open_connection("127.0.0.1", url.split(":")[2])
                clients.callback(writer.close)
                writer.write(data)
                return reader, writer

            site.send = send
            yield site

    return start


async def status(reader):
    """None if the connection was dropped first."""
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


def dropped(limit):
    return connections.DROPPED.labels(limit)._value.get()


@pytest.mark.parametrize("sent", [b"", GET[:-2], post(10, 9)], ids=["nothing", "headers", "body"])
async def test_a_request_that_is_never_finished_is_dropped(serve, sent):
    async with serve(CLIENT_TIMEOUT_S=0.05) as site:
        reader, _ = await site.send(sent)
        assert await status(reader) is None


async def test_dripping_a_body_after_its_refusal_does_not_keep_the_connection(serve):
    async with serve(CLIENT_TIMEOUT_S=0.05) as site:
        reader, writer = await site.send(post(10**9, 1).replace(b"POST /", b"POST /refuse"))
        ended = asyncio.ensure_future(reader.read())
        while not ended.done():
            writer.write(b"x")
            await asyncio.wait([ended], timeout=0.01)
        assert ended.exception() or writer.is_closing() or reader.at_eof()


async def test_a_client_that_does_not_read_its_reply_is_dropped(serve):
    async with serve(CLIENT_TIMEOUT_S=0.05) as site:
        before = dropped("time")
        await site.send(GET.replace(b"GET /", b"GET /large"))
        await eventually(lambda: dropped("time") > before)


async def test_slow_clients_make_room_for_a_prompt_one_but_a_long_poll_does_not(serve):
    async with serve(MAX_CONNECTIONS=5) as site:
        polling, _ = await site.send(GET.replace(b"GET /", b"GET /wait"))
        await eventually(lambda: site.started)
        slow = [(await site.send(GET[:-2]))[0] for _ in range(20)]

        assert await status((await site.send(GET))[0]) == 200
        assert [await status(reader) for reader in slow[:17]] == [None] * 17
        site.release.set()
        assert await status(polling) == 200


async def test_unfinished_bodies_share_one_allowance(serve):
    async with serve(MAX_UNFINISHED_BYTES=100_000) as site:
        slow = []
        for count in range(1, 11):
            slow.append((await site.send(post(40_000, 30_000)))[0])
            await eventually(lambda count=count: site.started == count)

        assert await status((await site.send(post(90_000, 90_000)))[0]) == 200
        assert [await status(reader) for reader in slow[:7]] == [None] * 7


MANY, SENT = 100, 60_000
PADDED = GET[:-2] + b"Padding: " + b"x" * SENT


@pytest.fixture
def traced_bytes():
    """Gives the bytes in use and their peak."""
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


@pytest.mark.parametrize(
    "sent",
    [post(2 * SENT, SENT), PADDED, GET[:-2] + b"ab:\r\n" * (SENT // 5)],
    ids=["body", "long header", "many headers"],
)
async def test_clients_that_all_send_at_once_take_little_more_than_the_allowance(
    serve, traced_bytes, sent
):
    async with serve(MAX_UNFINISHED_BYTES=2 * SENT) as site:
        clients = [await site.send(b"") for _ in range(MANY)]
        assert await status((await site.send(GET))[0]) == 200
        before, _ = traced_bytes()
        tracemalloc.reset_peak()
        for _, writer in clients:
            writer.write(sent)
        ended = asyncio.as_completed([status(reader) for reader, _ in clients])
        for _ in range(MANY - 2):
            assert await next(ended) in (400, None)

        assert traced_bytes()[1] - before < MANY * SENT / 3
        for _, writer in clients:
            writer.close()
        await asyncio.gather(*ended)


@pytest.mark.parametrize(
    "sent",
    [post(SENT, SENT).replace(b"POST /", b"POST /refuse"), PADDED + b"\r\n\r\n"],
    ids=["unread body", "long header"],
)
async def test_an_idle_connection_does_not_keep_its_last_request(serve, traced_bytes, sent):
    async with serve() as site:
        assert await status((await site.send(GET))[0]) == 200
        before, _ = traced_bytes()
        for _ in range(MANY):
            assert await status((await site.send(sent))[0]) == 200

        assert traced_bytes()[0] - before < MANY * SENT / 3


async def test_a_body_counts_when_it_arrives_together_with_the_request_before_it(serve):
    async with serve(MAX_UNFINISHED_BYTES=1000) as site:
        before = dropped("bytes")
        await site.send(GET + post(4000, 2000))
        await eventually(lambda: dropped("bytes") > before)


async def test_a_request_may_have_many_headers_but_not_thousands(serve):
    async with serve() as site:
        reader, _ = await site.send(GET[:-2] + b"a: b\r\n" * 199 + b"\r\n")
        assert await status(reader) == 200
        reader, _ = await site.send(GET[:-2] + b"a: b\r\n" * 2000 + b"\r\n")
        reply = await reader.read()
        assert (reply[9:12], reply.endswith(b"more than 200 headers.")) == (b"400", True)


async def test_a_few_pipelined_requests_are_answered_and_thousands_are_refused(serve):
    async with serve() as site:
        reader, _ = await site.send(GET * 3)
        assert [await status(reader) for _ in range(3)] == [200] * 3
        reader, _ = await site.send(GET * 2000)
        assert await status(reader) in (400, None)
        assert site.started < 3 + connections.MAX_PIPELINED
