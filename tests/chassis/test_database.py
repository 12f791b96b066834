"""PostgreSQL as teams run it: behind a pooler, with a standby, and on a bad network."""

import asyncio
import os
import shutil
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from counterfoil_chassis.db import connector, database
from counterfoil_chassis.db.database import DATABASE_OUTAGES, open_database
from counterfoil_chassis.db.migrate import migrate
from counterfoil_chassis.runtime.worker import retry_forever
from counterfoil_sandbox import programs
from counterfoil_sandbox.process import HOST, Server, accepts_connections, free_port
from tests.chassis.cable import cable_to
from tests.chassis.notes import MIGRATIONS, SERVICE
from tests.support.waiting import eventually


def at(url, *ports):
    hosts = ",".join(f"{HOST}:{port}" for port in ports)
    return url.replace(urlsplit(url).netloc.partition("@")[2], hosts)


@asynccontextmanager
async def monitored(url):
    async with open_database(url, "notes", 5) as db:
        alive = asyncio.Event()
        task = asyncio.create_task(retry_forever("", lambda: db.monitor(alive.set), bool))
        try:
            await alive.wait()
            yield db
        finally:
            task.cancel()
            await asyncio.wait([task])


class PgBouncer(Server):
    """With its default settings, apart from the mode."""

    def __init__(self, program, directory, database_url, mode):
        super().__init__("pgbouncer", directory / "log")
        self.port, url = free_port(), urlsplit(database_url)
        self._command = [shutil.copy(program, directory), directory / "pgbouncer.ini"]
        (directory / "users").write_text(f'"{url.username}" "{url.password}"\n')
        self._command[1].write_text(
            f"[databases]\n* = host={url.hostname} port={url.port}\n[pgbouncer]\n"
            f"listen_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {directory}/users\npool_mode = {mode}\n"
        )

    def launch(self):
        user = programs.unprivileged() or {}
        self._launch(self._command, ready=lambda: accepts_connections(self.port), **user)


@pytest.mark.parametrize("mode", ["session", "transaction"])
async def test_everything_works_through_pgbouncer(tool, database_url, mode, monkeypatch):
    monkeypatch.setattr(database, "POLL_S", 0.2)
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        with PgBouncer(tool("pgbouncer"), Path(directory), database_url, mode) as pooler:
            url = at(database_url, pooler.port)
            assert await asyncio.to_thread(migrate, url, "notes", SERVICE.migrations) == MIGRATIONS

            async def write(db, number):
                async with db.transaction() as tx:
                    tx.record(str(number), "noted", {})
                    tx.wake("reader")
                return await db.fetchrow(
                    "SELECT detail, current_setting('jit') FROM evidence WHERE subject = $1",
                    str(number),
                )

            async with monitored(url) as one, monitored(url) as other:
                rows = await asyncio.gather(*map(write, [one, other] * 20, range(40)))
                assert [tuple(row) for row in rows] == [({}, "off")] * 40
                with other.woken_by("reader") as woken:
                    await write(one, 40)
                    await woken.wait()

            # Our settings have not leaked to the pooler's other clients.
            with psycopg.connect(url, prepare_threshold=None) as stranger:
                assert stranger.execute("SHOW statement_timeout").fetchone() == ("0",)


@pytest.mark.parametrize("in_query", [False, True])
async def test_one_url_with_several_hosts_and_libpq_options_works_everywhere(
    database_url, in_query
):
    options = "channel_binding=prefer&connect_timeout=2&keepalives=1&keepalives_idle=30"
    dead, live = free_port(), urlsplit(database_url).port
    url = f"{at(database_url, dead, live)}?{options}"
    if in_query:
        url = f"{at(database_url)}?{options}&host={HOST},{HOST}&port={dead},{live}"
    assert await asyncio.to_thread(migrate, url, "notes", SERVICE.migrations) == MIGRATIONS
    async with open_database(url, "notes") as db:
        assert await db.fetchval("SELECT count(*) FROM cases") == 0


