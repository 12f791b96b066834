"""Connects to the writable server that a libpq URL names, directly or through a pooler."""

import re
import ssl
from itertools import cycle
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import asyncpg

from counterfoil_chassis.db.tls import SYSTEM_AUTHORITIES, TlsFailed, is_tls_failure, tls_options

CONNECT_TIMEOUT_S = 5.0
STATEMENT_TIMEOUT_S = 20
# libpq's options that asyncpg must not see. Our own timeouts do the work of the TCP ones, and we
# always want the server that takes writes.
_LIBPQ_ONLY = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "connect_timeout", "channel_binding", "gssencmode", "sslsni"),
    *("sslcompression", "load_balance_hosts", "fallback_application_name", "target_session_attrs"),
}


class NoWritableServer(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the server is a standby, or is read-only")


class Connector:
    def __init__(self, url: str, schema: str) -> None:
        self.application_name = f"counterfoil {schema}"
        self.pooled = False
        """Whether the latest connection went through a pooler, such as PgBouncer."""
        self._settings = _session_settings(schema)
        self._urls, self._options = _parse(url)
        self._direct: set[str] = set()
        # A pooler may give each transaction another session, so each brings its own settings.
        self.begin_pooled = "BEGIN; " + "; ".join(
            f"SET LOCAL {name} = '{value}'" for name, value in self._settings.items()
        )

    async def connect(self, **arguments: Any) -> "asyncpg.Connection[asyncpg.Record]":
        """Tries each host in turn, beginning with the one that last answered."""
        for url in tuple(self._urls):
            try:
                connection = await self._connect_to(url, arguments)
            except (
                OSError,
                asyncpg.PostgresConnectionError,
                asyncpg.OperatorInterventionError,
            ) as error:
                failure = TlsFailed(error) if is_tls_failure(error) else error
            else:
                self._urls.sort(key=lambda each: each != url)
                return connection
        raise failure

    async def _connect_to(
        self, url: str, arguments: dict[str, Any]
    ) -> "asyncpg.Connection[asyncpg.Record]":
        settings = {"application_name": self.application_name}
        # A pooler refuses other settings at start-up, and may not keep prepared statements.
        for_host: dict[str, Any] = {"server_settings": settings, "statement_cache_size": 0}
        if direct := url in self._direct:
            for_host = {"server_settings": settings | self._settings}
        connection: asyncpg.Connection[asyncpg.Record] = await asyncpg.connect(
            url,
            # The server ends a slow statement first, so this ends only a wait for a lost reply.
            command_timeout=STATEMENT_TIMEOUT_S + 2,
            **self._options | for_host | arguments,
        )
        try:
            [(backend, read_only)] = await connection.fetch(
                "SELECT pg_backend_pid(), current_setting('transaction_read_only')::boolean",
                timeout=CONNECT_TIMEOUT_S,
            )
            if read_only:
                raise NoWritableServer
        except BaseException:
            connection.terminate()
            raise
        # A pooler tells its clients a process id of its own making.
        self.pooled = not direct and backend != connection.get_server_pid()
        if direct or self.pooled:
            return connection
        connection.terminate()
        self._direct.add(url)
        return await self._connect_to(url, arguments)


def _session_settings(schema: str) -> dict[str, str]:
    return {
        "search_path": schema,
        # What we acknowledge must be on disk, whatever the server's default.
        "synchronous_commit": "on",
        "statement_timeout": f"{STATEMENT_TIMEOUT_S}s",
        # A replica that freezes in mid-transaction must not keep its locks.
        "idle_in_transaction_session_timeout": "20s",
        # Queue tables vary from empty to huge. A plan cached while one was empty would scan it all.
        "plan_cache_mode": "force_custom_plan",
        "jit": "off",
    }


def _parse(url: str) -> tuple[list[str], dict[str, Any]]:
    """A URL for each host, since asyncpg would spend its one timeout on a host that is silent."""
    address, _, query = url.partition("?")
    scheme, slashes, rest = address.partition("://")
    authority, slash, database = rest.partition("/")
    user, at, hosts = authority.rpartition("@")

    given = dict(parse_qsl(query)) | tls_options(url)
    kept = {name: value for name, value in given.items() if name not in _LIBPQ_ONLY}
    options: dict[str, Any] = {"timeout": int(given.get("connect_timeout", 0)) or CONNECT_TIMEOUT_S}
    # asyncpg cannot bind to the TLS channel. Verifying the server's certificate keeps out the same
    # man in the middle.
    if given.get("channel_binding") == "require" and given.get("sslmode") != "verify-ca":
        kept["sslmode"] = "verify-full"
        kept.setdefault("sslrootcert", SYSTEM_AUTHORITIES)
    if kept.get("sslrootcert") == SYSTEM_AUTHORITIES:
        del kept["sslrootcert"]
        options["ssl"] = context = ssl.create_default_context()
        if "sslcert" in kept:
            context.load_cert_chain(kept["sslcert"], kept.get("sslkey"), kept.get("sslpassword"))
    ending = f"{slash}{database}?{urlencode(kept)}"
    urls = [f"{scheme}{slashes}{user}{at}{server}{ending}" for server in _servers(hosts, given)]
    return urls, options


def _servers(in_address: str, query: dict[str, str]) -> list[str]:
    """Each host with its port. As in libpq, lists in the query replace those in the address."""
    hosts = [re.sub(r":\d*$", "", each) for each in in_address.split(",")]
    ports = ["".join(re.findall(r":(\d+)$", each)) for each in in_address.split(",")]
    if "host" in query:
        hosts = [f"[{h}]" if ":" in h else quote(h, safe="") for h in query["host"].split(",")]
    if "port" in query:
        ports = query["port"].split(",")
    return [f"{host}:{port}" if host and port else host for host, port in zip(hosts, cycle(ports))]
