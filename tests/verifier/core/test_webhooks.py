import asyncio
import base64
import hmac
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from counterfoil_chassis.runtime.worker import Heartbeat, run_worker
from payment_verifier.workers import webhooks
from tests.support.clock import set_clock
from tests.support.waiting import eventually
from tests.verifier.core.rig import open_rig, verifier_settings
from tests.verifier.core.scripted import SCRIPTED, act, card, decide, open_cases, submit

KEYS = {"fulfilment": b"a key for fulfilment", "status": b"another key, for status"}
FULFILMENT, STATUS = "webhook/fulfilment", "webhook/status"


@pytest.fixture
async def endpoint():
    """Answers with each of `replies` in turn, then with 204, and keeps what is rightly signed."""
    seen = SimpleNamespace(replies=[], fulfilment=[], status=[], hung={})

    async def receive(request):
        name, headers, body = request.match_info["name"], request.headers, await request.read()
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = base64.b64encode(hmac.digest(KEYS[name], signed, "sha256")).decode()
        if headers["webhook-signature"] != f"v1,{digest}":
            return web.Response(status=401)
        getattr(seen, name).append((headers["webhook-id"], json.loads(body)))
        if released := seen.hung.get(json.loads(body)["order_id"]):
            await released.wait()
        return seen.replies.pop(0) if seen.replies else web.Response(status=204)

    app = web.Application()
    app.router.add_post("/{name}", receive)
    async with Server(app) as server:
        seen.settings = {}
        for name, key in KEYS.items():
            seen.settings[f"{name}_webhook_url"] = str(server.make_url(f"/{name}"))
            seen.settings[f"{name}_webhook_secret"] = "whsec_" + base64.b64encode(key).decode()
        yield seen


@pytest.fixture
def start(rig, shared_database_url, endpoint):
    return lambda: open_rig(shared_database_url, SCRIPTED, **endpoint.settings)


async def fulfilment_state(rig, order_id="order-1"):
    return (await rig.get(f"/v1/orders/{order_id}"))["fulfilment"]["state"]


async def post_due(rig, name):
    """Returns the seconds until more is due."""
    while (due_s := await rig.step(name)) == 0:
        pass
    return due_s


@asynccontextmanager
async def posting(rig, endpoint):
    """Runs the fulfilment webhook's loops as the service would."""
    [worker] = [worker for worker in rig.parts.workers if worker.name == FULFILMENT]
    stopping = asyncio.Event()
    loops = [
        run_worker(rig.db, worker, Heartbeat(FULFILMENT), stopping) for _ in range(worker.copies)
    ]
    running = asyncio.gather(*loops)
    try:
        yield
    finally:
        stopping.set()
        rig.db.wake_here(FULFILMENT)
        for released in endpoint.hung.values():
            released.set()
        await running


async def confirm(rig, n):
    await submit(rig, card(f"pay-{n}", f"order-{n}"))
    await decide(rig, f"pay-{n}")
    rig.db.wake_here(FULFILMENT)


async def test_each_endpoint_gets_its_events_signed_and_a_2xx_acknowledges(start, endpoint):
    async with start() as rig:
        await submit(rig, card())
        await decide(rig, "pay-1")
        assert await fulfilment_state(rig) == "awaiting_acknowledgement"
        assert [await post_due(rig, FULFILMENT), await post_due(rig, STATUS)] == [None, None]
        [event] = await rig.published("payment.confirmed")
        assert endpoint.fulfilment == [(event["event_id"], event)]
        assert sorted(body["state_version"] for _, body in endpoint.status) == [1, 2]
        assert await fulfilment_state(rig) == "acknowledged"

        await act(rig, "redeliver", "order-1")
        await post_due(rig, FULFILMENT)
        assert endpoint.fulfilment == [(event["event_id"], event)] * 2


