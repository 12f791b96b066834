"""The routes that providers post to. A 2xx means that the events are committed."""

import time
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

import structlog
from fastapi import APIRouter, Request, Response
from prometheus_client import Counter
from pydantic import BaseModel, Field

from counterfoil_chassis.db.database import Database, is_outage
from counterfoil_chassis.db.group_commit import GroupCommit
from counterfoil_chassis.http.app import DirectRoute
from counterfoil_chassis.http.problems import problem
from counterfoil_contracts.message import Refusal
from event_ingest.api.parsers import WebhookParser
from event_ingest.domain.provider_event import TooLarge, Unreadable
from event_ingest.domain.webhook import NotAuthentic, WebhookRequest
from event_ingest.providers.sns import SnsUnavailable
from event_ingest.store.events import store_webhooks

PREFIX = "/v1/webhooks/"
# While the database stalls, requests past this much get a 503, so that memory stays bounded.
MAX_WAITING_BYTES = 32 * 1024 * 1024

REQUESTS = Counter(
    "counterfoil_webhook_requests", "Webhook requests, by outcome.", ["provider", "outcome"]
)

log = structlog.get_logger()

_Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_ANY_BODY = {
    "requestBody": {
        "description": "Exactly the bytes that the provider sent.",
        "required": True,
        "content": {"*/*": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class Stored(BaseModel):
    events: int = Field(description="How many events the request held.")
    new: int = Field(description="How many of them had not been seen before.")


class _WebhookWriter:
    """Stores concurrent requests in one commit."""

    def __init__(self, db: Database) -> None:
        self._batcher = GroupCommit(partial(store_webhooks, db))
        self._waiting_bytes = 0

    def handler(self, provider: str, parse: WebhookParser) -> _Handler:
        stored, repeated = (REQUESTS.labels(provider, name) for name in ("stored", "repeated"))

        async def handle(request: Request) -> Response:
            webhook = WebhookRequest(request.headers, await request.body(), time.time())
            try:
                events, new = await self._store(parse, webhook)
            except Exception as error:
                return _refuse(provider, error)
            (stored if new else repeated).inc()
            body = b'{"events":%d,"new":%d}' % (events, new)
            return Response(body, media_type="application/json")

        return handle

    async def _store(self, parse: WebhookParser, request: WebhookRequest) -> tuple[int, int]:
        if self._waiting_bytes > MAX_WAITING_BYTES:
            raise TimeoutError("too much is waiting to be stored")
        self._waiting_bytes += len(request.body)
        try:
            verified = await parse(request)
            new = await self._batcher.submit(verified)
        finally:
            self._waiting_bytes -= len(request.body)
        if new is None:
            raise NotAuthentic("the signature's token came earlier with another event")
        return len(verified.events), new


def _refuse(provider: str, error: Exception) -> Response:
    match error:
        case NotAuthentic():
            status, refusal = 401, Refusal("unauthenticated", str(error))
        case TooLarge():
            status, refusal = 413, Refusal("too_large", str(error))
        case Unreadable():
            status, refusal = 422, Refusal("invalid", str(error))
        case SnsUnavailable():
            status, refusal = 503, Refusal("unavailable", str(error))
        case _:
            # Postmark and SNS drop an event for good on a 4xx, so our own faults must give a 5xx.
            status, refusal = 503, Refusal("unavailable", "nothing was stored; send the same again")
            if not is_outage(error):
                log.error("webhook_failed", provider=provider, exc_info=error)
    REQUESTS.labels(provider, refusal.cause).inc()
    log.warning("webhook_refused", provider=provider, status=status, detail=refusal.detail)
    basic = status == 401 and provider == "postmark"
    return problem(status, refusal, {"WWW-Authenticate": 'Basic realm="ingest"'} if basic else None)


def webhook_routes(db: Database, parsers: Mapping[str, WebhookParser]) -> APIRouter:
    router = APIRouter(tags=["webhooks"], route_class=DirectRoute)
    writer = _WebhookWriter(db)
    for provider, parse in parsers.items():
        router.add_api_route(
            PREFIX + provider,
            writer.handler(provider, parse),
            methods=["POST"],
            name=f"take_{provider}",
            description="Needs the provider's signature or password. Answers once it is stored.",
            response_model=Stored,
            openapi_extra=_ANY_BODY,
        )
    return router
