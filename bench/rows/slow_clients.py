"""Ingest's memory, and its replies to real webhooks, while clients with no token never finish."""

import asyncio
import time
from contextlib import closing, suppress
from random import Random

import psutil

from bench import webhooks
from bench.lab import Lab
from bench.meter import percentile, with_peak_memory
from bench.results import Sheet
from counterfoil_chassis.http.connections import CLIENT_TIMEOUT_S
from counterfoil_sandbox.process import HOST
from counterfoil_sandbox.simulators.mail import samples

CLIENTS = 800
WEBHOOK_EVERY_S = 0.05

_PATH = "/v1/webhooks/resend"
_HEAD = f"POST {_PATH} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 2000000\r\n".encode()
BEGINNINGS = {
    "Stalling in the headers": _HEAD + b"Padding: ",
    "Stalling after 500 kB of the body": _HEAD + b"\r\n" + bytes(500_000),
}


async def measure(lab: Lab, sheet: Sheet) -> None:
    """`took_s` is how long ingest took to drop the last of them."""
    async with lab.stack("ingest", RESEND_WEBHOOK_SECRETS=samples.NEW) as (stack, _):
        [ingest] = stack.replicas["ingest"]
        url, rng = ingest.url + _PATH, Random(1)
        await _time_a_webhook(url, rng)
        for job, beginning in BEGINNINGS.items():
            run = {"rss_before_mb": psutil.Process(ingest.pid).memory_info().rss / 1e6}
            async with asyncio.timeout(2 * CLIENT_TIMEOUT_S):
                clients = (_trickle(ingest.port, beginning) for _ in range(lab.sized(CLIENTS)))
                dropping = asyncio.create_task(with_peak_memory(ingest, asyncio.gather(*clients)))
                delays = []
                while not dropping.done():
                    delays.append(await _time_a_webhook(url, rng))
                    await asyncio.sleep(WEBHOOK_EVERY_S)
            run |= {"p50_ms": percentile(delays, 0.5), "p99_ms": percentile(delays, 0.99)}
            sheet.add(job, run | dropping.result())


async def _trickle(port: int, beginning: bytes) -> None:
    """Adds a byte every few seconds, until the server closes the connection."""
    reader, writer = await asyncio.open_connection(HOST, port)
    with closing(writer), suppress(ConnectionError):
        writer.write(beginning)
        while not reader.at_eof():
            try:
                await asyncio.wait_for(reader.read(), 5)
            except TimeoutError:
                writer.write(b"x")


async def _time_a_webhook(url: str, rng: Random) -> float:
    """Each opens a new connection, as the slow clients do."""
    event = samples.bounce("resend", f"customer-{rng.randrange(10**6)}@example.org")
    request, started = samples.signed("resend", event), time.monotonic()
    await webhooks.post_accepted([url], [request])
    return 1000 * (time.monotonic() - started)