async def test_a_gauge_says_how_long_checks_and_webhooks_have_been_due(start):
    async def delays():
        lines = (await rig.api.get("/metrics")).text.splitlines()
        return [float(x.split()[-1]) for x in lines if 'service="verifier"' in x and "queue=" in x]

    async with start() as rig:
        await submit(rig, card())
        await set_clock(rig.db, 50)
        assert await delays() == [50, 50]
        await decide(rig, "pay-1")
        await post_due(rig, FULFILMENT)
        await post_due(rig, STATUS)
        assert await delays() == [0, 0]


async def test_a_request_is_repeated_under_one_id_across_a_restart_until_taken(start, endpoint):
    endpoint.replies = [
        web.Response(status=500),
        web.Response(status=429, headers={"Retry-After": "1000"}),
        web.Response(status=307, headers={"Location": "/status"}),
    ]
    async with start() as rig:
        await submit(rig, card())
        await decide(rig, "pay-1")
        assert 1 <= await post_due(rig, FULFILMENT) <= 2
        await set_clock(rig.db, 2)
        assert await post_due(rig, FULFILMENT) == 1000
    async with start() as rig:
        await set_clock(rig.db, 1002)
        await post_due(rig, FULFILMENT)
        await rig.step("deadlines")
        assert await open_cases(rig) == [
            ("webhook_undelivered", FULFILMENT),
            ("unacknowledged", "pay-1"),
        ]
        timeline = (await rig.get("/v1/order-history/order-1"))["timeline"]
        assert timeline[-1]["summary"] == "The confirmation could not be delivered: HTTP 429."
        await set_clock(rig.db, 1020)
        assert await post_due(rig, FULFILMENT) is None
        assert await open_cases(rig) == []
    assert endpoint.fulfilment == [endpoint.fulfilment[0]] * 4


async def test_a_hung_request_holds_up_only_its_own_place(start, endpoint, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_S", 3600)
    monkeypatch.setattr(webhooks, "MOST_AT_ONCE", 4)
    endpoint.hung = {f"order-{n}": asyncio.Event() for n in (1, 3, 4, 6)}

    async def acknowledged(n):
        return await fulfilment_state(rig, f"order-{n}") == "acknowledged"

    async def posted(n):
        await confirm(rig, n)
        await eventually(lambda: len(endpoint.fulfilment) == n)

    async with start() as rig:
        await confirm(rig, 1)
        await confirm(rig, 2)
        async with posting(rig, endpoint):
            await eventually(lambda: acknowledged(2))
            for n in (3, 4, 5, 6):
                await posted(n)
            await eventually(lambda: acknowledged(5))

            await confirm(rig, 7)
            await rig.step(FULFILMENT)
            assert len(endpoint.fulfilment) == 6
            endpoint.hung["order-3"].set()
            await eventually(lambda: acknowledged(7))


async def test_a_dead_endpoint_is_probed_and_reported_and_then_gets_everything(start, endpoint):
    backlog = 60
    endpoint.replies = [web.Response(status=503) for _ in range(1000)]
    async with start() as rig:
        for n in range(backlog):
            await confirm(rig, n)
        for now_s in range(0, 180, 2):
            await set_clock(rig.db, now_s)
            await post_due(rig, FULFILMENT)
            if now_s == 40:
                assert await open_cases(rig) == [("webhook_undelivered", FULFILMENT)]
        probes = len(endpoint.fulfilment) - webhooks.MOST_AT_ONCE
        assert 180 / 2 / webhooks.SLOWEST_PROBE_S < probes < 180 / 6

        endpoint.replies.clear()
        await set_clock(rig.db, 180 + webhooks.SLOWEST_PROBE_S)
        assert await post_due(rig, FULFILMENT) is None
        assert await open_cases(rig) == []
    assert len(dict(endpoint.fulfilment[-backlog:])) == backlog


def test_a_webhook_is_never_unsigned():
    with pytest.raises(ValueError, match="COUNTERFOIL_STATUS_WEBHOOK_SECRET"):
        verifier_settings("postgresql://", status_webhook_url="http://127.0.0.1:1/")
