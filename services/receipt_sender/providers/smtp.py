"""SMTP submission over reused connections."""

import asyncio
import ssl
import time

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.http.client import open_client
from counterfoil_chassis.http.refresh_tokens import access_tokens
from receipt_sender.domain.email import Email
from receipt_sender.domain.outcomes import Accepted, Outcome
from receipt_sender.providers.interface import Diagnosis, Limits, MarkInFlight
from receipt_sender.providers.settings import MailSettings
from receipt_sender.providers.smtp_connection import FAILURES, Connection
from receipt_sender.rendering.mime import to_mime

# A firewall may forget a quiet connection without telling either end.
_MAX_IDLE_SECONDS = 30
# Microsoft 365 allows a mailbox three connections, and 30 messages a minute.
_HOST_LIMITS = {"smtp.office365.com": (3, 30 / 60)}


class Smtp:
    name = "smtp"

    def __init__(self, settings: MailSettings, db: Database) -> None:
        self._settings = settings
        self._timeout_seconds = settings.email_timeout_seconds
        self._tls = None
        if settings.smtp_security != "none":
            try:
                self._tls = ssl.create_default_context(cafile=settings.smtp_ca_file)
            except ssl.SSLError:
                raise ValueError("COUNTERFOIL_SMTP_CA_FILE holds no PEM certificate") from None
        self._idle: list[Connection] = []
        self._http = self._tokens = None
        if oauth := settings.smtp_oauth():
            self._http = open_client()
            self._tokens = access_tokens(self._http, oauth, db)
        concurrency, rate = _HOST_LIMITS.get((settings.smtp_host or "").lower(), (16, None))
        self.limits = Limits(
            concurrency=settings.email_concurrency or concurrency,
            sends_per_second=settings.email_sends_per_second or rate,
            in_flight_seconds=self._timeout_seconds,
        )

    async def send(self, email: Email, mark_in_flight: MarkInFlight) -> Outcome | None:
        message = to_mime(email)
        connection = await self._open_envelope(email)
        if not isinstance(connection, Connection):
            return connection
        outcome: Outcome | None = None
        try:
            if await mark_in_flight():
                try:
                    async with asyncio.timeout(self._timeout_seconds):
                        outcome = await connection.send_message(message)
                except FAILURES as error:
                    outcome = connection.outcome_of(error)
            return outcome
        finally:
            if isinstance(outcome, Accepted):
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                connection.client.close()

    async def _open_envelope(self, email: Email, reuse: bool = True) -> Connection | Outcome:
        """A connection on which the server has agreed to the sender and the recipient."""
        reused = self._take_idle() if reuse else None
        connection = reused or Connection(self._settings, self._tls, self._tokens)
        try:
            async with asyncio.timeout(self._timeout_seconds):
                if not reused:
                    await connection.open()
                await connection.send_envelope(email)
                return connection
        except FAILURES as error:
            connection.client.close()
            outcome = connection.outcome_of(error)
        except BaseException:
            connection.client.close()
            raise
        # Servers end a session when it is idle, its login expires or it has sent many messages.
        if reused and connection.step == "mail":
            return await self._open_envelope(email, reuse=False)
        return outcome

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            fresh = time.monotonic() - connection.idle_since < _MAX_IDLE_SECONDS
            if fresh and connection.client.is_connected:
                return connection
            connection.client.close()
        return None

    async def lookup(self, attempt_id: str, sent_at: object) -> None:
        """SMTP has no way to ask."""

    async def check(self) -> Diagnosis:
        connection = Connection(self._settings, self._tls, self._tokens)
        try:
            async with asyncio.timeout(self._timeout_seconds):
                await connection.open()
        except FAILURES as error:
            connection.client.close()
            return Diagnosis(
                False, f"{self._settings.smtp_host}: {connection.outcome_of(error).cause}"
            )
        await connection.quit()
        login = "logged in" if self._settings.smtp_username else "no login"
        security = self._settings.smtp_security
        return Diagnosis(
            True, f"{self._settings.smtp_host} answers (security: {security}, {login})"
        )

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(each.quit() for each in idle))
        if self._http:
            await self._http.aclose()
