"""A service that misbehaves in ways that a real one cannot be made to on demand."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web

from counterfoil_chassis.http.problems import problem_for
from counterfoil_console.service import running
from counterfoil_console.settings import Settings
from counterfoil_console.web import revocations
from counterfoil_contracts.message import Refusal
from counterfoil_operator.client import Service
from counterfoil_sandbox.simulators.server import serve
from tests.console.test_access import csrf_in, sign_in
from tests.support.waiting import eventually

RESUME = "/actions/resume?target=smtp&version=3&form=" + 32 * "a"
PAUSED = {"name": "smtp", "health": "paused", "version": 3}


class Flaky:
    """Knows one operator and one paused provider. `otherwise` answers everything else."""

    def __init__(self):
        self.posts = 0
        self.clients = set()
        self.otherwise = None

    async def answer(self, request):
        if request.path == "/v1/whoami":
            self.clients.add(request.headers.get("X-Forwarded-For"))
            return web.json_response({"name": "ada", "role": "operator"})
        if request.path == "/v1/providers/smtp":
            return web.json_response(dict.fromkeys(("cause", "since", "next_try_at")) | PAUSED)
        if request.path.startswith("/v1/actions/"):
            return web.Response(status=404, body=problem_for(Refusal("not_found", "none")).body)
        self.posts += request.method == "POST"
        return self.otherwise(request)


def hang_up(request):
    request.transport.abort()
    return web.Response()


def proxy_error(_):
    return web.Response(status=502, text="<html>Bad Gateway</html>")


def unknown_token(_):
    body = problem_for(Refusal("unauthenticated", "send a known token")).body
    return web.Response(status=401, body=body)


@pytest.fixture
async def scene():
    flaky, app = Flaky(), web.Application()
    app.router.add_route("*", "/{path:.*}", flaky.answer)
    async with serve(app) as url:
        urls = dict.fromkeys(("verifier_url", "receipts_url", "ingest_url"), url)
        settings = Settings(port=0, console_key="k" * 16, lookup_timeout_s=30, **urls)
        async with (
            running(settings) as console,
            httpx.AsyncClient(base_url=console, timeout=60, trust_env=False) as http,
        ):
            await sign_in(http, "a-token")
            yield flaky, http


@pytest.mark.parametrize("failure", [hang_up, proxy_error])
async def test_an_action_whose_reply_is_lost_is_neither_repeated_nor_called_undone(scene, failure):
    flaky, http = scene
    flaky.otherwise = failure
    form = {"csrf": csrf_in(await http.get(RESUME)), "reason": "Key replaced"}
    page = (await http.post(RESUME, data=form)).text
    assert "may have been done all the same" in page
    assert "Nothing was done" not in page
    assert 'value="Key replaced"' in page
    assert flaky.posts == 1


async def test_with_every_service_failing_nothing_is_claimed_about_an_order(scene):
    flaky, http = scene
    flaky.otherwise = proxy_error
    assert (await http.get("/orders/order-42")).text.count(">Unavailable<") == 3
    overview = (await http.get("/")).text
    assert overview.count("gave a reply that cannot be read") == 3
    assert "Nothing waiting" not in overview


async def test_a_withdrawn_token_leads_back_to_sign_in(scene):
    flaky, http = scene
    flaky.otherwise = unknown_token
    for path in ("/", "/cases", "/orders/order-42", "/search?q=x", "/suppressions"):
        assert (await http.get(path)).headers["location"].startswith("/sign-in"), path


async def test_a_service_that_missed_a_sign_out_is_told_when_it_is_back(scene, monkeypatch):
    flaky, http = scene
    monkeypatch.setattr(revocations, "RETRY_S", 0.01)
    flaky.otherwise = proxy_error
    copy = dict(http.cookies)
    await http.post("/sign-out", data={"csrf": csrf_in(await http.get(RESUME))})
    assert "no service could record it" in (await http.get("/sign-in")).text
    http.cookies = copy
    assert (await http.get(RESUME)).headers["location"].startswith("/sign-in")

    told = []
    flaky.otherwise = lambda request: told.append(request.path) or web.Response(status=204)
    await eventually(lambda: len(told) == 3)
    assert set(told) == {"/v1/sign-outs"}


async def test_a_service_that_hangs_is_not_asked_about_every_request(monkeypatch):
    monkeypatch.setattr(revocations, "_ASK_TIMEOUT_S", 0)
    asked = Counter()

    async def whoami_at(service):
        asked[service] += 1
        if service is Service.INGEST:
            await asyncio.Event().wait()

    known = revocations.Revocations(60)
    for _ in range(3):
        await known.require_signed_in(SimpleNamespace(whoami_at=whoami_at), "session")
    assert asked == {Service.VERIFIER: 3, Service.RECEIPTS: 3, Service.INGEST: 1}


async def test_a_sign_in_tells_the_services_whose_token_they_are_checking(scene):
    flaky, http = scene
    http.headers["X-Forwarded-For"] = "203.0.113.7"
    http.cookies.clear()
    await sign_in(http, "another-token")
    assert "203.0.113.7" in flaky.clients
