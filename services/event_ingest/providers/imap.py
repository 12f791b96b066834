"""Fetches new messages from an IMAP folder, read-only."""

import asyncio
import contextlib
import imaplib
import re
import ssl
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import httpx

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.oauth import OAuthClient, TokenError
from counterfoil_chassis.http.refresh_tokens import access_tokens

BATCH_SIZE = 50
# A report's notice, status and returned headers come first; the rest is our own message again.
MAX_MESSAGE_BYTES = 256 * 1024
TIMEOUT_SECONDS = 10

_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"  # %b would follow the locale.

Security = Literal["tls", "starttls", "none"]


class MailboxError(Exception):
    """Names the step that failed. It omits the server's text, which may hold an address."""


@dataclass(frozen=True, slots=True)
class Account:
    host: str
    port: int
    security: Security
    username: str
    password: str = field(repr=False)
    oauth: OAuthClient | None
    folder: str
    ca_file: Path | None


@dataclass(frozen=True, slots=True)
class Position:
    """UIDs only grow while the folder's UIDVALIDITY stays the same (RFC 3501, 2.3.1.1)."""

    uid_validity: int
    last_uid: int


@dataclass(frozen=True, slots=True)
class Batch:
    messages: list[bytes]
    position: Position
    more: bool


class Folder:
    """Each fetch opens one connection and closes it again."""

    def __init__(self, account: Account, http: httpx.AsyncClient, db: Database) -> None:
        self.account = account
        self._tokens = access_tokens(http, account.oauth, db) if account.oauth else None

    async def fetch(self, position: Position, since: datetime) -> Batch:
        """The next messages after `position` that arrived on or after the day `since`."""
        try:
            token = await self._tokens.get() if self._tokens else ""
        except TokenError as error:
            raise MailboxError(f"getting an OAuth token failed ({error})") from None
        try:
            return await asyncio.to_thread(_fetch, self.account, token, position, since)
        except MailboxError:
            # The token may have been revoked, so the next fetch uses a new one.
            if self._tokens:
                self._tokens.discard(token)
            raise


def _fetch(account: Account, token: str, position: Position, since: datetime) -> Batch:
    step = "connecting"
    try:
        with contextlib.closing(_Session(account)) as session:
            step = "starting TLS"
            session.secure()
            step = "logging in"
            session.log_in(token)
            step = "opening the folder"
            validity = session.examine()
            step = "reading messages"
            last_uid = position.last_uid if validity == position.uid_validity else 0
            uids = session.uids_after(last_uid, since)
            messages = session.fetch(uids[:BATCH_SIZE])
    except (OSError, imaplib.IMAP4.error, ValueError) as error:
        raise MailboxError(f"{step} failed ({type(error).__name__})") from None
    return Batch(
        messages, Position(validity, max([last_uid, *uids[:BATCH_SIZE]])), len(uids) > BATCH_SIZE
    )


class _Session:
    def __init__(self, account: Account) -> None:
        self._account = account
        host, port = account.host, account.port
        if account.security == "tls":
            self._imap: imaplib.IMAP4 = imaplib.IMAP4_SSL(
                host, port, ssl_context=self._tls(), timeout=TIMEOUT_SECONDS
            )
        else:
            self._imap = imaplib.IMAP4(host, port, timeout=TIMEOUT_SECONDS)

    def _tls(self) -> ssl.SSLContext:
        # imaplib's own default checks no certificate.
        return ssl.create_default_context(cafile=self._account.ca_file)

    def secure(self) -> None:
        if self._account.security == "starttls":
            self._imap.starttls(self._tls())

    def log_in(self, token: str) -> None:
        name, password = self._account.username, self._account.password
        if token:
            # A server that refuses the token sends a challenge, which needs an empty answer.
            answers = iter([f"user={name}\x01auth=Bearer {token}\x01\x01".encode()])
            self._imap.authenticate("XOAUTH2", lambda _: next(answers, b""))
        elif (name + password).isascii():
            self._imap.login(_quoted(name), password)
        else:
            self._imap.authenticate("PLAIN", lambda _: f"\0{name}\0{password}".encode())

    def examine(self) -> int:
        _ok(self._imap.select(_quoted(self._account.folder), readonly=True))
        return int(self._imap.response("UIDVALIDITY")[1][0] or b"")

    def uids_after(self, last_uid: int, since: datetime) -> list[int]:
        day = f"{since.day}-{_MONTHS.split()[since.month - 1]}-{since.year}"
        lines = _ok(self._imap.uid("SEARCH", "UID", f"{last_uid + 1}:*", "SINCE", day))
        found = (int(uid) for line in lines for uid in (line or b"").split())
        # `n:*` includes the newest message even when its UID is below n.
        return sorted(uid for uid in found if uid > last_uid)

    def fetch(self, uids: list[int]) -> list[bytes]:
        if not uids:
            return []
        wanted = f"(BODY.PEEK[]<0.{MAX_MESSAGE_BYTES}>)"
        items = _ok(self._imap.uid("FETCH", ",".join(map(str, uids)), wanted))
        return [item[1] for item in items if isinstance(item, tuple)]

    def close(self) -> None:
        try:
            self._imap.logout()
        except (OSError, imaplib.IMAP4.error):
            with contextlib.suppress(OSError):
                self._imap.shutdown()


def _ok(reply: tuple[str, list[Any]]) -> list[Any]:
    if reply[0] != "OK":
        raise imaplib.IMAP4.error(reply[0])
    return reply[1]


def _quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
