"""Checks each request's token and size before a route sees it, and turns errors into problems."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil_chassis.http.guess_limit import Attempt, GuessLimit, too_many_guesses
from counterfoil_chassis.http.problems import problem_for
from counterfoil_contracts.message import MAX_MESSAGE_BYTES, Refusal
from counterfoil_contracts.review_views import Caller


class RequestGuard:
    """`open_paths` maps the path prefixes that need no token to their body limits in bytes.

    `direct_posts` maps paths to endpoints that are called without FastAPI's routing, for speed.
    """

    def __init__(
        self,
        app: ASGIApp,
        callers: Mapping[str, Caller],
        open_paths: Mapping[str, int],
        direct_posts: Mapping[str, Callable[[Request], Awaitable[Response]]],
    ) -> None:
        self._app = app
        # Looking up a digest leaks nothing about a secret through timing.
        self._callers = {token_digest(secret): caller for secret, caller in callers.items()}
        self._guesses = GuessLimit()
        self._open_paths = open_paths
        self._direct_posts = direct_posts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            limited = _limited(receive, await self._check(scope))
            if scope["method"] == "POST" and (endpoint := self._direct_posts.get(scope["path"])):
                await (await endpoint(Request(scope, limited)))(scope, limited, send)
            else:
                await self._app(scope, limited, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await problem_for(error)(scope, receive, send)
        return None

    async def _check(self, scope: Scope) -> int:
        """Puts the caller in `scope["user"]`, and returns the limit on the body's size."""
        headers = dict(reversed(scope["headers"]))
        for prefix, limit in self._open_paths.items():  # noqa: B007
            if scope["path"].startswith(prefix):
                break
        else:
            limit = MAX_MESSAGE_BYTES
            scope["user"] = await self._authenticate(scope, headers.get(b"authorization", b""))
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise Refusal("invalid", "the URL holds a NUL character")
        if int(headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        return limit

    async def _authenticate(self, scope: Scope, authorization: bytes) -> Caller:
        scheme, _, secret = authorization.decode("latin-1").partition(" ")
        if scheme.lower() == "bearer":
            attempt = Attempt.of(scope, token_digest(secret.strip()))
            past_limit = await self._guesses.wait_turn(attempt)
            caller = self._callers.get(attempt.digest)
            self._guesses.record(attempt, valid=caller is not None)
            if caller:
                return caller
            if past_limit:
                raise too_many_guesses()
        raise Refusal("unauthenticated", "send a known token as Authorization: Bearer")


def token_digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _too_large(limit: int) -> Refusal:
    return Refusal("too_large", f"the body is over the limit of {limit} bytes")


def _limited(receive: Receive, limit: int) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise _too_large(limit)
        return message

    return counted
