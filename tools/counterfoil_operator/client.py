"""Calls the three services with one person's token."""

import asyncio
from collections.abc import Awaitable, Mapping
from enum import StrEnum
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import quote

import httpx
import orjson
from pydantic import BaseModel, ValidationError

from counterfoil_chassis.http import client
from counterfoil_contracts.review_views import ACTION_KEY_HEADER, SESSION_HEADER, Caller, Problem
from counterfoil_operator.settings import ApiSettings

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

# An accept and its preview wait for Horizon or Stripe, and a download may have to be made first.
_SLOW_TIMEOUT_S = 45.0
_MAX_REPLY_BYTES = 32 * 1024 * 1024
_NO_REPLY = {
    "timeout": "did not answer in time",
    "connect_failed": "cannot be reached",
    "tls_failed": "has a certificate that is not trusted",
}


class Service(StrEnum):
    VERIFIER = "verifier"
    RECEIPTS = "receipts"
    INGEST = "ingest"


class ApiError(Exception):
    """A failed call, with a message for the operator.

    `cause` is the service's own (`stale`, `not_found`, ...), or `unavailable` if it gave none.
    `in_doubt` means that an action may have been carried out despite the error.
    """

    def __init__(self, cause: str, text: str, *, in_doubt: bool = False) -> None:
        super().__init__(text)
        self.cause = cause
        self.in_doubt = in_doubt


def segment(text: str) -> str:
    """An id as one part of a path. Ids may hold slashes, question marks and spaces."""
    return quote(text, safe="")


class Api:
    """`http` comes from `open_client()`. Every failure is an `ApiError`.

    The console gives a `session_id`, so that the services can refuse it after a sign-out.
    It gives `forwarded_for` with an untried token, so that they can tell a guesser from others.
    """

    def __init__(
        self,
        http: httpx.AsyncClient,
        settings: ApiSettings,
        token: str,
        session_id: str | None = None,
        forwarded_for: str | None = None,
    ) -> None:
        if not (token.isascii() and token.isprintable()):
            raise ApiError("unauthenticated", "A token has only printable ASCII characters.")
        self._http = http
        self._settings = settings
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        if session_id:
            self._headers[SESSION_HEADER] = session_id
        if forwarded_for:
            self._headers["X-Forwarded-For"] = forwarded_for

    async def get(self, service: Service, path: str, view: type[M], **query: str | int | None) -> M:
        given = {name: value for name, value in query.items() if value is not None}
        return _parsed(service, view, await self._call(service, path, given))

    async def get_slowly(
        self, service: Service, path: str, view: type[M], query: Mapping[str, str]
    ) -> M:
        """A lookup that adds up a great deal, or waits for Stripe."""
        return _parsed(service, view, await self._call(service, path, query, slow=True))

    async def get_bytes(self, service: Service, path: str) -> bytes:
        return await self._call(service, path, {}, slow=True)

    async def query(
        self,
        service: Service,
        path: str,
        view: type[M],
        body: Mapping[str, object],
        *,
        slow: bool = False,
    ) -> M:
        """A lookup that is sent as a POST. It changes nothing, so it is never in doubt."""
        try:
            return _parsed(service, view, await self._call(service, path, {}, body, slow=slow))
        except ApiError as error:
            error.in_doubt = False
            raise

    async def post(
        self,
        service: Service,
        path: str,
        view: type[M],
        body: Mapping[str, object],
        key: str | None = None,
    ) -> M:
        """An action. The service carries it out at most once for each idempotency `key`."""
        return _parsed(service, view, await self._call(service, path, {}, body, slow=True, key=key))

    async def sign_out(self, service: Service, remember_s: float) -> None:
        await self._call(service, "/v1/sign-outs", {}, {"remember_s": remember_s})

    async def whoami_at(self, service: Service) -> Caller:
        return await self.get(service, "/v1/whoami", Caller)

    async def whoami(self) -> Caller:
        """Asks all three services, so that an outage of one does not stop anyone signing in."""
        asking = [asyncio.create_task(self.whoami_at(each)) for each in Service]
        errors: list[ApiError] = []
        try:
            for answer in asyncio.as_completed(asking):
                try:
                    return await answer
                except ApiError as error:
                    errors.append(error)
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        raise min(errors, key=lambda error: error.cause == "unavailable")

    async def _call(
        self,
        service: Service,
        path: str,
        query: Mapping[str, str | int],
        body: Mapping[str, object] | None = None,
        *,
        slow: bool = False,
        key: str | None = None,
    ) -> bytes:
        if {"", ".", ".."} & set(path.split("/")[1:]):
            raise ApiError("not_found", "That cannot be an id.")
        try:
            reply = await client.request(
                self._http,
                "GET" if body is None else "POST",
                str(getattr(self._settings, f"{service}_url")).rstrip("/") + path,
                timeout_s=_SLOW_TIMEOUT_S if slow else self._settings.lookup_timeout_s,
                headers=self._headers | ({ACTION_KEY_HEADER: key} if key else {}),
                params=query,
                body=None if body is None else orjson.dumps(body),
                max_bytes=_MAX_REPLY_BYTES,
            )
        except client.NoReply as no_reply:
            how = _NO_REPLY.get(str(no_reply), "broke off its reply")
            lost = isinstance(no_reply, client.ReplyLost)
            raise ApiError("unavailable", f"The {service} service {how}.", in_doubt=lost) from None
        if reply.status < 300:
            return reply.body
        problem = _parsed(service, Problem, reply.body)
        if reply.status >= 500 or problem.cause == "token_not_checked":
            text = f"The {service} service says: {problem.detail}."
            raise ApiError("unavailable", text, in_doubt=not problem.changed_nothing)
        if problem.cause in ("unauthenticated", "too_many_guesses"):
            raise ApiError("unauthenticated", f"The {service} service does not know this token.")
        # This 404 comes from the router, so it does not mean that the record is missing.
        if problem.detail == HTTPStatus.NOT_FOUND.phrase:
            text = f"The {service} service lacks a route that it should have. {_check(service)}"
            raise ApiError("no_route", text)
        detail = problem.detail.removesuffix(".")
        raise ApiError(problem.cause, f"Refused by the {service} service: {detail}.")


def _check(service: Service) -> str:
    return f"Check COUNTERFOIL_{service.upper()}_URL and any proxy in between."


def _parsed(service: Service, view: type[M], body: bytes) -> M:
    try:
        return view.model_validate_json(body)
    except ValidationError:
        text = f"The {service} service gave a reply that cannot be read. {_check(service)}"
        raise ApiError("unavailable", text, in_doubt=True) from None


class ServiceErrors(dict[Service, ApiError]):
    """The services that failed during a lookup. The lookup shows what the others hold."""

    async def catch(self, service: Service, call: Awaitable[T]) -> T | None:
        """The call's result; None if there is no such record, or if the service failed."""
        try:
            return await call
        except ApiError as error:
            if error.cause == "signed_out":
                raise
            if error.cause != "not_found":
                self.setdefault(service, error)
            return None

    def raise_if_token_rejected(self, asked: int) -> None:
        """If all the services that were asked reject the token, that is not an outage."""
        errors = list(self.values())
        if len(errors) == asked and all(
            e.cause in ("unauthenticated", "forbidden") for e in errors
        ):
            raise errors[0]
