"""Who is signed in. The session is an encrypted cookie, so replicas share only a key."""

import base64
import hashlib
import re
import secrets
from typing import Annotated
from urllib.parse import parse_qsl

import httpx
from cryptography.fernet import Fernet, InvalidToken
from fastapi import Depends, Request, Response
from pydantic import BaseModel, Field

from counterfoil_console.settings import Settings
from counterfoil_console.web.revocations import Revocations
from counterfoil_contracts.review_views import Caller, Role
from counterfoil_operator.client import Api, ApiError

COOKIE = "counterfoil_session"
_NOTICE = "counterfoil_notice"
_NOTICE_S = 60
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Session(BaseModel):
    """Before sign-in it has no caller, and serves only to protect the sign-in form."""

    csrf: str = Field(default_factory=secrets.token_urlsafe)
    token: str = Field(default="", repr=False)
    caller: Caller | None = None

    @property
    def may_act(self) -> bool:
        """Decides what is offered. The services decide what is allowed."""
        return self.caller is not None and self.caller.role is Role.OPERATOR

    @property
    def id(self) -> str:
        """How the services know this session. It does not reveal the CSRF token."""
        return hashlib.sha256(self.csrf.encode()).hexdigest()


class SessionCookies:
    def __init__(self, settings: Settings, http: httpx.AsyncClient) -> None:
        secret = settings.console_key.get_secret_value().encode()
        self._sessions, self._notices = (
            Fernet(base64.urlsafe_b64encode(hashlib.sha256(use.encode() + secret).digest()))
            for use in (COOKIE, _NOTICE)
        )
        self.life_s = int(settings.console_session_hours * 3600)
        self._settings, self._http = settings, http

    def api(self, session: Session, forwarded_for: str | None = None) -> Api:
        return Api(self._http, self._settings, session.token, session.id, forwarded_for)

    def session(self, request: Request) -> Session:
        encrypted = _decrypt(self._sessions, request.cookies.get(COOKIE), self.life_s)
        return Session.model_validate_json(encrypted) if encrypted else Session()

    def set_session(self, request: Request, response: Response, session: Session) -> None:
        encrypted = self._sessions.encrypt(session.model_dump_json().encode())
        _set_cookie(request, response, COOKIE, encrypted, self.life_s)

    def notice(self, request: Request) -> str | None:
        return _decrypt(self._notices, request.cookies.get(_NOTICE), _NOTICE_S)

    def set_notice(self, request: Request, response: Response, text: str | None) -> None:
        """Stores a message for the next page to show. None clears it."""
        encrypted = self._notices.encrypt(text.encode()) if text else b""
        _set_cookie(request, response, _NOTICE, encrypted, _NOTICE_S if text else 0)


def _decrypt(key: Fernet, cookie: str | None, life_s: int) -> str | None:
    try:
        return key.decrypt(cookie.encode(), life_s).decode() if cookie else None
    except InvalidToken:
        return None


def _set_cookie(request: Request, response: Response, name: str, value: bytes, life_s: int) -> None:
    local = request.url.hostname in _LOOPBACK and "x-forwarded-proto" not in request.headers
    # SameSite is Lax so that a link in an alert opens signed in. No GET changes anything.
    response.set_cookie(name, value.decode(), life_s, secure=not local, httponly=True)


def cookies_of(request: Request) -> SessionCookies:
    cookies: SessionCookies = request.app.state.cookies
    return cookies


def revocations_of(request: Request) -> Revocations:
    revocations: Revocations = request.app.state.revocations
    return revocations


async def _signed_in(request: Request) -> Api:
    cookies = cookies_of(request)
    session = cookies.session(request)
    if session.caller is None:
        raise ApiError("unauthenticated", "Sign in first.")
    api = cookies.api(session)
    await revocations_of(request).require_signed_in(api, session.id)
    return api


async def _posted(request: Request) -> dict[str, str]:
    """A form's fields, if it came from one of our pages in this session."""
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    expected = cookies_of(request).session(request).csrf
    ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (ours and secrets.compare_digest(fields.get("csrf", "").encode(), expected.encode())):
        raise ApiError(
            "forbidden",
            "Nothing was done: this form is out of date, or is not the console's. Open the page"
            " again. The console needs cookies, and HTTPS anywhere but on localhost.",
        )
    return fields


def local_path(text: str) -> str:
    """`text` if it is a page of ours, so that no link can send a person on to another site."""
    return text if re.fullmatch(r"/(?!/)[\w%/?=&+.~:-]*", text, re.ASCII) else "/"


SignedIn = Annotated[Api, Depends(_signed_in)]
Posted = Annotated[dict[str, str], Depends(_posted)]
