"""Settings, migrations, health, logs and traces."""

import asyncio
import json
import subprocess
import sys

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from aiokafka.errors import TopicAuthorizationFailedError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from counterfoil_chassis.db.migrate import migrate
from counterfoil_chassis.db.transaction import EvidenceRow
from counterfoil_chassis.runtime.service import Parts, app_for, running
from counterfoil_chassis.runtime.settings import ServiceSettings, SetupError, load
from counterfoil_chassis.runtime.tracing import open_tracing, trace_id
from counterfoil_chassis.runtime.worker import Heartbeat, retry_forever
from tests.chassis.notes import MIGRATIONS, OPERATOR, SERVICE, TOKENS


def test_settings_errors_name_each_variable_and_never_show_a_value(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COUNTERFOIL_TOKENS", "on-call:operator:tooshort")

    with pytest.raises(SetupError) as raised:
        load(ServiceSettings)

    assert "COUNTERFOIL_KAFKA_BOOTSTRAP: is not set" in str(raised.value)
    assert "COUNTERFOIL_TOKENS: on-call's secret needs 16" in str(raised.value)
    assert "tooshort" not in str(raised.value)


def test_settings_come_from_a_windows_dotenv_and_from_secret_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    lines = ["COUNTERFOIL_KAFKA_BOOTSTRAP = kafka:9092 ", "COUNTERFOIL_PORT=1", "COUNTERFOIL_HOST="]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    (tmp_path / "COUNTERFOIL_TOKENS").write_text(TOKENS + "\n")
    (tmp_path / "COUNTERFOIL_DATABASE_URL").write_text("postgresql://db\n")
    monkeypatch.setenv("COUNTERFOIL_SECRETS_DIR", str(tmp_path))

    settings = load(ServiceSettings)

    assert (settings.kafka_bootstrap, settings.host) == ("kafka:9092", "127.0.0.1")
    assert settings.database_url.get_secret_value() == "postgresql://db"


async def test_a_service_will_not_start_unmigrated_and_migrations_run_once(settings, database_url):
    with pytest.raises(SetupError, match="run counterfoil migrate"):
        async with running(SERVICE, settings):
            pass

    runs = [asyncio.to_thread(migrate, database_url, "notes", SERVICE.migrations) for _ in "ab"]

    one, other = await asyncio.gather(*runs)
    assert sorted(one + other) == sorted(MIGRATIONS)


async def test_a_stalled_loop_fails_the_health_check(db, settings):
    now = [0]
    heartbeat = Heartbeat("checker", allowance_s=120, clock=lambda: now[0])
    heartbeat.beat(resting_s=60)
    transport = httpx.ASGITransport(app_for(db, settings, Parts(), [heartbeat]))

    async with httpx.AsyncClient(transport=transport, base_url="http://notes") as api:
        now[0] = 180
        assert (await api.get("/healthz")).status_code == 200
        now[0] = 181
        reply = await api.get("/healthz")

    assert (reply.status_code, reply.json()["detail"]) == (503, "stalled: checker")


@pytest.mark.parametrize(
    ("error", "stalled"),
    [(KeyError(), True), (ConnectionResetError(), False), (TopicAuthorizationFailedError(), False)],
)
async def test_a_failing_loop_is_blocked_but_only_a_crashing_one_is_restarted(error, stalled):
    now = [0]
    heartbeat = Heartbeat("loop", clock=lambda: now[0])

    async def attempt():
        if now[0] < 200:
            now[0] += 100
            raise error
        return heartbeat.stalled, heartbeat.blocked_s

    assert await retry_forever("loop", attempt, heartbeat) == (stalled, 200)
    heartbeat.beat()
    assert (heartbeat.stalled, heartbeat.blocked_s) == (False, 0)


def test_logs_are_json_hold_no_secret_or_address_and_count_our_errors():
    script = f"""
import logging, structlog
from stellar_sdk import Keypair
from counterfoil_chassis.runtime.logs import configure_logs
from prometheus_client import REGISTRY
from counterfoil_chassis.runtime.settings import ServiceSettings
configure_logs("notes", ServiceSettings(_env_file=None, port=0, kafka_bootstrap="k",
    tokens={TOKENS!r}, database_url="postgresql://notes:pass%2Fword-1@db/notes"))
leak = f"to reader@example.org pass/word-1 {OPERATOR} {{Keypair.random().secret}}"
try:
    raise ValueError(leak)
except ValueError:
    structlog.get_logger().exception("failed", detail=[leak])
    logging.getLogger("library").exception(leak)
structlog.get_logger().warning("outage")
print(REGISTRY.get_sample_value("counterfoil_unexpected_errors_total"))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    ours, theirs, _ = map(json.loads, ran.stderr.splitlines())
    assert float(ran.stdout) == 1
    clean = "to [address removed] [secret removed] [secret removed] [secret removed]"
    assert (ours["detail"], theirs["event"]) == (repr([clean]), clean)
    assert ours["exception"].endswith(clean)
    assert theirs["exception"].endswith(clean)


async def test_each_service_adds_a_payments_evidence_to_one_trace(settings, capsys):
    spans = []

    async def collect(request):
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend((s.name, s.trace_id.hex()) for s in batch.scope_spans[0].spans)
        return web.Response()

    def follow(service, kind, endpoint):
        with open_tracing(
            service, settings.model_copy(update={"otlp_endpoint": endpoint})
        ) as trace:
            trace([EvidenceRow("subject", kind, None, "{}", "pay-17")])

    collector = web.Application()
    collector.router.add_post("/v1/traces", collect)
    async with LoopbackServer(collector) as server:
        await asyncio.to_thread(follow, "verifier", "confirmed", str(server.make_url("")))
        await asyncio.to_thread(follow, "receipts", "sent", str(server.make_url("")))

    expected = [("confirmed", trace_id("pay-17")), ("sent", trace_id("pay-17"))]
    assert spans == expected
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    assert [(line["event"], line["trace_id"]) for line in lines] == expected
