"""Makes a connection to another machine use TLS and check the certificate, unless told otherwise.

The drivers' own default is to check nothing, and to go without TLS if the server declines it.
"""

import os
import re
from urllib.parse import parse_qsl, unquote

from counterfoil_chassis.http.urls import is_loopback

SYSTEM_AUTHORITIES = "system"

_USUAL_FILE = "~/.postgresql/root.crt"
_ADVICE = (
    "If the server's certificate is from a private authority, add sslrootcert=/path/to/ca.pem to"
    " the database URL's query. If it has no TLS and you trust the network, add sslmode=disable."
)


class TlsFailed(ConnectionError):
    def __init__(self, cause: Exception) -> None:
        super().__init__(f"{str(cause).strip().rstrip('.')}. {_ADVICE}")


def is_tls_failure(error: Exception) -> bool:
    """Whether the server declined TLS or its certificate was refused. Only the text says so."""
    words = r"rejected SSL|does not support SSL|certificate verify failed|server certificate for"
    return re.search(words, str(error)) is not None


def tls_options(url: str) -> dict[str, str]:
    """The libpq options to add to those in the URL. Any mode that the operator chose is kept."""
    address, _, query = url.partition("?")
    given = dict(parse_qsl(query))

    def chosen(name: str) -> str | None:
        return given.get(name) or os.environ.get(f"PG{name.upper()}")

    in_address = address.partition("://")[2].partition("/")[0].rpartition("@")[2]
    hosts = (in_address, given.get("host"), chosen("hostaddr"))
    listed = ",".join(filter(None, hosts)) or chosen("host") or ""
    options = {}
    if not chosen("sslmode") and not all(map(_is_this_machine, listed.split(","))):
        options["sslmode"] = "verify-full"
    has_authority = chosen("sslrootcert") or os.path.exists(os.path.expanduser(_USUAL_FILE))
    if (options.get("sslmode") or chosen("sslmode")) == "verify-full" and not has_authority:
        options["sslrootcert"] = SYSTEM_AUTHORITIES
    return options


def _is_this_machine(host_and_port: str) -> bool:
    """A path, or no host at all, means a Unix socket."""
    entry = unquote(host_and_port).strip()
    host = re.sub(r":\d*$", "", entry).strip("[]")
    return not host or host.startswith("/") or is_loopback(host) or is_loopback(entry)