@pytest.mark.parametrize(
    ("url", "servers"),
    [
        ("u@/db?host=a,b&port=1,2", ["a:1", "b:2"]),
        ("u@/db?host=a,::1&port=1", ["a:1", "[::1]:1"]),
        ("u@a,b:9/db?port=1,2", ["a:1", "b:2"]),
        ("u@a:1/db?host=/run/postgresql", ["%2Frun%2Fpostgresql:1"]),
        ("u@[::1],b:2/db", ["[::1]", "b:2"]),
        ("u@/db?port=1", [""]),
    ],
)
def test_each_server_is_tried_alone_however_the_url_lists_them(url, servers):
    urls, _ = connector._parse(f"postgresql://{url}")
    assert [urlsplit(each).netloc for each in urls] == [f"u@{server}" for server in servers]


async def test_a_silent_host_does_not_hide_the_next(database_url, monkeypatch):
    monkeypatch.setattr(connector, "CONNECT_TIMEOUT_S", 1)
    accepted = []
    async with await asyncio.start_server(lambda _, w: accepted.append(w), HOST, 0) as silent:
        url = at(database_url, silent.sockets[0].getsockname()[1], urlsplit(database_url).port)
        async with open_database(url, "notes") as db:
            await eventually(lambda: succeeds(db.execute("SELECT")))
        for writer in accepted:
            writer.close()


async def test_required_channel_binding_is_never_silently_dropped(database_url):
    async with open_database(f"{database_url}?channel_binding=require", "notes") as db:
        with pytest.raises(OSError, match="SSL"):
            await db.execute("SELECT")


async def succeeds(call):
    with suppress(*DATABASE_OUTAGES):
        await call
        return True


async def test_a_read_only_server_is_not_ready_and_is_left(db, api):
    assert (await api.get("/readyz")).status_code == 200
    # As after a failover, the connection that the pool holds can no longer write.
    await db.execute("SET default_transaction_read_only = on")

    assert (await api.get("/readyz")).status_code == 503
    assert await db.execute("DELETE FROM outbox") == "DELETE 0"


async def test_no_connection_is_made_to_a_read_only_server(database_url):
    url = f"{database_url}?options=-cdefault_transaction_read_only%3Don"
    url += "&target_session_attrs=read-write"
    async with open_database(url, "notes") as db:
        with pytest.raises(connector.NoWritableServer):
            await db.execute("SELECT")


@pytest.mark.usefixtures("db")
@pytest.mark.parametrize(
    ("query", "size"),
    [("SELECT length($1::text)", 30_000_000), ("SELECT repeat($1, 30000000)", 1)],
    ids=["ClientRead", "ClientWrite"],
)
async def test_a_backend_whose_client_has_vanished_gives_up_its_locks(
    database_url, monkeypatch, query, size
):
    monkeypatch.setattr(database, "STRANDED_AFTER_S", 0.2)
    monkeypatch.setattr(database, "PING_S", 0.1)
    take_the_lock = "SELECT pg_try_advisory_xact_lock(1)"

    async def work(db):
        async with db.transaction() as tx:
            await tx.execute(take_the_lock)
            cable.lose_a_connection_after(100_000)
            await tx.fetchval(query, "x" * size)

    async with (
        cable_to(urlsplit(database_url).port) as cable,
        open_database(at(database_url, cable.port), "notes", 1) as cut_off,
        open_database(database_url, "notes") as direct,
    ):
        working = asyncio.create_task(work(cut_off))
        await cable.lost.wait()
        assert not await direct.fetchval(take_the_lock)

        async with monitored(database_url):
            # Sooner than the server's own limits on statements and idle transactions.
            await eventually(lambda: direct.fetchval(take_the_lock), timeout_s=15)

        # The replica that was cut off gives the connection up without waiting for the server.
        working.cancel()
        await asyncio.wait([working])
        assert await cut_off.fetchval(take_the_lock)
