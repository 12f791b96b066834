"""Keeps the newest OAuth refresh token in PostgreSQL, for other replicas and for after a restart.

An endpoint may replace a refresh token each time that it is used, and then refuse the old one
(RFC 6749, 6). The stored token is encrypted with a key that comes from the configured one. So the
database alone does not reveal it, and configuring another token starts afresh.
"""

import asyncio
import base64
import hmac
import time
from collections.abc import Callable

import asyncpg
import httpx
from cryptography.fernet import Fernet

from counterfoil_chassis.db.database import DATABASE_OUTAGES, Database
from counterfoil_chassis.http.oauth import AccessTokens, Issued, OAuthClient, TokenError

# The update changes nothing, but locks the row, so that replicas take turns to use the token.
_LOCK = """
INSERT INTO refresh_tokens VALUES ($1)
ON CONFLICT (grant_id) DO UPDATE SET grant_id = excluded.grant_id
RETURNING encrypted
"""
_STORE = "UPDATE refresh_tokens SET encrypted = $2 WHERE grant_id = $1"


def access_tokens(
    http: httpx.AsyncClient,
    oauth: OAuthClient,
    db: Database,
    clock: Callable[[], float] = time.time,
) -> AccessTokens:
    """The source of access tokens for either grant."""
    if oauth.refresh_token is None:
        return AccessTokens(http, oauth, clock)
    return _RefreshedTokens(http, oauth, clock, db, oauth.refresh_token)


class _RefreshedTokens(AccessTokens):
    def __init__(
        self,
        http: httpx.AsyncClient,
        oauth: OAuthClient,
        clock: Callable[[], float],
        db: Database,
        configured: str,
    ) -> None:
        super().__init__(http, oauth, clock)
        self._db = db
        self._configured = configured
        secret = configured.encode()
        self._grant_id = hmac.digest(secret, b"grant id", "sha256").hex()
        self._cipher = Fernet(base64.urlsafe_b64encode(hmac.digest(secret, b"key", "sha256")))
        # If a commit fails, this holds the token that is still stored and the one that replaced it.
        self._unsaved: dict[str, str] = {}
        self._exchange: asyncio.Task[Issued] | None = None

    async def _obtain(self) -> Issued:
        # A caller that times out must not abandon the exchange, or the new token would be lost.
        if self._exchange is None or self._exchange.done():
            self._exchange = asyncio.create_task(self._exchange_and_store())
        return await asyncio.shield(self._exchange)

    async def _exchange_and_store(self) -> Issued:
        try:
            async with self._db.transaction() as tx:
                encrypted = await tx.fetchval(_LOCK, self._grant_id)
                stored = self._cipher.decrypt(encrypted).decode() if encrypted else self._configured
                used = self._unsaved.get(stored, stored)
                issued = await self._request(used)
                if (newest := issued.refresh_token or used) != stored:
                    self._unsaved = {stored: newest}
                    await tx.execute(_STORE, self._grant_id, self._cipher.encrypt(newest.encode()))
        except (*DATABASE_OUTAGES, ValueError, asyncpg.PostgresError):
            raise TokenError("oauth_database_failed") from None
        self._unsaved = {}
        return issued
