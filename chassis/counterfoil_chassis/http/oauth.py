"""OAuth 2.0 access tokens (RFC 6749), with which we log in to SMTP, IMAP and Kafka servers."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Annotated, Self
from urllib.parse import urlencode

import httpx
from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationError

from counterfoil_chassis.http import client
from counterfoil_chassis.http.urls import secure_url

TIMEOUT_S = 10.0
# A token is renewed once this much of its life has passed, so that none expires during a login.
RENEW_AFTER = 0.8

TokenUrl = Annotated[str, AfterValidator(secure_url)]

# RFC 6749, 5.2. No other text from the endpoint is repeated, since it may name the account.
_ERRORS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
)


class TokenError(Exception):
    """No token was issued. The text is a short cause code."""


class TokenRefused(TokenError):
    """The endpoint refused our credentials, and will until somebody changes them."""


@dataclass(frozen=True, slots=True)
class OAuthClient:
    """With a refresh token we act for one user. Without one, we use client credentials."""

    token_url: str
    client_id: str
    client_secret: str | None = field(repr=False)
    scope: str | None
    refresh_token: str | None = field(repr=False)

    @classmethod
    def from_settings(
        cls,
        prefix: str,
        *,
        token_url: str | None,
        client_id: str | None,
        client_secret: SecretStr | None,
        scope: str | None,
        refresh_token: SecretStr | None,
    ) -> Self | None:
        """None if OAuth is not configured. Raises `ValueError` if it is only partly configured."""
        if not (token_url or client_id or client_secret or scope or refresh_token):
            return None
        if not (token_url and client_id and (client_secret or refresh_token)):
            raise ValueError(
                f"OAuth needs {prefix}_TOKEN_URL, {prefix}_CLIENT_ID, and"
                f" {prefix}_CLIENT_SECRET or {prefix}_REFRESH_TOKEN"
            )
        secret, refresh = (
            each.get_secret_value().strip() if each else None
            for each in (client_secret, refresh_token)
        )
        return cls(token_url, client_id, secret, scope, refresh)


class Issued(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$", repr=False)
    expires_in: float = Field(300, gt=0)
    refresh_token: str | None = Field(None, repr=False)


class AccessTokens:
    """Keeps one token, and gets another shortly before it expires.

    It uses client credentials; `refresh_tokens.access_tokens` also handles a user's refresh token.
    Without `http`, it opens a client for each request.
    """

    def __init__(
        self,
        http: httpx.AsyncClient | None,
        oauth: OAuthClient,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._http = http
        self._oauth = oauth
        self._clock = clock
        self._token = ""
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    async def get(self) -> str:
        """Raises `TokenError`. Concurrent callers share the token that the first one obtains."""
        async with self._renewing:
            if (now := self._clock()) >= self._renew_at:
                issued = await self._obtain()
                self._token = issued.access_token
                self._renew_at = now + issued.expires_in * RENEW_AFTER
            return self._token

    def discard(self, token: str) -> None:
        """A server refused this token, so the next `get` asks for a new one."""
        if token == self._token:
            self._renew_at = 0.0

    async def _obtain(self) -> Issued:
        return await self._request(None)

    async def _request(self, refresh_token: str | None) -> Issued:
        form = {
            "grant_type": "refresh_token" if refresh_token else "client_credentials",
            "refresh_token": refresh_token,
            "client_id": self._oauth.client_id,
            "client_secret": self._oauth.client_secret,
            "scope": self._oauth.scope,
        }
        try:
            async with nullcontext(self._http) if self._http else client.open_client() as http:
                reply = await client.request(
                    http,
                    "POST",
                    self._oauth.token_url,
                    timeout_s=TIMEOUT_S,
                    headers={"Content-Type": "application/x-www-form-urlencoded"},
                    body=urlencode({name: value for name, value in form.items() if value}).encode(),
                )
        except client.NoReply as error:
            raise TokenError(f"oauth_{error}") from None
        if reply.status in (408, 429) or reply.status >= 500:
            raise TokenError(f"oauth_http_{reply.status}")
        if reply.status != 200:
            named = (code for code in _ERRORS if f'"{code}"'.encode() in reply.body)
            raise TokenRefused(f"oauth_{next(named, f'http_{reply.status}')}")
        try:
            return Issued.model_validate_json(reply.body)
        except ValidationError:
            raise TokenError("oauth_reply_unreadable") from None
